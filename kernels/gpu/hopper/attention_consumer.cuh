// A warpgroup's flash attention over its rows of each item. A tile's softmax runs beside the last tile's
// product with the values, and groups take turns at the tensor cores, so that one's softmax hides behind
// another's products.
#pragma once

#include "kernels/gpu/hopper/attention_narrow.cuh"
#include "kernels/gpu/hopper/attention_results.cuh"
#include "kernels/gpu/hopper/wgmma.cuh"

template <class Shape, kiln_dtype D> class AttentionConsumer {
  public:
    DEVICE AttentionConsumer(const hopper_attention_args &args, int warp)
        : args(args), warp(warp), group(warp / 4),
          group_row(Shape::SPLITS_VALUES ? 0 : group * HOPPER_GROUP_P),
          first_row(group_row + warp % 4 * HOPPER_WARP_P + tile::lane() / 4) {
    }

    DEVICE void run() {
        if constexpr (Shape::HAS_BYTES)
            for_each_job([&](const Job &job, int tiles) {
                NarrowAttention<Shape, D>(args, job, at, warp).run(tiles);
            });
        else
            run_any_rows();
    }

  private:
    using Rows = AttentionRows<Shape::TILE_KEYS, D>;
    static constexpr int GROUPS = Shape::GROUPS, SUMS = Shape::GROUP_VALUES / 2;

    const hopper_attention_args &args;
    const int warp, group, group_row, first_row;
    bool takes_turns;
    ConsumerCursors<Shape> at;

    DEVICE void run_any_rows() {
        takes_turns = GROUPS > 1;
        if (group == GROUPS - 1)
            end_turn();
        for_each_job([&](const Job &job, int tiles) {
            const int rows = uniform(job.item.tokens) * args.common.schedule.tilings[LIST_SHORT].heads;
            takes_turns = GROUPS > 1 && (Shape::SPLITS_VALUES || rows > Shape::ROWS - HOPPER_GROUP_P);
            if (rows <= group_row)
                stand_by(tiles);
            else if (!attend_narrow(job, tiles))
                attend(job, tiles);
        });
    }

    DEVICE void begin_turn() const {
        if (takes_turns)
            ptx::wait_at_barrier<2 * HOPPER_GROUP_THREADS>(FIRST_TURN_BARRIER + group);
    }

    DEVICE void end_turn() const {
        if (takes_turns)
            ptx::pass_barrier<2 * HOPPER_GROUP_THREADS>(FIRST_TURN_BARRIER +
                                                        (group == GROUPS - 1 ? 0 : group + 1));
    }

    DEVICE void stand_by(int tiles) {
        if (!tiles)
            return;
        at.queries.wait_until_full();
        at.queries.release();
#pragma unroll 1
        for (; tiles > 0; tiles--) {
            at.keys.wait_until_full();
            at.keys.release();
            if constexpr (!Shape::IS_LATENT) {
                at.values.wait_until_full();
                at.values.release();
            }
        }
    }

    DEVICE KeyRange wait_for_keys() const {
        at.keys.wait_until_full();
        return control().ranges[at.keys.stage];
    }

    DEVICE void start_scores(float (&scores)[Rows::SCORES]) const {
        const uint64_t q = wgmma::describe(at.queries.data() + group_row * HOPPER_LINE_BYTES);
        const uint64_t k = wgmma::describe(at.keys.data());
        wgmma::begin();
        wgmma::overwrite<D>(scores, q, k);
#pragma unroll
        for (int i = 1; i < Shape::QK / 16; i++) {
            const uint64_t step = i % 4 * wgmma::K_ADVANCE<false>;
            wgmma::multiply<D, false, false>(scores, q + i / 4 * Shape::Q_PANEL_BYTES / 16 + step,
                                             k + i / 4 * Shape::KEY_PANEL_BYTES / 16 + step);
        }
        wgmma::commit();
    }

    DEVICE void start_sums(float (&sums)[SUMS], const uint32_t (&weights)[Rows::SCORES / 2]) const {
        if constexpr (!Shape::IS_LATENT)
            at.values.wait_until_full();
        const uint64_t v =
            wgmma::describe<Shape::TILE_KEYS>((Shape::IS_LATENT ? at.keys.data() : at.values.data()) +
                                              first_column() / PANEL_COLUMNS * Shape::KEY_PANEL_BYTES);
        wgmma::begin();
#pragma unroll
        for (int i = 0; i < Shape::TILE_KEYS / 16; i++)
            wgmma::multiply_held<D, true>(sums, weights + 4 * i, v + i * wgmma::K_ADVANCE<true>);
        wgmma::commit();
    }

    template <int PENDING> DEVICE void await_scores(float (&scores)[Rows::SCORES]) {
        wgmma::wait<PENDING>();
        wgmma::pin(scores);
        if constexpr (!Shape::IS_LATENT)
            at.keys.release();
    }

    DEVICE void await_sums(float (&sums)[SUMS]) {
        wgmma::wait<0>();
        wgmma::pin(sums);
        Shape::IS_LATENT ? at.keys.release() : at.values.release();
    }

    DEVICE int first_column() const {
        return Shape::SPLITS_VALUES ? group * Shape::GROUP_VALUES : 0;
    }

    DEVICE bool attend_narrow(const Job &job, int tiles) {
        if constexpr (Shape::HAS_NARROW_PATH) {
            if (uniform(job.is_narrow)) {
                NarrowAttention<Shape, D>(args, job, at, warp).run(tiles);
                return true;
            }
        }
        return false;
    }

    DEVICE void attend(const Job &job, int tiles) {
        Rows rows(args, job.item, first_row);
        float sums[SUMS] = {};
        if (tiles) {
            at.queries.wait_until_full();
            Shape::SPLITS_VALUES ? run_in_step(rows, sums, tiles) : run_overlapped(rows, sums, tiles);
        }
        store_rows(args, job.item, rows, sums, first_column());
    }

    // Wide tiles leave no room to hold two at once.
    DEVICE void run_in_step(Rows &rows, float (&sums)[SUMS], int tiles) {
#pragma unroll 1
        for (; tiles > 0; tiles--) {
            float scores[Rows::SCORES];
            uint32_t weights[Rows::SCORES / 2];
            const KeyRange range = wait_for_keys();
            begin_turn();
            start_scores(scores);
            end_turn();
            await_scores<0>(scores);
            if (tiles == 1)
                at.queries.release();
            rows.weigh(scores, range);
            round_weights<D>(scores, weights);
            rows.rescale(sums);
            wgmma::pin(sums);
            start_sums(sums, weights);
            await_sums(sums);
        }
    }

    DEVICE void run_overlapped(Rows &rows, float (&sums)[SUMS], int tiles) {
        float scores[Rows::SCORES];
        uint32_t weights[Rows::SCORES / 2];
        KeyRange range = wait_for_keys();
        start_scores(scores);
        await_scores<0>(scores);
        rows.weigh(scores, range);
        round_weights<D>(scores, weights);
        wgmma::pin(sums);
        if (tiles > 1)
            range = wait_for_keys();
#pragma unroll 1
        while (--tiles > 0) {
            begin_turn();
            start_scores(scores);
            start_sums(sums, weights);
            end_turn();
            await_scores<1>(scores);
            rows.weigh(scores, range);
            wgmma::pin(scores);
            if (tiles > 1) // this branch also keeps ptxas from waiting for the sums before the softmax
                range = wait_for_keys();
            await_sums(sums);
            round_weights<D>(scores, weights);
            rows.rescale(sums);
            wgmma::pin(sums);
        }
        at.queries.release();
        start_sums(sums, weights);
        await_sums(sums);
    }
};
