// What the aligned and the strided kernels both do, written once so that their bits agree.
#pragma once

#include "kernels/gpu/elementwise/args.h"
#include "kernels/gpu/elementwise/start.h"
#include "kernels/gpu/portable/activation.h"

// The functions that a transformer has between its products. Gives false for any other.
template <int COUNT> DEVICE bool apply_common(const elementwise_problem &problem, float *a, const float *b) {
    const int function = problem.function;
    if (function == ELEMENT_ACTIVATE || function == ELEMENT_GATE)
        activate<COUNT>(a, problem.act);
    if (function == ELEMENT_MUL || function == ELEMENT_GATE) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            a[i] *= b[i];
    } else if (function == ELEMENT_ADD) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            a[i] = __builtin_fmaf(problem.reals[WALK_C], b[i], a[i]);
    } else {
        return function == ELEMENT_ACTIVATE || function == ELEMENT_COPY || function == ELEMENT_LOOK_UP;
    }
    return true;
}

DEVICE int64_t load_id(const elementwise_problem &problem, uint64_t address) {
    const int size = problem.walk.views[WALK_C].size;
    Index id;
    id.load(address, size);
    return id.value(size);
}

DEVICE tile::Vector all_ones() {
    return {{~0U, ~0U, ~0U, ~0U}};
}

DEVICE bool is_valid_id(const elementwise_problem &problem, int64_t id) {
    return uint64_t(id) < uint64_t(problem.ids.count);
}
