/* What the host and the conversion kernels agree on. */
#ifndef KILN_GPU_PORTABLE_CONVERT_ARGS_H
#define KILN_GPU_PORTABLE_CONVERT_ARGS_H

#include "kernels/gpu/portable/gemm_args.h"
#include "kernels/ops/convert_problem.h"

/* A run is neighbours in a row that one thread takes together. */
enum {
    QUANTIZE_RUN_BYTES = 32,
    QUANTIZE_HELD_RUNS = 4, /* a block that its team can hold is read once */
    DEQUANTIZE_RUN = 8,
};

enum quantize_stage {
    QUANTIZE_WHOLE,   /* of blocks in one piece */
    QUANTIZE_MEASURE, /* saves the range of each piece */
    QUANTIZE_ENCODE,
};

/* A team of threads takes one piece of one block: a stretch of its rounds, which are counted row by row. In a
 * round the team covers a rectangle of runs QUANTIZE_HELD_RUNS times, a step apart. Shifts are powers of 2.
 */
struct quantize_args {
    struct convert_problem problem;
    uint32_t workers;
    int32_t stage;
    int32_t blocks_down, blocks_across;
    int32_t run;                      /* in elements */
    int32_t team_shift, across_shift; /* its threads, and those side by side */
    int32_t goes_down, step_shift;    /* a step is rows, or else columns */
    int64_t plain_step, codes_step;
    int32_t round_rows, round_cols, rounds_across;
    int32_t pieces, piece_rounds;
    int64_t all_pieces;
    uint64_t ranges; /* two words for each piece of each block */
};

struct dequantize_args {
    struct convert_problem problem;
    uint32_t workers;
    int32_t tile_runs;
    int32_t has_vectors; /* a whole run has one scale and zero, and lies in aligned vectors */
};

#endif
