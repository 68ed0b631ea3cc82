#include "kernels/gpu/hopper/operands.h"

enum {
    ELEMENT_BYTES = 2,
    UNUSED_STRIDE = 16
};
static const int64_t STRIDE_LIMIT = (INT64_C(1) << 40) / ELEMENT_BYTES;

bool hopper_can_map(const struct gemm_matrix *matrix, int32_t rows, int32_t cols, enum gemm_axis axis) {
    int64_t pitch = axis == ALONG_COLS ? matrix->row_stride : matrix->col_stride;
    bool has_one_line = (axis == ALONG_COLS ? rows : cols) == 1;
    bool in_range = has_one_line || (pitch > 0 && pitch < STRIDE_LIMIT);
    for (int i = 0; i < GEMM_MAX_BATCH_RANK; i++)
        in_range = in_range && matrix->batch_strides[i] >= 0 && matrix->batch_strides[i] < STRIDE_LIMIT;
    return in_range && matrix->dtype != KILN_F32 && gemm_has_aligned_lines(matrix, rows, cols, axis);
}

bool hopper_map(struct gpu *gpu, const struct gemm_problem *problem, const struct gemm_matrix *matrix,
                int32_t rows, int32_t cols, enum gemm_axis axis, int box_rows, struct hopper_operand *operand,
                struct error *error) {
    struct tensor_map_spec spec = {
        .address = matrix->address,
        .sizes = {axis == ALONG_COLS ? cols : rows, axis == ALONG_COLS ? rows : cols, 1, 1},
        .byte_strides = {(axis == ALONG_COLS ? matrix->row_stride : matrix->col_stride) * ELEMENT_BYTES},
        .box_rows = box_rows,
    };
    for (int i = 0; i < problem->batch_rank; i++) {
        int64_t stride = matrix->batch_strides[problem->batch_rank - 1 - i];
        spec.sizes[2 + i] = stride ? problem->batch_shape[problem->batch_rank - 1 - i] : 1;
        spec.byte_strides[1 + i] = stride * ELEMENT_BYTES;
        operand->batch_masks[i] = stride ? -1 : 0;
    }
    for (int i = 1; i < TENSOR_MAP_RANK; i++)
        if (spec.sizes[i] == 1)
            spec.byte_strides[i - 1] = UNUSED_STRIDE;
    operand->is_weights = matrix->is_weights;
    return gpu_check(gpu, gpu->driver->encode_tensor_map(&operand->map, &spec), "describing a matrix", error);
}
