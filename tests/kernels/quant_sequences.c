/* The quantized ops overlapped with each other, and stopped and resumed. */
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/convert_problem.h"
#include "kernels/ops/routing_problem.h"
#include "tests/kernels/quant_case.h"
#include "tests/kernels/suite.h"

enum {
    FEWEST_CPU_UNITS = 12, /* a CPU's tiles are larger than a GPU's */
    FEWEST_GPU_UNITS = 2,
};

static struct tensor operand_of(const struct call *call, const char *name) {
    return call->operands[op_operand_index(call->op, name)];
}

static struct tensor place_output(struct sample *sample, kiln_dtype dtype, int64_t rows, int64_t columns) {
    return place_spaced(sample, matrix_view(dtype, rows, columns), DENSE, ROLE_OUTPUT);
}

/* A product, then `quantize` of its result, and then the product of those codes with themselves: its b and
 * both scales are new, so no kernel may read them early. */
static struct sample *chain_sample(const struct named_scheme *scheme, struct quant_probe first) {
    first.a = scheme->a;
    first.b = scheme->b;
    struct sample *sample = quant_sample("a chain of calls", 1, &(struct quant_case){.call = first});
    struct tensor result = operand_of(&sample->calls[0], "out");
    struct tensor q = place_output(sample, KILN_E4M3, first.m, result.shape[1]);
    struct tensor scale = place_output(sample, KILN_F32, first.m, 1);
    struct call *call = sample_add_call(sample, "quantize");
    set_operand(call, "x", result);
    set_operand(call, "q", q);
    set_operand(call, "scale", scale);
    set_param(call, "block", "1,0");
    call = sample_add_call(sample, "gemm_quant");
    set_operand(call, "a", q);
    set_operand(call, "b", q);
    set_operand(call, "a_scale", scale);
    set_operand(call, "b_scale", scale);
    set_param(call, "a_block", "1,0");
    set_param(call, "b_block", "1,0");
    set_operand(call, "out", place_output(sample, KILN_F32, first.m, first.m));
    sample_fill(sample);
    return sample;
}

void check_quant_chains(struct rig *rig) {
    static const enum pacing PACINGS[] = {BACK_TO_BACK};
    static const struct quant_probe FIRST[] = {
        {OP_GEMM_QUANT, .m = 8, .n = 128, .k = 128},
        {OP_MOE, .m = 8, .n = 128, .k = 128, .groups = 4, .top_k = 2},
        {OP_GROUPED, .m = 72, .n = 128, .k = 128, .groups = 3},
        {OP_GEMM_QUANT, .m = 72, .n = 128, .k = 128},
    };
    bool large = rig_is_large(rig);
    for (int i = 0; i < (rig->options.quick ? 1 : large ? 5 * COUNT(FIRST) : COUNT(FIRST)); i++) {
        struct sample *sample = chain_sample(&QUANT_SCHEMES[i % 5], FIRST[i % COUNT(FIRST)]);
        for (int j = 0; j < rig->contender_count; j++)
            rig_check_sequence(rig, &rig->contenders[j], sample, PACINGS, COUNT(PACINGS), large ? 3 : 0);
        sample_destroy(sample);
    }
}

/* Each variant of the call's family takes the first scheme that it fits, and the table the first `for_table`.
 */
static void check_yields(struct rig *rig, struct quant_probe call, int schemes, int for_table,
                         const struct family *family) {
    static const enum pacing PACINGS[] = {YIELD_FIRST, YIELD_LATE};
    const bool takes_schemes = call.op < OP_QUANTIZE && !call.b.values;
    bool *served = must_allocate((size_t)rig->contender_count * sizeof *served);
    for (int s = 0; s < schemes; s++) {
        if (takes_schemes) {
            call.a = QUANT_SCHEMES[s].a;
            call.b = QUANT_SCHEMES[s].b;
        }
        struct sample *sample =
            quant_sample("yield and resume", 1, &(struct quant_case){call, .scale_spacing = DENSE});
        sample->family = family;
        for (int j = 0; j < rig->contender_count; j++) {
            struct contender *contender = &rig->contenders[j];
            if (served[j] || (contender->variant ? contender->variant->family != family : s >= for_table))
                continue;
            if (!sample->image)
                sample_fill(sample);
            served[j] =
                rig_check_sequence(rig, contender, sample, PACINGS, COUNT(PACINGS), 0) && contender->variant;
        }
        sample_destroy(sample);
    }
    free(served);
}

void check_quant_yields(struct rig *rig) {
    const struct device_info *info = &rig->device->info;
    int units =
        (int)larger(info->units, strcmp(info->spec, "cpu") == 0 ? FEWEST_CPU_UNITS : FEWEST_GPU_UNITS);
    bool quick = rig->options.quick;
    int schemes = quick               ? 1
                  : rig_is_large(rig) ? QUANT_COMMON_SCHEMES
                                      : 4,
        for_table = rig_is_large(rig) ? 4 : 1;
    const struct family *products = &quant_gemm_family;
    check_yields(rig, (struct quant_probe){OP_GEMM_QUANT, .m = 8, .n = units * 600 - 8, .k = 128}, schemes,
                 for_table, products);
    struct quant_probe blocks = {OP_GEMM_QUANT, {.values = KILN_BF16}, {.values = KILN_Q4_0},
                                 .m = 8,        .n = units * 600 - 8,  .k = 256};
    check_yields(rig, blocks, 1, 1, products);
    struct quant_probe convert = {
        OP_QUANTIZE, {.values = KILN_BF16}, {KILN_E4M3, KILN_F32, 0, 1, 128}, .m = units * 160, .k = 1024};
    check_yields(rig, convert, 1, 1, &convert_family);
    if (quick)
        return;
    check_yields(rig, (struct quant_probe){OP_GEMM_QUANT, .m = units * 72 - 8, .n = 1016, .k = 128}, schemes,
                 for_table, products);
    check_yields(rig,
                 (struct quant_probe){OP_GROUPED, .m = units * 24, .n = 520, .k = 128, .groups = units * 2},
                 schemes, for_table, products);
    struct quant_probe moe = {
        OP_MOE,    .m = 64, .n = 128, .k = 256, .groups = (int)smaller(4 * (int64_t)units, MOE_MAX_EXPERTS),
        .top_k = 8};
    if (rig_is_large(rig)) { /* a block may begin several short tiles before it first asks */
        moe.n *= 4;
        moe.k /= 4;
    }
    check_yields(rig, moe, schemes, for_table, products);
    moe = (struct quant_probe){OP_MOE, .m = units * 100, .n = 16, .k = 64, .groups = 9, .top_k = 2};
    check_yields(rig, moe, 1, 0, &routing_family);
    moe.op = OP_EXPERTS;
    check_yields(rig, moe, 1, 1, &routing_family);
    convert.op = OP_DEQUANTIZE;
    check_yields(rig, convert, 1, 1, &convert_family);
    convert.op = OP_QUANTIZE;
    convert.b.block_rows = convert.b.block_columns = 0;
    convert.m *= 2; /* the pieces of one block are larger tiles */
    check_yields(rig, convert, 1, 1, &convert_family);
}
