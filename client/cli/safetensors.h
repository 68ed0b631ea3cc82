/* The .safetensors format: a length, a JSON header, and row-major little-endian data. */
#ifndef KILN_CLI_SAFETENSORS_H
#define KILN_CLI_SAFETENSORS_H

#include "client/cli/array.h"

/* With a NULL name, finds the file's only tensor. */
bool safetensors_find(const struct file *file, const char *name, struct stored_array *array,
                      struct error *error);

/* Lists of arrays end with a NULL name. */

/* Fails if the file holds a tensor that `arrays` does not name. */
bool safetensors_holds_only(const struct file *file, const struct named_array *arrays, struct error *error);

/* A file_writer of a list of struct named_array. Writes packed dtypes as u8. */
bool safetensors_write(FILE *stream, const void *arrays, struct error *error);

#endif
