// Reading and writing the views of an attention_problem, whatever their dtype, strides and alignment.
#pragma once

#include "kernels/gpu/portable/activation.h"
#include "kernels/gpu/portable/matrix.h"
#include "kernels/ops/attention_problem.h"

constexpr float MINUS_INFINITY = -__builtin_huge_valf();

struct Row {
    int sequence, token, head;
};

// In elements from the view's address.
DEVICE int64_t offset_of(const attention_view &view, Row row, int column = 0) {
    return row.sequence * view.strides[AXIS_SEQUENCE] + row.token * view.strides[AXIS_TOKEN] +
           row.head * view.strides[AXIS_HEAD] + column * view.strides[AXIS_COLUMN];
}

DEVICE int64_t load_index(const attention_view &view, int64_t offset) {
    return view.dtype == KILN_I32 ? tile::load<int32_t>(view.address + offset * 4)
                                  : tile::load<int64_t>(view.address + offset * 8);
}

// Of q_offsets or kv_lens.
DEVICE int64_t load_entry(const attention_view &view, int sequence, int64_t absent) {
    return view.dtype ? load_index(view, sequence * view.strides[AXIS_SEQUENCE]) : absent;
}

// Of an f16, bf16 or f32 view.
DEVICE float load_float(const attention_view &view, int64_t offset) {
    return view.dtype == KILN_F32 ? tile::load<float>(view.address + offset * 4)
                                  : widen_as(view.dtype, tile::load<uint16_t>(view.address + offset * 2));
}

// One row of such a view, for load_quad and store_quad.
DEVICE gemm_matrix row_of(const attention_view &view, Row row) {
    gemm_matrix matrix = {};
    matrix.dtype = view.dtype;
    matrix.address = view.address + offset_of(view, row) * element_size(matrix);
    matrix.col_stride = view.strides[AXIS_COLUMN];
    return matrix;
}
