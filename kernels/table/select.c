#include "kernels/table/select.h"

#include <string.h>

bool select_matches(const struct table_row *row, const int64_t *keys) {
    for (int i = 0; i < row->condition_count; i++) {
        const struct condition *condition = &row->conditions[i];
        int64_t value = keys[condition->key];
        if (condition->choices ? !(condition->choices >> value & 1)
                               : value < condition->min || value > condition->max)
            return false;
    }
    return true;
}

static bool serves(const struct table_row *row, const int64_t *keys, const void *problem) {
    struct error why;
    return select_matches(row, keys) && row->variant->fits(row->variant, problem, row->knobs.values, &why);
}

const struct table_row *select_row(const struct table *table, const struct family *family,
                                   const void *problem, const bool *disabled) {
    int64_t keys[FAMILY_MAX_KEYS];
    family->key_values(problem, keys);
    for (size_t i = 0; i < table->row_count; i++) {
        const struct table_row *row = &table->rows[i];
        if (row->variant->family == family && !(disabled && disabled[row->variant_index]) &&
            serves(row, keys, problem))
            return row;
    }
    return NULL;
}

struct knob_values select_knobs(const struct table *table, const struct variant *variant,
                                const void *problem) {
    int64_t keys[FAMILY_MAX_KEYS];
    variant->family->key_values(problem, keys);
    for (size_t i = 0; i < table->row_count; i++)
        if (table->rows[i].variant == variant && serves(&table->rows[i], keys, problem))
            return table->rows[i].knobs;
    return variant_fallbacks(variant);
}

static bool is_new_setting(const struct table *table, const struct table_row *row) {
    struct knob_values fallbacks = variant_fallbacks(row->variant);
    for (const struct table_row *earlier = table->rows; earlier < row; earlier++)
        if (earlier->variant == row->variant && memcmp(&earlier->knobs, &row->knobs, sizeof row->knobs) == 0)
            return false;
    return memcmp(&fallbacks, &row->knobs, sizeof fallbacks) != 0;
}

bool select_next_setting(const struct table *table, const struct variant *variant, size_t *cursor,
                         struct knob_values *knobs) {
    if (*cursor == 0) {
        *knobs = variant_fallbacks(variant);
        *cursor = 1;
        return true;
    }
    while (*cursor <= table->row_count) {
        const struct table_row *row = &table->rows[(*cursor)++ - 1];
        if (row->variant == variant && is_new_setting(table, row)) {
            *knobs = row->knobs;
            return true;
        }
    }
    return false;
}
