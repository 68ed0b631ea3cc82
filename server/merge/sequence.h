/* Turning a run's index operands into a decode_sequence. The tenant may change them at any moment, so each is
 * read once, and only what was bounded is kept. */
#ifndef KILN_SERVER_MERGE_SEQUENCE_H
#define KILN_SERVER_MERGE_SEQUENCE_H

#include "kernels/program/form.h"

static inline int64_t index_at(const struct index_list *list, int64_t index) {
    uintptr_t address = list->host + (uint64_t)(index * list->stride);
    return list->element_size == sizeof(int64_t) ? *(const volatile int64_t *)address
                                                 : *(const volatile int32_t *)address;
}

/* Unchecked: only for choosing a stage. */
static inline int64_t sequence_keys(const struct page_table *table) {
    return index_at(&table->kv_lens, 0);
}

/* Appends its pages to the *listed that are at `pages`. False if an index is bad, or if a decode_step cannot
 * stand for the run: it has over most_keys keys, its slot is not its last key's place, or that page comes
 * twice. */
bool sequence_read(const struct page_table *table, int most_keys, struct decode_sequence *sequence,
                   int32_t *pages, size_t *listed);

#endif
