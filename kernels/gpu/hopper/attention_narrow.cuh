// Attention for a sequence of at most NARROW_ROWS rows, as most decodes are. A wgmma would waste most of its
// 64, so the first four warps each take a quarter of every tile's keys with mma.sync, and fold their results
// at the end.
#pragma once

#include <type_traits>

#include "kernels/gpu/hopper/attention_narrow_products.cuh"

template <class Shape, kiln_dtype D> class NarrowAttention {
  public:
    // The lane is opaque, or its addresses would fill the registers from one job to the next.
    DEVICE NarrowAttention(const hopper_attention_args &args, const Job &job, ConsumerCursors<Shape> &at,
                           int warp)
        : args(args), job(job), at(at), warp(warp), lane(tile::opaque(tile::lane())),
          rows(args, job.item, lane / 4), products{lane}, key_scale(scale_of(args.common.problem.k)),
          value_scale(scale_of(args.common.problem.v)) {
    }

    DEVICE void run(int tiles) {
        if (tiles) {
            at.queries.wait_until_full();
            products.read_queries(at.queries.data());
            at.queries.release();
        }
#pragma unroll 1
        for (int left = tiles; left > 0; left--)
            add_tile(left == 1);
        if (tiles) {
            at.narrow_set ^= 1;
            share_results();
            ptx::fence_for_copy_engine();
            ptx::wait_at_barrier<HOPPER_GROUP_THREADS>(NARROW_BARRIER);
        }
        store_results(tiles > 0);
        // The vote gathers the lanes. After a __syncwarp here, ptxas takes all that follows for divergent.
        if (__all_sync(~0u, tiles)) {
            at.keys.release();
            if (Shape::HAS_BYTES)
                at.values.release();
        }
    }

  private:
    static_assert(Shape::TILE_KEYS == NARROW_WARPS * NARROW_KEYS && NARROW_KEYS == 2 * NARROW_ROWS);

    const hopper_attention_args &args;
    const Job &job;
    ConsumerCursors<Shape> &at;
    const int warp;
    const uint32_t lane;
    AttentionRows<NARROW_KEYS, D> rows;
    std::conditional_t<Shape::HAS_BYTES, BytesProducts<Shape, D>, HalvesProducts<Shape, D>> products;
    const float key_scale, value_scale;

    DEVICE float scale_of(const attention_cache &cache) const {
        if (!Shape::HAS_BYTES || !cache.scale.dtype)
            return 1;
        return load_float(cache.scale, offset_of(cache.scale, {0, 0, job.item.kv_head / cache.block_heads}));
    }

    // The last tile's stages are kept for the results.
    DEVICE void add_tile(bool is_last) {
        const int own = warp * NARROW_KEYS;
        at.keys.wait_until_full();
        KeyRange range = control().ranges[at.keys.stage];
        range.first += own;
        NarrowScores scores = {};
        products.add_scores(at.keys.data() + own * HOPPER_LINE_BYTES, scores);
        if (Shape::HAS_BYTES)
            transform<NARROW_KEYS / 2>(scores, [&](float score) { return score * key_scale; });
        rows.weigh(scores, range);
        if (!is_last)
            at.keys.release();
        rows.rescale(products.sums);
        at.values.wait_until_full();
        products.add_values(at.values.data() + own * HOPPER_LINE_BYTES, scores);
        if (!is_last || !Shape::HAS_BYTES)
            at.values.release();
    }

    // A warp leaves its sums where its own last keys were, and its values if those are bytes. A panel's 64
    // columns of a row take two lines, turned so that rows start in different banks.
    DEVICE uint32_t sum_address(uint32_t warp, uint32_t row, uint32_t column) const {
        const uint32_t second_panel =
            Shape::HAS_BYTES ? at.values.data() : at.keys.data() + Shape::KEY_PANEL_BYTES;
        return (column < PANEL_COLUMNS ? at.keys.data() : second_panel) +
               (warp * NARROW_KEYS + 2 * row) * HOPPER_LINE_BYTES +
               (column % PANEL_COLUMNS ^ row % 4 * 8) * sizeof(float);
    }

    // Jobs take the two sets in turn: the barrier keeps a warp from getting further ahead.
    DEVICE float2 &softmax_of(int warp, int row) const {
        return control().narrow_softmax[at.narrow_set][warp][row];
    }

    DEVICE void share_results() const {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const int row = lane / 4 + 8 * h;
            const float2 softmax = {rows.peak(h), rows.total(h)};
            if (!rows.seat(h).is_used)
                continue;
            if (own_column() == 0)
                softmax_of(warp, row) = softmax;
            products.for_each_pair(h, [&](uint32_t first, uint32_t within, float2 pair) {
                *in_stage<float2>(sum_address(warp, row, first) + within * sizeof(float)) = pair;
            });
        }
    }

    // A warp takes a row, and a lane four columns.
    DEVICE void store_results(bool has_keys) const {
        const attention_problem &problem = args.common.problem;
        const int column = 4 * lane;
        const int count = uniform(job.item.tokens * job.item.heads);
#pragma unroll 1
        for (int row = warp; row < count; row += NARROW_WARPS) {
            Folded folded;
            if (has_keys && column < Shape::V) {
                float peaks[NARROW_WARPS], totals[NARROW_WARPS];
                tile::Quad parts[NARROW_WARPS];
#pragma unroll
                for (int i = 0; i < NARROW_WARPS; i++) {
                    const float2 softmax = softmax_of(i, row);
                    peaks[i] = softmax.x;
                    totals[i] = softmax.y;
                    parts[i] = *in_stage<tile::Quad>(sum_address(i, row, column));
                }
                folded.add(peaks, totals, parts);
            }
            const RowSeat seat = seat_of(args, job.item, row);
            const Row place = job.item.row(seat.token, seat.head);
            const bool is_partial = job.item.splits > 1;
            const float log = folded.finish(is_partial ? MINUS_INFINITY : sink_of(problem, place.head));
            if (Shape::HAS_BYTES)
                folded.scale(value_scale);
            if (column >= problem.v_size)
                continue;
            if (is_partial)
                store_partial(args.common, job.item.partial_row(problem, seat.token, seat.head), column,
                              folded.values, log);
            else
                store_final(problem, place, column, folded.values, log);
        }
    }
};
