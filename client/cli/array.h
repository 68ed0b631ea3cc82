/* Arrays in files, whatever the format. A kiln_tensor here gives only a dtype and a shape. */
#ifndef KILN_CLI_ARRAY_H
#define KILN_CLI_ARRAY_H

#include "client/cli/file.h"

/* What a file from `kiln quantize` or `kiln import` adds about an array. */
struct stored_quantization {
    kiln_dtype dtype; /* of the codes; KILN_DTYPE_NONE for any other array */
    int64_t columns;
    int64_t block[2];
    bool has_zero;
};

/* Where a format's header says that an array lies. Its bytes are within the file. */
struct stored_array {
    kiln_tensor tensor;
    uint64_t offset;
    bool fortran_order;
    bool big_endian;
    bool untyped; /* the file gives only the element size, and the dtype is the likely one */
    struct stored_quantization quantized;
};

/* A row-major array in memory, ready to be written. */
struct named_array {
    const char *name;
    kiln_tensor tensor;
    const void *data;
};

/* Appends an axis. Fails past KILN_MAX_RANK axes, and for a shape whose size or strides would overflow. */
bool array_add_axis(kiln_tensor *tensor, int64_t size, struct error *error);

size_t array_count(const kiln_tensor *tensor);
size_t array_bytes(const kiln_tensor *tensor);

/* The same bytes as u8, for dtypes of 8 bits or fewer and for block dtypes. */
kiln_tensor array_as_bytes(const kiln_tensor *tensor);

/* What `@dtype` makes of a stored array. KILN_DTYPE_NONE leaves it as it is. */
bool array_cast(const struct stored_array *array, kiln_dtype dtype, kiln_tensor *result, struct error *error);

/* Reads the array in row-major order, as a dtype that array_cast gave. */
bool array_load(const struct file *file, const struct stored_array *array, kiln_dtype dtype, void *out,
                struct error *error);

#endif
