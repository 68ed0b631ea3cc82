/* What the host and Hopper's kernels for the block dtypes agree on. */
#ifndef KILN_GPU_HOPPER_BLOCKS_ARGS_H
#define KILN_GPU_HOPPER_BLOCKS_ARGS_H

#include "kernels/gpu/blocks/args.h"

/* A stage is BLOCKS_LONGEST_STEP of k: a box of a wave's lines of b, and in a thin tile then a box of the
 * rows of a. Their pitches spread the rows over the banks. A head is the shared memory before the first
 * stage. */
enum {
    HOPPER_BLOCKS_STAGES = 8,
    HOPPER_BLOCKS_THIN_PITCH = 2 * BLOCKS_LONGEST_STEP + 32,
    HOPPER_BLOCKS_WIDE_PITCH = 2 * BLOCKS_BATCH + 32,
    HOPPER_BLOCKS_THIN_HEAD = 45 * 128,
    HOPPER_BLOCKS_WIDE_HEAD = 5 * 128 + 2 * BLOCKS_ROWS * HOPPER_BLOCKS_WIDE_PITCH,
};

ANYWHERE int hopper_blocks_step_bytes(kiln_dtype dtype) {
    return BLOCKS_LONGEST_STEP / block_elements(dtype) * block_bytes(dtype);
}

/* An odd number of vectors, again for the banks, that holds a step wherever it starts in the first. */
ANYWHERE int hopper_blocks_line_pitch(kiln_dtype dtype) {
    return ((hopper_blocks_step_bytes(dtype) + 15) / 16 | 1) * 16;
}

struct hopper_blocks_args {
    struct tensor_map lines, rows; /* in elements of 2 bytes, and of 4 */
    struct blocks_args blocks;
    int32_t tiles;      /* if they are thin */
    int32_t reads_once; /* its weights are the first to leave the L2 */
    int32_t stages, stage_bytes;
    int32_t early_stages; /* that ask for their weights before the wait for the kernel ahead */
    /* The copy engine is slow past the end of a row, so no box starts after these bytes. */
    int32_t last_line_start, last_row_start;
};

#ifndef __cplusplus
/* Ends with a variant that has no name. */
extern const struct variant HOPPER_BLOCKS_VARIANTS[];
#endif

#endif
