/* What the host and the kernels for the block dtypes agree on. */
#ifndef KILN_GPU_BLOCKS_ARGS_H
#define KILN_GPU_BLOCKS_ARGS_H

#include "kernels/core/block_decode.h"
#include "kernels/gpu/portable/quant_args.h"
#include "kernels/ops/unblock_problem.h"

enum {
    BLOCKS_WAVES = 8,
    BLOCKS_WAVE_LINES = 16, /* of b */
    BLOCKS_WAVE_ROWS = 8,   /* of a, that a wave copies */
    BLOCKS_COLS = BLOCKS_WAVES * BLOCKS_WAVE_LINES,
    BLOCKS_ROWS = BLOCKS_WAVES * BLOCKS_WAVE_ROWS,
    BLOCKS_PARTS = 4,                         /* that are decoded together */
    BLOCKS_BATCH = BLOCKS_PARTS * QUANT_PART, /* their length */
    BLOCKS_LONGEST_STEP = 2 * BLOCKS_BATCH,
    BLOCKS_NVIDIA_WAVE = 32,
    BLOCKS_NVIDIA_SHARED = 96 << 10,
    UNBLOCK_PIECE = 4, /* columns */
};

/* A step is what is copied of a line of b at once: one batch of q8_0, or two of the others. */
struct block_steps {
    kiln_dtype dtype;
    int32_t block_shift, block_bytes;
    int32_t depth, bytes;
    int32_t misalignment; /* the bits of a step's address that may be set below a vector's */
    int32_t zero;         /* the unsigned code that stands for 0 */
};

ANYWHERE struct block_steps block_steps_of(kiln_dtype dtype) {
    const int shift = block_elements(dtype) == BLOCK_LARGE ? 8 : 5;
    const int depth = dtype == KILN_Q8_0 ? BLOCKS_BATCH : BLOCKS_LONGEST_STEP;
    const int zero = dtype == KILN_Q8_0                          ? 128
                     : dtype == KILN_Q6_K                        ? 32
                     : dtype == KILN_Q5_0 || dtype == KILN_MXFP4 ? 16
                     : dtype == KILN_Q4_0                        ? 8
                                                                 : 0;
    const struct block_steps steps = {dtype,
                                      shift,
                                      block_bytes(dtype),
                                      depth,
                                      (depth >> shift) * block_bytes(dtype),
                                      block_bytes(dtype) % 16 ? 15 : 0,
                                      zero};
    return steps;
}

struct blocks_args {
    struct quant_gemm_args product;
    struct block_steps steps;
    /* In a tile of few rows, the waves divide k into this many parts, and the tile is that much narrower. */
    int32_t slice_shift, slice_length;
    int32_t starts_early; /* it reads b before it waits for the kernel ahead */
    int32_t leads;        /* and lets the next one start before then */
};

struct unblock_args {
    struct unblock_problem problem;
    uint32_t workers;
    int32_t across; /* pieces in a row */
    int32_t tile_pieces;
    int64_t pieces;
};

#ifndef __cplusplus
/* Ends with a variant that has no name. */
extern const struct variant BLOCKS_VARIANTS[];

struct error;

/* What every variant needs of a problem and of its launch parameter `splits`. */
bool blocks_fit(const struct quant_gemm_problem *problem, int splits, struct error *why);

/* For tiles of `rows`, and ready for quant_divide_k. 0 splits are as many as fill the device. */
struct blocks_args blocks_divide(const struct quant_gemm_problem *problem, int rows, int splits, int units);
#endif

#endif
