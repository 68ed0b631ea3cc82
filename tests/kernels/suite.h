/* The whole harness, in sections. A new op adds its own files of cases, and their lines in suite.c. */
#ifndef KILN_TESTS_SUITE_H
#define KILN_TESTS_SUITE_H

#include "tests/kernels/rig.h"

/* Runs the sections whose names match the glob, or all when it is NULL. */
void suite_run(struct rig *rig, const char *sections);

void check_gemm_cases(struct rig *rig);
void check_gemm_field_cases(struct rig *rig);
void check_gemm_live_rows(struct rig *rig);
void check_gemm_chains(struct rig *rig);
void check_gemm_yields(struct rig *rig);
void check_gemm_invariance(struct rig *rig);
void check_attention_cases(struct rig *rig);
void check_attention_kinds(struct rig *rig);
void check_attention_field_cases(struct rig *rig);
void check_attention_indices(struct rig *rig);
void check_attention_yields(struct rig *rig);
void check_attention_invariance(struct rig *rig);
void check_attention_scratch(struct rig *rig);
void check_attention_bounds(struct rig *rig);
void check_block_cases(struct rig *rig);
void check_quant_cases(struct rig *rig);
void check_routing_cases(struct rig *rig);
void check_convert_cases(struct rig *rig);
void check_quant_field_cases(struct rig *rig);
void check_quant_live_rows(struct rig *rig);
void check_quant_bounds(struct rig *rig);
void check_quant_chains(struct rig *rig);
void check_quant_yields(struct rig *rig);
void check_quant_invariance(struct rig *rig);
void check_rows_cases(struct rig *rig);
void check_rows_yields(struct rig *rig);
void check_rows_invariance(struct rig *rig);
void check_glue_cases(struct rig *rig);
void check_glue_sequences(struct rig *rig);
void check_glue_invariance(struct rig *rig);
void check_blas_cases(struct rig *rig);
void check_multi_cases(struct rig *rig);
void check_dense_ops(struct rig *rig);
void check_gated_cases(struct rig *rig);
void check_append_cases(struct rig *rig);
void check_decode_cases(struct rig *rig);
void check_shuttle(struct rig *rig);
void check_delta_cases(struct rig *rig);
void check_harness_itself(struct rig *rig);

#endif
