/* Makes one .safetensors file from another, a piece at a time, so that memory does not grow with the files.
 */
#ifndef KILN_CLI_REWRITE_H
#define KILN_CLI_REWRITE_H

#include <limits.h>

#include "client/cli/safetensors.h"

struct rewrite {
    const char *input_path, *output_path;
    struct file file;
    struct safetensors input;
    json_t *header; /* of the output */
    json_t *kept;   /* the names of the tensors that are copied */
    uint64_t output_size, written;
    char destination[PATH_MAX];
    FILE *stream;
    uint64_t start; /* of the output's data */
};

/* Takes the command's two words. Call rewrite_close even after a failure. */
bool rewrite_open(struct rewrite *rewrite, char **words, int word_count, struct error *error);
void rewrite_close(struct rewrite *rewrite);

/* First, say what the output holds. */

/* A tensor of the input as it is, whatever its dtype. */
bool rewrite_keep(struct rewrite *rewrite, const char *name, struct error *error);

enum part {
    PART_CODES,
    PART_SCALE,
    PART_ZERO,
    PART_ORDER
};

/* The tensor NAME, NAME_scale, NAME_zero or NAME_order. */
bool rewrite_add(struct rewrite *rewrite, const char *name, enum part part, const kiln_tensor *tensor,
                 struct error *error);

/* Then write it. `fill` gives every added tensor its bytes, in any order, through rewrite_put. */

typedef bool rewrite_filler(struct rewrite *rewrite, void *context, struct error *error);
bool rewrite_run(struct rewrite *rewrite, rewrite_filler *fill, void *context, struct error *error);

/* Also shows progress on a terminal, and fails once the user has interrupted. */
bool rewrite_put(struct rewrite *rewrite, const char *name, enum part part, uint64_t offset, const void *data,
                 size_t size, struct error *error);

/* All of the above for a file that keeps its other tensors and its metadata, while `arrays` replace those of
 * their names. A lone array replaces a lone tensor, whatever its name. */
bool rewrite_update(const char *resolved, const struct named_array *arrays, struct error *error);

/* Prints "[ 3/12] NAME  SHAPE  DETAIL". */
void rewrite_report(size_t done, size_t total, const char *name, const kiln_tensor *tensor,
                    const char *detail);
/* Prints the last line: the counts and sizes. */
void rewrite_summarize(const struct rewrite *rewrite, size_t changed, const char *verb);

/* Puts the input's path and the tensor's name before the message, and returns false. */
bool rewrite_blame(const struct rewrite *rewrite, const char *name, struct error *error);

#endif
