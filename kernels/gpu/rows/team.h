// The threads that share a row, and the arithmetic of the norms. Two kernels use these and must give the same
// bits, so no compiler is left a product that it may or may not fuse with a sum.
#pragma once

#include "kernels/gpu/rows/pieces.h"

struct TeamMemory {
    alignas(16) float totals[2][ROWS_THREADS / tile::WAVE];
    uint32_t is_stopped;
};

class Team {
  public:
    DEVICE Team(const rows_args &args, TeamMemory &memory) : bits(args.team_bits), memory(memory) {
    }

    DEVICE int size() const {
        return 1 << bits;
    }

    DEVICE int member() const {
        return tile::opaque(tile::thread()) & (size() - 1);
    }

    // `turn` counts through all tiles.
    DEVICE int64_t slot(int64_t turn) const {
        return turn * (ROWS_THREADS >> bits) + (tile::opaque(tile::thread()) >> bits);
    }

    // Gives each member the sum of all their values, or the greatest. The whole block meets at a barrier.
    DEVICE float gather(float value, bool greatest = false) {
        const auto join = [&](float a, float b) { return greatest ? __builtin_fmaxf(a, b) : a + b; };
#pragma unroll
        for (int lanes = 1; lanes < tile::WAVE; lanes *= 2) {
            const float other = tile::shuffle_xor(value, lanes);
            value = lanes < size() ? join(value, other) : value;
        }
        float *totals = memory.totals[side ^= 1];
        if (tile::lane() == 0)
            tile::store_shared(totals + tile::wave(), value);
        tile::barrier();
        float total = greatest ? value : 0;
#pragma unroll
        for (int wave = 0; wave < ROWS_THREADS / tile::WAVE; wave++) {
            const float other = tile::load_shared<tile::Quad>(totals + wave / 4 * 4).values[wave % 4];
            total = (wave ^ tile::wave()) * tile::WAVE < size() ? join(total, other) : total;
        }
        return size() > tile::WAVE ? total : value;
    }

  private:
    const int bits;
    TeamMemory &memory;
    int side = 0; // taking turns spares a second barrier
};

DEVICE float lone_product(float a, float b) {
    return __builtin_fmaf(a, b, 0);
}

DEVICE Piece add_pieces(Piece a, const Piece &b) {
    for_each_element([&](int i) { a.values[i] += b.values[i]; });
    return a;
}

// These two add a piece's first `count` elements to `total`.
DEVICE float add_values(float total, const Piece &piece, int count) {
    for_each_element([&](int i) { total += i < count ? piece.values[i] : 0; });
    return total;
}

DEVICE float add_squares(float total, const Piece &piece, int count, float centre) {
    for_each_element([&](int i) {
        const float distance = i < count ? piece.values[i] - centre : 0;
        total = __builtin_fmaf(distance, distance, total);
    });
    return total;
}

DEVICE float norm_factor(const rows_args &args, float spread) {
    return tile::rsqrt(__builtin_fmaf(spread, args.share, args.problem.eps));
}

DEVICE Piece normalise(Piece piece, float centre, float factor, const Piece &weight, const Piece &bias) {
    for_each_element([&](int i) {
        piece.values[i] =
            __builtin_fmaf((piece.values[i] - centre) * factor, weight.values[i], bias.values[i]);
    });
    return piece;
}
