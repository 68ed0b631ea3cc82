// The shared memory of a streaming kernel.
#pragma once

#include "kernels/gpu/hopper/quant_args.h"
#include "kernels/gpu/hopper/ring.cuh"

// What a stage holds.
struct alignas(16) StageNote {
    int rows;  // of a; 0 says that the work has ended, after `round` rounds
    int lines; // how many warps along k have one
    int has_whole_zeros, ends_tile;
    int first_row, first_col, split;
    uint32_t round;
};

struct StreamControl {
    StageNote notes[STREAM_MAX_STAGES];
    uint64_t full[STREAM_MAX_STAGES], empty[STREAM_MAX_STAGES];
    uint32_t verdict;
};
static_assert(sizeof(StreamControl) <= STREAM_CONTROL_BYTES);

struct alignas(8) ScaleAndZero {
    float scale, zero;

    // A whole zero in the codes' range is subtracted from them exactly. Any other has its last bit set.
    DEVICE bool is_whole() const {
        return tile::as<uint32_t>(zero) % 2 == 0;
    }
};

DEVICE StreamControl &stream_control(const hopper_stream_args &args) {
    return *reinterpret_cast<StreamControl *>(shared_memory + args.layout.control);
}

// The rows of b in a tile.
DEVICE int tile_lines(const hopper_stream_args &args) {
    return STREAM_LINES >> args.warps_k_log2;
}

// With swiglu, the first half of a tile's lines are gates, and the second half what they multiply.
DEVICE int tile_cols(const hopper_stream_args &args) {
    return tile_lines(args) >> args.swiglu;
}

struct Stage {
    const hopper_stream_args &args;
    int index;

    DEVICE uint32_t weights() const {
        return ptx::shared_address(shared_memory) + index * STREAM_WEIGHT_BYTES;
    }
    DEVICE unsigned char *a_row(int row) const {
        return shared_memory + args.layout.extras + index * args.layout.extras_bytes +
               row * args.layout.a_pitch;
    }
    DEVICE int slot_pitch() const {
        return tile_lines(args) + 1;
    }
    DEVICE ScaleAndZero *scales(int slot) const {
        return reinterpret_cast<ScaleAndZero *>(a_row(0) + args.layout.scales) + slot * slot_pitch();
    }
    DEVICE StageNote &note() const {
        return stream_control(args).notes[index];
    }
    DEVICE uint32_t full() const {
        return ptx::shared_address(&stream_control(args).full[index]);
    }
    DEVICE uint32_t empty() const {
        return ptx::shared_address(&stream_control(args).empty[index]);
    }
};

// A multiplying warp's place in the ring of stages.
struct StageCursor : Stage {
    int parity = 0;

    DEVICE void wait() const {
        ptx::wait_for_phase(full(), parity);
    }

    DEVICE void release() {
        __syncwarp();
        if (tile::lane() == 0)
            ptx::arrive_expecting(empty(), 0);
        if (++index == args.layout.stages) {
            index = 0;
            parity ^= 1;
        }
    }
};
