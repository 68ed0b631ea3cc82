/* A grid: one line that stands for many cells. `{1,8}` stands for each of its choices, and a word such as
 * `M={1,8}` or `N:K={6144:4096,2048:2048}` defines names that the other words use. */
#ifndef KILN_MEASURE_GRID_H
#define KILN_MEASURE_GRID_H

#include "kernels/measure/cell.h"

enum {
    GRID_MAX_CELLS = 20000
};

/* Whether the line has only definitions, or no words at all. */
bool grid_only_defines(const char *line);

typedef bool grid_visit_fn(void *context, const char *cell, struct error *error);

/* Visits each cell, with earlier braces changing more slowly. `shared` has definitions for the names that the
 * line uses and lacks; of those, the first for a name counts. */
bool grid_expand(const char *line, const char *shared, grid_visit_fn *visit, void *context,
                 struct error *error);

#endif
