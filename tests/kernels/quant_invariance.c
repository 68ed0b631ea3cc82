/* Up to GEMM_INVARIANT_ROWS, a row of a quantized product, or a token of moe, has the same bits in any call,
 * whichever variants the table picks. */
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/gemm_problem.h"
#include "protocol/dtype.h"
#include "tests/kernels/quant_case.h"
#include "tests/kernels/suite.h"

enum {
    GROUPS = 6,
    QUICK_SCHEMES = 2,
};

static const int ROW_COUNTS[] = {1, 9, 33, 2, 8, 16, 17, 32};
static const char *const BY_ROW[] = {"a",      "a_scale",       "a_zero", "x",  "x_scale",
                                     "x_zero", "router_logits", "ids",    "out"};

/* Narrows the sample's call to some of the rows of `full`. */
static void take_rows(struct sample *sample, const struct call *full, const int *offsets, int first,
                      int rows) {
    struct call *call = &sample->calls[0];
    *call = *full;
    for (int i = 0; i < COUNT(BY_ROW); i++) {
        int index = op_operand_index(call->op, BY_ROW[i]);
        if (index < 0 || call->operands[index].shape[0] != GEMM_INVARIANT_ROWS)
            continue;
        struct tensor *tensor = &call->operands[index];
        tensor->address += (uint64_t)(first * tensor->strides[0] * dtype_bits(tensor->dtype) / 8);
        tensor->shape[0] = rows;
    }
    for (int group = 0; call->op == &grouped_gemm_op && group <= GROUPS; group++) {
        struct tensor tensor = sample_operand(sample, "offsets", sample->image);
        put_element(&tensor, group, (double)clamp(offsets[group] - first, 0, rows));
    }
}

static bool same_rows(const struct sample *sample, const char *result, const char *full_result,
                      struct error *error) {
    struct tensor out = sample_operand(sample, "out", result),
                  full = sample_operand(sample, "out", full_result);
    size_t size = (size_t)(tensor_elements(&out) * dtype_size(out.dtype));
    return memcmp(host_element(&out, 0), host_element(&full, 0), size) == 0 ||
           fail(error, KILN_DEVICE_ERROR, "these rows have other bits than they had among %d",
                GEMM_INVARIANT_ROWS);
}

static void check_layer(struct rig *rig, const struct named_scheme *scheme, struct quant_probe call) {
    call.a = scheme->a;
    call.b = scheme->b;
    call.m = GEMM_INVARIANT_ROWS;
    call.groups = GROUPS;
    call.out = KILN_F32; /* shows every bit */
    struct sample *sample = quant_sample(
        "batch invariance", 1, &(struct quant_case){call, .scale_spacing = DENSE, .out_spacing = DENSE});
    sample_fill(sample);
    struct call full = sample->calls[0];
    int offsets[GROUPS + 1] = {0};
    for (int group = 0; call.op == OP_GROUPED && group <= GROUPS; group++) {
        struct tensor tensor = sample_operand(sample, "offsets", sample->image);
        offsets[group] = (int)host_value(&tensor, group);
    }
    char *full_result = must_allocate(sample->size), *result = must_allocate(sample->size);
    struct error error;
    bool sound = rig_run(rig, rig->table, sample, (struct schedule){0}, full_result, &error) == RUN_DONE &&
                 sample_check_written(sample, full_result, &error);
    rig_record(rig, rig->table, sample, sound, &error);
    for (int i = 0; sound && i < (rig_is_large(rig) ? COUNT(ROW_COUNTS) : rig->options.quick ? 2 : 3); i++) {
        take_rows(sample, &full, offsets, 5 + 3 * i, ROW_COUNTS[i]);
        bool ok = rig_run(rig, rig->table, sample, (struct schedule){0}, result, &error) == RUN_DONE &&
                  same_rows(sample, result, full_result, &error);
        rig_record(rig, rig->table, sample, ok, &error);
    }
    free(full_result);
    free(result);
    sample_destroy(sample);
}

static void check_blocks(struct rig *rig) {
    static const struct quant_probe LAYERS[] = {{OP_GEMM_QUANT, .n = 19, .k = 768},
                                                {OP_GROUPED, .n = 9, .k = 256}};
    for (int s = 0; s < (rig->options.quick ? QUICK_SCHEMES : BLOCK_SCHEME_COUNT); s++) {
        check_layer(rig, &BLOCK_SCHEMES[s], LAYERS[s % 3 == 2]);
        if (rig_is_large(rig))
            check_layer(rig, &BLOCK_SCHEMES[s], (struct quant_probe){OP_GEMM_QUANT, .n = 4096, .k = 2048});
    }
}

void check_quant_invariance(struct rig *rig) {
    static const struct quant_probe SMALL[] = {{OP_GEMM_QUANT, .n = 24, .k = 1152},
                                               {OP_MOE, .n = 32, .k = 128, .top_k = 2},
                                               {OP_GROUPED, .n = 24, .k = 640},
                                               {OP_GEMM_QUANT, .n = 19, .k = 333}};
    static const struct quant_probe LARGE[] = {{OP_GEMM_QUANT, .n = 4096, .k = 2048},
                                               {OP_MOE, .n = 512, .k = 1024, .top_k = 4},
                                               {OP_GROUPED, .n = 520, .k = 2048},
                                               {OP_GEMM_QUANT, .n = 264, .k = 14336},
                                               {OP_GEMM_QUANT, .n = 28672, .k = 512}};
    bool large = rig_is_large(rig);
    check_blocks(rig);
    for (int s = 0; s < (rig->options.quick ? QUICK_SCHEMES
                         : large            ? QUANT_SCHEME_COUNT
                                            : QUANT_COMMON_SCHEMES);
         s++) {
        const struct named_scheme *scheme = &QUANT_SCHEMES[s];
        if (scheme->a.block_rows > 1) /* its rows cannot be taken apart */
            continue;
        for (int i = 0; i < COUNT(SMALL); i++)
            if (!rig->options.quick || i == s)
                check_layer(rig, scheme, SMALL[i]);
        if (dtype_in(scheme->a.values, DTYPES_PLAIN) && !scheme->a.scale)
            check_layer(rig, scheme, (struct quant_probe){OP_EXPERTS, .n = 24, .k = 256, .top_k = 3});
        for (int i = 0; large && s < QUANT_COMMON_SCHEMES && i < COUNT(LARGE); i++)
            if (s < QUICK_SCHEMES + 2 || i == s % COUNT(LARGE))
                check_layer(rig, scheme, LARGE[i]);
    }
}
