#include "kernels/ops/family.h"

#include "kernels/ops/append_problem.h"
#include "kernels/ops/attention_problem.h"
#include "kernels/ops/blas_problem.h"
#include "kernels/ops/convert_problem.h"
#include "kernels/ops/decode_problem.h"
#include "kernels/ops/delta_problem.h"
#include "kernels/ops/elementwise_problem.h"
#include "kernels/ops/gemm_multi_problem.h"
#include "kernels/ops/rope_problem.h"
#include "kernels/ops/routing_problem.h"
#include "kernels/ops/rows_problem.h"
#include "kernels/ops/unblock_problem.h"

const struct family *const FAMILIES[] = {&gemm_family,
                                         &quant_gemm_family,
                                         &routing_family,
                                         &convert_family,
                                         &attention_family,
                                         &append_family,
                                         &delta_family,
                                         &decode_family,
                                         &rows_family,
                                         &pick_family,
                                         &elementwise_family,
                                         &rope_family,
                                         &gated_gemm_family,
                                         &blas_family,
                                         &gemm_multi_family,
                                         &unblock_family,
                                         NULL};
