// Reading a tenant's offsets and ids, which may hold anything.
#pragma once

#include "kernels/gpu/tile/tile.h"
#include "kernels/ops/routing_problem.h"

DEVICE int64_t read_index(const quant_view &view, int row, int col) {
    const int64_t index = row * view.row_stride + col * view.col_stride;
    return view.dtype == KILN_I64 ? tile::load<int64_t>(view.address + index * sizeof(int64_t))
                                  : tile::load<int32_t>(view.address + index * sizeof(int32_t));
}

// With its expert in the place of its row.
DEVICE expert_choice given_choice(const routing_problem &problem, uint32_t pair) {
    const uint32_t slots = problem.slots;
    return choice_by_id(read_index(problem.ids, int(pair / slots), int(pair % slots)), problem.groups);
}
