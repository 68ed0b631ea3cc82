/* Lowering a contraction: the steps before its product, and the kinds that need none. */
#include "kernels/ops/contraction.h"

#include <stdlib.h>

#include "kernels/ops/elementwise.h"
#include "kernels/ops/rows.h"

enum {
    CONTIGUOUS_WORTH = 32 /* a contiguous row is summed as quickly as a strided one this many times shorter */
};

struct tensor contraction_view(const struct contraction *contraction, enum side side, unsigned sides) {
    struct tensor view = contraction->origins[side];
    for (int i = 0; i < contraction->count; i++) {
        if (!(contraction->indices[i].sides & sides))
            continue;
        view.shape[view.rank] = contraction->indices[i].size;
        view.strides[view.rank++] = contraction->indices[i].strides[side];
    }
    return view;
}

double contraction_size(const struct contraction *contraction, unsigned part) {
    double size = 1;
    for (int i = 0; i < contraction->count; i++)
        if (contraction->indices[i].sides == part)
            size *= (double)contraction->indices[i].size;
    return size;
}

/* By rising key, and otherwise in their old order. */
static void sort_by(struct contraction *contraction,
                    int64_t (*key)(const struct contraction_index *, enum side), enum side side) {
    struct contraction_index *indices = contraction->indices;
    for (int i = 1; i < contraction->count; i++) {
        struct contraction_index index = indices[i];
        int place = i;
        for (; place && key(&indices[place - 1], side) > key(&index, side); place--)
            indices[place] = indices[place - 1];
        indices[place] = index;
    }
}

static int64_t nearness(const struct contraction_index *index, enum side side) {
    return index->strides[side] ? -llabs(index->strides[side]) : INT64_MIN;
}

void contraction_sort(struct contraction *contraction, enum side side) {
    sort_by(contraction, nearness, side);
}

static bool continues(const struct contraction_index *outer, const struct contraction_index *inner) {
    for (int side = 0; side < SIDES; side++)
        if (outer->strides[side] != (__int128)inner->strides[side] * inner->size)
            return false;
    return outer->sides == inner->sides && outer->size * inner->size <= TENSOR_MAX_DIM;
}

struct contraction contraction_merged(struct contraction contraction) {
    int count = 0;
    for (int i = 0; i < contraction.count; i++) {
        struct contraction_index index = contraction.indices[i];
        if (count && continues(&contraction.indices[count - 1], &index))
            index.size *= contraction.indices[--count].size;
        contraction.indices[count++] = index;
    }
    contraction.count = count;
    return contraction;
}

bool contraction_copy(const struct contraction *from, const struct contraction *to, enum side side,
                      struct planner *planner, struct error *error) {
    struct formula copy = {.function = ELEMENT_COPY,
                           .tensors = {[WALK_A] = contraction_view(from, side, 1U << side),
                                       [WALK_OUT] = contraction_view(to, side, 1U << side)}};
    return formula_lower(&copy, planner, error);
}

/* Moves a side to scratch, dense and in the indices' order. */
static void claim_side(struct contraction *contraction, enum side side, kiln_dtype dtype,
                       struct planner *planner) {
    struct tensor dense = contraction_view(contraction, side, 1U << side);
    dense.dtype = dtype;
    planner_claim(planner, &dense);
    contraction->origins[side] = (struct tensor){.address = dense.address, .dtype = dtype};
    for (int i = 0, axis = 0; i < contraction->count; i++)
        contraction->indices[i].strides[side] =
            contraction->indices[i].sides >> side & 1 ? dense.strides[axis++] : 0;
}

static bool convert(struct contraction *contraction, enum side side, kiln_dtype dtype,
                    struct planner *planner, struct error *error) {
    if (contraction->origins[side].dtype == dtype)
        return true;
    contraction_sort(contraction, side);
    struct contraction source = *contraction;
    claim_side(contraction, side, dtype, planner);
    return contraction_copy(&source, contraction, side, planner, error);
}

/* Fills a word of the element, which suits every dtype. */
static bool fill_word(uint64_t address, kiln_dtype dtype, double value, struct planner *planner,
                      struct error *error) {
    struct formula fill = {.function = ELEMENT_COPY,
                           .tensors[WALK_OUT] = {.address = address, .dtype = dtype},
                           .constants = {value}};
    return formula_lower(&fill, planner, error);
}

static bool make_one(struct tensor *one, struct planner *planner, struct error *error) {
    static const double BITS_OF_F64_ONE = 0x3ffp52, BITS_OF_C64_ONE = 0x7fp23;
    planner_claim(planner, one);
    if (dtype_in(one->dtype, DTYPES_PLAIN))
        return fill_word(one->address, one->dtype, 1, planner, error);
    return fill_word(one->address, KILN_I64, one->dtype == KILN_C64 ? BITS_OF_C64_ONE : BITS_OF_F64_ONE,
                     planner, error) &&
           (one->dtype != KILN_C128 || fill_word(one->address + sizeof(double), KILN_I64, 0, planner, error));
}

/* Sums the indices that only this side has, as a product with ones. 16-bit sums stay in f32. */
static bool sum_alone(struct contraction *contraction, enum side side, struct planner *planner,
                      struct error *error) {
    const unsigned alone = 1U << side;
    if (contraction_size(contraction, alone) == 1)
        return true;
    contraction_sort(contraction, side);
    kiln_dtype dtype = contraction->origins[side].dtype;
    struct contraction sum = {.origins = {contraction->origins[side], {.dtype = dtype}}}, rest = *contraction;
    rest.count = 0;
    for (int i = 0; i < contraction->count; i++)
        if (contraction->indices[i].sides != alone)
            rest.indices[rest.count++] = contraction->indices[i];
    claim_side(&rest, side, dtype_in(dtype, DTYPES_HALF) ? KILN_F32 : dtype, planner);
    sum.origins[SIDE_OUT] = rest.origins[side];
    for (int i = 0, kept = 0; i < contraction->count; i++) {
        const struct contraction_index *index = &contraction->indices[i];
        int64_t out_stride = index->sides == alone ? 0 : rest.indices[kept++].strides[side];
        if (index->sides & alone)
            sum.indices[sum.count++] = (struct contraction_index){
                index->size, {index->strides[side], 0, out_stride}, index->sides == alone ? PART_K : PART_M};
    }
    *contraction = rest;
    return make_one(&sum.origins[SIDE_B], planner, error) && contraction_multiply(&sum, planner, error);
}

/* An empty sum: nothing of a or b is read. */
static bool write_zeros(const struct contraction *contraction, struct planner *planner, struct error *error) {
    struct contraction zeros = *contraction;
    zeros.count = 0;
    zeros.origins[SIDE_A].dtype = zeros.origins[SIDE_B].dtype;
    for (const struct contraction_index *index = contraction->indices;
         index < contraction->indices + contraction->count; index++)
        if (index->sides & IN_OUT)
            zeros.indices[zeros.count++] =
                (struct contraction_index){index->size, {[SIDE_OUT] = index->strides[SIDE_OUT]}, PART_N};
    struct formula fill = {.function = ELEMENT_COPY,
                           .tensors[WALK_OUT] = contraction_view(&zeros, SIDE_OUT, IN_OUT)};
    if (dtype_in(zeros.origins[SIDE_OUT].dtype, DTYPES_PLAIN))
        return formula_lower(&fill, planner, error);
    struct tensor *zero = &fill.tensors[WALK_A];
    zero->dtype = zeros.origins[SIDE_OUT].dtype;
    planner_claim(planner, zero);
    for (int byte = 0; byte < dtype_size(zero->dtype); byte += sizeof(int64_t))
        if (!fill_word(zero->address + (uint64_t)byte, KILN_I64, 0, planner, error))
            return false;
    return formula_lower(&fill, planner, error);
}

static bool multiply_elements(const struct contraction *contraction, struct planner *planner,
                              struct error *error) {
    struct formula product = {.function = ELEMENT_MUL,
                              .tensors = {[WALK_A] = contraction_view(contraction, SIDE_A, IN_OUT),
                                          [WALK_B] = contraction_view(contraction, SIDE_B, IN_OUT),
                                          [WALK_OUT] = contraction_view(contraction, SIDE_OUT, IN_OUT)}};
    return formula_lower(&product, planner, error);
}

/* Along the last axis of x, and of a factor that may be NULL. */
static bool sum_rows(const struct tensor *x, const struct tensor *factor, const struct tensor *out,
                     struct planner *planner, struct error *error) {
    const struct tensor *views[ROW_VIEWS] = {[ROW_X] = x, [ROW_FACTOR] = factor, [ROW_OUT] = out};
    struct call sum;
    return call_begin(&sum, &sum_op, error) && call_set_operand(&sum, "x", x, error) &&
           rows_solve(&sum, views, (struct rows_problem){.scale = 1}, planner, error);
}

static int64_t worth_as_row(const struct contraction_index *index, enum side side) {
    return index->sides != PART_K ? 0 : index->size * (index->strides[side] == 1 ? CONTIGUOUS_WORTH : 1);
}

/* For a contraction with only batch and summed indices, whose tiles would each hold one sum. The dots run
 * along the best summed index, and further steps add them up along the others. */
static bool lower_dots(struct contraction dots, struct planner *planner, struct error *error) {
    contraction_sort(&dots, SIDE_A);
    dots = contraction_merged(dots);
    sort_by(&dots, worth_as_row, SIDE_A);
    struct tensor a = contraction_view(&dots, SIDE_A, IN_A), b = contraction_view(&dots, SIDE_B, IN_A);
    const struct tensor out = contraction_view(&dots, SIDE_OUT, IN_OUT), *factor = &b;
    for (; a.rank > out.rank + 1; factor = NULL) {
        struct tensor sums = tensor_like(&a, KILN_F32);
        sums.rank--;
        planner_claim(planner, &sums);
        if (!sum_rows(&a, factor, &sums, planner, error))
            return false;
        a = sums;
    }
    return sum_rows(&a, factor, &out, planner, error);
}

bool contraction_lower(const struct contraction *contraction, struct planner *planner, struct error *error) {
    struct contraction rest = *contraction;
    const struct tensor *a = &rest.origins[SIDE_A], *b = &rest.origins[SIDE_B];
    for (int i = 0; i < rest.count; i++)
        if (rest.indices[i].size == 0)
            return write_zeros(&rest, planner, error);
    if (!convert(&rest, SIDE_A, b->dtype, planner, error) || !sum_alone(&rest, SIDE_A, planner, error) ||
        !sum_alone(&rest, SIDE_B, planner, error))
        return false;
    bool is_plain = dtype_in(b->dtype, DTYPES_PLAIN);
    if (is_plain && contraction_size(&rest, PART_K) == 1)
        return multiply_elements(&rest, planner, error);
    if (is_plain && contraction_size(&rest, PART_M) == 1 && contraction_size(&rest, PART_N) == 1)
        return lower_dots(rest, planner, error);
    if (a->dtype != b->dtype &&
        !convert(&rest, a->dtype == KILN_F32 ? SIDE_B : SIDE_A, KILN_F32, planner, error))
        return false;
    return contraction_multiply(&rest, planner, error);
}
