// A warpgroup's flash attention over its rows of each item. A tile's softmax runs beside the last tile's
// product with the values, and groups take turns at the tensor cores, so that one's softmax hides behind
// another's products.
#pragma once

#include "kernels/gpu/hopper/attention_rows.cuh"
#include "kernels/gpu/hopper/wgmma.cuh"

template <class Shape, kiln_dtype D> class AttentionConsumer {
  public:
    DEVICE AttentionConsumer(const hopper_attention_args &args, int warp)
        : args(args), group(warp / 4), group_row(Shape::SPLITS_VALUES ? 0 : group * HOPPER_GROUP_P),
          first_row(group_row + warp % 4 * HOPPER_WARP_P + tile::lane() / 4) {
    }

    DEVICE void run() {
        takes_turns = GROUPS > 1;
        if (group == GROUPS - 1)
            end_turn();
        for_each_job([&](const Job &job, int tiles) {
            const int rows = uniform(job.item.tokens) * args.common.schedule.tilings[LIST_LONG].heads;
            takes_turns = GROUPS > 1 && (Shape::SPLITS_VALUES || rows > Shape::ROWS - HOPPER_GROUP_P);
            if (rows > group_row)
                attend(job.item, tiles);
            else if (tiles)
                stand_by(tiles);
        });
    }

  private:
    using Rows = AttentionRows<Shape, D>;
    static constexpr int GROUPS = Shape::GROUPS, FIRST_TURN_BARRIER = 1;

    const hopper_attention_args &args;
    const int group, group_row, first_row;
    bool takes_turns;
    typename Shape::Queries queries;
    typename Shape::Keys keys;
    typename Shape::Values values;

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
        queries.wait_until_full();
        queries.release();
#pragma unroll 1
        for (; tiles > 0; tiles--) {
            keys.wait_until_full();
            keys.release();
            if constexpr (!Shape::IS_LATENT) {
                values.wait_until_full();
                values.release();
            }
        }
    }

    DEVICE KeyRange wait_for_keys() const {
        keys.wait_until_full();
        return control().ranges[keys.stage];
    }

    DEVICE void start_scores(float (&scores)[Rows::SCORES]) const {
        const uint64_t q = wgmma::describe(queries.data() + group_row * HOPPER_LINE_BYTES);
        const uint64_t k = wgmma::describe(keys.data());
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

    DEVICE void start_sums(float (&sums)[Rows::SUMS], const uint32_t (&weights)[Rows::SCORES / 2]) const {
        if constexpr (!Shape::IS_LATENT)
            values.wait_until_full();
        const uint64_t v =
            wgmma::describe<Shape::TILE_KEYS>((Shape::IS_LATENT ? keys.data() : values.data()) +
                                              first_column() / PANEL_COLUMNS * Shape::KEY_PANEL_BYTES);
        wgmma::begin();
#pragma unroll
        for (int i = 0; i < Shape::TILE_KEYS / 16; i++)
            wgmma::multiply_held<D, true>(sums, weights + 4 * i, v + i * wgmma::K_ADVANCE<true>);
        wgmma::commit();
    }

    template <int PENDING>
    DEVICE void weigh(Rows &rows, float (&scores)[Rows::SCORES], KeyRange range, bool is_last) {
        const bool is_edge = rows.is_edge(range);
        wgmma::wait<PENDING>();
        wgmma::pin(scores);
        if constexpr (!Shape::IS_LATENT)
            keys.release();
        if (is_last)
            queries.release();
        rows.weigh(scores, range, is_edge);
    }

    DEVICE void await_sums(float (&sums)[Rows::SUMS]) {
        wgmma::wait<0>();
        wgmma::pin(sums);
        Shape::IS_LATENT ? keys.release() : values.release();
    }

    static DEVICE void round_weights(const float (&scores)[Rows::SCORES],
                                     uint32_t (&weights)[Rows::SCORES / 2]) {
#pragma unroll
        for (int i = 0; i < Rows::SCORES / 2; i++) {
            weights[i] = tile::narrow<D>(scores[2 * i], scores[2 * i + 1]);
            asm volatile("" : "+r"(weights[i]));
        }
    }

    DEVICE int first_column() const {
        return Shape::SPLITS_VALUES ? group * Shape::GROUP_VALUES : 0;
    }

    DEVICE void attend(const Item &item, int tiles) {
        Rows rows(args, item, first_row, first_column());
        float sums[Rows::SUMS] = {};
        if (tiles) {
            queries.wait_until_full();
            Shape::SPLITS_VALUES ? run_in_step(rows, sums, tiles) : run_overlapped(rows, sums, tiles);
        }
        rows.finish(sums);
    }

    // Wide tiles leave no room to hold two at once.
    DEVICE void run_in_step(Rows &rows, float (&sums)[Rows::SUMS], int tiles) {
#pragma unroll 1
        for (; tiles > 0; tiles--) {
            float scores[Rows::SCORES];
            uint32_t weights[Rows::SCORES / 2];
            const KeyRange range = wait_for_keys();
            begin_turn();
            start_scores(scores);
            end_turn();
            weigh<0>(rows, scores, range, tiles == 1);
            round_weights(scores, weights);
            rows.rescale(sums);
            wgmma::pin(sums);
            start_sums(sums, weights);
            await_sums(sums);
        }
    }

    DEVICE void run_overlapped(Rows &rows, float (&sums)[Rows::SUMS], int tiles) {
        float scores[Rows::SCORES];
        uint32_t weights[Rows::SCORES / 2];
        KeyRange range = wait_for_keys();
        start_scores(scores);
        weigh<0>(rows, scores, range, tiles == 1);
        round_weights(scores, weights);
        wgmma::pin(sums);
        if (tiles > 1)
            range = wait_for_keys();
#pragma unroll 1
        while (--tiles > 0) {
            begin_turn();
            start_scores(scores);
            start_sums(sums, weights);
            end_turn();
            weigh<1>(rows, scores, range, tiles == 1);
            wgmma::pin(scores);
            if (tiles > 1) // this branch also keeps ptxas from waiting for the sums before the softmax
                range = wait_for_keys();
            await_sums(sums);
            round_weights(scores, weights);
            rows.rescale(sums);
            wgmma::pin(sums);
        }
        start_sums(sums, weights);
        await_sums(sums);
    }
};
