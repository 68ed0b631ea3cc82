/* Describing a GEMM's matrices to Hopper's tensor copy engine. */
#ifndef KILN_GPU_HOPPER_OPERANDS_H
#define KILN_GPU_HOPPER_OPERANDS_H

#include "kernels/gpu/gemm_variants.h"
#include "kernels/gpu/hopper/gemm_args.h"

/* Whether a tensor map can describe a rows x cols matrix with its lines that way. */
bool hopper_can_map(const struct gemm_matrix *matrix, int32_t rows, int32_t cols, enum gemm_axis axis);

/* For a matrix that hopper_can_map, in a problem with at most HOPPER_MAP_BATCH_RANK batch axes. */
bool hopper_map(struct gpu *gpu, const struct gemm_problem *problem, const struct gemm_matrix *matrix,
                int32_t rows, int32_t cols, enum gemm_axis axis, int box_rows, struct hopper_operand *operand,
                struct error *error);

#endif
