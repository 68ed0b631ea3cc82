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

/* How a program sees the cache. It serves many runs, since their lengths and pages are data. */
struct paging {
    int64_t
        shift; /* the cache's row where page 0 starts, below CELLS_PAGE; or CELLS_NO_RUN to use the mask */
    int64_t window; /* as in paged_attention */
};

struct paging cells_choose_paging(const struct cells *cells);

/* Whether the paging is still the right one. If so, and it has pages, writes the lists unless they are NULL.
 */
bool cells_describe(const struct cells *cells, struct paging paging, int32_t *lists);

/* The width of the block table, which seldom changes as a sequence grows. */
int64_t cells_table_width(const struct cells *cells);

#endif
