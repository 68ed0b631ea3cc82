/* Choosing a variant from a table. Pure: no device is touched. */
#ifndef KILN_KERNELS_SELECT_H
#define KILN_KERNELS_SELECT_H

#include "kernels/table/table.h"

/* Whether the keys of a problem of its family meet all the row's conditions. */
bool select_matches(const struct table_row *row, const int64_t *keys);

/* The first row that matches the problem, and whose variant fits it and is not disabled; or NULL. `disabled`
 * has an entry for each of the device's variants, or is NULL. */
const struct table_row *select_row(const struct table *table, const struct family *family,
                                   const void *problem, const bool *disabled);

/* The knobs of the first matching row that names the variant and fits, or else its fallbacks. */
struct knob_values select_knobs(const struct table *table, const struct variant *variant,
                                const void *problem);

/* Steps through the distinct settings of a variant: its fallbacks, then those that rows give it. `*cursor`
 * starts at 0. False after the last. */
bool select_next_setting(const struct table *table, const struct variant *variant, size_t *cursor,
                         struct knob_values *knobs);

#endif
