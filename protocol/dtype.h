/* Names and sizes of dtypes. */
#ifndef KILN_PROTOCOL_DTYPE_H
#define KILN_PROTOCOL_DTYPE_H

#include "protocol/kiln_types.h"

/* "bf16"; "unknown" for a value that is no dtype. */
const char *dtype_name(kiln_dtype dtype);

/* Ignores letter case. KILN_DTYPE_NONE for an unknown name. */
kiln_dtype dtype_from_name(const char *name);

/* 0 for a value that is no dtype. */
int dtype_bits(kiln_dtype dtype);

/* Bytes per element; 0 for the packed dtypes too. */
static inline int dtype_size(kiln_dtype dtype) {
    return dtype_bits(dtype) / 8;
}

#endif
