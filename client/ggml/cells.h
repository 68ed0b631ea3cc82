/* Recognising, in llama.cpp's attention mask and cache rows, tokens that continue one sequence: they go into
 * consecutive cells, and each sees the cells from a common first one up to its own. Paged attention then
 * needs no mask. */
#ifndef KILN_GGML_CELLS_H
#define KILN_GGML_CELLS_H

#include <stdbool.h>
#include <stdint.h>

enum {
    CELLS_PAGE = 16,
    CELLS_NO_RUN = -1,

    /* Where cells_describe puts each list of i32. The block table follows the slots. */
    CELLS_Q_OFFSETS = 0,
    CELLS_KV_LENS = 2,
    CELLS_SLOTS = 4,
};

/* All of it lies in host memory. It has no padding, and can be compared as bytes. */
struct cells {
    const char *mask;            /* [tokens, width] */
    const int64_t *rows[2];      /* [tokens]: where each token's key, and its value, go in the cache */
    int64_t element_size, pitch; /* of the mask, in bytes: f16 or f32 */
    int64_t tokens, width;
    int64_t first_row, row_count; /* the cache's row for the mask's column 0, and all its rows */
};

/* The cache's row where the run starts, or CELLS_NO_RUN. Pages are counted from that row's remainder by
 * CELLS_PAGE. */
int64_t cells_find_run(const struct cells *cells);

/* The width of the block table, which seldom changes as a sequence grows. */
int64_t cells_table_width(const struct cells *cells);

void cells_describe(const struct cells *cells, int64_t start, int32_t *lists);

#endif
