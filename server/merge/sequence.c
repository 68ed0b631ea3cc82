#include "server/merge/sequence.h"

#include "kernels/core/arithmetic.h"

static bool read_page(const struct page_table *table, int64_t index, int32_t *page) {
    int64_t value = index_at(&table->pages, index);
    *page = (int32_t)value;
    return value >= 0 && value < table->page_count;
}

/* Entries before the window are never followed, and a cache may have given their pages to later keys. */
static bool read_pages(const struct page_table *table, int64_t keys, int32_t *pages) {
    int64_t last = (keys - 1) / table->page_size;
    int64_t first = table->window ? larger(keys - table->window, 0) / table->page_size : 0;
    if (last >= table->width || !read_page(table, last, &pages[last]))
        return false;
    for (int64_t i = first; i < last; i++)
        if (!read_page(table, i, &pages[i]) || pages[i] == pages[last])
            return false;
    for (int64_t i = 0; i < first; i++)
        pages[i] = pages[first];
    return index_at(&table->slots, 0) == pages[last] * table->page_size + (keys - 1) % table->page_size;
}

bool sequence_read(const struct page_table *table, int most_keys, struct decode_sequence *sequence,
                   int32_t *pages, size_t *listed) {
    int64_t keys = sequence_keys(table),
            position = table->positions.host ? index_at(&table->positions, 0) : 0;
    if (keys < 1 || keys > most_keys || position != (int32_t)position ||
        index_at(&table->q_offsets, 0) != 0 || index_at(&table->q_offsets, 1) != 1 ||
        !read_pages(table, keys, pages + *listed))
        return false;
    *sequence = (struct decode_sequence){
        .keys = (int32_t)keys, .first_page = (int32_t)*listed, .position = (int32_t)position};
    *listed += (size_t)divide_up(keys, table->page_size);
    return true;
}
