// One warp's share of a streaming kernel's stages: a line of each of 32 rows of b, times ROWS rows of a.
//
// Lane l holds sums[o][p][e] for row 8o + 2 (l % 4) + e of a and row 8p + l / 4 of b. A product that is built
// on this has add_stages(sums), which adds the stage that has arrived, and later ones up to the end of its
// tile at most. It keeps the last.
//
// The instructions of a stage, not its bytes, set the pace for 4-bit codes. So a lane's places in a stage are
// worked out once, and hidden from the compiler, which would work them out again.
#pragma once

#include "kernels/gpu/hopper/stream_formats.cuh"
#include "kernels/gpu/hopper/stream_stage.cuh"

template <int ROWS> struct WarpShare {
    static constexpr int A_OCTETS = ROWS / STREAM_OCTET, B_OCTETS = STREAM_WARP_LINES / STREAM_OCTET;
    using Sums = float[A_OCTETS][B_OCTETS][2];

    StageCursor &stage;
    const hopper_stream_args &args;
    const int warp, line; // its place along k
    const int first_number;

    DEVICE WarpShare(StageCursor &stage, int warp)
        : stage(stage), args(stage.args), warp(warp), line(uint32_t(warp << args.depth_log2) / STREAM_WARPS),
          first_number(tile::opaque((line << (args.line_k_log2 - args.slot_k_log2)) * stage.slot_pitch() +
                                    (warp * STREAM_WARP_LINES & (tile_lines(args) - 1)) + tile::lane() / 4)) {
    }

    // It ends early at a stage that needs_subtraction. The votes tell the compiler that the lanes agree.
    template <class Add> DEVICE void for_each_stage(Add add) const {
        for (;; stage.release(), stage.wait()) {
            const StageNote note = stage.note();
            const bool is_last = __any_sync(~0u, note.ends_tile | note.has_rests);
            if (__any_sync(~0u, line < note.lines))
                add();
            if (is_last)
                return;
        }
    }

    DEVICE bool needs_subtraction() const {
        return __any_sync(~0u, stage.note().has_rests && line < stage.note().lines);
    }

    // For load_codes, which then takes OCTETS octets of b at a time.
    template <int OCTETS> DEVICE int place_of_codes() const {
        const int lane = tile::lane(), row = warp * STREAM_WARP_LINES + lane % (OCTETS * STREAM_OCTET);
        return tile::opaque(row * HOPPER_LINE_BYTES +
                            (lane % 8 ^ lane / (OCTETS * STREAM_OCTET)) * STREAM_PIECE_BYTES);
    }

    // words[p][i] is this lane's word of the 16 bytes `first_piece + i`, in the octet `first_octet + p` of b.
    template <int OCTETS, int PIECES>
    DEVICE void load_codes(int place, int first_octet, int first_piece,
                           uint32_t (&words)[OCTETS][PIECES]) const {
#pragma unroll
        for (int piece = 0; piece < PIECES; piece += 4 / OCTETS) {
            uint32_t blocks[4];
            ptx::load_blocks(stage.weights() + (place ^ (first_piece + piece) * STREAM_PIECE_BYTES) +
                                 first_octet * STREAM_OCTET * HOPPER_LINE_BYTES,
                             blocks);
#pragma unroll
            for (int i = 0; i < 4; i++)
                words[i % OCTETS][piece + i / OCTETS] = blocks[i];
        }
    }

    // `slot` counts within the line.
    template <class Format> DEVICE BlockTerms terms(int slot, int b_octet) const {
        if constexpr (Format::BITS == 16)
            return {1, 0};
        else
            return (stage.terms() + first_number + slot * stage.slot_pitch())[b_octet * STREAM_OCTET];
    }

    // total(o, e) is the sum of a's values over the slot.
    template <class Total> DEVICE void subtract_rests(Sums &sums, int slot, Total total) const {
#pragma unroll
        for (int b = 0; b < B_OCTETS; b++) {
            const float rest = stage.rests()[first_number + slot * stage.slot_pitch() + b * STREAM_OCTET];
#pragma unroll
            for (int i = 0; i < 2 * A_OCTETS; i++)
                if (rest != 0)
                    sums[i / 2][b][i % 2] -= total(i / 2, i % 2) * rest;
        }
    }
};
