/* An operand of `kiln run`, on its way between a file and a shared buffer. Messages name it and its file. */
#ifndef KILN_CLI_OPERAND_H
#define KILN_CLI_OPERAND_H

#include <limits.h>

#include "client/cli/array.h"
#include "client/cli/location.h"
#include "client/include/kiln.h"

struct operand {
    const char *name, *value; /* from the command line */
    bool is_input, is_output; /* both, for one that is updated in place */
    struct location location;
    kiln_tensor tensor; /* from kiln_infer, unless it is an input */
    kiln_buffer *buffer;
    struct file file;           /* of an input */
    struct stored_array stored; /* of an input */
    char destination[PATH_MAX]; /* of an output */
};

/* Reads an input's header, and checks an output's path. Call operand_close even after a failure. */
bool operand_open(struct operand *operand, const char *name, const char *value, bool is_input, bool is_output,
                  struct error *error);
void operand_close(struct operand *operand);

/* Gives the operand its buffer, which holds the data if it is an input. */
bool operand_load(struct operand *operand, kiln_client *client, struct error *error);

/* Refuses outputs that would overwrite each other, or tensors beside a named one. */
bool operands_check_outputs(const struct operand *operands, size_t count, struct error *error);

/* Outputs with one .safetensors path go into that file together. An update in place keeps the rest of it. */
bool operands_save_outputs(const struct operand *operands, size_t count, struct error *error);

#endif
