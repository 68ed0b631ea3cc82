// A block's shared memory: a ring of stages at its start, and the barriers that hand them round.
#pragma once

#include <stddef.h>

#include "kernels/gpu/hopper/gemm_args.h"
#include "kernels/gpu/hopper/ptx.cuh"

extern __shared__ __align__(1024) unsigned char shared_memory[];

struct Control {
    uint64_t full[HOPPER_MAX_STAGES], empty[HOPPER_MAX_STAGES];
    uint64_t sums_arrived[HOPPER_THREADS(2) / tile::WAVE];
    uint32_t verdict;
};
static_assert(sizeof(Control) <= HOPPER_CONTROL_BYTES);

template <int STAGE_BYTES> struct Ring {
    uint32_t control;
    int stages;
    int stage = 0, parity = 0;

    DEVICE uint32_t data() const {
        return ptx::shared_address(shared_memory) + stage * STAGE_BYTES;
    }
    DEVICE uint32_t full() const {
        return control + offsetof(Control, full) + stage * sizeof(uint64_t);
    }
    DEVICE uint32_t empty() const {
        return control + offsetof(Control, empty) + stage * sizeof(uint64_t);
    }
    DEVICE void advance() {
        if (++stage == stages) {
            stage = 0;
            parity ^= 1;
        }
    }
};
