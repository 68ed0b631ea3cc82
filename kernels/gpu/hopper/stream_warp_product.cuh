// Multiplies a stage with mma.sync, each warp by itself. It reads the rows of a as they came.
#pragma once

#include "kernels/gpu/hopper/stream_share.cuh"

template <int ROWS> class WarpProduct {
  public:
    static constexpr bool A_IS_ARRANGED = false;
    using Share = WarpShare<ROWS>;
    using Sums = typename Share::Sums;

    DEVICE WarpProduct(StageCursor &stage, int warp)
        : share(stage, warp), args(stage.args), codes(share.template place_of_codes<B_OCTETS>()),
          values(tile::opaque(tile::lane() / 4 * args.layout.a_pitch + (share.line << args.line_k_log2) * 2 +
                              (tile::lane() % 4 << args.line_k_log2) / 16)) {
    }

    DEVICE void add_stages(Sums &sums) const {
        if (args.is_f16)
            add_any_format<KILN_F16>(sums);
        else
            add_any_format<KILN_BF16>(sums);
    }

  private:
    static constexpr int CHUNK_K = tile::SLAB_K, A_OCTETS = Share::A_OCTETS, B_OCTETS = Share::B_OCTETS;

    template <kiln_dtype D> DEVICE void add_any_format(Sums &sums) const {
        if (args.format == STREAM_INT4)
            add_as<D, Int4<D>, STREAM_COARSE_K>(sums);
        else if (args.format == STREAM_HALVES)
            add_as<D, Halves<D>, HOPPER_STEP_K>(sums);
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
        if (share.needs_subtraction())
            subtract_rests<D>(sums);
    }

    template <kiln_dtype D, class Format, int SLOT_K> DEVICE void add_as(Sums &sums) const {
        constexpr int SLOTS = HOPPER_LINE_BYTES * 8 / Format::BITS / SLOT_K;
        const Format format(args);
        share.for_each_stage([&] {
#pragma unroll(ROWS <= 16 ? 2 : 1)
            for (int slot = 0; slot < SLOTS; slot++)
                add_slot<D, SLOT_K>(sums, format, slot);
        });
    }

    template <kiln_dtype D, int SLOT_K, class Format>
    DEVICE void add_slot(Sums &sums, const Format &format, int slot) const {
        constexpr int CHUNKS = SLOT_K / CHUNK_K, PIECES = Format::BITS / 4;
        uint32_t words[B_OCTETS][CHUNKS * PIECES];
        share.load_codes(codes, 0, slot * CHUNKS * PIECES, words);
        BlockTerms terms[B_OCTETS];
#pragma unroll
        for (int b = 0; b < B_OCTETS; b++)
            terms[b] = share.template terms<Format>(slot, b);
        Sums part = {};
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            tile::Vector weights[B_OCTETS];
#pragma unroll
            for (int b = 0; b < B_OCTETS; b++)
                weights[b] = format.expand(words[b] + chunk * PIECES, terms[b].offset);
#pragma unroll
            for (int a = 0; a < A_OCTETS; a++) {
                const tile::Vector met =
                    Format::arrange(read_a<Format::BITS>(a, slot * SLOT_K + chunk * CHUNK_K));
#pragma unroll
                for (int b = 0; b < B_OCTETS; b += 2)
                    multiply_octet<D>(part[a] + b, weights[b], weights[b + 1], met);
            }
        }
#pragma unroll
        for (int i = 0; i < A_OCTETS * B_OCTETS * 2; i++) {
            const int a = i / 2 / B_OCTETS, b = i / 2 % B_OCTETS;
            sums[a][b][i % 2] += part[a][b][i % 2] * terms[b].scale;
        }
    }

    // The values meet in the same order as for the codes, and so as in an arranged copy.
    template <kiln_dtype D> DEVICE void subtract_rests(Sums &sums) const {
        const uint32_t one = tile::narrow<D>(1, 1);
        const tile::Vector ones = {{one, one, one, one}};
        const bool has_nibbles = 1 << args.line_k_log2 == 2 * HOPPER_LINE_BYTES;
#pragma unroll 1
        for (int slot = 0; slot < 1 << (args.line_k_log2 - args.slot_k_log2); slot++) {
            float totals[A_OCTETS][2][2] = {};
#pragma unroll 1
            for (int k = slot << args.slot_k_log2; k < (slot + 1) << args.slot_k_log2; k += CHUNK_K) {
#pragma unroll
                for (int a = 0; a < A_OCTETS; a++)
                    multiply_octet<D>(totals[a], ones, ones,
                                      has_nibbles ? FourApart::arrange(read_a<4>(a, k)) : read_a<8>(a, k));
            }
            share.subtract_rests(sums, slot, [&](int octet, int e) { return totals[octet][0][e]; });
        }
    }

    // This lane's values from a chunk of the line: those that meet its word of each 16 bytes of b.
    template <int BITS> DEVICE tile::Vector read_a(int octet, int k) const {
        constexpr int WORDS = 16 / BITS;
        struct alignas(4 * WORDS) Run {
            uint32_t words[WORDS];
        };
        const unsigned char *first = share.stage.a_row(octet * STREAM_OCTET) + values;
        tile::Vector met;
#pragma unroll
        for (int i = 0; i < 4; i += WORDS) {
            const Run run = reinterpret_cast<const Run *>(first + k * 2)[i / WORDS * 4];
#pragma unroll
            for (int word = 0; word < WORDS; word++)
                met.words[i + word] = run.words[word];
        }
        return met;
    }

    // Half of a tile::multiply. The compiler drops the other half.
    template <kiln_dtype D>
    static DEVICE void multiply_octet(float (*sums)[2], const tile::Vector &top, const tile::Vector &bottom,
                                      const tile::Vector &met) {
        tile::Sums both = {{sums[0][0], sums[0][1], sums[1][0], sums[1][1]}};
        tile::multiply<D>(both, {{top, bottom}}, {{met, met}});
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i / 2][i % 2] = both.values[i];
    }

    const Share share;
    const hopper_stream_args &args;
    const int codes, values; // this lane's places in a stage's lines of b and rows of a
};
