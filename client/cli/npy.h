/* NumPy's .npy format, versions 1.0 to 3.0. */
#ifndef KILN_CLI_NPY_H
#define KILN_CLI_NPY_H

#include "client/cli/array.h"

bool npy_find(const struct file *file, struct stored_array *array, struct error *error);

/* A file_writer of one struct named_array. Writes bf16 as f32, and 8-bit floats and packed dtypes as u8. */
bool npy_write(FILE *stream, const void *array, struct error *error);

#endif
