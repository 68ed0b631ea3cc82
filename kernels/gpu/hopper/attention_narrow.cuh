// Attention for a sequence of at most NARROW_ROWS rows, as most decodes are. A wgmma would waste most of its
// 64, so the first four warps each take a quarter of every tile's keys with mma.sync, and fold their results
// at the end.
#pragma once

#include "kernels/gpu/hopper/attention_rows.cuh"

template <class Shape, kiln_dtype D> class NarrowAttention {
  public:
    DEVICE NarrowAttention(const hopper_attention_args &args, const Job &job, ConsumerCursors<Shape> &at,
                           int warp)
        : args(args), job(job), at(at), warp(warp), lane(tile::opaque(tile::lane())),
          rows(args, job.item, lane / 4) {
    }

    DEVICE void run(int tiles) {
        if (tiles)
            read_queries();
#pragma unroll 1
        for (int left = tiles; left > 0; left--) {
            uint32_t weights[KEYS / 4];
            weigh_keys(weights);
            if (left > 1)
                at.keys.release();
            rows.rescale(sums);
            add_values(weights);
        }
        // Each warp leaves its sums where its own last keys were.
        float *board =
            reinterpret_cast<float *>(shared_memory + (at.keys.data() - ptx::shared_address(shared_memory)));
        if (tiles) {
            at.narrow_set ^= 1;
            share_results(board);
            ptx::fence_for_copy_engine();
            ptx::wait_at_barrier<HOPPER_GROUP_THREADS>(NARROW_BARRIER);
        }
        store_results(board, tiles > 0);
        // The vote gathers the lanes. After a __syncwarp here, ptxas takes all that follows for divergent.
        if (__all_sync(~0u, tiles))
            at.keys.release();
    }

  private:
    static constexpr int KEYS = Shape::TILE_KEYS / NARROW_WARPS, STEPS = Shape::QK / 16, UNIT_BYTES = 16;
    static constexpr int LINE_FLOATS = HOPPER_LINE_BYTES / sizeof(float),
                         LINE_UNITS = HOPPER_LINE_BYTES / UNIT_BYTES;
    static_assert(KEYS == 2 * NARROW_ROWS && Shape::V_PANELS <= Shape::QK_PANELS);

    const hopper_attention_args &args;
    const Job &job;
    ConsumerCursors<Shape> &at;
    const int warp;
    const uint32_t lane; // opaque, or its addresses would fill the registers from one job to the next
    AttentionRows<KEYS, D> rows;
    uint32_t queries[STEPS][4];
    float sums[Shape::V / 2] = {};

    // The address that a lane gives to load_blocks, for four blocks that stand DOWN high, from a row that is
    // a multiple of 8 and a 16-byte unit that is a multiple of their width.
    template <int PANEL_BYTES, int DOWN> DEVICE uint32_t blocks_at(uint32_t stage, int row, int unit) const {
        const uint32_t own =
            lane % (8 * DOWN) * HOPPER_LINE_BYTES + (lane / (8 * DOWN) ^ lane % 8) * UNIT_BYTES;
        return stage + (own ^ unit % LINE_UNITS * UNIT_BYTES) + unit / LINE_UNITS * PANEL_BYTES +
               row * HOPPER_LINE_BYTES;
    }

    DEVICE void read_queries() {
        at.queries.wait_until_full();
#pragma unroll
        for (int i = 0; i < STEPS; i++)
            ptx::load_blocks(blocks_at<Shape::Q_PANEL_BYTES, 2>(at.queries.data(), 0, 2 * i), queries[i]);
        at.queries.release();
    }

    DEVICE void weigh_keys(uint32_t (&weights)[KEYS / 4]) {
        at.keys.wait_until_full();
        KeyRange range = control().ranges[at.keys.stage];
        range.first += warp * KEYS;
        const uint32_t own = at.keys.data() + warp * KEYS * HOPPER_LINE_BYTES;
        float scores[KEYS / 2] = {};
#pragma unroll
        for (int i = 0; i < STEPS; i += 2) {
#pragma unroll
            for (int j = 0; j < KEYS / 8; j++) {
                uint32_t keys[4];
                ptx::load_blocks(blocks_at<Shape::KEY_PANEL_BYTES, 1>(own, 8 * j, 2 * i), keys);
                tile::multiply_16x8<D>(scores + 4 * j, queries[i], keys);
                tile::multiply_16x8<D>(scores + 4 * j, queries[i + 1], keys + 2);
            }
        }
        rows.weigh(scores, range);
        round_weights<D>(scores, weights);
    }

    DEVICE void add_values(const uint32_t (&weights)[KEYS / 4]) {
        at.values.wait_until_full();
        const uint32_t own = at.values.data() + warp * KEYS * HOPPER_LINE_BYTES;
#pragma unroll
        for (int i = 0; i < KEYS / 16; i++) {
#pragma unroll
            for (int j = 0; j < Shape::V / 8; j += 2) {
                uint32_t values[4];
                ptx::load_blocks<true>(blocks_at<Shape::KEY_PANEL_BYTES, 2>(own, 16 * i, j), values);
                tile::multiply_16x8<D>(sums + 4 * j, weights + 4 * i, values);
                tile::multiply_16x8<D>(sums + 4 * j + 4, weights + 4 * i, values + 2);
            }
        }
        at.values.release();
    }

    // In floats. A panel's 64 columns of a row take two lines, turned so that rows start in different banks.
    static DEVICE uint32_t sum_offset(uint32_t warp, uint32_t row, uint32_t column) {
        return column / PANEL_COLUMNS * (Shape::KEY_PANEL_BYTES / sizeof(float)) +
               (warp * KEYS + 2 * row) * LINE_FLOATS + (column % PANEL_COLUMNS ^ row % 4 * 8);
    }

    // Jobs take the two sets in turn: the barrier keeps a warp from getting further ahead.
    DEVICE float2 &softmax_of(int warp, int row) const {
        return control().narrow_softmax[at.narrow_set][warp][row];
    }

    DEVICE void share_results(float *board) const {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const int row = lane / 4 + 8 * h;
            const float2 softmax = {rows.peak(h), rows.total(h)};
            if (!rows.seat(h).is_used)
                continue;
            if (own_column() == 0)
                softmax_of(warp, row) = softmax;
#pragma unroll
            for (int j = 0; j < Shape::V / 8; j++)
                *reinterpret_cast<float2 *>(board + sum_offset(warp, row, 8 * j) +
                                            lane % 4 * 2) = {sums[4 * j + 2 * h], sums[4 * j + 2 * h + 1]};
        }
    }

    // A warp takes a row, and a lane four columns.
    DEVICE void store_results(const float *board, bool has_keys) const {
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
                    parts[i] = tile::load_shared<tile::Quad>(board + sum_offset(i, row, column));
                }
                folded.add(peaks, totals, parts);
            }
            const RowSeat seat = seat_of(args, job.item, row);
            const Row place = job.item.row(seat.token, seat.head);
            const bool is_partial = job.item.splits > 1;
            const float log = folded.finish(is_partial ? MINUS_INFINITY : sink_of(problem, place.head));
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
