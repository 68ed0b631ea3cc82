/* The problem behind gemm_quant, grouped_gemm, expert_gemm and moe: out = act(a * b^T + bias), of the
 * dequantized values. Device code includes this file too, so it holds plain data only.
 *
 * Sums are f32, or i32 over 8-bit integers. A dequantized value must not be rounded to bf16: multiply the
 * exact codes and scale their sums, or dequantize to f32. */
#ifndef KILN_KERNELS_QUANT_GEMM_PROBLEM_H
#define KILN_KERNELS_QUANT_GEMM_PROBLEM_H

#include "kernels/ops/gemm_problem.h"

enum {
    QUANT_GEMM_MAX_K = 1 << 20, /* so that one tile, which cannot yield, may cover it */
    QUANT_GEMM_A_ALIGNMENT = 16,
    SPAN_MAX_ROWS = 128,
};

/* Strides count elements, half bytes in a packed dtype, and may be negative. An axis that is absent,
 * broadcast or of one element has 0. The packed element at offset e is in byte e >> 1: its low half when e is
 * even. */
struct quant_view {
    uint64_t address;
    int64_t group_stride, row_stride, col_stride;
    kiln_dtype dtype; /* KILN_DTYPE_NONE when absent */
    int32_t is_weights;
};

/* Element [g, r, c] is (values - zero) * scale, with those two read at [g, r / block_rows, c / block_k]. */
struct quant_factor {
    struct quant_view values; /* f16, bf16, f32, any fp8, i8, u8, i4, u4 or e2m1 */
    struct quant_view scale;  /* f32, f16, bf16, e8m0 or any fp8; absent means 1 */
    struct quant_view zero;   /* any dtype that is not complex; absent means 0 */
    /* From 1 to the axis. A block is the whole axis whenever neither scale nor zero varies along it. */
    int32_t block_rows, block_k;
};

/* Consecutive rows of a and out that meet the same matrix of b. The daemon's own launch wrote it, so it can
 * be trusted. Spans lie in the order of their rows. A group may have several, and an empty one has none. */
struct row_span {
    int32_t group;
    int32_t first_row, rows; /* 1 to SPAN_MAX_ROWS rows */
    int32_t n, k;            /* only for a problem that is `ragged` */
    int32_t padding[3];
};

/* In device memory: this header, and then its spans. */
struct span_list {
    int32_t count;
    int32_t padding[7];
};

/* m, n and groups are at least 1; k may be 0. */
struct quant_gemm_problem {
    int32_t m, n, k;
    /* The rows of the call: m, or its tokens. Up to GEMM_INVARIANT_ROWS of them, a row's bits must not
     * depend on this, on m, on the spans or on the other rows. No span has more rows than this. */
    int32_t call_rows;
    int32_t act;
    /* b has 2n rows, and out[r, j] is silu(sum j) * (sum n + j). Only with spans, and with no bias or act. */
    int32_t swiglu;

    /* 0 for one product over all m rows, or the device address of a span_list of at most most_spans spans.
     * A row in no span may get any value. */
    uint64_t spans;
    int32_t groups, most_spans;
    /* The launch just ahead read them too, so they may be read without waiting for it. */
    int32_t spans_are_old;
    /* Each span has its own n and k, from 0 to the problem's. What lies past them in a, b and their scales
     * must not reach a sum, and out gets zeros from column n on. Never with swiglu, bias, act or blocks. */
    int32_t ragged;

    /* With spans: 0, or the device address of int32 [m], which is trusted within the spans. Row r of the
     * product then reads row a_rows[r] of a, and its scales. That a has call_rows rows. */
    uint64_t a_rows;
    uint64_t live_rows; /* as in gemm_problem; never with spans */

    /* [m, k], with no group axis. Its values have col_stride 1, and every row starts on a multiple of
     * QUANT_GEMM_A_ALIGNMENT bytes, at or after the end of the row before; both strides are given even for an
     * axis of one element. They are f32 only if b's are, and never one 16-bit dtype when b has the other. */
    struct quant_factor a;
    /* [groups, n, k], with any strides. Or its values are of a block dtype, and then it has no scale or zero,
     * col_stride is 1, k and the other strides are whole blocks, and a is unscaled f16 or bf16.
     * Or f32, for a variant that rounds it to bf16; others must decline that, and then get a rounded copy. */
    struct quant_factor b;
    struct quant_view bias; /* [m, n]: f16, bf16 or f32. Never with spans. */
    /* [m, n]: f16, bf16 or f32. Or i32, the exact sum modulo 2^32, when a and b are i8 with no scale, zero,
     * bias or act. */
    struct quant_view out;
};

#ifndef __cplusplus
extern const struct family quant_gemm_family;
#endif

#endif
