// Products with weights of a block dtype. A wave has 16 lines of b to itself. In a tile of 64 rows the waves
// share a; in one of 8 they never meet before the end, and may divide k among them. Slices of k are added in
// order, as a further launch adds splits, so the two give the same bits.
#pragma once

#include "kernels/gpu/blocks/finish.h"

template <int ROWS> class WaveWork {
  public:
    static constexpr bool SHARES_ROWS = ROWS > BLOCKS_WAVE_ROWS;

    static constexpr bool STORES_PART_SUMS = SHARES_ROWS || !SUMS_BY_PRODUCTS;

    BlockSums<ROWS> sums;

    DEVICE WaveWork(const blocks_args &args, const BlocksTile &at, Stage &first_stage, int wave)
        : sums(at.rows), is_f16(args.product.problem.a.values.dtype == KILN_F16),
          is_f32(!SHARES_ROWS && args.product.problem.a.values.dtype == KILN_F32),
          top(uniform(is_f16 ? 0x64 : 0x43)), own_rows(first_stage.rows[wave]),
          rows(first_stage.rows[SHARES_ROWS ? 0 : wave]),
          first_row(SHARES_ROWS ? wave * BLOCKS_WAVE_ROWS : 0),
          k(at.k_begin + (SHARES_ROWS ? 0 : (wave << args.slice_shift) / BLOCKS_WAVES * args.slice_length)),
          k_end(tile::min(SHARES_ROWS ? at.k_end : k + args.slice_length, at.k_end)),
          b(first_stage.lines[wave],
            {args.product.problem, args.steps, at, wave * BLOCKS_WAVE_LINES & (at.cols - 1)}, k, k_end),
          a(at.rows - first_row, [&](int row) {
              const quant_view &view = args.product.problem.a.values;
              return view.address +
                     at.a_line(args.product.problem, first_row + row) * view.row_stride * (is_f32 ? 4 : 2);
          }) {
    }

    DEVICE void start_weights(const block_steps &steps) {
        b.start(steps);
    }

    // With few rows the count of instructions sets the speed, so each format has a loop of its own.
    template <class Work> DEVICE void walk_k(const block_steps &steps, Work meanwhile) {
        start_rows(k);
        meanwhile();
        if constexpr (SHARES_ROWS)
            walk(steps);
        else
            with_block_dtype(steps.dtype, [&](auto dtype) { walk(block_steps_of(dtype.IS)); });
    }

  private:
    DEVICE void walk(const block_steps steps) {
#pragma unroll 1
        for (int index = 0; k < k_end; k += BLOCKS_BATCH) {
            const bool is_short = 1 << steps.block_shift < BLOCKS_BATCH && k + BLOCKS_BATCH > k_end;
            land(steps, index, is_short);
            start_rows(k + BLOCKS_BATCH);
            if (index == 0)
                b.start(steps);
            Batch batch;
            b.unpack(steps, index, batch.codes);
            if (is_short)
                batch.trim(k_end - k);
            multiply(steps, batch);
            if (STAGES == 1)
                sync_rows();
            index = steps.depth == BLOCKS_BATCH ? 0 : 1 - index;
        }
    }

    static DEVICE void sync_rows() {
        SHARES_ROWS ? barrier() : sync_wave();
    }

    DEVICE void start_rows(int from) {
        if (!is_f32 && (COPIES_DIRECTLY || from < k_end))
            a.start(own_rows + other_stage(stage), from * int{sizeof(uint16_t)},
                    (k_end - from) * int{sizeof(uint16_t)});
        end_copies();
    }

    // Makes batch `index` of a step ready. In its second, the next step's weights stay on their way.
    DEVICE void land(const block_steps &steps, int index, bool is_short) {
        stage = other_stage(stage);
        uint8_t *own = own_rows + stage;
        if (is_f32)
            a.round(own, k, k_end - k);
        else
            a.land(own);
        await_copies<1>();
        if (index == 0) {
            await_copies<0>();
            b.land(steps);
        }
        await_loads(); // or the compiler would wait between the next ones
        if (is_short) {
            sync_wave();
            RowCopy::trim(own, (k_end - k) * int{sizeof(uint16_t)});
        }
        if (STORES_PART_SUMS && has_offsets(steps.dtype)) {
            sync_wave();
            is_f16 ? sum_parts<KILN_F16>(own) : sum_parts<KILN_BF16>(own);
        }
        sync_rows();
    }

    DEVICE void multiply(const block_steps &steps, Batch &batch) {
        const uint8_t *own_row = rows + stage + slab_row(0) % ROWS * ROW_PITCH;
        auto is = [](bool condition) { return SHARES_ROWS ? apart(condition) : condition; };
        if (SHARES_ROWS)
            batch.widen(is_f16, top, steps.zero);
        with_half_dtype(is_f16, [&](auto dtype) {
            if (!SHARES_ROWS)
                batch.widen(dtype.IS == KILN_F16, top, steps.zero);
            if (is(steps.dtype == KILN_Q6_K))
                sums.template multiply<dtype.IS, true>(batch, own_row);
            if (is(steps.dtype != KILN_Q6_K))
                sums.template multiply<dtype.IS, false>(batch, own_row);
            if (!STORES_PART_SUMS && has_offsets(steps.dtype))
                sums.template sum_and_add_offsets<dtype.IS>(batch, own_row);
        });
        if (STORES_PART_SUMS && has_offsets(steps.dtype))
            sums.add_offsets(batch, rows + stage);
    }

    bool is_f16, is_f32;
    uint32_t top;
    uint8_t *own_rows, *rows; // that it copies, and that it multiplies
    int stage = 0;            // of those that have landed
    int first_row, k, k_end;
    WeightLines b;
    RowCopy a;
};

template <int ROWS, class Finish> DEVICE void blocks_product(const gate &gate, const blocks_args &all) {
    static_assert(!COPIES_DIRECTLY || sizeof(Stage[STAGES]) == BLOCKS_NVIDIA_SHARED, "as the host says");
    Stage &stage = block_memory<Stage[STAGES]>()[0];
    const bool is_early = OVERLAPS_KERNELS && all.starts_early;
    const int cols = WaveWork<ROWS>::SHARES_ROWS ? BLOCKS_COLS : BLOCKS_COLS >> all.slice_shift;
    auto work_on = [&](const BlocksTile &at) {
        const blocks_args &args = read_again(all);
        WaveWork<ROWS> work(args, at, stage, uniform(wave()));
        work.start_weights(args.steps);
        Finish end(args.product, at);
        LateRows late;
        if (args.leads)
            start_next_kernel();
        wait_for_inputs();
        start_next_kernel();
        work.walk_k(args.steps, [&] {
            if (is_early)
                late.ask(gate, args.product.problem);
            end.load_bias(args.product);
        });
        if constexpr (WaveWork<ROWS>::SHARES_ROWS)
            end.finish(gate, read_again(all).product, at, late, work.sums, stage);
        else
            end.finish(gate, read_again(all).product, at, late, work.sums, stage.lines);
        barrier();
    };
    for_each_quant_tile<ROWS, BLOCKS_COLS, OVERLAPS_KERNELS>(gate, all.product, &stage, work_on, cols,
                                                             is_early);
}
