/* Tries either operand as the left factor, with and without a copy of each side, and takes the cheapest. */
#include "kernels/ops/contraction_product.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/product.h"
#include "protocol/dtype.h"

struct choice {
    struct contraction given, placed; /* the same indices, before and after the copies */
    unsigned copied;                  /* a set of sides */
    uint64_t bytes[SIDES];            /* of each copy */
    struct arrangement product;
    double seconds;
};

static struct contraction swapped(struct contraction contraction) {
    struct tensor a = contraction.origins[SIDE_A];
    contraction.origins[SIDE_A] = contraction.origins[SIDE_B];
    contraction.origins[SIDE_B] = a;
    for (struct contraction_index *index = contraction.indices;
         index < contraction.indices + contraction.count; index++)
        *index = (struct contraction_index){
            index->size,
            {index->strides[SIDE_B], index->strides[SIDE_A], index->strides[SIDE_OUT]},
            (index->sides & IN_OUT) | (index->sides & IN_A ? IN_B : 0) | (index->sides & IN_B ? IN_A : 0)};
    return contraction;
}

/* Groups the indices by their parts. A group follows the order of a side that stays in place, if it has one.
 */
static struct contraction grouped(const struct contraction *contraction, unsigned copied) {
    static const unsigned PARTS[] = {PART_BATCH, PART_M, PART_N, PART_K};
    struct contraction result = *contraction;
    result.count = 0;
    for (const unsigned *part = PARTS; part < PARTS + sizeof PARTS / sizeof *PARTS; part++) {
        struct contraction sorted = *contraction;
        contraction_sort(&sorted, (enum side)__builtin_ctz(*part & ~copied ? *part & ~copied : *part));
        for (int i = 0; i < sorted.count; i++)
            if (sorted.indices[i].sides == *part)
                result.indices[result.count++] = sorted.indices[i];
    }
    return result;
}

/* The index with the least stride in a side, or -1. */
static int innermost(const struct contraction *contraction, enum side side) {
    int found = -1;
    for (int i = 0; i < contraction->count; i++) {
        int64_t stride = llabs(contraction->indices[i].strides[side]);
        if (stride && (found < 0 || stride < llabs(contraction->indices[found].strides[side])))
            found = i;
    }
    return found;
}

/* Gives a part's indices dense strides from `stride` up, and returns the next. */
static int64_t lay_part(struct contraction *contraction, enum side side, unsigned part, int64_t stride) {
    for (int i = contraction->count - 1; i >= 0; i--) {
        if (contraction->indices[i].sides != part)
            continue;
        contraction->indices[i].strides[side] = stride;
        stride *= contraction->indices[i].size;
    }
    return stride;
}

/* A copy is a batch of matrices with aligned lines. A factor's run the way that its source does. */
static double lay_copy(struct choice *choice, enum side side) {
    struct contraction *placed = &choice->placed;
    const int size = dtype_size(placed->origins[side].dtype), source = innermost(&choice->given, side);
    unsigned inner = side == SIDE_OUT ? PART_N : PART_K, outer = side == SIDE_B ? PART_N : PART_M;
    if (side != SIDE_OUT && source >= 0 && placed->indices[source].sides == outer) {
        inner = outer;
        outer = PART_K;
    }
    int64_t pitch = round_up(lay_part(placed, side, inner, 1), ARRANGEMENT_LINE_BYTES / size);
    choice->bytes[side] =
        (uint64_t)(lay_part(placed, side, PART_BATCH, lay_part(placed, side, outer, pitch)) * size);
    placed->origins[side] = (struct tensor){.dtype = placed->origins[side].dtype};
    return copy_seconds((double)choice->bytes[side],
                        source >= 0 && placed->indices[source].strides[side] != 1);
}

/* The indices at `m` and `n` are the matrices' axes, where -1 is none, and other free ones join the batch. */
static bool arrange(const struct contraction *runs, int m, int n, struct arrangement *product) {
    *product = (struct arrangement){.m.size = 1, .n.size = 1, .k.size = 1};
    for (int side = 0; side < SIDES; side++)
        product->origins[side] = runs->origins[side];
    for (int i = 0; i < runs->count; i++) {
        const struct contraction_index *index = &runs->indices[i];
        if (index->sides == PART_K && product->k.sides)
            return false;
        *(index->sides == PART_K ? &product->k
          : i == m               ? &product->m
          : i == n               ? &product->n
                                 : &product->batch[product->batch_rank++]) = *index;
    }
    return product->batch_rank <= ARRANGEMENT_MAX_BATCH_RANK;
}

static bool may_be_axis(const struct contraction *runs, int index, unsigned part) {
    return index < 0 ? contraction_size(runs, part) == 1 : runs->indices[index].sides == part;
}

static void consider(const struct contraction *contraction, unsigned copied, struct choice *best) {
    struct choice choice = {.given = grouped(contraction, copied), .copied = copied};
    double copying = 0;
    choice.placed = choice.given;
    for (int side = 0; side < SIDES; side++)
        copying += copied >> side & 1 ? lay_copy(&choice, (enum side)side) : 0;
    struct contraction runs = contraction_merged(choice.placed);
    for (int m = -1; m < runs.count; m++) {
        for (int n = -1; n < runs.count; n++) {
            if (!may_be_axis(&runs, m, PART_M) || !may_be_axis(&runs, n, PART_N) ||
                !arrange(&runs, m, n, &choice.product))
                continue;
            choice.seconds = copying + arrangement_seconds(&choice.product);
            if (choice.seconds < best->seconds)
                *best = choice;
        }
    }
}

static struct tensor matrices_of(const struct choice *choice, enum side side,
                                 const struct contraction_index *rows, const struct contraction_index *cols) {
    const struct arrangement *product = &choice->product;
    struct tensor tensor = choice->placed.origins[side];
    for (; tensor.rank < product->batch_rank + 2; tensor.rank++) {
        int past = tensor.rank - product->batch_rank;
        const struct contraction_index *index = past < 0 ? &product->batch[tensor.rank] : past ? cols : rows;
        tensor.shape[tensor.rank] = index->sides >> side & 1 ? index->size : 1;
        tensor.strides[tensor.rank] = index->strides[side];
    }
    return tensor;
}

static bool carry_out(struct choice *choice, struct planner *planner, struct error *error) {
    for (int side = 0; side < SIDES; side++) {
        if (!(choice->copied >> side & 1))
            continue;
        choice->placed.origins[side].address = plan_claim_scratch(planner->plan, choice->bytes[side]);
        if (side != SIDE_OUT &&
            !contraction_copy(&choice->given, &choice->placed, (enum side)side, planner, error))
            return false;
    }
    const struct arrangement *axes = &choice->product;
    struct tensor a = matrices_of(choice, SIDE_A, &axes->m, &axes->k),
                  b = matrices_of(choice, SIDE_B, &axes->k, &axes->n),
                  out = matrices_of(choice, SIDE_OUT, &axes->m, &axes->n);
    struct product product = product_plain(&a, &b, &out);
    return product_solve(&product, planner, error) &&
           (!(choice->copied & IN_OUT) ||
            contraction_copy(&choice->placed, &choice->given, SIDE_OUT, planner, error));
}

bool contraction_multiply(const struct contraction *contraction, struct planner *planner,
                          struct error *error) {
    const struct contraction reversed = swapped(*contraction);
    struct choice best = {.seconds = INFINITY};
    for (unsigned copied = 0; copied < 1 << SIDES; copied++) {
        consider(contraction, copied, &best);
        consider(&reversed, copied, &best);
    }
    if (isinf(best.seconds))
        return fail(error, KILN_UNSUPPORTED, "each sum has %.0f terms, and one product takes at most %lld",
                    contraction_size(contraction, PART_K), (long long)TENSOR_MAX_DIM);
    return carry_out(&best, planner, error);
}
