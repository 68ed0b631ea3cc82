// blocks_8x128 with the same bits, fed by the copy engine. Each wave keeps a ring of its own full.
#include "kernels/gpu/blocks/finish.h"
#include "kernels/gpu/hopper/blocks_args.h"
#include "kernels/gpu/hopper/ptx.cuh"

struct Memory {
    uint64_t barriers[BLOCKS_WAVES][HOPPER_BLOCKS_STAGES];
    alignas(16) uint8_t sums[BLOCKS_WAVES][ThinFinish::WAVE_BYTES];
    alignas(128) uint8_t rings[1];
};

static_assert(offsetof(Memory, rings) == HOPPER_BLOCKS_HEAD, "as the host says");

// Steps count from the start of k.
template <kiln_dtype Q> class WaveRing {
  public:
    DEVICE WaveRing(const hopper_blocks_args &args, Memory &memory, int wave)
        : args(args), stages(memory.rings + wave * args.stages * args.stage_bytes),
          barriers(ptx::shared_address(memory.barriers[wave])) {
        if (lane() < args.stages)
            ptx::barrier_init(barrier_of(lane()), 1);
        ptx::publish_barriers();
        sync_wave();
    }

    // For one lane. The stage is complete once its rows have come too.
    DEVICE void load_lines(int stage, int step, int first_line) const {
        ptx::arrive_expecting(barrier_of(stage), lines_bytes() + problem().m * HOPPER_BLOCKS_ROW_PITCH);
        ptx::load_box(ptx::shared_address(start_of(stage)), args.lines, {line_start(step) / 2, first_line},
                      barrier_of(stage), ptx::cache_policy(args.blocks.reads_once));
    }

    DEVICE void load_rows(int stage, int step) const {
        ptx::load_box(ptx::shared_address(start_of(stage) + lines_bytes()), args.rows, {row_start(step) / 4},
                      barrier_of(stage), ptx::cache_policy(false));
    }

    template <kiln_dtype D>
    DEVICE void multiply(int stage, int step, uint32_t top, BlockSums<BLOCKS_WAVE_ROWS> &sums) {
        const block_steps steps = block_steps_of(Q);
        const int step_bytes = hopper_blocks_step_bytes(Q);
        const int position = step_bytes % VECTOR_BYTES
                                 ? (step * step_bytes - line_start(step)) & -(step_bytes & -step_bytes)
                                 : 0;
        const uint8_t *row = start_of(stage) + lines_bytes() +
                             tile::min(slab_row(0), problem().m - 1) * HOPPER_BLOCKS_ROW_PITCH +
                             (step * 2 * BATCH_BYTES - row_start(step));
        ptx::wait_for_phase(barrier_of(stage), phases >> stage & 1);
        phases ^= 1 << stage;
#pragma unroll
        for (int index = 0; index < 2; index++) {
            RawBytes starts[OWN_LINES];
#pragma unroll
            for (int line = 0; line < OWN_LINES; line++)
                starts[line] = {start_of(stage) + own_line(line) * hopper_blocks_line_pitch(Q), position};
            Batch batch;
            unpack(Q, starts, index, batch.codes);
            batch.widen(D == KILN_F16, top, steps.zero);
            sums.template multiply<D, Q == KILN_Q6_K>(batch, row + index * BATCH_BYTES);
            if (has_offsets(Q))
                sums.template sum_and_add_offsets<D>(batch, row + index * BATCH_BYTES);
        }
        sync_wave();
    }

  private:
    static DEVICE int lines_bytes() {
        return BLOCKS_WAVE_LINES * hopper_blocks_line_pitch(Q);
    }

    DEVICE const quant_gemm_problem &problem() const {
        return args.blocks.product.problem;
    }

    DEVICE int line_start(int step) const {
        return tile::min(step * hopper_blocks_step_bytes(Q) & -VECTOR_BYTES, args.last_line_start);
    }

    DEVICE int row_start(int step) const {
        return tile::min(step * 2 * BATCH_BYTES, args.last_row_start);
    }

    DEVICE uint8_t *start_of(int stage) const {
        return stages + stage * args.stage_bytes;
    }

    DEVICE uint32_t barrier_of(int stage) const {
        return barriers + stage * uint32_t{sizeof(uint64_t)};
    }

    const hopper_blocks_args &args;
    uint8_t *stages;
    uint32_t barriers, phases = 0;
};

template <kiln_dtype Q, kiln_dtype D>
DEVICE void blocks_by_boxes(const gate &gate, const hopper_blocks_args &args) {
    const blocks_args &blocks = args.blocks;
    const quant_gemm_problem &problem = blocks.product.problem;
    if (thread() < 2)
        ptx::prefetch_map(thread() ? args.rows : args.lines);
    Memory &memory = block_memory<Memory>();
    const int own_wave = uniform(wave()), cols = BLOCKS_COLS >> blocks.slice_shift;
    const uint32_t top = uniform(D == KILN_F16 ? 0x64 : 0x43) + blockIdx.y; // which is 0: see Batch::widen
    WaveRing<Q> ring(args, memory, own_wave);
    const int slice_steps = uint32_t(blocks.slice_length) / BLOCKS_LONGEST_STEP;
    const int first = uint32_t(own_wave << blocks.slice_shift) / BLOCKS_WAVES * slice_steps;
    const int end = tile::min<int>(first + slice_steps, uint32_t(problem.k) / BLOCKS_LONGEST_STEP);
    const int filled = tile::min(end - first, args.stages), early = tile::min(filled, args.early_stages);

    for_each_tile<true>(gate, blocks.product.workers, args.tiles, memory.sums, [&](int64_t index) {
        const BlocksTile at = {0, problem.m, int(index) * cols, 0, problem.n, 0, problem.k, 0, cols};
        const int first_line = at.col + (own_wave * BLOCKS_WAVE_LINES & (cols - 1));
#pragma unroll 1
        for (int stage = 0; stage < early; stage++)
            if (ptx::elect_one())
                ring.load_lines(stage, first + stage, first_line);
        ThinFinish finish(blocks.product, at);
        if (blocks.leads)
            start_next_kernel();
        wait_for_inputs();
#pragma unroll 1
        for (int stage = 0; stage < filled; stage++) {
            if (stage >= early && ptx::elect_one())
                ring.load_lines(stage, first + stage, first_line);
            if (ptx::elect_one())
                ring.load_rows(stage, first + stage);
        }
        start_next_kernel();
        LateRows late;
        late.ask(gate, problem);
        finish.load_bias(blocks.product);

        BlockSums<BLOCKS_WAVE_ROWS> sums(problem.m);
#pragma unroll 1
        for (int step = first, stage = 0; step < end; step++) {
            ring.template multiply<D>(stage, step, top, sums);
            if (step + args.stages < end && ptx::elect_one()) {
                ring.load_lines(stage, step + args.stages, first_line);
                ring.load_rows(stage, step + args.stages);
            }
            stage = stage + 1 == args.stages ? 0 : stage + 1;
        }
        finish.finish(gate, blocks.product, at, late, sums, memory.sums);
    });
}

#define BLOCKS_KERNELS(name, dtype)                                                                          \
    KERNEL(hopper_blocks_8_##name##_f16, BLOCKS_THREADS, 2, hopper_blocks_args,                              \
           blocks_by_boxes<dtype, KILN_F16>)                                                                 \
    KERNEL(hopper_blocks_8_##name##_bf16, BLOCKS_THREADS, 2, hopper_blocks_args,                             \
           blocks_by_boxes<dtype, KILN_BF16>)

BLOCKS_KERNELS(q8_0, KILN_Q8_0)
BLOCKS_KERNELS(q4_0, KILN_Q4_0)
BLOCKS_KERNELS(q5_0, KILN_Q5_0)
BLOCKS_KERNELS(q4_k, KILN_Q4_K)
BLOCKS_KERNELS(q5_k, KILN_Q5_K)
BLOCKS_KERNELS(q6_k, KILN_Q6_K)
BLOCKS_KERNELS(mxfp4, KILN_MXFP4)
