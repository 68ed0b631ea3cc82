#include "tests/kernels/gemm_case.h"

#include <math.h>
#include <stdio.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "protocol/dtype.h"

const kiln_dtype GEMM_DTYPES[3] = {KILN_BF16, KILN_F16, KILN_F32};
const char *const GEMM_LAYOUTS[4] = {"nt", "nn", "tn", "tt"};

enum {
    PITCH_GRAIN = 8, /* elements, and at least this many bits: */
    PITCH_BITS = 128,
};

struct tensor matrix_view(kiln_dtype dtype, int64_t rows, int64_t columns) {
    struct tensor view = {.dtype = dtype, .rank = 2, .shape = {rows, columns}};
    tensor_make_dense(&view);
    return view;
}

/* The axis that comes `place` from the innermost in memory. */
static int axis_at(int rank, int place, enum spacing spacing) {
    if (spacing == SWAPPED && rank >= 2 && place < 2)
        return rank - 2 + place;
    if (spacing == PERMUTED && rank >= 3 && place > 0)
        return place == rank - 1 ? rank - 2 : rank - 2 - place;
    return rank - 1 - place;
}

struct tensor place_spaced(struct sample *sample, struct tensor view, enum spacing spacing, enum role role) {
    int64_t stride = spacing == GAPPED ? 3 : 1,
            grain = dtype_in(view.dtype, DTYPES_BLOCKED)
                        ? dtype_block_elements(view.dtype)
                        : larger(PITCH_GRAIN, PITCH_BITS / dtype_bits(view.dtype));
    for (int place = 0; place < view.rank; place++) {
        int axis = axis_at(view.rank, place, spacing);
        bool backwards = spacing == REVERSED || (spacing == UPSIDE_DOWN && place > 0);
        view.strides[axis] = spacing == REPEATED && place == 1 ? 0 : backwards ? -stride : stride;
        stride *= view.shape[axis];
        if (place == 0 && spacing != DENSE && spacing != MISALIGNED)
            stride = (stride / grain + 1) * grain;
    }
    return sample_place(sample, view, role, spacing == MISALIGNED || spacing == SHIFTED);
}

static struct tensor factor_view(kiln_dtype dtype, const int *batch, int rows, int columns, bool transposed) {
    struct tensor view = {.dtype = dtype};
    for (; batch[view.rank]; view.rank++)
        view.shape[view.rank] = batch[view.rank];
    view.shape[view.rank++] = transposed ? columns : rows;
    view.shape[view.rank++] = transposed ? rows : columns;
    return view;
}

static struct tensor vector_view(kiln_dtype dtype, int64_t size) {
    return (struct tensor){.dtype = dtype, .rank = 1, .shape = {size}};
}

static struct tensor addend_view(enum addend kind, kiln_dtype dtype, struct tensor out) {
    int kept = kind == ADDEND_SCALAR ? 0 : kind == ADDEND_ROW ? 1 : kind == ADDEND_FULL ? out.rank : 2;
    struct tensor view = {.dtype = dtype, .rank = kept < out.rank ? kept : out.rank};
    for (int axis = 0; axis < view.rank; axis++)
        view.shape[axis] = out.shape[out.rank - view.rank + axis];
    if (kind == ADDEND_COLUMN && view.rank)
        view.shape[view.rank - 1] = 1;
    return view;
}

static void put_special_values(struct sample *sample) {
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    uint64_t random_state = sample->seed;
    for (int i = 0; i < call.op->operand_count; i++) {
        const struct tensor *tensor = &call.operands[i];
        int64_t count =
            tensor_present(tensor) && !call.op->operands[i].is_output ? tensor_elements(tensor) : 0;
        bool is_c = i == op_operand_index(call.op, "c");
        if (count && (sample->detail == SPECIAL_NAN || sample->detail == SPECIAL_INFINITE))
            host_store(tensor, element_offset(tensor, random_between(&random_state, 0, count - 1)),
                       sample->detail == SPECIAL_NAN ? NAN : INFINITY);
        for (int64_t j = 0; sample->detail == SPECIAL_NAN_C && is_c && j < count; j++)
            host_store(tensor, element_offset(tensor, j), NAN);
        for (int64_t j = 0; sample->detail == SPECIAL_TINY_A && i == 0 && j < count; j++)
            host_store(tensor, element_offset(tensor, j),
                       host_load(tensor, element_offset(tensor, j)) * 0x1p-16F);
    }
}

static kiln_dtype or_default(kiln_dtype dtype, const struct gemm_case *spec) {
    return dtype ? dtype : spec->dtype;
}

static void set_params(struct call *call, const struct gemm_case *spec) {
    char split_k[16];
    snprintf(split_k, sizeof split_k, "%d", spec->split_k);
    set_param(call, "trans_a", spec->layout[0] == 't' ? "t" : NULL);
    set_param(call, spec->as_linear ? "trans_w" : "trans_b", spec->layout[1] == 't' ? "t" : "n");
    set_param(call, "alpha", spec->alpha);
    set_param(call, "act", spec->act);
    set_param(call, "split_k", spec->split_k ? split_k : NULL);
    set_param(call, "skip_reduce", spec->skip_reduce ? "1" : NULL);
}

static void set_factors(struct sample *sample, struct call *call, const struct gemm_case *spec) {
    kiln_dtype a_dtype = or_default(spec->a_dtype, spec);
    struct tensor a = spec->a_is_vector
                          ? vector_view(a_dtype, spec->k)
                          : factor_view(a_dtype, spec->a_batch, spec->m, spec->k, spec->layout[0] == 't');
    struct tensor b = spec->b_is_vector
                          ? vector_view(spec->dtype, spec->k)
                          : factor_view(spec->dtype, spec->b_batch, spec->k, spec->n, spec->layout[1] == 't');
    b.is_weights = !spec->b_is_activation;
    set_operand(call, spec->as_linear ? "x" : "a", place_spaced(sample, a, spec->a_spacing, ROLE_INPUT));
    set_operand(call, spec->as_linear ? "w" : "b", place_spaced(sample, b, spec->b_spacing, ROLE_INPUT));
}

struct sample *gemm_sample(const char *title, uint64_t seed, const struct gemm_case *spec) {
    struct sample *sample = sample_create(title, seed);
    struct call *call = sample_add_call(sample, spec->as_linear ? "linear" : "gemm");
    set_params(call, spec);
    set_factors(sample, call, spec);

    struct tensor out;
    struct error error;
    must(call_infer(call, "out", &out, &error), &error);
    out.dtype = spec->skip_reduce ? KILN_F32 : or_default(spec->out_dtype, spec);
    out = place_spaced(sample, out, spec->out_spacing, spec->c == ADDEND_OUT ? ROLE_UPDATED : ROLE_OUTPUT);
    set_operand(call, "out", out);
    set_param(call, "beta", spec->beta);
    if (spec->bias) {
        struct tensor bias = addend_view(spec->bias, or_default(spec->bias_dtype, spec), out);
        set_operand(call, "bias", place_spaced(sample, bias, spec->addend_spacing, ROLE_INPUT));
    }
    if (spec->c) {
        struct tensor c = addend_view(spec->c, or_default(spec->c_dtype, spec), out);
        set_operand(call, "c",
                    spec->c == ADDEND_OUT ? out : place_spaced(sample, c, spec->addend_spacing, ROLE_INPUT));
    }
    sample->edit = spec->special ? put_special_values : NULL;
    sample->detail = spec->special;
    return sample;
}
