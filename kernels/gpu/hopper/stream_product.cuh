// One warp's share of a streaming kernel's stage: a line of each of 32 rows of b, times ROWS rows of a.
//
// Lane l holds sums[o][2t + h][e] for row 8o + 2 (l % 4) + e of a and row 8 (2t + h) + l / 4 of b.
#pragma once

#include "kernels/gpu/hopper/stream_formats.cuh"
#include "kernels/gpu/hopper/stream_stage.cuh"

template <int ROWS> class WarpProduct {
  public:
    static constexpr int A_OCTETS = ROWS / STREAM_OCTET, B_OCTETS = STREAM_WARP_LINES / STREAM_OCTET;
    using Sums = float[A_OCTETS][B_OCTETS][2];

    DEVICE WarpProduct(StageCursor &stage, int warp)
        : stage(stage), args(stage.args), warp(warp),
          line(warp * STREAM_WARP_LINES >> (8 - args.warps_k_log2)) {
        static_assert(STREAM_LINES == 1 << 8);
    }

    // Adds the stage that has arrived, and later ones up to the end of its tile at most. It keeps the last.
    DEVICE void add_stages(Sums &sums) const {
        if (args.is_f16)
            add_any_format<KILN_F16>(sums);
        else
            add_any_format<KILN_BF16>(sums);
    }

  private:
    static constexpr int CHUNK_K = tile::SLAB_K, PIECE_BYTES = 16;

    template <kiln_dtype D> DEVICE void add_any_format(Sums &sums) const {
        if (args.format == STREAM_INT4)
            add_as<D, Int4<D>, STREAM_COARSE_K>(sums);
        else if (args.format == STREAM_HALVES)
            add_as<D, Halves<D>, 0>(sums);
        else if (args.format == STREAM_INT4_FINE)
            add_as<D, Int4<D>, STREAM_FINE_K>(sums);
        else if (args.format == STREAM_E2M1_FINE)
            add_as<D, E2m1<D>, STREAM_FINE_K>(sums);
        else if (args.format == STREAM_INT8)
            add_as<D, Int8<D>, STREAM_COARSE_K>(sums);
        else if (args.format == STREAM_INT8_FINE)
            add_as<D, Int8<D>, STREAM_FINE_K>(sums);
        else if (args.format == STREAM_E4M3)
            add_as<D, E4m3<D>, STREAM_COARSE_K>(sums);
        else
            add_as<D, E4m3<D>, STREAM_FINE_K>(sums);
        if (!stage.note().has_whole_zeros && line < stage.note().lines)
            subtract_zeros<D>(sums);
    }

    template <kiln_dtype D, class Format, int SLOT_K> DEVICE void add_as(Sums &sums) const {
        for (;; stage.release(), stage.wait()) {
            const StageNote note = stage.note();
            if (line < note.lines) {
                if constexpr (SLOT_K)
                    add_scaled<D, Format, SLOT_K>(sums);
                else
                    add_unscaled<D>(sums);
            }
            if (note.ends_tile || !note.has_whole_zeros)
                return;
        }
    }

    template <kiln_dtype D> DEVICE void add_unscaled(Sums &sums) const {
        const Halves<D> format(args, 0), formats[B_OCTETS] = {format, format, format, format};
        multiply<D, HOPPER_LINE_BYTES / sizeof(uint16_t)>(sums, formats, 0);
    }

    template <kiln_dtype D, class Format, int SLOT_K> DEVICE void add_scaled(Sums &sums) const {
        constexpr int SLOTS = HOPPER_LINE_BYTES * 8 / Format::BITS / SLOT_K;
#pragma unroll(ROWS <= 16 ? 2 : 1)
        for (int slot = 0; slot < SLOTS; slot++) {
            ScaleAndZero numbers[B_OCTETS];
            read_numbers(line * SLOTS + slot, numbers);
            auto format = [&](int b) { return Format(args, numbers[b].is_whole() ? numbers[b].zero : 0); };
            const Format formats[B_OCTETS] = {format(0), format(1), format(2), format(3)};
            Sums part = {};
            multiply<D, SLOT_K>(part, formats, slot);
            for_each_sum([&](int a, int b, int e) { sums[a][b][e] += part[a][b][e] * numbers[b].scale; });
        }
    }

    // A zero that cannot leave the codes exactly leaves their sum, times the sum of a's values.
    template <kiln_dtype D> DEVICE void subtract_zeros(Sums &sums) const {
        const uint32_t one = tile::narrow<D>(1, 1);
        const tile::Vector ones = {{one, one, one, one}};
        const int slots = 1 << (args.line_k_log2 - args.slot_k_log2);
#pragma unroll 1
        for (int slot = line * slots; slot < (line + 1) * slots; slot++) {
            float totals[A_OCTETS][2][2] = {};
#pragma unroll 1
            for (int k = slot << args.slot_k_log2; k < (slot + 1) << args.slot_k_log2; k += CHUNK_K) {
#pragma unroll
                for (int a = 0; a < A_OCTETS; a++)
                    multiply_octet<D>(totals[a], ones, ones, read_a<4>(a, k));
            }
            ScaleAndZero numbers[B_OCTETS];
            read_numbers(slot, numbers);
            for_each_sum([&](int a, int b, int e) {
                if (!numbers[b].is_whole())
                    sums[a][b][e] -= totals[a][0][e] * (numbers[b].zero * numbers[b].scale);
            });
        }
    }

    // Adds the products of the line's `index`-th LENGTH of k.
    template <kiln_dtype D, int LENGTH, class Format>
    DEVICE void multiply(Sums &sums, const Format (&formats)[B_OCTETS], int index) const {
        constexpr int LINE_K = HOPPER_LINE_BYTES * 8 / Format::BITS, PIECES = Format::BITS / 4;
        const uint32_t swizzled =
            (stage.weights() + (warp * STREAM_WARP_LINES + tile::lane()) * HOPPER_LINE_BYTES) ^
            tile::lane() % 8 * PIECE_BYTES ^ index * (LENGTH * Format::BITS / 8);
#pragma unroll
        for (int chunk = 0; chunk < LENGTH / CHUNK_K; chunk++) {
            uint32_t words[B_OCTETS][PIECES];
#pragma unroll
            for (int piece = 0; piece < PIECES; piece++) {
                uint32_t blocks[B_OCTETS];
                ptx::load_blocks(swizzled ^ (chunk * PIECES + piece) * PIECE_BYTES, blocks);
#pragma unroll
                for (int b = 0; b < B_OCTETS; b++)
                    words[b][piece] = blocks[b];
            }
            tile::Vector weights[B_OCTETS];
#pragma unroll
            for (int b = 0; b < B_OCTETS; b++)
                weights[b] = formats[b].expand(words[b]);
#pragma unroll
            for (int a = 0; a < A_OCTETS; a++) {
                const tile::Vector values = Format::arrange(
                    read_a<Format::BITS>(a, line * LINE_K + index * LENGTH + chunk * CHUNK_K));
#pragma unroll
                for (int b = 0; b < B_OCTETS; b += 2)
                    multiply_octet<D>(sums[a] + b, weights[b], weights[b + 1], values);
            }
        }
    }

    // This lane's values from a chunk of a: those that meet its word of each 16 bytes of b.
    template <int BITS> DEVICE tile::Vector read_a(int octet, int k) const {
        constexpr int WORDS = 16 / BITS;
        struct alignas(4 * WORDS) Run {
            uint32_t words[WORDS];
        };
        const Run *runs = reinterpret_cast<const Run *>(stage.a_row(octet * STREAM_OCTET + tile::lane() / 4) +
                                                        k * sizeof(uint16_t));
        tile::Vector values;
#pragma unroll
        for (int i = 0; i < 4; i += WORDS) {
            const Run run = runs[i / WORDS * 4 + tile::lane() % 4];
#pragma unroll
            for (int word = 0; word < WORDS; word++)
                values.words[i + word] = run.words[word];
        }
        return values;
    }

    DEVICE void read_numbers(int slot, ScaleAndZero (&numbers)[B_OCTETS]) const {
        const int first = (warp * STREAM_WARP_LINES & (tile_lines(args) - 1)) + tile::lane() / 4;
#pragma unroll
        for (int b = 0; b < B_OCTETS; b++)
            numbers[b] = stage.scales(slot)[first + b * STREAM_OCTET];
    }

    // Half of a tile::multiply. The compiler drops the other half.
    template <kiln_dtype D>
    static DEVICE void multiply_octet(float (*sums)[2], const tile::Vector &top, const tile::Vector &bottom,
                                      const tile::Vector &values) {
        tile::Sums both = {{sums[0][0], sums[0][1], sums[1][0], sums[1][1]}};
        tile::multiply<D>(both, {{top, bottom}}, {{values, values}});
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i / 2][i % 2] = both.values[i];
    }

    template <class Action> static DEVICE void for_each_sum(Action action) {
#pragma unroll
        for (int i = 0; i < A_OCTETS * B_OCTETS * 2; i++)
            action(i / 2 / B_OCTETS, i / 2 % B_OCTETS, i % 2);
    }

    StageCursor &stage;
    const hopper_stream_args &args;
    const int warp, line; // its place along k
};
