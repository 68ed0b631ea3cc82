/* Shared by the unit tests. */
#ifndef KILN_TESTS_UNIT_SUPPORT_H
#define KILN_TESTS_UNIT_SUPPORT_H

#include "kernels/ops/call.h"
#include "kernels/ops/gemm_problem.h"

/* Check has an old macro of the same name as ours. */
#pragma push_macro("fail")
#undef fail
#include <check.h>
#pragma pop_macro("fail")

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Builds a call from words: "gemm a=f16[4,8] b=f16[8,2]/[1,8]@4096 act=relu". An operand may have strides
 * after a slash, an address after @, and a closing ! for weights; by default it is dense and far from the
 * rest. */
bool parse_call(const char *words, struct call *call, struct error *error);

/* parse_call, then adds a dense `out` if there is none, then call_check. */
bool checked_call(const char *words, struct call *call, struct error *error);

/* What a valid call lowers to. */
struct gemm_problem lowered(const char *words);

void assert_error(bool ok, const struct error *error, kiln_status status, const char *part_of_message);

void add_attention_tests(TCase *tests);
void add_blas_tests(TCase *tests);
void add_block_tests(TCase *tests);
void add_cell_tests(TCase *tests);
void add_child_tests(TCase *tests);
void add_engine_tests(TCase *tests);
void add_error_tests(TCase *tests);
void add_half_tests(TCase *tests);
void add_lowering_tests(TCase *tests);
void add_overlap_tests(TCase *tests);
void add_param_tests(TCase *tests);
void add_quantized_tests(TCase *tests);
void add_reference_tests(TCase *tests);
void add_rows_tests(TCase *tests);
void add_shape_tests(TCase *tests);
void add_step_tests(TCase *tests);
void add_table_tests(TCase *tests);
void add_tensor_tests(TCase *tests);
void add_workload_tests(TCase *tests);

#endif
