/* The .safetensors format: a length, a JSON header, and row-major little-endian data. */
#ifndef KILN_CLI_SAFETENSORS_H
#define KILN_CLI_SAFETENSORS_H

#include <jansson.h>

#include "client/cli/array.h"

#define METADATA_KEY "__metadata__"
/* A quantized tensor's companions have its name and these. */
#define SCALE_SUFFIX "_scale"
#define ZERO_SUFFIX "_zero"

/* A file's header. */
struct safetensors {
    json_t *tensors, *metadata; /* objects */
    uint64_t start, data_size;
};

struct byte_range {
    uint64_t offset, size;
};

/* On failure there is nothing to close, though closing does no harm. */
bool safetensors_open(const struct file *file, struct safetensors *header, struct error *error);
void safetensors_close(struct safetensors *header);

/* These take the name of a tensor that the header has. The range is in the file, and needs no known dtype. */
bool safetensors_range(const struct safetensors *header, const char *name, struct byte_range *range,
                       struct error *error);
bool safetensors_array(const struct safetensors *header, const char *name, struct stored_array *array,
                       struct error *error);

/* Records in the metadata what a tensor's entry cannot say: its blocks, and a packed dtype and width. */
void safetensors_mark_quantized(struct safetensors *header, const char *name, const kiln_tensor *codes,
                                const int64_t *block);

/* "BF16"; NULL for a dtype that the format lacks. */
const char *safetensors_code(kiln_dtype dtype);

/* For building a header. Offsets count from the start of the data, and a header takes the entry even if it
 * fails. */
bool safetensors_add(json_t *header, const char *name, const kiln_tensor *tensor, uint64_t offset,
                     struct error *error);
bool safetensors_add_entry(json_t *header, const char *name, json_t *entry, struct error *error);
void safetensors_place(json_t *entry, struct byte_range range);
bool safetensors_write_header(FILE *stream, const json_t *header, struct error *error);

/* With a NULL name, finds the file's only tensor. */
bool safetensors_find(const struct file *file, const char *name, struct stored_array *array,
                      struct error *error);

/* Lists of arrays end with a NULL name. */

/* Fails if the file holds a tensor that `arrays` does not name. */
bool safetensors_holds_only(const struct file *file, const struct named_array *arrays, struct error *error);

/* A file_writer of a list of struct named_array. Writes packed dtypes as u8. */
bool safetensors_write(FILE *stream, const void *arrays, struct error *error);

#endif
