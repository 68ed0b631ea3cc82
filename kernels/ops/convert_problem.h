/* The problem behind quantize and dequantize, and the copies that products make of awkward operands. Device
 * code includes this file too, so it holds plain data only.
 *
 * Results are exact: each operation below is one IEEE f32 operation, subnormals included.
 *
 * CONVERT_DEQUANTIZE writes plain = (codes - zero) * scale, rounded to its dtype. Absent codes read as 1.
 * CONVERT_COPY writes the bits of codes to plain, which has the same dtype.
 * CONVERT_QUANTIZE reads plain. With `least` and `most` the finite range of the codes' dtype, a block gets
 *     scale = absmax / most                                without zero
 *     scale = (high - low) / (most - least)                with zero, where low <= 0 <= high
 *     scale = 2^(floor(log2 absmax) - floor(log2 most))    in e8m0, which never has zero; at least 2^-127
 *   The first two are clamped, to [2^-24, 65504] for f16 and otherwise to [2^-126, bf16's largest], and then
 *   rounded to the scale's dtype. A block of zeros gets 1, and one with a NaN or an infinity gets NaN. Then
 *     zero  = clamp(least - rint(low / scale))
 *     codes = encode(plain / scale), or with zero clamp(rint(plain / scale) + zero)
 *   Both use the scale as it is stored, round to nearest even and saturate. Under a NaN scale the codes are
 *   NaN, or 0 in a dtype that has none, and zero is 0. */
#ifndef KILN_KERNELS_CONVERT_PROBLEM_H
#define KILN_KERNELS_CONVERT_PROBLEM_H

#include "protocol/kiln_types.h"

enum {
    CONVERT_MAX_BATCH_RANK = KILN_MAX_RANK - 2
};

enum convert_step {
    CONVERT_QUANTIZE,
    CONVERT_DEQUANTIZE,
    CONVERT_COPY,
};

/* Strides are as in quant_view. A packed output may share a byte between rows, or with an element that is not
 * its own, whose half must be kept. */
struct convert_view {
    uint64_t address;
    int64_t row_stride, col_stride;
    int64_t batch_strides[CONVERT_MAX_BATCH_RANK];
    kiln_dtype dtype; /* KILN_DTYPE_NONE when absent */
    int32_t is_weights;
};

/* rows, columns and batch are at least 1. Batch axes are merged with each other and into the rows wherever
 * strides and blocks allow. */
struct convert_problem {
    int32_t step;
    int32_t rows, columns;
    int32_t block_rows, block_columns; /* from 1 to the axis */
    int32_t batch_rank;                /* no axis has size 1; the last is innermost */
    int64_t batch;
    int32_t batch_shape[CONVERT_MAX_BATCH_RANK];

    struct convert_view plain; /* [rows, columns]: f16, bf16 or f32, except in a copy */
    /* [rows, columns]. Written as any fp8, i8, u8, i4, u4 or e2m1. Read as those, e8m0, f16, bf16 or f32, and
     * copied as i32 too. */
    struct convert_view codes;
    /* One element a block. Read as any dtype that is not complex, and then either may be absent. A scale is
     * written as f32, f16, bf16 or e8m0. A zero is written only for integer codes: as i8 when they are signed
     * and u8 when not, or as f32, f16 or bf16. */
    struct convert_view scale, zero;
};

#ifndef __cplusplus
extern const struct family convert_family;
#endif

#endif
