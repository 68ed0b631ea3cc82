#include "tests/kernels/quant_case.h"

#include <string.h>

#include "kernels/ops/convert_problem.h"
#include "kernels/ops/quant_gemm_problem.h"
#include "protocol/dtype.h"

enum {
    LARGE_UNITS = 32
};

const struct named_scheme QUANT_SCHEMES[] = {
    {"w4a16-g128", {.values = KILN_BF16}, {KILN_U4, KILN_F16, KILN_U8, 1, 128}},
    {"fp8-rowcol", {KILN_E4M3, KILN_F32, 0, 1, 0}, {KILN_E4M3, KILN_F32, 0, 1, 0}},
    {"fp8-block", {KILN_E4M3, KILN_F32, 0, 1, 128}, {KILN_E4M3, KILN_F32, 0, 128, 128}},
    {"bf16", {.values = KILN_BF16}, {.values = KILN_BF16}},
    {"w8a16-fp8-block", {.values = KILN_BF16}, {KILN_E4M3, KILN_F32, 0, 128, 128}},
    {"int8-rowcol", {KILN_I8, KILN_F32, 0, 1, 0}, {KILN_I8, KILN_F32, 0, 1, 0}},
    {"w4a16-g32", {.values = KILN_F16}, {KILN_I4, KILN_F16, 0, 1, 32}},
    {"mxfp4", {KILN_E2M1, KILN_E8M0, 0, 1, 32}, {KILN_E2M1, KILN_E8M0, 0, 1, 32}},
    {"fnuz-rowcol", {KILN_E4M3FNUZ, KILN_F32, 0, 1, 0}, {KILN_E4M3FNUZ, KILN_F32, 0, 1, 0}},
    {"fp8-int4", {KILN_E4M3, KILN_F32, 0, 1, 0}, {KILN_I4, KILN_F16, 0, 1, 128}},
    {"f16", {.values = KILN_F16}, {.values = KILN_F16}},
    {"w8a16", {.values = KILN_F16}, {KILN_I8, KILN_F16, 0, 1, 0}},
    {"f32", {.values = KILN_F32}, {.values = KILN_F32}},
    {"w4a16-g64", {.values = KILN_F16}, {KILN_U4, KILN_F16, KILN_U8, 1, 64}},
    {"w4a16-symmetric", {.values = KILN_BF16}, {KILN_I4, KILN_BF16, 0, 1, 128}},
    {"w4a16-row", {.values = KILN_BF16}, {KILN_I4, KILN_F32, KILN_I8, 1, 0}},
    {"w4a16-float-zero", {.values = KILN_BF16}, {KILN_U4, KILN_BF16, KILN_BF16, 1, 32}},
    {"w4a16-packed-zero", {.values = KILN_F16}, {KILN_U4, KILN_F32, KILN_U4, 1, 128}},
    {"w4a32", {.values = KILN_F32}, {KILN_U4, KILN_F16, KILN_U8, 1, 32}},
    {"w8a16-g128", {.values = KILN_BF16}, {KILN_U8, KILN_F16, KILN_U8, 1, 128}},
    {"w8a16-bf8", {.values = KILN_F16}, {KILN_E5M2, KILN_F32, 0, 0, 0}},
    {"w8a16-fnuz", {.values = KILN_F16}, {KILN_E4M3FNUZ, KILN_F32, 0, 1, 64}},
    {"w8a16-bf8-fnuz", {.values = KILN_BF16}, {KILN_E5M2FNUZ, KILN_F32, 0, 1, 0}},
    {"w4a16-mx", {.values = KILN_BF16}, {KILN_E2M1, KILN_E8M0, 0, 1, 32}},
    {"a8w16", {KILN_E4M3, KILN_F32, 0, 1, 128}, {.values = KILN_BF16}},
    {"a8w16-int", {KILN_I8, KILN_F32, 0, 1, 0}, {.values = KILN_F16}},
    {"fp8-tensor", {KILN_E4M3, KILN_F32, 0, 0, 0}, {KILN_E4M3, KILN_F32, 0, 0, 0}},
    {"fp8-unscaled", {.values = KILN_E4M3}, {.values = KILN_E5M2}},
    {"fp8-a-scaled", {KILN_E4M3, KILN_F32, 0, 1, 128}, {.values = KILN_E4M3}},
    {"bf8-b-scaled", {.values = KILN_E5M2}, {KILN_E5M2, KILN_F32, 0, 1, 128}},
    {"bf8-fp8-block", {KILN_E5M2, KILN_F32, 0, 128, 128}, {KILN_E4M3, KILN_BF16, 0, 128, 128}},
    {"fnuz-block", {KILN_E5M2FNUZ, KILN_F32, 0, 1, 128}, {KILN_E5M2FNUZ, KILN_F32, 0, 128, 128}},
    {"ocp-fnuz", {KILN_E4M3, KILN_F32, 0, 1, 0}, {KILN_E4M3FNUZ, KILN_F32, 0, 1, 0}},
    {"int8-unscaled", {.values = KILN_I8}, {.values = KILN_I8}},
    {"int8-block", {KILN_I8, KILN_F32, 0, 1, 64}, {KILN_I8, KILN_F32, 0, 16, 128}},
    {"int8-zeros", {KILN_U8, KILN_F32, KILN_I32, 1, 0}, {KILN_I8, KILN_F32, KILN_I8, 1, 0}},
    {"int8-g96", {KILN_I8, KILN_F32, 0, 1, 0}, {KILN_I8, KILN_F16, 0, 1, 96}},
    {"fnuz-mx", {KILN_E5M2FNUZ, KILN_E8M0, 0, 1, 32}, {KILN_E4M3FNUZ, KILN_E8M0, 0, 1, 32}},
    {"bf8-int4", {KILN_E5M2, KILN_F32, 0, 1, 128}, {KILN_U4, KILN_F32, KILN_U8, 1, 64}},
    {"fnuz-int4", {KILN_E4M3FNUZ, KILN_F32, 0, 0, 0}, {KILN_I4, KILN_F32, 0, 1, 32}},
    {"mxfp8", {KILN_E4M3, KILN_E8M0, 0, 1, 32}, {KILN_E4M3, KILN_E8M0, 0, 1, 32}},
    {"mxfp8-mxfp4", {KILN_E5M2, KILN_E8M0, 0, 1, 32}, {KILN_E2M1, KILN_E8M0, 0, 1, 32}},
    {"fp4-fp8-scales", {.values = KILN_BF16}, {KILN_E2M1, KILN_E4M3, 0, 1, 16}},
    {"odd-blocks", {KILN_U8, KILN_F16, KILN_F64, 3, 7}, {KILN_I4, KILN_F32, KILN_I64, 5, 24}},
    {"scaled-bf16", {KILN_F32, KILN_F32, 0, 1, 0}, {KILN_BF16, KILN_F32, KILN_F32, 1, 64}},
};
const int QUANT_SCHEME_COUNT = COUNT(QUANT_SCHEMES);

const struct named_scheme *quant_scheme(const char *name) {
    int index = 0;
    while (index < QUANT_SCHEME_COUNT && strcmp(QUANT_SCHEMES[index].name, name) != 0)
        index++;
    must(index < QUANT_SCHEME_COUNT, &(struct error){KILN_INVALID_ARGUMENT, "a case names no scheme"});
    return &QUANT_SCHEMES[index];
}

bool rig_is_large(const struct rig *rig) {
    const struct device_info *info = &rig->device->info;
    return !rig->options.quick && info->units >= LARGE_UNITS && strcmp(info->spec, "cpu") != 0;
}

static bool is_one_of(const char *name, const char *first, const char *second) {
    return strcmp(name, first) == 0 || strcmp(name, second) == 0;
}

static bool is_companion(const char *name) {
    return strstr(name, "scale") || strstr(name, "zero");
}

static enum spacing spacing_of(const char *name, const struct quant_case *spec) {
    if (is_one_of(name, "a", "x"))
        return spec->a_spacing;
    if (is_one_of(name, "b", "q") || is_one_of(name, "w_gate_up", "w_down"))
        return spec->b_spacing;
    return is_one_of(name, "out", "bias") ? spec->out_spacing : spec->scale_spacing;
}

struct sample *quant_sample(const char *title, uint64_t seed, const struct quant_case *spec) {
    struct sample *sample = sample_create(title, seed);
    struct call *call = sample_add_call(sample, "gemm_quant");
    struct error error;
    must(quant_probe_call(&spec->call, call, &error), &error);
    for (int i = 0; i < call->op->operand_count; i++) {
        const struct operand_spec *operand = &call->op->operands[i];
        struct tensor view = call->operands[i];
        if (!tensor_present(&view))
            continue;
        view.is_weights &= !spec->b_is_activation;
        if (spec->wide_indices && view.dtype == KILN_I32 && !is_companion(operand->name) &&
            !operand->is_output)
            view.dtype = KILN_I64;
        if (spec->full_bias && strcmp(operand->name, "bias") == 0)
            view = tensor_like(&call->operands[op_operand_index(call->op, "out")], view.dtype);
        for (int axis = 0; spec->shared_scales && is_companion(operand->name) && axis < view.rank - 2; axis++)
            view.shape[axis] = 1;
        view = place_spaced(sample, view, spacing_of(operand->name, spec),
                            operand->is_output ? ROLE_OUTPUT : ROLE_INPUT);
        call->operands[i] = (struct tensor){0};
        set_operand(call, operand->name, view);
    }
    sample->family = spec->call.op >= OP_QUANTIZE ? &convert_family : &quant_gemm_family;
    sample->edit = quant_edit;
    sample->detail = spec->data;
    return sample;
}
