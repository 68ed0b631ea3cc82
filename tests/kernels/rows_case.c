#include "tests/kernels/rows_case.h"

#include <math.h>
#include <string.h>

#include "kernels/core/random.h"
#include "kernels/ops/rows.h"

/* Rows of sample take these in turn. Those at the end are out of range. */
static const struct {
    double temperature, top_k, top_p, min_p;
} OPTIONS[] = {
    {0.7, 50, 0.9, 0},
    {0, 5, 0.5, 0.1},
    {1, 0, 0.6, 0},
    {1.5, 0, 1, 0},
    {4, 3, 1, 0},
    {2, 0, 1, 0.2},
    {3, 700, 0.3, 0.01},
    {1, 1, 1, 0},
    {20, 0, 0.05, 0},
    {1e-6, 0, 1, 0},
    {NAN, 2, 1, 0},
    {-1, 0, 0.5, 0},
    {INFINITY, 9, NAN, NAN},
    {1e-40, 0, 1, 0},
    {5, -3, -1, 0},
    {5, INT32_MAX, 7, -2},
    {5, INT32_MIN, 1, INFINITY},
};

static void set_options(const struct sample *sample, uint64_t *random) {
    static const char *const NAMES[] = {"temperature", "top_k", "top_p", "min_p"};
    struct tensor seeds = sample_operand(sample, "seeds", sample->image);
    for (int64_t row = 0; row < seeds.shape[0]; row++) {
        memcpy(host_element(&seeds, element_offset(&seeds, row)), &(uint64_t){random_bits(random)}, 8);
        int turn = (int)(row % COUNT(OPTIONS));
        const double values[] = {OPTIONS[turn].temperature, OPTIONS[turn].top_k, OPTIONS[turn].top_p,
                                 OPTIONS[turn].min_p};
        for (int i = 0; i < COUNT(NAMES); i++) {
            struct tensor option = sample_operand(sample, NAMES[i], sample->image);
            if (tensor_present(&option))
                host_store(&option, element_offset(&option, row), values[i]);
        }
    }
}

static double special_value(double value, int64_t row, int64_t column, int64_t columns) {
    bool is_marked = column == columns - 1 || column == columns / 2;
    switch (row % 6) {
    case 0:
        return column < columns - 3 ? -INFINITY : value;
    case 1:
        return is_marked ? copysign(NAN, value) : column == 0 ? INFINITY : value;
    case 2:
        return is_marked ? INFINITY : value;
    case 3:
        return -INFINITY;
    case 4:
        return is_marked ? -INFINITY : -fabs(value);
    default:
        return value;
    }
}

static void edit_inputs(struct sample *sample) {
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    const struct tensor *x = &call.operands[0];
    uint64_t random = sample->seed;
    int64_t columns = x->shape[x->rank - 1];
    for (int64_t i = 0, count = sample->detail == DATA_PLAIN ? 0 : tensor_elements(x); i < count; i++) {
        double value = random_value(&random);
        if (sample->detail == DATA_WIDE)
            value *= 12 * random_value(&random) * random_value(&random);
        else if (sample->detail == DATA_OFFSET)
            value += 100;
        else if (sample->detail == DATA_TIES)
            value = trunc(value * 2.2);
        else
            value = special_value(value, i / columns, i % columns, columns);
        host_store(x, element_offset(x, i), value);
    }
    if (call.op == &sample_op)
        set_options(sample, &random);
}

static bool is_named(const char *names, const char *name) {
    return names && strstr(names, name);
}

/* Of an input other than x. */
static struct tensor input_view(const struct rows_case *spec, const struct tensor *x, const char *name) {
    if (is_named("weight bias residual", name)) {
        struct tensor view = tensor_like(x, spec->other_dtype ? spec->other_dtype : spec->dtype);
        struct tensor vector = {.dtype = view.dtype,
                                .rank = 1,
                                .shape = {x->shape[x->rank - 1]},
                                .is_weights = !spec->weight_is_activation};
        return is_named("residual", name) ? view : vector;
    }
    kiln_dtype dtype = is_named("seeds", name) ? KILN_I64 : is_named("top_k", name) ? KILN_I32 : KILN_F32;
    return (struct tensor){.dtype = dtype, .rank = 1, .shape = {x->shape[0]}};
}

static void add_inputs(struct sample *sample, struct call *call, const struct rows_case *spec) {
    struct tensor x = {.dtype = spec->dtype, .rank = spec->rank};
    memcpy(x.shape, spec->shape, sizeof spec->shape);
    for (int i = 0; i < call->op->operand_count; i++) {
        const char *name = call->op->operands[i].name;
        if (call->op->operands[i].is_output || is_named(spec->without, name))
            continue;
        bool is_written = is_named(spec->out_is, name) || is_named(spec->sum_is, name);
        set_operand(call, name,
                    place_spaced(sample, i ? input_view(spec, &x, name) : x, spec->spacing,
                                 is_written ? ROLE_UPDATED : ROLE_INPUT));
    }
}

static void add_output(struct sample *sample, struct call *call, const struct rows_case *spec,
                       const char *name) {
    bool is_second = is_named("sum indices", name);
    const char *alias = is_second ? spec->sum_is : spec->out_is;
    kiln_dtype dtype = is_second ? spec->other_dtype : spec->out_dtype;
    struct tensor view;
    struct error error;
    must(call_infer(call, name, &view, &error), &error);
    view.dtype = dtype ? dtype : view.dtype;
    set_operand(call, name,
                alias ? call->operands[op_operand_index(call->op, alias)]
                      : place_spaced(sample, view, spec->out_spacing, ROLE_OUTPUT));
}

void rows_add_call(struct sample *sample, const struct rows_case *spec) {
    struct call *call = sample_add_call(sample, spec->op);
    set_param(call, "dim", spec->dim);
    set_param(call, "keepdim", spec->keepdim);
    set_param(call, "k", spec->k);
    set_param(call, "scale", spec->scale);
    set_param(call, "eps", spec->eps);
    add_inputs(sample, call, spec);
    for (int i = 0; i < call->op->operand_count; i++)
        if (call->op->operands[i].is_output && !is_named(spec->without, call->op->operands[i].name))
            add_output(sample, call, spec, call->op->operands[i].name);
}

struct sample *rows_sample(const char *title, uint64_t seed, const struct rows_case *spec) {
    struct sample *sample = sample_create(title, seed);
    rows_add_call(sample, spec);
    sample->edit = edit_inputs;
    sample->detail = spec->data;
    sample->family = rows_kind_of(&sample->calls[0]) < ROWS_ARGMAX ? &rows_family : &pick_family;
    return sample;
}
