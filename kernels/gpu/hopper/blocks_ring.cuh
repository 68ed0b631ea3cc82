// A wave's lines of a block dtype, in a ring of stages that it has the copy engine fill. Steps count from the
// start of k.
#pragma once

#include "kernels/gpu/blocks/finish.h"
#include "kernels/gpu/hopper/blocks_args.h"
#include "kernels/gpu/hopper/ptx.cuh"

// Barriers that each pass one phase for each use.
class Barriers {
  public:
    // For a whole wave. Others may use them after a barrier of the block.
    DEVICE Barriers(uint64_t *words, int to_set_up) : first(ptx::shared_address(words)) {
        if (lane() < to_set_up)
            ptx::barrier_init((*this)[lane()], 1);
        ptx::publish_barriers();
        sync_wave();
    }

    DEVICE uint32_t operator[](int index) const {
        return first + index * uint32_t{sizeof(uint64_t)};
    }

    DEVICE void wait(int index) {
        ptx::wait_for_phase((*this)[index], phases >> index & 1);
        phases ^= 1 << index;
    }

  private:
    uint32_t first, phases = 0;
};

class WaveRing {
  public:
    Barriers full;

    template <class Memory>
    DEVICE WaveRing(const hopper_blocks_args &args, Memory &memory, int wave, kiln_dtype dtype, bool is_f16)
        : full(memory.barriers[wave], args.stages), args(args),
          stages(memory.rings + wave * args.stages * args.stage_bytes),
          step_bytes(hopper_blocks_step_bytes(dtype)),
          lines_bytes(BLOCKS_WAVE_LINES * hopper_blocks_line_pitch(dtype)),
          top(uniform(is_f16 ? 0x64 : 0x43) + blockIdx.y) { // which is 0, but no constant
        if (thread() == 0) {
            ptx::prefetch_map(args.lines);
            ptx::prefetch_map(args.rows);
        }
    }

    // For one lane. The stage is full once `further` bytes have come to after_lines() too.
    DEVICE void load(int stage, int step, int first_line, int further = 0) const {
        ptx::arrive_expecting(full[stage], lines_bytes + further);
        ptx::load_box(ptx::shared_address(start_of(stage)), args.lines, {line_start(step) / 2, first_line},
                      full[stage], ptx::cache_policy(args.reads_once));
    }

    DEVICE uint8_t *after_lines(int stage) const {
        return start_of(stage) + lines_bytes;
    }

    DEVICE int next(int stage) const {
        return stage + 1 == args.stages ? 0 : stage + 1;
    }

    template <kiln_dtype Q, kiln_dtype D>
    DEVICE void read(int stage, int step, int index, Batch &batch) const {
        const int bytes = hopper_blocks_step_bytes(Q), alignment = bytes & -bytes;
        const int position = alignment < VECTOR_BYTES ? (step * bytes - line_start(step)) & -alignment : 0;
        RawBytes starts[OWN_LINES];
#pragma unroll
        for (int line = 0; line < OWN_LINES; line++)
            starts[line] = {start_of(stage) + own_line(line) * hopper_blocks_line_pitch(Q), position};
        unpack(Q, starts, index, batch.codes);
        batch.widen(D == KILN_F16, top, block_steps_of(Q).zero);
    }

  private:
    DEVICE int line_start(int step) const {
        return tile::min(step * step_bytes & -VECTOR_BYTES, args.last_line_start);
    }

    DEVICE uint8_t *start_of(int stage) const {
        return stages + stage * args.stage_bytes;
    }

    const hopper_blocks_args &args;
    uint8_t *stages;
    int step_bytes, lines_bytes;
    uint32_t top;
};
