// CONVERT_QUANTIZE. A run is WORDS words: QUANTIZE_RUN_BYTES in aligned vectors, or one element of any view.
#pragma once

#include "kernels/gpu/portable/block_scale.h"
#include "kernels/gpu/portable/gate.h"
#include "kernels/gpu/portable/sums.h"

// A thread's way through its piece of a block.
struct Walk {
    int row, run;
    int left; // runs from here to the piece's end

    DEVICE void step(const quantize_args &args) {
        const bool wraps = run >= args.runs_across - args.step_runs;
        run += args.step_runs - (wraps ? args.runs_across : 0);
        row += args.step_rows + wraps;
        left -= 1 << args.team_shift;
    }
};

template <int WORDS> class Piece {
  public:
    // `index` counts the teams of the whole launch.
    static DEVICE void quantize(const quantize_args &args, int64_t index, Range *of_waves) {
        const convert_problem &problem = args.problem;
        const bool exists = index < args.all_pieces;
        const int member = tile::thread() & ((1 << args.team_shift) - 1);
        const int across = peel(index, args.blocks_across), down = peel(index, args.blocks_down);
        const int number = peel(index, args.pieces);
        const uint64_t ranges =
            args.ranges +
            ((index * args.blocks_down + down) * args.blocks_across + across) * args.pieces * sizeof(Range);
        const Origins origins(problem, index);
        Piece piece(args, origins, down * problem.block_rows, across * problem.block_columns);
        int64_t first_row = int64_t{number} * args.piece_runs + member;
        const int first_run = peel(first_row, args.runs_across);
        const Walk start = {int(first_row), first_run, exists ? args.piece_runs - member : 0};

        Range range = {};
        if (args.stage != QUANTIZE_ENCODE)
            range = piece.measure(start);
        else
            for (int other = member; exists && other < args.pieces; other += 1 << args.team_shift)
                range.include(tile::load<Range>(ranges + other * sizeof(Range)));
        range = range_of_team(range, args.team_shift, of_waves);
        if (args.stage == QUANTIZE_MEASURE) {
            if (exists && member == 0)
                tile::store(ranges + number * sizeof(Range), range);
            return;
        }
        const BlockScale scale(problem, range);
        if (exists && member == 0 && number == 0)
            scale.save(problem, origins, down, across);
        piece.encode(start, scale);
    }

  private:
    static constexpr int HELD = QUANTIZE_HELD_RUNS;

    DEVICE Piece(const quantize_args &args, const Origins &origins, int row, int col)
        : args(args), plain(origins.plain + offset_in(args.problem.plain, row, col)),
          codes(origins.codes + offset_in(args.problem.codes, row, col)),
          rows(tile::min(args.problem.block_rows, args.problem.rows - row)),
          cols(tile::min(args.problem.block_columns, args.problem.columns - col)) {
    }

    static DEVICE Range range_of_team(Range range, int team_shift, Range *of_waves) {
        using namespace tile;
#pragma unroll 1
        for (int lanes = 1; lanes < tile::min(1 << team_shift, WAVE); lanes *= 2)
            range.include({as<uint32_t>(shuffle_xor(as<float>(range.above), lanes)),
                           as<uint32_t>(shuffle_xor(as<float>(range.below), lanes))});
        const int waves = (1 << team_shift) / WAVE;
        if (waves <= 1)
            return range;
        if (lane() == 0)
            store_shared(of_waves + wave(), range);
        barrier();
#pragma unroll 1
        for (int other = 1; other < waves; other++)
            range.include(load_shared<Range>(of_waves + (wave() ^ other)));
        return range;
    }

    DEVICE bool has(const Walk &at) const {
        return at.left > 0 && uint32_t(at.row) < uint32_t(rows) && at.run * args.run < cols;
    }

    DEVICE bool is_f32() const {
        return args.problem.plain.dtype == KILN_F32;
    }

    DEVICE void hold(Walk &at) {
        const convert_view &view = args.problem.plain;
#pragma unroll
        for (int i = 0; i < HELD; i++, at.step(args)) {
#pragma unroll
            for (int w = 0; w < WORDS; w++)
                held[i][w] = 0;
            if (!has(at))
                continue;
            if constexpr (WORDS == 1) {
                held[i][0] =
                    load_bits(is_f32() ? 32 : 16, view.address, plain + offset_in(view, at.row, at.run));
            } else {
                const uint64_t address = view.address +
                                         (plain + at.row * view.row_stride) * (is_f32() ? 4 : 2) +
                                         at.run * uint64_t{QUANTIZE_RUN_BYTES};
                const tile::Vector vectors[] = {tile::load<tile::Vector>(address),
                                                tile::load<tile::Vector>(address + sizeof(tile::Vector))};
#pragma unroll
                for (int w = 0; w < WORDS; w++)
                    held[i][w] = vectors[w / 4].words[w % 4];
            }
        }
    }

    // A float's bits order as its magnitude does, so a signed maximum finds the highest and an unsigned one
    // the lowest. A 16-bit float competes from the top of a word.
    DEVICE Range measure(Walk at) {
        constexpr uint32_t SIGN = 1U << 31;
        const int shift = is_f32() ? 0 : 16;
        int32_t highest = 0;
        uint32_t lowest = SIGN;
#pragma unroll 1
        do {
            hold(at);
#pragma unroll
            for (int i = 0; i < HELD * WORDS; i++) {
                const uint32_t word = held[i / WORDS][i % WORDS];
                highest = tile::max(highest, tile::max(int32_t(word), int32_t(word << shift)));
                lowest = tile::max(lowest, tile::max(word, word << shift));
            }
        } while (at.left > 0);
        const kiln_dtype dtype = args.problem.plain.dtype;
        return {tile::as<uint32_t>(float_from_bits(dtype, uint32_t(highest) >> shift)),
                tile::as<uint32_t>(float_from_bits(dtype, (lowest - SIGN) >> shift))};
    }

    DEVICE void encode(Walk at, const BlockScale &scale) {
        const bool is_held = args.stage == QUANTIZE_WHOLE && args.piece_runs <= HELD << args.team_shift;
#pragma unroll 1
        while (at.left > 0) {
            if (Walk ahead = at; !is_held)
                hold(ahead);
            drain(held, [&](int, const uint32_t *words) {
                if (has(at))
                    encode_run(at, words, scale);
                at.step(args);
            });
        }
    }

    DEVICE void encode_run(const Walk &at, const uint32_t *words, const BlockScale &scale) const {
        const convert_view &view = args.problem.codes;
        const kiln_dtype dtype = args.problem.plain.dtype;
        constexpr int COUNT = WORDS == 1 ? 1 : 2 * WORDS; // f32 fills only the first half
        float values[COUNT];
        auto unpack = [&](kiln_dtype constant) {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                values[i] = float_from_bits(constant, constant == KILN_F32 ? words[i % WORDS]
                                                                           : words[i / 2] >> i % 2 * 16);
        };
        dtype == KILN_BF16 ? unpack(KILN_BF16) : dtype == KILN_F16 ? unpack(KILN_F16) : unpack(KILN_F32);
        tile::Vector fours;
        scale.encode(view.dtype, values, fours.words);
        if constexpr (WORDS == 1) {
            store_bits(view, codes + offset_in(view, at.row, at.run), fours.words[0]);
        } else {
            const int halved = is_4_bit(view.dtype);
            const uint64_t address =
                view.address + ((codes + at.row * view.row_stride + at.run * args.run) >> halved);
            const tile::HalfVector half = {{halved ? fours.words[0] | fours.words[1] << 16 : fours.words[0],
                                            halved ? fours.words[2] | fours.words[3] << 16 : fours.words[1]}};
            if (args.run >> halved == sizeof fours)
                tile::store(address, fours);
            else if (args.run >> halved == sizeof half)
                tile::store(address, half);
            else
                tile::store(address, half.words[0]);
        }
    }

    const quantize_args &args;
    int64_t plain, codes; // the offsets of the block's first element
    int rows, cols;
    uint32_t held[HELD][WORDS];
};

template <int WORDS> DEVICE void quantize(const gate &gate, const quantize_args &args) {
    SHARED Range of_waves[PORTABLE_THREADS / tile::WAVE];
    const int64_t tiles = tile::divide_up<int64_t>(args.all_pieces << args.team_shift, PORTABLE_THREADS);
    for_each_tile(gate, args.workers, tiles, of_waves, [&](int64_t index) {
        // What the first launch read last is still in the cache.
        index = args.stage == QUANTIZE_ENCODE ? tiles - 1 - index : index;
        Piece<WORDS>::quantize(args, (index * PORTABLE_THREADS + tile::thread()) >> args.team_shift,
                               of_waves);
    });
}
