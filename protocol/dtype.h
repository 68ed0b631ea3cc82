/* Names, sizes and ranges of dtypes. */
#ifndef KILN_PROTOCOL_DTYPE_H
#define KILN_PROTOCOL_DTYPE_H

#include <stdbool.h>

#include "protocol/kiln_types.h"

/* "bf16"; "unknown" for a value that is no dtype. */
const char *dtype_name(kiln_dtype dtype);

/* Takes "bf16", "bfloat16" or "torch.bfloat16", in any letter case. KILN_DTYPE_NONE for an unknown name. */
kiln_dtype dtype_from_name(const char *name);

/* 0 for a block dtype, whose elements have no bits of their own, and for a value that is no dtype. */
int dtype_bits(kiln_dtype dtype);

/* The fewest elements that fill whole bytes, and those bytes: 1 in 4 for f32, 2 in 1 for u4, 32 in 34 for
 * q8_0. Both are 0 for a value that is no dtype. */
int dtype_block_elements(kiln_dtype dtype);
int dtype_block_bytes(kiln_dtype dtype);

/* The bytes that so many elements take, rounded up to whole blocks. The count may be a negative stride. */
int64_t dtype_bytes(kiln_dtype dtype, int64_t elements);

/* What a view's offset is a multiple of: the largest power of two in dtype_block_bytes. */
int dtype_alignment(kiln_dtype dtype);

/* Bytes per element; 0 for the packed and block dtypes too. */
static inline int dtype_size(kiln_dtype dtype) {
    return dtype_bits(dtype) / 8;
}

bool dtype_is_integer(kiln_dtype dtype);

/* The finite range of a dtype. */
double dtype_least(kiln_dtype dtype);
double dtype_most(kiln_dtype dtype);

/* Of a float: the bits of its significand, and the exponent of its smallest normal value. */
int dtype_digits(kiln_dtype dtype);
int dtype_least_exponent(kiln_dtype dtype);

/* A set of dtypes has one bit for each. */
#define DTYPE_BIT(dtype) (1U << (dtype))
enum {
    DTYPES_HALF = DTYPE_BIT(KILN_F16) | DTYPE_BIT(KILN_BF16),
    DTYPES_PLAIN = DTYPES_HALF | DTYPE_BIT(KILN_F32),
    DTYPES_FP8 =
        DTYPE_BIT(KILN_E4M3) | DTYPE_BIT(KILN_E5M2) | DTYPE_BIT(KILN_E4M3FNUZ) | DTYPE_BIT(KILN_E5M2FNUZ),
    DTYPES_INT8 = DTYPE_BIT(KILN_I8) | DTYPE_BIT(KILN_U8),
    DTYPES_PACKED = DTYPE_BIT(KILN_I4) | DTYPE_BIT(KILN_U4) | DTYPE_BIT(KILN_E2M1),
    DTYPES_QUANTIZED = DTYPES_FP8 | DTYPES_INT8 | DTYPES_PACKED,
    DTYPES_BLOCKED = DTYPE_BIT(KILN_Q8_0) | DTYPE_BIT(KILN_Q4_0) | DTYPE_BIT(KILN_Q5_0) |
                     DTYPE_BIT(KILN_Q4_K) | DTYPE_BIT(KILN_Q5_K) | DTYPE_BIT(KILN_Q6_K) |
                     DTYPE_BIT(KILN_MXFP4),
    DTYPES_COMPLEX = DTYPE_BIT(KILN_C64) | DTYPE_BIT(KILN_C128),
    DTYPES_BLAS = DTYPES_COMPLEX | DTYPE_BIT(KILN_F64), /* products in these are BLAS's work */
    DTYPES_INDEX = DTYPE_BIT(KILN_I32) | DTYPE_BIT(KILN_I64),
    DTYPES_REAL = DTYPES_PLAIN | DTYPES_QUANTIZED | DTYPES_INDEX | DTYPE_BIT(KILN_E8M0) | DTYPE_BIT(KILN_F64),
};

static inline bool dtype_in(kiln_dtype dtype, unsigned set) {
    return (unsigned)dtype < 32 && set >> dtype & 1;
}

/* Of a complex dtype's parts; any other is its own. */
static inline kiln_dtype part_dtype(kiln_dtype dtype) {
    return dtype == KILN_C64 ? KILN_F32 : dtype == KILN_C128 ? KILN_F64 : dtype;
}

#endif
