/* A contraction: out = the sum of a * b over every index that out lacks. It is what an einsum spec means. */
#ifndef KILN_KERNELS_CONTRACTION_H
#define KILN_KERNELS_CONTRACTION_H

#include "kernels/ops/family.h"

enum side {
    SIDE_A,
    SIDE_B,
    SIDE_OUT,
    SIDES
};

/* Sets of sides, and the part that an index plays by the sides that have it. */
enum {
    IN_A = 1 << SIDE_A,
    IN_B = 1 << SIDE_B,
    IN_OUT = 1 << SIDE_OUT,
    PART_M = IN_A | IN_OUT,
    PART_N = IN_B | IN_OUT,
    PART_K = IN_A | IN_B,
    PART_BATCH = IN_A | IN_B | IN_OUT,
};

enum {
    CONTRACTION_MAX_INDICES = 2 * KILN_MAX_RANK
};

struct contraction_index {
    int64_t size;           /* never 1 */
    int64_t strides[SIDES]; /* 0 in a side that lacks it, or broadcasts along it; a diagonal's add up */
    unsigned sides;
};

/* No side has more than KILN_MAX_RANK indices. */
struct contraction {
    struct tensor origins[SIDES]; /* each side's first element, of rank 0 */
    int count;
    struct contraction_index indices[CONTRACTION_MAX_INDICES];
};

/* Reads a spec as numpy.einsum does. `tensors` are a, b, and an out that is absent or has the `result`'s
 * shape, which is all that this sets of it. out's indices come first, in its order. */
bool contraction_read(const char *spec, const struct tensor tensors[SIDES], struct contraction *contraction,
                      struct tensor *result, struct error *error);

/* Side `side`, with an axis for each index of any side in `sides`, in their order. */
struct tensor contraction_view(const struct contraction *contraction, enum side side, unsigned sides);

/* The product of the sizes of the indices that exactly these sides have. */
double contraction_size(const struct contraction *contraction, unsigned part);

/* Sorts the indices by their strides in that side, outermost first. Those that it lacks lead. */
void contraction_sort(struct contraction *contraction, enum side side);

/* Joins neighbouring indices that play one part, where the strides of every side allow. */
struct contraction contraction_merged(struct contraction contraction);

/* Copies a side from one place to another. Both have the same indices in the same order. */
bool contraction_copy(const struct contraction *from, const struct contraction *to, enum side side,
                      struct planner *planner, struct error *error);

/* Lowers one whose out is not empty. */
bool contraction_lower(const struct contraction *contraction, struct planner *planner, struct error *error);

/* The same as one batched product, with copies where they pay. a and b have one dtype, and every index is in
 * two sides or more. */
bool contraction_multiply(const struct contraction *contraction, struct planner *planner,
                          struct error *error);

#endif
