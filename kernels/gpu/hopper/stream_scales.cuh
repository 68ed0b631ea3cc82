// Brings a step's scales and zeros into its stage as terms and rests, through one warp's registers. A lane
// takes runs of neighbouring rows of b in one slot along k. Lanes lie along k first, where the numbers are
// usually adjacent.
#pragma once

#include "kernels/gpu/hopper/block_numbers.cuh"
#include "kernels/gpu/hopper/stream_walk.cuh"

class ScaleLoader {
  public:
    DEVICE ScaleLoader(const Stage &stage, const Step &step)
        : stage(stage), args(stage.args), step(step),
          slots_log2(args.depth_log2 + args.line_k_log2 - args.slot_k_log2),
          lanes_log2(tile::min(slots_log2, 5)), run_step(tile::WAVE * STREAM_RUN >> lanes_log2),
          slot(tile::lane() & ((1 << lanes_log2) - 1)) {
    }

    // Starts the loads of a batch. The stage need not be free.
    DEVICE void fetch() {
        if (args.format == STREAM_HALVES)
            return;
        const int k = (step.first_line << args.line_k_log2) + (slot << args.slot_k_log2);
        const int block = quotient(tile::min(k, args.problem.k - 1), args.b.k);
        const int cols = tile_cols(args), last_col = args.problem.n - 1;
        int rows[COUNT];
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
            const int line = line_of(run), col = tile::min(step.first_col + (line & (cols - 1)), last_col);
            const int first = quotient(col + (line & cols ? args.swiglu * args.problem.n : 0), args.b.rows);
            const int last = args.b.rows.value == 1 ? first + last_col - col : first;
#pragma unroll
            for (int i = 0; i < STREAM_RUN; i++)
                rows[run * STREAM_RUN + i] = i ? tile::min(first + i, last) : first;
        }
        fetch(args.b.scale, block, rows, scale_bits);
        fetch(args.b.zero, block, rows, zero_bits);
    }

    // Stores that batch, and any further ones. Returns whether there are rests.
    DEVICE bool store_all() {
        if (args.format == STREAM_HALVES)
            return false;
        bool has_rests = false;
        for (;; fetch()) {
            has_rests |= store();
            if ((done += RUNS * run_step) < tile_lines(args))
                continue;
            done = 0;
            if ((slot += tile::WAVE) >= max(1 << slots_log2, tile::WAVE))
                return __any_sync(~0u, has_rests);
        }
    }

  private:
    static constexpr int RUNS = 4, COUNT = RUNS * STREAM_RUN;

    DEVICE int line_of(int run) const {
        return done + run * run_step + (tile::lane() >> lanes_log2) * STREAM_RUN;
    }

    DEVICE void fetch(const block_numbers &numbers, int block, const int (&rows)[COUNT],
                      uint32_t (&bits)[COUNT]) const {
        const uint64_t first = number_address(numbers, step.group, 0, block);
        fetch_numbers(numbers, bits, [&](int i) { return stepped(first, rows[i], numbers.row_stride); });
    }

    DEVICE bool store() const {
        float scales[COUNT];
        uint32_t offsets[COUNT];
        decode_all(args.b.scale, scale_bits, scales);
        bool has_rests = false;
        if (args.b.zero.size) {
            float zeros[COUNT];
            has_rests = split_zeros(scales, zeros);
            make_offsets(zeros, offsets);
        } else {
            make_offsets({}, offsets);
        }
        for_each_run([&](int i, int place) {
#pragma unroll
            for (int j = 0; j < STREAM_RUN; j += 2)
                tile::store_shared(stage.terms() + place + j,
                                   tile::Vector{{tile::as<uint32_t>(scales[i + j]), offsets[i + j],
                                                 tile::as<uint32_t>(scales[i + j + 1]), offsets[i + j + 1]}});
        });
        return has_rests;
    }

    // Calls action(the index of its first number, its place in the stage) for the runs inside the tile.
    template <class Action> DEVICE void for_each_run(Action action) const {
#pragma unroll
        for (int run = 0; run < RUNS; run++)
            if (run < RUNS / 2 || line_of(run) < tile_lines(args))
                action(run * STREAM_RUN, slot * stage.slot_pitch() + line_of(run));
    }

    DEVICE void make_offsets(const float (&zeros)[COUNT], uint32_t (&offsets)[COUNT]) const {
        auto make = [&](auto encode) {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                offsets[i] = encode(zeros[i] * args.codes.per_zero + args.codes.offset);
        };
        if (args.codes.offset_dtype == KILN_BF16)
            make([](float offset) { return tile::narrow<KILN_BF16>(offset, offset); });
        else if (args.codes.offset_dtype == KILN_F16)
            make([](float offset) { return tile::narrow<KILN_F16>(offset, offset); });
        else
            make([](float offset) { return tile::as<uint32_t>(offset); });
    }

    template <class Decode>
    static DEVICE void decode_each(const uint32_t *bits, float *values, Decode decode) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            values[i] = decode(bits[i]);
    }

    static DEVICE void decode_all(const block_numbers &numbers, const uint32_t *bits, float *values) {
        const int shift = tile::opaque(numbers.shift);
        if (numbers.dtype == KILN_E8M0)
            decode_each(bits, values, [](uint32_t code) { return decode_e8m0(code); });
        else if (numbers.dtype == KILN_F16)
            decode_each(bits, values, [](uint32_t word) { return tile::widen<KILN_F16>(uint16_t(word)); });
        else
            decode_each(bits, values, [&](uint32_t word) { return tile::as<float>(word << shift); });
    }

    // Gives the whole zeros, stores the others as rests, and says if there were any.
    DEVICE bool split_zeros(const float (&scales)[COUNT], float (&zeros)[COUNT]) const {
        constexpr float ROUNDER = 0x1.8p23F;
        const block_numbers &zero = args.b.zero;
        uint32_t most = 0;
#pragma unroll
        for (uint32_t bits : zero_bits)
            most = max(most, bits);
        if (__all_sync(~0u, zero.is_integer && most <= args.codes.most_plain_zero)) {
            decode_each(zero_bits, zeros, [](uint32_t bits) { return float(bits); });
            if (args.line_k_log2 - args.slot_k_log2 > 1) // the stage has other batches, which may have rests
                for_each_run(
                    [&](int, int place) { tile::store_shared(stage.rests() + place, tile::Quad{}); });
            return false;
        }
        const uint32_t sign = zero.dtype == KILN_I8 ? 0x80 : 0;
        if (zero.is_integer)
            decode_each(zero_bits, zeros, [&](uint32_t bits) { return float(int((bits ^ sign) - sign)); });
        else
            decode_all(zero, zero_bits, zeros);
        bool has_rests = false;
        for_each_run([&](int first, int place) {
            tile::Quad rests;
#pragma unroll
            for (int i = first; i < first + STREAM_RUN; i++) {
                const float bounded = fminf(fmaxf(zeros[i], args.codes.least_zero), args.codes.most_zero);
                const bool is_whole = bounded + ROUNDER - ROUNDER == zeros[i];
                rests.values[i - first] = is_whole ? 0 : -zeros[i] * args.codes.per_zero * scales[i];
                zeros[i] = is_whole ? zeros[i] : 0;
                has_rests |= !is_whole;
            }
            tile::store_shared(stage.rests() + place, rests);
        });
        return has_rests;
    }

    const Stage &stage;
    const hopper_stream_args &args;
    const Step &step;
    const int slots_log2, lanes_log2, run_step;
    int slot, done = 0; // lines
    uint32_t scale_bits[COUNT], zero_bits[COUNT];
};
