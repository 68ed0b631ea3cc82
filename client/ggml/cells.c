#include "client/ggml/cells.h"

#include <string.h>

#include "protocol/half.h"

enum {
    LEAST_DECODE_TABLE = 256,
    WINDOW_GRAIN = 128
};

static const char *element_at(const struct cells *cells, int64_t token, int64_t column) {
    return cells->mask + token * cells->pitch + column * cells->element_size;
}

static float mask_at(const struct cells *cells, int64_t token, int64_t column) {
    const void *element = element_at(cells, token, column);
    return cells->element_size == 2 ? f16_to_f32(*(const uint16_t *)element) : *(const float *)element;
}

/* Elements are all the same if they equal their neighbours, which memcmp finds fastest. */
static bool all_are(const struct cells *cells, int64_t token, int64_t first, int64_t end, float value) {
    return first == end || (mask_at(cells, token, first) == value &&
                            memcmp(element_at(cells, token, first), element_at(cells, token, first + 1),
                                   (size_t)((end - first - 1) * cells->element_size)) == 0);
}

/* The cache's row where the run starts, or CELLS_NO_RUN. */
static int64_t find_run(const struct cells *cells) {
    const float hidden = -__builtin_inff();
    if (cells->rows[0][0] < cells->first_row ||
        cells->rows[0][0] > cells->first_row + cells->width - cells->tokens)
        return CELLS_NO_RUN;
    int64_t own = cells->rows[0][0] - cells->first_row, first = 0;
    while (first < own && mask_at(cells, 0, first) != 0)
        first++;
    for (int64_t token = 0; token < cells->tokens; token++, own++)
        if (cells->rows[0][token] != cells->first_row + own ||
            cells->rows[1][token] != cells->first_row + own || !all_are(cells, token, 0, first, hidden) ||
            !all_are(cells, token, first, own + 1, 0) ||
            !all_are(cells, token, own + 1, cells->width, hidden))
            return CELLS_NO_RUN;
    return cells->first_row + first;
}

static int64_t end_of_run(const struct cells *cells) {
    return cells->rows[0][cells->tokens - 1] + 1;
}

static int64_t shift_for(const struct cells *cells, int64_t start, int64_t window) {
    if (start == CELLS_NO_RUN || (window && end_of_run(cells) - start != window))
        return CELLS_NO_RUN;
    int64_t shift = window ? 0 : start % CELLS_PAGE;
    return end_of_run(cells) <= cells->row_count - (cells->row_count - shift) % CELLS_PAGE ? shift
                                                                                           : CELLS_NO_RUN;
}

/* A sliding window would need another shift, and so another program, for each token. Models' windows are
 * round numbers or one less, and a wrong guess costs only one program. */
struct paging cells_choose_paging(const struct cells *cells) {
    int64_t start = find_run(cells);
    if (start > cells->first_row && cells->tokens == 1 && cells->first_row % CELLS_PAGE == 0) {
        int64_t keys = end_of_run(cells) - start;
        if ((keys + 1) % WINDOW_GRAIN <= 1 && shift_for(cells, start, keys) == 0)
            return (struct paging){0, keys};
    }
    return (struct paging){shift_for(cells, start, 0), 0};
}

int64_t cells_table_width(const struct cells *cells) {
    int64_t width = cells->tokens == 1 ? LEAST_DECODE_TABLE : 1;
    while (width * CELLS_PAGE < cells->width)
        width *= 2;
    return width;
}

bool cells_describe(const struct cells *cells, struct paging paging, int32_t *lists) {
    int64_t start = find_run(cells);
    if (shift_for(cells, start, paging.window) != paging.shift)
        return false;
    if (!lists || paging.shift == CELLS_NO_RUN)
        return true;
    int64_t first_page = start / CELLS_PAGE,
            keys = end_of_run(cells) - paging.shift - first_page * CELLS_PAGE;
    lists[CELLS_Q_OFFSETS] = 0;
    lists[CELLS_Q_OFFSETS + 1] = (int32_t)cells->tokens;
    lists[CELLS_KV_LENS] = (int32_t)keys;
    for (int64_t token = 0; token < cells->tokens; token++)
        lists[CELLS_SLOTS + token] = (int32_t)(cells->rows[0][token] - paging.shift);
    for (int64_t page = 0; page * CELLS_PAGE < keys; page++)
        lists[CELLS_SLOTS + cells->tokens + page] = (int32_t)(first_page + page);
    return true;
}
