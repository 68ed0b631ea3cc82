/* Lowering a contraction: the steps before its product, and the kinds that need none. */
#include "kernels/ops/contraction.h"

#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/elementwise.h"

enum {
    /* Dots go in pieces, whose products wait in cache for their sum. */
    DOT_PIECE = 1 << 22,
    MOST_DOT_PIECES = 32,
    MOST_DOT_PRODUCTS = 1 << 26, /* in a piece */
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

static int64_t distance(const struct contraction_index *index, enum side side) {
    return index->strides[side] ? llabs(index->strides[side]) : INT64_MAX;
}

void contraction_sort(struct contraction *contraction, enum side side) {
    struct contraction_index *indices = contraction->indices;
    for (int i = 1; i < contraction->count; i++) {
        struct contraction_index index = indices[i];
        int place = i;
        for (; place && distance(&indices[place - 1], side) < distance(&index, side); place--)
            indices[place] = indices[place - 1];
        indices[place] = index;
    }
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

/* The f32 products go to `scratch`, with the summed indices innermost, and each row of them is summed. */
static bool dot_piece(const struct contraction *piece, uint64_t scratch, struct planner *planner,
                      struct error *error) {
    struct contraction products = *piece;
    struct tensor rows = contraction_view(piece, SIDE_OUT, IN_OUT), out = rows;
    rows.shape[rows.rank++] = (int64_t)contraction_size(piece, PART_K);
    rows.address = products.origins[SIDE_OUT].address = scratch;
    rows.dtype = products.origins[SIDE_OUT].dtype = KILN_F32;
    tensor_make_dense(&rows);
    int64_t stride = rows.shape[out.rank];
    for (int i = 0, axis = 0; i < products.count; i++) {
        struct contraction_index *index = &products.indices[i];
        index->strides[SIDE_OUT] = index->sides == PART_K ? stride /= index->size : rows.strides[axis++];
        index->sides = PART_BATCH;
    }
    struct call sum;
    return multiply_elements(&products, planner, error) && call_begin(&sum, &sum_op, error) &&
           call_set_operand(&sum, "x", &rows, error) && call_set_operand(&sum, "out", &out, error) &&
           sum_op.lower(&sum, planner, error);
}

/* For a contraction with only batch and summed indices, whose tiles would each hold one sum. */
static bool lower_dots(struct contraction *dots, struct planner *planner, struct error *error) {
    contraction_sort(dots, SIDE_A);
    struct contraction_index single = {.size = 1}, *cut = &single;
    for (int i = 0; i < dots->count; i++)
        if (dots->indices[i].sides == PART_BATCH && dots->indices[i].size > cut->size)
            cut = &dots->indices[i];
    const int64_t size = cut->size;
    const int64_t each =
        (int64_t)(contraction_size(dots, PART_BATCH) * contraction_size(dots, PART_K)) / size;
    const int64_t step = clamp(DOT_PIECE / each, divide_up(size, MOST_DOT_PIECES), size);
    if (step * each > MOST_DOT_PRODUCTS)
        return contraction_multiply(dots, planner, error);
    uint64_t scratch = plan_claim_scratch(planner->plan, (uint64_t)(step * each) * sizeof(float));
    for (int64_t done = 0; done < size; done += step) {
        cut->size = smaller(size - done, step);
        if (!dot_piece(dots, scratch, planner, error))
            return false;
        for (int side = 0; side < SIDES; side++)
            dots->origins[side].address +=
                (uint64_t)(step * cut->strides[side] * dtype_size(dots->origins[side].dtype));
    }
    return true;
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
    if (a->dtype != b->dtype &&
        !convert(&rest, a->dtype == KILN_F32 ? SIDE_B : SIDE_A, KILN_F32, planner, error))
        return false;
    if (is_plain && contraction_size(&rest, PART_M) == 1 && contraction_size(&rest, PART_N) == 1)
        return lower_dots(&rest, planner, error);
    return contraction_multiply(&rest, planner, error);
}
