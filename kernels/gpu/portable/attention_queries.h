// A wave's queries, which stay in registers, and their products with a tile of keys.
#pragma once

#include "kernels/gpu/portable/attention_shape.h"

// Tile t holds rows 16 * (t / ACROSS) on, against keys 16 * (t % ACROSS) on.
template <class Shape> using Scores = tile::Sums[Shape::DOWN * Shape::ACROSS];

template <class Shape> class Queries {
  public:
    DEVICE Queries(const flash_args &args, const Item &item) {
        if (args.has_whole_queries)
            load_whole(args.common.problem, item);
        else
            gather(args.common.problem, item);
    }

    DEVICE void settle() {
#pragma unroll
        for (int n = 0; n < 4 * COUNT; n++)
            tile::settle(vectors[n / 4].words[n % 4]);
    }

    // Over this wave's slice of the columns. `keys` is its first.
    template <kiln_dtype D>
    DEVICE void multiply(Scores<Shape> &scores, const uint16_t *keys, int bands) const {
        const uint16_t *corner = keys + tile::opaque(offset_in_slab(0) + Shape::band_col(0));
#pragma unroll
        for (int band = Shape::BANDS - 1; band >= 0; band--) {
            if (band >= Shape::FIXED_BANDS && band >= bands)
                continue;
            tile::Slab own[Shape::DOWN];
#pragma unroll
            for (int down = 0; down < Shape::DOWN; down++)
                own[down] = slab(down, band);
#pragma unroll
            for (int across = 0; across < Shape::ACROSS; across++) {
                const tile::Slab other = load_slab(corner + tile::line_offset<Shape::COLS>(16 * across) +
                                                   Shape::band_col(band, 0));
#pragma unroll
                for (int down = 0; down < Shape::DOWN; down++)
                    tile::multiply_own<D>(scores[down * Shape::ACROSS + across], own[down], other);
                if (across % 2)
                    tile::pace();
            }
        }
    }

  private:
    static DEVICE constexpr int index_of(int down, int band, int vector) {
        return (down * Shape::BANDS + band) * tile::SHARE_VECTORS + vector;
    }

    static DEVICE Row row_at(const Item &item, int down, int vector) {
        const ItemRow at(item, Shape::first_row() + 16 * down + tile::opaque(tile::share_row(vector)));
        return item.row(at.token, at.head);
    }

    static DEVICE int offset_in_slab(int vector) {
        return tile::line_offset<Shape::COLS>(tile::slab_row(vector)) + tile::slab_k(vector);
    }

    static DEVICE tile::Slab load_slab(const uint16_t *corner) {
        tile::Slab slab;
#pragma unroll
        for (int i = 0; i < tile::SLAB_VECTORS; i++)
            slab.vectors[i] = tile::load_shared<tile::Vector>(
                corner + tile::line_offset<Shape::COLS>(tile::slab_row(i) - tile::slab_row(0)) +
                (tile::slab_k(i) - tile::slab_k(0)));
        return slab;
    }

    DEVICE tile::Slab slab(int down, int band) const {
        tile::Share share;
#pragma unroll
        for (int i = 0; i < tile::SHARE_VECTORS; i++)
            share.vectors[i] = vectors[index_of(down, band, i)];
        return tile::spread(share);
    }

    DEVICE void load_whole(const attention_problem &problem, const Item &item) {
        const int first_col = Shape::band_col(0) + tile::opaque(tile::share_k(0));
#pragma unroll
        for (int n = 0; n < Shape::DOWN * tile::SHARE_VECTORS; n++) {
            const int down = n / tile::SHARE_VECTORS, vector = n % tile::SHARE_VECTORS;
            const Row row = row_at(item, down, vector);
            const uint64_t plain = problem.q.address + offset_of(problem.q, row) * 2;
            const uint64_t rope =
                problem.q_rope.address + (offset_of(problem.q_rope, row) - problem.qk_size) * 2;
#pragma unroll
            for (int band = 0; band < Shape::BANDS; band++) {
                const int col =
                    first_col + Shape::band_col(band, 0) + (tile::share_k(vector) - tile::share_k(0));
                tile::Vector &to = vectors[index_of(down, band, vector)] = {};
                if (col < problem.qk_size + problem.rope_size)
                    to = tile::load<tile::Vector>((col < problem.qk_size ? plain : rope) + col * 2);
            }
        }
    }

    DEVICE void gather(const attention_problem &problem, const Item &item) {
#pragma unroll
        for (tile::Vector &vector : vectors)
            vector = {};
#pragma unroll 1
        for (int n = 0; n < COUNT; n++) {
            const int vector = n % tile::SHARE_VECTORS, band = n / tile::SHARE_VECTORS % Shape::BANDS;
            const Row row = row_at(item, n / tile::SHARE_VECTORS / Shape::BANDS, vector);
            const int col = Shape::band_col(band) + tile::share_k(vector), rope_col = col - problem.qk_size;
            const attention_view &q = problem.q, &rope = problem.q_rope;
            const uint64_t address = rope_col < 0 ? q.address + offset_of(q, row, col) * 2
                                                  : rope.address + offset_of(rope, row, rope_col) * 2;
            const int64_t stride = rope_col < 0 ? q.strides[AXIS_COLUMN] : rope.strides[AXIS_COLUMN];
            push_back(vectors,
                      rope_col < problem.rope_size ? gather_halves(address, 2 * stride) : tile::Vector{});
        }
    }

    static constexpr int COUNT = Shape::DOWN * Shape::BANDS * tile::SHARE_VECTORS;
    tile::Vector vectors[COUNT];
};

// Where waves that share rows and keys add up their slices' scores, in ROUNDS parts to save room. Each gets
// the same bits.
template <class Shape, int ROUNDS> class ScoreExchange {
  public:
    DEVICE void add_up(Scores<Shape> &scores, bool has_rows) {
        const int own = tile::opaque(tile::thread()), first = own - Shape::slice() * tile::WAVE;
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            if (round > 0)
                tile::barrier();
            if (has_rows)
                for_each_quad(scores, round,
                              [&](int n, tile::Quad &quad) { tile::store_shared(quads[n] + own, quad); });
            tile::barrier();
            if (has_rows)
                for_each_quad(scores, round,
                              [&](int n, tile::Quad &quad) { quad = total(quads[n] + first); });
        }
    }

  private:
    static constexpr int PER_TILE = tile::SUMS / 4, QUADS = Shape::DOWN * Shape::ACROSS * PER_TILE / ROUNDS;

    template <class Work> static DEVICE void for_each_quad(Scores<Shape> &scores, int round, Work work) {
#pragma unroll
        for (int n = 0; n < QUADS; n++) {
            tile::Sums &sums = scores[(round * QUADS + n) / PER_TILE];
            const int first = (round * QUADS + n) % PER_TILE * 4;
            tile::Quad quad = {
                {sums.values[first], sums.values[first + 1], sums.values[first + 2], sums.values[first + 3]}};
            work(n, quad);
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums.values[first + i] = quad.values[i];
        }
    }

    static DEVICE tile::Quad total(const tile::Quad *first) {
        auto sum = tile::load_shared<tile::Quad>(first);
#pragma unroll
        for (int slice = 1; slice < Shape::SLICES; slice++) {
            const auto part = tile::load_shared<tile::Quad>(first + slice * tile::WAVE);
#pragma unroll
            for (int i = 0; i < 4; i++)
                sum.values[i] += part.values[i];
        }
        return sum;
    }

    tile::Quad quads[QUADS][Shape::SLICES > 1 ? Shape::THREADS : 1];
};
