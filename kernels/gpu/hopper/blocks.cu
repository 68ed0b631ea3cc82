// blocks_8x128 and blocks_64x128 with the same bits, fed by the copy engine.
#include "kernels/gpu/hopper/blocks_ring.cuh"

struct ThinMemory {
    uint64_t barriers[BLOCKS_WAVES][HOPPER_BLOCKS_STAGES];
    alignas(16) uint8_t sums[BLOCKS_WAVES][ThinFinish::WAVE_BYTES];
    alignas(128) uint8_t rings[1];
};

struct WideMemory {
    uint64_t barriers[BLOCKS_WAVES][HOPPER_BLOCKS_STAGES], row_barriers[2], spare;
    alignas(128) uint8_t rows[2][BLOCKS_ROWS * ROW_PITCH];
    uint8_t rings[1];
};

static_assert(offsetof(ThinMemory, rings) == HOPPER_BLOCKS_THIN_HEAD &&
                  offsetof(WideMemory, rings) == HOPPER_BLOCKS_WIDE_HEAD &&
                  ROW_PITCH == HOPPER_BLOCKS_WIDE_PITCH,
              "as the host says");

// The rows of a come with a wave's lines, a step at a time.
template <kiln_dtype Q, kiln_dtype D>
DEVICE void thin_product(const gate &gate, const hopper_blocks_args &args) {
    const blocks_args &blocks = args.blocks;
    const quant_gemm_problem &problem = blocks.product.problem;
    ThinMemory &memory = block_memory<ThinMemory>();
    const int own_wave = uniform(wave()), cols = BLOCKS_COLS >> blocks.slice_shift;
    WaveRing ring(args, memory, own_wave, Q, D == KILN_F16);
    const int slice_steps = uint32_t(blocks.slice_length) / BLOCKS_LONGEST_STEP;
    const int first = uint32_t(own_wave << blocks.slice_shift) / BLOCKS_WAVES * slice_steps;
    const int end = tile::min<int>(first + slice_steps, uint32_t(problem.k) / BLOCKS_LONGEST_STEP);
    const int filled = tile::min(end - first, args.stages), early = tile::min(filled, args.early_stages);
    const int rows_bytes = problem.m * HOPPER_BLOCKS_THIN_PITCH;
    const int own_row = tile::min(slab_row(0), problem.m - 1) * HOPPER_BLOCKS_THIN_PITCH;
    auto row_start = [&](int step) { return tile::min(step * 2 * BATCH_BYTES, args.last_row_start); };
    auto load_rows = [&](int stage, int step) {
        ptx::load_box(ptx::shared_address(ring.after_lines(stage)), args.rows, {row_start(step) / 4},
                      ring.full[stage], ptx::cache_policy(false));
    };

    for_each_tile<true>(gate, blocks.product.workers, args.tiles, memory.sums, [&](int64_t index) {
        const BlocksTile at = {0, problem.m, int(index) * cols, 0, problem.n, 0, problem.k, 0, cols};
        const int first_line = at.col + (own_wave * BLOCKS_WAVE_LINES & (cols - 1));
#pragma unroll 1
        for (int stage = 0; stage < early; stage++)
            if (ptx::elect_one())
                ring.load(stage, first + stage, first_line, rows_bytes);
        ThinFinish finish(blocks.product, at);
        if (blocks.leads)
            start_next_kernel();
        wait_for_inputs();
#pragma unroll 1
        for (int stage = 0; stage < filled; stage++) {
            if (stage >= early && ptx::elect_one())
                ring.load(stage, first + stage, first_line, rows_bytes);
            if (ptx::elect_one())
                load_rows(stage, first + stage);
        }
        start_next_kernel();
        LateRows late;
        late.ask(gate, problem);
        finish.load_bias(blocks.product);

        BlockSums<BLOCKS_WAVE_ROWS> sums(problem.m);
#pragma unroll 1
        for (int step = first, stage = 0; step < end; step++, stage = ring.next(stage)) {
            const uint8_t *row =
                ring.after_lines(stage) + own_row + (step * 2 * BATCH_BYTES - row_start(step));
            ring.full.wait(stage);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                Batch batch;
                ring.read<Q, D>(stage, step, half, batch);
                sums.template multiply<D, Q == KILN_Q6_K>(batch, row + half * BATCH_BYTES);
                if (has_offsets(Q))
                    sums.template sum_and_add_offsets<D>(batch, row + half * BATCH_BYTES);
            }
            sync_wave();
            if (step + args.stages < end && ptx::elect_one()) {
                ring.load(stage, step + args.stages, first_line, rows_bytes);
                load_rows(stage, step + args.stages);
            }
        }
        finish.finish(gate, blocks.product, at, late, sums, memory.sums);
    });
}

// The waves share the rows of a, which come a batch at a time.
class WideWalk {
  public:
    DEVICE explicit WideWalk(const hopper_blocks_args &args)
        : args(args), problem(args.blocks.product.problem), own_wave(uniform(wave())),
          ring(args, memory, own_wave, problem.b.values.dtype, problem.a.values.dtype == KILN_F16),
          rows_full(memory.row_barriers, own_wave == 0 ? 2 : 0) {
        barrier();
    }

    DEVICE void work_on(const gate &gate, const BlocksTile &at) {
        first = uint32_t(at.k_begin) / BLOCKS_LONGEST_STEP;
        end = uint32_t(at.k_end) / BLOCKS_LONGEST_STEP;
#pragma unroll 1
        for (int stage = 0; stage < args.stages; stage++)
            load_lines(at, stage, first + stage);
        wait_for_inputs();
        load_rows(at, 2 * first);
        start_next_kernel();
        LateRows late;
        late.ask(gate, problem);
        BlockSums<BLOCKS_ROWS> sums(at.rows);
        with_block_dtype(problem.b.values.dtype, [&](auto q) {
            if (problem.a.values.dtype == KILN_F16)
                walk<q.IS, KILN_F16>(at, sums);
            else
                walk<q.IS, KILN_BF16>(at, sums);
        });
        WideFinish::finish(gate, args.blocks.product, at, late, sums, memory.rows);
        ptx::fence_for_copy_engine();
    }

  private:
    DEVICE void load_lines(const BlocksTile &at, int stage, int step) const {
        if (step < end && ptx::elect_one())
            ring.load(stage, step, at.col + own_wave * BLOCKS_WAVE_LINES);
    }

    DEVICE void load_rows(const BlocksTile &at, int index) const {
        if (own_wave != 0 || index >= 2 * end || !ptx::elect_one())
            return;
        ptx::arrive_expecting(rows_full[index & 1], tile::min<int>(problem.m, BLOCKS_ROWS) * ROW_PITCH);
        ptx::load_box(ptx::shared_address(memory.rows[index & 1]), args.rows,
                      {index * BATCH_BYTES / 4, at.row}, rows_full[index & 1], ptx::cache_policy(false));
    }

    template <kiln_dtype Q, kiln_dtype D>
    DEVICE void walk(const BlocksTile &at, BlockSums<BLOCKS_ROWS> &sums) {
#pragma unroll 1
        for (int index = 2 * first, stage = 0; index < 2 * end; index++) {
            const int step = index >> 1, half = index & 1;
            uint8_t *rows = memory.rows[half];
            rows_full.wait(half);
            if (has_offsets(Q)) {
                sum_parts<D>(rows + own_wave * BLOCKS_WAVE_ROWS * ROW_PITCH);
                ptx::fence_for_copy_engine();
            }
            barrier();
            load_rows(at, index + 1);
            if (half == 0)
                ring.full.wait(stage);
            Batch batch;
            ring.read<Q, D>(stage, step, half, batch);
            sums.template multiply<D, Q == KILN_Q6_K>(batch, rows + slab_row(0) * ROW_PITCH);
            if (has_offsets(Q))
                sums.add_offsets(batch, rows);
            if (half == 1) {
                sync_wave();
                load_lines(at, stage, step + args.stages);
                stage = ring.next(stage);
            }
        }
    }

    const hopper_blocks_args &args;
    const quant_gemm_problem &problem;
    WideMemory &memory = block_memory<WideMemory>();
    int own_wave;
    WaveRing ring;
    Barriers rows_full;
    int first = 0, end = 0; // steps
};

DEVICE void wide_product(const gate &gate, const hopper_blocks_args &args) {
    WideWalk walk(args);
    for_each_quant_tile<BLOCKS_ROWS, BLOCKS_COLS, true>(
        gate, args.blocks.product, &block_memory<WideMemory>().spare,
        [&](const BlocksTile &at) { walk.work_on(gate, at); }, BLOCKS_COLS, args.blocks.starts_early);
}

#define BLOCKS_KERNEL(name, ...)                                                                             \
    KERNEL(hopper_blocks_##name, BLOCKS_THREADS, 2, hopper_blocks_args, __VA_ARGS__)
#define BLOCKS_KERNELS(name, dtype)                                                                          \
    BLOCKS_KERNEL(8_##name##_f16, thin_product<dtype, KILN_F16>)                                             \
    BLOCKS_KERNEL(8_##name##_bf16, thin_product<dtype, KILN_BF16>)

BLOCKS_KERNELS(q8_0, KILN_Q8_0)
BLOCKS_KERNELS(q4_0, KILN_Q4_0)
BLOCKS_KERNELS(q5_0, KILN_Q5_0)
BLOCKS_KERNELS(q4_k, KILN_Q4_K)
BLOCKS_KERNELS(q5_k, KILN_Q5_K)
BLOCKS_KERNELS(q6_k, KILN_Q6_K)
BLOCKS_KERNELS(mxfp4, KILN_MXFP4)
BLOCKS_KERNEL(64, wide_product)
