/* What the host and the Hopper kernels of the quant_gemm family agree on. */
#ifndef KILN_GPU_HOPPER_QUANT_ARGS_H
#define KILN_GPU_HOPPER_QUANT_ARGS_H

#include "kernels/gpu/hopper/gemm_args.h"
#include "kernels/ops/quant_gemm_problem.h"

/* A factor's scales or zeros. Strides count bytes. */
struct block_numbers {
    uint64_t address;
    int64_t group_stride;
    int32_t row_stride, col_stride;
    kiln_dtype dtype;
    int32_t size;  /* of one, or 0 when they are absent */
    int32_t shift; /* that makes an f32 of one, unless it is an f16 or an integer */
    int32_t is_integer;
};

struct factor_blocks {
    struct block_numbers scale, zero;
    struct divisor rows, k;
};

enum {
    FP8_STEP_K = HOPPER_LINE_BYTES,
    FP8_PART_Q = 128, /* the most columns of one product, which share a scale of b in the main loop */
};

/* `gemm` takes each two fp8 values for one of 16 bits, so its k is half of the problem's. */
struct hopper_fp8_args {
    struct hopper_gemm_args gemm;
    struct factor_blocks a, b;
    struct block_numbers column_scale; /* takes the place of b.scale when a part's columns do not share one */
    int32_t last_k;
    uint8_t a_is_e5m2, b_is_e5m2;
    uint8_t scales_at_end; /* both are e4m3, with the same scales all along k */
};

/* The streaming kernels. A stage has STREAM_LINES lines of b, which the multiplying warps share out. Its tile
 * is one, two, four or eight lines deep along k. */
enum {
    STREAM_LINES = 256,
    STREAM_WARPS = 8,
    STREAM_WARP_LINES = STREAM_LINES / STREAM_WARPS,
    STREAM_WEIGHT_BYTES = STREAM_LINES * HOPPER_LINE_BYTES,
    STREAM_MAX_STAGES = 4, /* each has a warp that fills it */
    STREAM_THREADS = (STREAM_WARPS + STREAM_MAX_STAGES) * 32,
    STREAM_FINE_K = 32, /* how much of k is summed before it is scaled: this, or the next */
    STREAM_COARSE_K = 128,
    STREAM_OCTET = 8, /* the rows of a in one instruction */
    STREAM_RUN = 4,   /* the rows of b whose scales one lane fetches together */
    STREAM_SLOT_PADDING = 4,
    STREAM_CONTROL_BYTES = 256,
    STREAM_PIECE_BYTES = 16, /* of a line, in one matrix load */
    ARRANGE_THREADS = 128,
};

enum stream_format {
    STREAM_HALVES,
    STREAM_INT4,
    STREAM_INT4_FINE,
    STREAM_E2M1_FINE,
    STREAM_INT8,
    STREAM_INT8_FINE,
    STREAM_E4M3,
    STREAM_E4M3_FINE,
};

/* A unit of work is one tile of b's rows, one split of k, and a span or a tile of a's rows. */
struct stream_walk {
    uint32_t workers, row_tiles; /* with spans, the most that there can be */
    struct divisor per_row_tile, col_tiles, steps;
    int32_t splits, lines; /* split s takes the steps s, s + splits, ... of these lines along k */
    uint64_t spans, a_rows;
};

/* Offsets in shared memory, which starts with each stage's lines of b. Then come their rows of a, and their
 * terms and rests, for each slot along k and each row of b. */
struct stream_layout {
    uint32_t stages;
    uint32_t a, a_pitch, a_bytes, terms, terms_bytes, rests; /* the last counts from a stage's terms */
    uint32_t control;
};

/* A whole zero from least_zero to most_zero is subtracted exactly while codes are expanded, by adding the
 * offset zero * per_zero + offset. Values and sums then lack the factor `gain`. Any other zero is a rest:
 * times the scale and the sum of a's values, it is subtracted from the sums. */
struct stream_codes {
    float least_zero, most_zero;
    uint32_t most_plain_zero; /* an integer with bits up to this is in that range, whatever its dtype */
    float per_zero, offset, gain;
    kiln_dtype offset_dtype; /* f32, or a 16-bit one for a pair */
};

struct hopper_stream_args {
    struct stream_walk walk;
    struct stream_layout layout;
    int32_t format, is_f16, is_signed, swiglu;
    int32_t depth_log2, line_k_log2, slot_k_log2;
    int32_t stores_quads; /* there is no bias or act, and out has aligned runs of four */
    int32_t pace;         /* how many stages load their first weights at once */
    int32_t loads_early, is_read_once, has_groups;
    struct stream_codes codes;
    struct factor_blocks b;
    struct gemm_problem problem;    /* but for b, and with `a` as it is before a_rows */
    struct tensor_map b_map, a_map; /* the second, of an arranged copy */
};

/* The copy has dense rows of `chunks` times STREAM_FINE_K values, with zeros from k on. */
struct hopper_arrange_args {
    uint64_t from, to, a_rows;
    int64_t row_stride;
    struct divisor chunks;
    uint32_t count, last_row;
    int32_t k, bits; /* of b's codes; 0 keeps the order */
};

#endif
