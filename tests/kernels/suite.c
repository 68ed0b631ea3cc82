#include "tests/kernels/suite.h"

#include <fnmatch.h>
#include <stdio.h>
#include <time.h>

#include "kernels/ops/gemm_problem.h"

/* Not when the sections that were asked for leave its family out. */
static bool was_family_tried(const struct rig *rig, const struct variant *variant) {
    for (const struct contender *each = rig->contenders; each < rig->contenders + rig->contender_count;
         each++)
        if (each->variant && each->variant->family == variant->family && each->passed)
            return true;
    return variant->family == &gemm_family;
}

static void check_all_were_tried(struct rig *rig) {
    for (struct contender *each = rig->contenders; each < rig->contenders + rig->contender_count; each++)
        if (each->passed + each->failed == 0 && (!each->variant || was_family_tried(rig, each->variant)))
            rig_record(rig, each, NULL, false, &(struct error){KILN_BAD_VARIANT, "it fits no case"});
}

static void check_cases(struct rig *rig) {
    check_gemm_cases(rig);
    rig_finish_cases(rig);
    check_all_were_tried(rig);
}

static void check_verification(struct rig *rig) {
    for (struct contender *each = rig->contenders; each < rig->contenders + rig->contender_count; each++) {
        if (!each->variant || (each > rig->contenders && each[-1].variant == each->variant))
            continue;
        size_t index = (size_t)variant_find(rig->device, each->variant->name);
        bool ok = engine_verify(rig->engine, index) == VARIANT_VERIFIED;
        const char *reason;
        engine_variant_state(rig->engine, index, &reason);
        struct error error;
        error_set(&error, KILN_BAD_VARIANT, "the engine does not accept it: %s", reason ? reason : "untried");
        rig_record(rig, each, NULL, ok, &error);
    }
}

static const struct section {
    const char *name;
    void (*run)(struct rig *rig);
    bool needs_table;
} SECTIONS[] = {
    {"attention_cases", check_attention_cases, false},
    {"attention_kinds", check_attention_kinds, false},
    {"attention_field", check_attention_field_cases, false},
    {"attention_indices", check_attention_indices, false},
    {"attention_yields", check_attention_yields, false},
    {"attention_invariance", check_attention_invariance, true},
    {"attention_scratch", check_attention_scratch, false},
    {"attention_bounds", check_attention_bounds, true},
    {"quant_cases", check_quant_cases, false},
    {"quant_blocks", check_block_cases, false},
    {"quant_routing", check_routing_cases, false},
    {"quant_convert", check_convert_cases, false},
    {"quant_field", check_quant_field_cases, false},
    {"quant_live_rows", check_quant_live_rows, false},
    {"quant_chains", check_quant_chains, false},
    {"quant_yields", check_quant_yields, false},
    {"quant_bounds", check_quant_bounds, true},
    {"quant_invariance", check_quant_invariance, true},
    {"rows_cases", check_rows_cases, false},
    {"rows_yields", check_rows_yields, false},
    {"rows_invariance", check_rows_invariance, true},
    {"glue_cases", check_glue_cases, false},
    {"glue_sequences", check_glue_sequences, false},
    {"glue_invariance", check_glue_invariance, true},
    {"blas", check_blas_cases, false},
    {"multi", check_multi_cases, false},
    {"dense", check_dense_ops, true},
    {"gated", check_gated_cases, false},
    {"append", check_append_cases, false},
    {"decode", check_decode_cases, false},
    {"shuttle", check_shuttle, true},
    {"delta", check_delta_cases, false},
    {"cases", check_cases, false},
    {"field", check_gemm_field_cases, false},
    {"live_rows", check_gemm_live_rows, false},
    {"verification", check_verification, false},
    {"chains", check_gemm_chains, false},
    {"yields", check_gemm_yields, false},
    {"invariance", check_gemm_invariance, true},
    {"selftest", check_harness_itself, true},
};

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void suite_run(struct rig *rig, const char *sections) {
    for (const struct section *each = SECTIONS; each < SECTIONS + sizeof SECTIONS / sizeof *SECTIONS;
         each++) {
        if (sections && fnmatch(sections, each->name, FNM_EXTMATCH) != 0)
            continue;
        if (each->needs_table && !rig->table) {
            printf("SKIP: %s, as the table is not among the variants asked for\n", each->name);
            continue;
        }
        double start = seconds_now();
        each->run(rig);
        rig_finish_cases(rig);
        printf("%s: ran in %.1f s\n", each->name, seconds_now() - start);
    }
}
