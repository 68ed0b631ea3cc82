/* The bits of the ops along one axis must not depend on yields, on the other rows, or on where a row lies. */
#include <string.h>

#include "protocol/dtype.h"
#include "tests/kernels/rows_case.h"
#include "tests/kernels/suite.h"

/* In place where that is allowed, so that a tile which runs twice shows. */
static const struct rows_case YIELDING[] = {
    {"rms_norm", KILN_BF16, 2, {40, 2048}, .sum_is = "residual", .out_is = "x"},
    {"log_softmax", KILN_F32, 2, {2, 33000}, DATA_WIDE, .out_is = "x"},
    {"sample", KILN_BF16, 2, {4, 17000}, .data = DATA_WIDE},
    {"top_k", KILN_F32, 2, {3, 17000}, DATA_WIDE, .k = "4"},
};

void check_rows_yields(struct rig *rig) {
    static const enum pacing PACINGS[] = {YIELD_FIRST, YIELD_LATE, BACK_TO_BACK};
    rig->device->worker_limit = 2;
    for (int i = 0; i < COUNT(YIELDING); i++) {
        struct rows_case spec = YIELDING[i];
        spec.shape[0] *= rig->device->info.reads_host_memory ? rig->device->info.units : 1;
        struct sample *sample = rows_sample("yield and resume", (uint64_t)i, &spec);
        spec.shape[0] = 1; /* a launch of one round, which must do nothing behind a stop */
        rows_add_call(sample, &spec);
        sample_fill(sample);
        for (int each = 0; each < rig->contender_count; each++)
            rig_check_sequence(rig, &rig->contenders[each], sample, PACINGS,
                               rig->options.quick ? 1 : COUNT(PACINGS), !rig->options.quick);
        sample_destroy(sample);
    }
    rig->device->worker_limit = 0;
}

/* Wide outputs show any change in the order of a sum. */
static const struct rows_case MERGED[] = {
    {"rms_norm", KILN_BF16, 2, {64, 2048}, .data = DATA_WIDE},
    {"rms_norm", KILN_F32, 2, {64, 2304}, .data = DATA_WIDE},
    {"layer_norm", KILN_F32, 2, {64, 72}, .data = DATA_OFFSET},
    {"layer_norm", KILN_BF16, 2, {64, 768}, DATA_WIDE, .out_dtype = KILN_F32},
    {"softmax", KILN_F32, 2, {64, 333}, .data = DATA_WIDE},
    {"softmax", KILN_F32, 2, {64, 1064}, .data = DATA_WIDE},
    {"log_softmax", KILN_F32, 2, {64, 200}, .data = DATA_WIDE},
    {"mean", KILN_F32, 2, {4, 17000}, .data = DATA_WIDE},
    {"sample", KILN_F32, 2, {40, 1030}, .data = DATA_WIDE},
};

enum {
    LONE_CALLS = 2
};

/* The lone calls take the last row of the first. */
static void *merged_element(const struct tensor *merged, const struct tensor *lone, int64_t index) {
    return host_element(merged,
                        element_offset(merged, tensor_elements(merged) - tensor_elements(lone) + index));
}

/* Copies the lone calls' inputs, or else compares their outputs. */
static bool match_operands(const struct sample *sample, char *image, bool outputs, struct error *error) {
    struct call merged = sample_call_at(sample, 0, (uintptr_t)image);
    for (int c = 1; c <= LONE_CALLS; c++) {
        struct call lone = sample_call_at(sample, c, (uintptr_t)image);
        for (int i = 0; i < lone.op->operand_count; i++) {
            const struct tensor *tensor = &lone.operands[i];
            size_t size = (size_t)dtype_size(tensor->dtype);
            for (int64_t j = 0; lone.op->operands[i].is_output == outputs && j < tensor_elements(tensor);
                 j++) {
                void *own = host_element(tensor, element_offset(tensor, j));
                if (!outputs)
                    memcpy(own, merged_element(&merged.operands[i], tensor, j), size);
                else if (memcmp(own, merged_element(&merged.operands[i], tensor, j), size) != 0)
                    return fail(error, KILN_DEVICE_ERROR, "element %d of %s differs in lone call %d", (int)j,
                                lone.op->operands[i].name, c);
            }
        }
    }
    return true;
}

void check_rows_invariance(struct rig *rig) {
    for (int i = 0; i < COUNT(MERGED); i++) {
        struct sample *sample = rows_sample("a row alone and among others", (uint64_t)i, &MERGED[i]);
        struct rows_case lone = MERGED[i];
        lone.shape[0] = 1;
        rows_add_call(sample, &lone);
        lone.spacing = GAPPED;
        lone.out_spacing = MISALIGNED;
        rows_add_call(sample, &lone);
        sample_fill(sample);
        struct error error;
        match_operands(sample, sample->image, false, &error);
        char *result = memory_copy(&rig->memory, COPY_FIRST, sample);
        bool ok = rig_run(rig, rig->table, sample, (struct schedule){0}, result, &error) == RUN_DONE &&
                  sample_check_written(sample, result, &error) &&
                  match_operands(sample, result, true, &error);
        rig_record(rig, rig->table, sample, ok, &error);
        sample_destroy(sample);
    }
}
