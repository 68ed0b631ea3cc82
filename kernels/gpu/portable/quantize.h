// CONVERT_QUANTIZE. A run is WORDS words: QUANTIZE_RUN_BYTES in aligned vectors, or one element of any view.
#pragma once

#include "kernels/gpu/portable/block_scale.h"
#include "kernels/gpu/portable/gate.h"

// Most schemes need only one of the divisions that find a piece.
DEVICE int peel_if_needed(int64_t &index, int size) {
    if (size == 1)
        return 0;
    if (index >= size)
        return peel(index, size);
    const int all = int(index);
    index = 0;
    return all;
}

template <int WORDS> class Piece {
  public:
    // `index` counts the teams of the whole launch.
    static DEVICE void quantize(const quantize_args &args, int64_t index, Range *of_waves) {
        const convert_problem &problem = args.problem;
        const bool exists = index < args.all_pieces;
        const int member = tile::thread() & ((1 << args.team_shift) - 1);
        const int across = peel_if_needed(index, args.blocks_across),
                  down = peel_if_needed(index, args.blocks_down);
        const int number = peel_if_needed(index, args.pieces);
        auto range_address = [&](int piece) {
            const int64_t block = (index * args.blocks_down + down) * args.blocks_across + across;
            return args.ranges + (block * args.pieces + piece) * sizeof(Range);
        };
        const Origins origins(problem, index);
        Piece piece(args, origins, down * problem.block_rows, across * problem.block_columns, member, number,
                    exists);

        Range range = {};
        if (args.stage != QUANTIZE_ENCODE)
            range = piece.measure();
        else
            for (int other = member; exists && other < args.pieces; other += 1 << args.team_shift)
                range.include(tile::load<Range>(range_address(other)));
        range = range_of_team(range, args.team_shift, of_waves);
        if (args.stage == QUANTIZE_MEASURE) {
            if (exists && member == 0)
                tile::store(range_address(number), range);
            return;
        }
        const BlockScale scale(problem, range);
        if (exists && member == 0 && number == 0)
            scale.save(problem, origins, down, across);
        piece.encode(scale);
    }

  private:
    static constexpr int HELD = QUANTIZE_HELD_RUNS;

    DEVICE Piece(const quantize_args &args, const Origins &origins, int row, int col, int member, int number,
                 bool exists)
        : args(args), plain(origins.plain + offset_in(args.problem.plain, row, col)),
          codes(origins.codes + offset_in(args.problem.codes, row, col)),
          rows(exists ? tile::min(args.problem.block_rows, args.problem.rows - row) : 0),
          cols(tile::min(args.problem.block_columns, args.problem.columns - col)), member(member),
          number(number) {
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
        range = load_shared<Range>(of_waves + (wave() ^ (lane() & (waves - 1))));
        return {wave_max(range.above), wave_max(range.below)};
    }

    DEVICE bool is_f32() const {
        return args.problem.plain.dtype == KILN_F32;
    }

    // Finds the thread's first run in a round of this piece, and how many of its runs lie inside the block.
    DEVICE void enter(int round) {
        int64_t down = int64_t{number} * args.piece_rounds + round;
        const int across = peel_if_needed(down, args.rounds_across);
        const int64_t row = down * args.round_rows + (member >> args.across_shift);
        const int64_t col =
            int64_t{across} * args.round_cols + (member & ((1 << args.across_shift) - 1)) * args.run;
        const int left = int(args.goes_down ? rows - row : cols - col);
        count = row < rows && col < cols ? tile::min(((left - 1) >> args.step_shift) + 1, HELD) : 0;
        first_row = int(row);
        first_col = int(col);
    }

    DEVICE void hold() {
        const convert_view &view = args.problem.plain;
        const int size = is_f32() ? 4 : 2;
        uint64_t address = view.address + (plain + offset_in(view, first_row, first_col)) * size;
#pragma unroll
        for (int i = 0; i < HELD; i++, address += args.plain_step * size) {
            if constexpr (WORDS == 1) {
                held[i][0] = i < count ? load_bits(8 * size, address, 0) : 0;
            } else {
#pragma unroll
                for (int half = 0; half < 2; half++) {
                    const auto vector = i < count
                                            ? tile::load<tile::Vector>(address + half * sizeof(tile::Vector))
                                            : tile::Vector{};
#pragma unroll
                    for (int w = 0; w < 4; w++)
                        held[i][4 * half + w] = vector.words[w];
                }
            }
        }
    }

    // A float's bits order as its magnitude does, so a signed maximum finds the highest and an unsigned one
    // the lowest.
    DEVICE Range measure() {
        using namespace tile;
        constexpr uint32_t SIGN = 1U << 31;
        uint32_t highest = 0, lowest = is_f32() ? SIGN : twice(SIGN >> 16);
        int round = 0;
#pragma unroll 1
        do {
            enter(round);
            hold();
            if (is_f32()) {
#pragma unroll
                for (int i = 0; i < HELD * WORDS; i++) {
                    highest = tile::max<int32_t>(highest, held[i / WORDS][i % WORDS]);
                    lowest = tile::max(lowest, held[i / WORDS][i % WORDS]);
                }
            } else {
#pragma unroll
                for (int i = 0; i < HELD * WORDS; i++) {
                    highest = max2<int16_t>(highest, held[i / WORDS][i % WORDS]);
                    lowest = max2<uint16_t>(lowest, held[i / WORDS][i % WORDS]);
                }
            }
        } while (++round < args.piece_rounds);
        auto magnitude = [&](uint32_t bits) {
            const uint32_t larger = is_f32() ? bits & ~SIGN : tile::max(bits >> 16 & 0x7fff, bits & 0x7fff);
            return as<uint32_t>(float_from_bits(args.problem.plain.dtype, larger));
        };
        return {magnitude(highest), magnitude(lowest)};
    }

    DEVICE void encode(const BlockScale &scale) {
        const bool is_held = args.stage == QUANTIZE_WHOLE && args.piece_rounds == 1;
        int round = 0;
#pragma unroll 1
        do {
            if (!is_held) {
                enter(round);
                hold();
            }
            int64_t offset = codes + offset_in(args.problem.codes, first_row, first_col);
#pragma unroll 1
            for (int run = 0; run < count; run++, offset += args.codes_step) {
                encode_run(offset, held[0], scale);
#pragma unroll
                for (int i = 0; i < (HELD - 1) * WORDS; i++) // registers cannot be indexed
                    held[i / WORDS][i % WORDS] = held[i / WORDS + 1][i % WORDS];
            }
        } while (++round < args.piece_rounds);
    }

    DEVICE void encode_run(int64_t offset, const uint32_t *words, const BlockScale &scale) const {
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
            store_bits(view, offset, fours.words[0] & (is_4_bit(view.dtype) ? 15 : 255));
        } else if (is_4_bit(view.dtype)) {
            const tile::HalfVector eights = {{tile::pick_bytes(fours.words[0], fours.words[1], 0x5410),
                                              tile::pick_bytes(fours.words[2], fours.words[3], 0x5410)}};
            const uint64_t address = view.address + (offset >> 1);
            is_f32() ? tile::store(address, eights.words[0]) : tile::store(address, eights);
        } else if (is_f32()) {
            tile::store(view.address + offset, tile::HalfVector{{fours.words[0], fours.words[1]}});
        } else {
            tile::store(view.address + offset, fours);
        }
    }

    const quantize_args &args;
    int64_t plain, codes; // the offsets of the block's first element
    int rows, cols, member, number;
    int first_row = 0, first_col = 0, count = 0;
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
