/* Reads tensors from GGUF files of versions 2 and 3, little-endian. */
#ifndef KILN_CLI_GGUF_H
#define KILN_CLI_GGUF_H

#include "client/cli/array.h"

/* Its axes come outermost first, which is the reverse of the file's order. */
bool gguf_find(const struct file *file, const char *name, struct stored_array *array, struct error *error);

#endif
