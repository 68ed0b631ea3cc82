// The shared memory of a streaming kernel.
#pragma once

#include "kernels/gpu/hopper/quant_args.h"
#include "kernels/gpu/hopper/ring.cuh"

// What a stage holds.
struct alignas(16) StageNote {
    int rows;  // of a; 0 says that the work has ended, after `round` rounds
    int lines; // along k: the tile's depth, or fewer where k ends
    int has_rests, ends_tile;
    int first_row, first_col, split;
    uint32_t round;
};

struct StreamControl {
    StageNote notes[STREAM_MAX_STAGES];
    uint64_t full[STREAM_MAX_STAGES], empty[STREAM_MAX_STAGES];
    uint64_t primed[STREAM_MAX_STAGES]; // the first weights have landed
    uint32_t verdict;
};
static_assert(sizeof(StreamControl) <= STREAM_CONTROL_BYTES);

// What one row of b needs over one slot along k: see stream_codes.
struct alignas(8) BlockTerms {
    float scale;
    uint32_t offset;
};

DEVICE StreamControl &stream_control(const hopper_stream_args &args) {
    return *reinterpret_cast<StreamControl *>(shared_memory + args.layout.control);
}

// The rows of b in a tile.
DEVICE int tile_lines(const hopper_stream_args &args) {
    return STREAM_LINES >> args.depth_log2;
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
        return shared_memory + args.layout.a + index * args.layout.a_bytes + row * args.layout.a_pitch;
    }
    DEVICE int slot_pitch() const {
        return tile_lines(args) + STREAM_SLOT_PADDING;
    }
    DEVICE BlockTerms *terms() const {
        return reinterpret_cast<BlockTerms *>(shared_memory + args.layout.terms +
                                              index * args.layout.terms_bytes);
    }
    DEVICE float *rests() const {
        return reinterpret_cast<float *>(reinterpret_cast<unsigned char *>(terms()) + args.layout.rests);
    }
    DEVICE StageNote &note() const {
        return stream_control(args).notes[index];
    }
    DEVICE uint32_t primed() const {
        return ptx::shared_address(&stream_control(args).primed[index]);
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
        ptx::arrive_once(empty());
        if (++index == args.layout.stages) {
            index = 0;
            parity ^= 1;
        }
    }
};
