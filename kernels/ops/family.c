#include "kernels/ops/family.h"

#include "kernels/ops/attention_problem.h"
#include "kernels/ops/gemm_problem.h"

const struct family *const FAMILIES[] = {&gemm_family, &attention_family, NULL};
