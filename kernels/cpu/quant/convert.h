/* A conversion cut into tiles, each a rectangle of one matrix. */
#ifndef KILN_KERNELS_CPU_QUANT_CONVERT_H
#define KILN_KERNELS_CPU_QUANT_CONVERT_H

#include "kernels/core/plan.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/quant/stretch.h"
#include "kernels/ops/convert_problem.h"

enum {
    CONVERT_TILE_ELEMENTS = 1 << 17,
    CONVERT_TILE_COLUMNS = 1 << 14,
};

/* Cuts an axis so that a tile holds whole blocks, or else a part of one. */
struct cut {
    int64_t length, block;
    int64_t size, parts; /* of a tile; and tiles to a block, or 1 */
    int64_t tiles;
};

struct convert_job {
    struct cpu_launch base;
    struct convert_problem problem;
    const struct quant_kernels *kernels;
    struct cut rows, cols;
    int64_t rectangles;
    float *ranges; /* in scratch, when blocks have parts: see quantize.c */
};

/* May be empty, in the parts of a last block that is short. */
struct rectangle {
    int64_t batch, row, rows, col, cols;
    bool starts_blocks;
};

struct cut cut_axis(int64_t length, int64_t block, int64_t limit);
struct rectangle find_rectangle(const struct convert_job *job, int64_t index);
struct strip convert_strip(const struct convert_problem *p, const struct convert_view *view, int64_t batch,
                           int64_t row, int64_t col);

/* Stores codes of 8 or 4 bits, given a byte each. Other threads may write the other half of a byte. */
void store_codes(const struct strip *to, const uint8_t *codes, int64_t count);

/* Fills in the cuts and the launch of a job that has its problem and kernels. */
void quantize_divide(struct convert_job *job, struct plan *plan);

#endif
