#include <stdio.h>

#include "kernels/ops/contraction.h"
#include "kernels/ops/estimate.h"
#include "kernels/ops/numbers.h"
#include "kernels/ops/product.h"
#include "kernels/ops/scaled.h"
#include "kernels/ops/specimen.h"

static const struct operand_spec OPERANDS[SIDES] = {
    [SIDE_A] = {"a", "as in spec", .summary = "any dtype that gemm takes"},
    [SIDE_B] = {"b", "as in spec", .summary = "a's dtype, or f16 or bf16 when a is f32"},
    [SIDE_OUT] = {"out", "as in spec", "the result", .is_output = true},
};

enum {
    SPEC,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [SPEC] = {"spec", "the indices, as in bij,bjk->bik; required", .type = PARAM_TEXT},
    [OUT_DTYPE] = PRODUCT_OUT_DTYPE_PARAM,
};

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    struct contraction contraction;
    struct tensor a = {.dtype = call->operands[SIDE_A].dtype, .rank = 1},
                  b = {.dtype = call->operands[SIDE_B].dtype, .rank = 1};
    struct product dtypes = product_plain(&a, &b, &call->operands[SIDE_OUT]);
    dtypes.out_dtype = (kiln_dtype)call->params[OUT_DTYPE].integer;
    if (!call->params[SPEC].given)
        return fail(error, KILN_BAD_PARAMETER, "parameter spec is missing; an example is ij,jk->ik");
    return product_infer(&dtypes, &outputs[SIDE_OUT], error) &&
           contraction_read(call->params[SPEC].text, call->operands, &contraction, &outputs[SIDE_OUT], error);
}

static struct contraction contraction_of(const struct call *call) {
    struct contraction contraction;
    contraction_read(call->params[SPEC].text, call->operands, &contraction, &(struct tensor){0},
                     &(struct error){0});
    return contraction;
}

/* What only one operand has is summed before the product. */
static struct op_cost cost(const struct call *call) {
    struct tensor outputs[SIDES];
    if (!infer(call, outputs, &(struct error){0}))
        return (struct op_cost){0};
    struct contraction contraction = contraction_of(call);
    double products = (double)tensor_elements(&outputs[SIDE_OUT]) * contraction_size(&contraction, PART_K);
    struct op_cost total = {.bytes = stored_bytes(&outputs[SIDE_OUT])};
    for (int side = SIDE_A; side <= SIDE_B; side++) {
        struct tensor view = contraction_view(&contraction, (enum side)side, 1U << side);
        products += contraction_size(&contraction, 1U << side) > 1 ? (double)tensor_elements(&view) : 0;
        total.bytes += stored_bytes(&view);
    }
    total.flops = products * (dtype_in(outputs[SIDE_OUT].dtype, DTYPES_COMPLEX) ? 8 : 2);
    return total;
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct contraction contraction = contraction_of(call);
    return tensor_elements(&call->operands[SIDE_OUT]) == 0 || contraction_lower(&contraction, planner, error);
}

struct tally {
    double complex sum;
    double magnitude;
    int64_t terms;
};

/* Adds the terms of every value of the indices from `index` on. */
static void add_terms(const struct contraction *contraction, int index, int64_t at_a, int64_t at_b,
                      struct tally *tally) {
    if (index < contraction->count) {
        const struct contraction_index *along = &contraction->indices[index];
        for (int64_t i = 0; i < along->size; i++)
            add_terms(contraction, index + 1, at_a + i * along->strides[SIDE_A],
                      at_b + i * along->strides[SIDE_B], tally);
        return;
    }
    const struct tensor *b = &contraction->origins[SIDE_B];
    double complex left = host_factor(&contraction->origins[SIDE_A], at_a, b->dtype),
                   right = host_factor(b, at_b, b->dtype);
    tally->sum += cimag(left) == 0 && cimag(right) == 0 ? creal(left) * creal(right) : left * right;
    tally->magnitude += cabs(left) * cabs(right);
    tally->terms++;
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    const struct contraction contraction = contraction_of(call);
    const struct tensor *out = &call->operands[SIDE_OUT];
    const struct tensor a = contraction_view(&contraction, SIDE_A, IN_OUT),
                        b = contraction_view(&contraction, SIDE_B, IN_OUT);
    if (!expected_allocate(&outputs[SIDE_OUT], tensor_elements(out) * dtype_parts(out->dtype), error))
        return false;
    for (int64_t i = 0, count = tensor_elements(out); i < count; i++) {
        struct tally tally = {0};
        add_terms(&contraction, a.rank, element_offset(&a, i), element_offset(&b, i), &tally);
        double slack = summation_error((struct dot){.magnitude = tally.magnitude}, tally.terms);
        expect_number(&outputs[SIDE_OUT], i, out->dtype, tally.sum, slack);
    }
    return true;
}

/* The slice gets a spec of its own, with a letter for each index that is left. */
static void slice(struct call *call, struct slicer *slicer) {
    struct contraction whole = contraction_of(call);
    for (int side = 0; side < SIDES; side++)
        call->operands[side] = whole.origins[side];
    char letters[SIDES][KILN_MAX_RANK + 1] = {0};
    for (int i = 0; i < whole.count; i++) {
        const struct contraction_index *index = &whole.indices[i];
        struct window window = {0, index->size};
        if (index->sides & IN_OUT)
            window = slicer_pick(slicer, index->size, index->sides == PART_BATCH ? 1 : 2, 1);
        for (int side = 0; side < SIDES; side++) {
            struct tensor *tensor = &call->operands[side];
            if (!(index->sides >> side & 1))
                continue;
            letters[side][tensor->rank] = (char)('a' + i);
            tensor->shape[tensor->rank] = index->size;
            tensor->strides[tensor->rank++] = index->strides[side];
            slice_axis(call, tensor, 1, window);
        }
    }
    snprintf(call->params[SPEC].text, sizeof call->params[SPEC].text, "%s,%s->%s", letters[SIDE_A],
             letters[SIDE_B], letters[SIDE_OUT]);
}

const struct op einsum_op = {
    .name = "einsum",
    .summary = "numpy.einsum(spec, a, b)",
    .operands = OPERANDS,
    .operand_count = SIDES,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .main_family = &gemm_family,
    .specimen = &(const struct specimen){.slice = slice},
    .infer = infer,
    .cost = cost,
    .lower = lower,
    .reference = reference,
};
