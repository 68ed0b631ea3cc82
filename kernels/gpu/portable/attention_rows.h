// A wave's running softmax and weighted sums of values, and how a block turns those into results.
#pragma once

#include "kernels/gpu/attention/softmax.h"
#include "kernels/gpu/portable/attention_queries.h"
#include "kernels/gpu/portable/sums.h"

// The way out of the registers: one band of every wave's columns at a time.
template <class Shape> struct ResultBands {
    static constexpr int PITCH = tile::SLAB_K + 4;

    alignas(16) float values[Shape::KEY_GROUPS][Shape::SLICES * Shape::ROWS][PITCH];
    float peaks[Shape::KEY_GROUPS][Shape::ROWS], sums[Shape::KEY_GROUPS][Shape::ROWS];
};

// One thread's part in finishing a row: it merges the groups of keys in order.
template <class Shape> class RowFinisher {
  public:
    DEVICE RowFinisher(const attention_args &args, const Item &item, const ResultBands<Shape> &bands,
                       float value_scale)
        : args(args), item(item), bands(bands), thread(tile::opaque(tile::thread())),
          at(item, thread / ROW_THREADS) {
        const attention_problem &problem = args.problem;
        const int row = thread / ROW_THREADS;
        float peak = MINUS_INFINITY, sum = 0;
#pragma unroll
        for (int group = 0; group < Shape::KEY_GROUPS; group++) {
            factors[group] = tile::load_shared<float>(&bands.peaks[group][row]);
            peak = larger_of(peak, factors[group]);
        }
#pragma unroll
        for (int group = 0; group < Shape::KEY_GROUPS; group++) {
            factors[group] = tile::exp2(factors[group] - shift_for(peak));
            sum += factors[group] * tile::load_shared<float>(&bands.sums[group][row]);
        }
        const Normaliser whole = normalise(
            peak, sum, item.splits > 1 ? MINUS_INFINITY : sink_of(problem, item.first_head + at.head));
        transform<Shape::KEY_GROUPS>(factors,
                                     [&](float factor) { return factor * whole.factor * value_scale; });
        if (!has_row() || thread % ROW_THREADS != 0)
            return;
        if (item.splits > 1)
            tile::store(args.schedule.partial_logs + partial_row() * sizeof(float), whole.log);
        else
            store_lse(problem, item.row(at.token, at.head), whole.log);
    }

    DEVICE void finish(int band) const {
        const attention_problem &problem = args.problem;
#pragma unroll 1
        for (int quad = thread % ROW_THREADS; quad < Shape::SLICES * BAND_QUADS; quad += ROW_THREADS) {
            const int col = Shape::band_col(band, 0) + 4 * quad;
            if (!has_row() || col >= problem.v_size)
                return;
            const int line = quad / BAND_QUADS * Shape::ROWS + thread / ROW_THREADS;
            tile::Quad total = {};
#pragma unroll
            for (int group = 0; group < Shape::KEY_GROUPS; group++) {
                const auto part =
                    tile::load_shared<tile::Quad>(bands.values[group][line] + quad % BAND_QUADS * 4);
#pragma unroll
                for (int i = 0; i < 4; i++)
                    total.values[i] += factors[group] * part.values[i];
            }
            if (item.splits > 1)
                tile::store(args.schedule.partial_values +
                                (partial_row() * problem.v_size + col) * sizeof(float),
                            total);
            else
                store_result(problem, item.row(at.token, at.head), col, total);
        }
    }

  private:
    static constexpr int ROW_THREADS = Shape::THREADS / Shape::ROWS, BAND_QUADS = tile::SLAB_K / 4;

    DEVICE bool has_row() const {
        return int(thread / ROW_THREADS) < item.tokens * item.heads;
    }

    DEVICE uint64_t partial_row() const {
        return item.partial_row(args.problem, at.token, at.head);
    }

    const attention_args &args;
    const Item &item;
    const ResultBands<Shape> &bands;
    uint32_t thread;
    ItemRow at;
    float factors[Shape::KEY_GROUPS];
};

template <class Shape> class RunningRows {
  public:
    using Weights = tile::Share[Shape::DOWN * Shape::ACROSS / 2];

    // f16 weights are lifted by a power of two, since small ones would be subnormal.
    DEVICE RunningRows(kiln_dtype dtype, float unit) : unit(unit), lift(dtype == KILN_F16 ? 14 : 0) {
        for_each_line([&](int down, int line) { peaks[down][line] = MINUS_INFINITY; });
    }

    // Turns scores into weights, in place, and brings what came before to the same peak.
    DEVICE void weigh(Scores<Shape> &scores) {
        float raised[Shape::DOWN][tile::OWN_LINES];
        bool has_risen = false;
        for_each_line([&](int down, int line) {
            float peak = peaks[down][line];
            for_each_sum<Shape::ACROSS>(line, [&](int t, int s) {
                peak = larger_of(peak, scores[down * Shape::ACROSS + t].values[s]);
            });
            raised[down][line] = tile::line_max(peak);
            has_risen |= raised[down][line] != peaks[down][line];
        });
        if (has_risen)
            for_each_line([&](int down, int line) { raise(down, line, raised[down][line]); });
        for_each_line([&](int down, int line) {
            const float shift = shift_for(peaks[down][line]);
            for_each_sum<Shape::ACROSS>(line, [&](int t, int s) {
                tile::Sums &own = scores[down * Shape::ACROSS + t];
                own.values[s] = tile::exp2(__builtin_fmaf(own.values[s] - shift, unit, lift));
                sums[down][line] += own.values[s];
            });
        });
    }

    template <kiln_dtype D> static DEVICE void round(Weights &weights, const Scores<Shape> &scores) {
#pragma unroll
        for (int i = 0; i < Shape::DOWN * Shape::ACROSS / 2; i++)
            weights[i] = tile::to_share<D>(scores[2 * i], scores[2 * i + 1]);
    }

    // Over this wave's slice of the columns. `values` is its first key's.
    template <kiln_dtype D> DEVICE void add(const Weights &weights, const uint16_t *values, int bands) {
        tile::Slab own[Shape::DOWN * Shape::ACROSS / 2];
#pragma unroll
        for (int i = 0; i < Shape::DOWN * Shape::ACROSS / 2; i++)
            own[i] = tile::spread(weights[i]);
#pragma unroll
        for (int band = Shape::BANDS - 1; band >= 0; band--) {
            if (band >= Shape::FIXED_BANDS && band >= bands)
                continue;
#pragma unroll
            for (int slab = 0; slab < Shape::ACROSS / 2; slab++) {
                tile::Slab others[2];
                tile::load_turned<Shape::COLS>(others,
                                               values + Shape::band_col(band) +
                                                   tile::line_offset<Shape::COLS>(slab * tile::SLAB_K));
#pragma unroll
                for (int n = 0; n < 2 * Shape::DOWN; n++)
                    tile::multiply_own<D>(results[band][n], own[n / 2 * Shape::ACROSS / 2 + slab],
                                          others[n % 2]);
                tile::pace();
            }
        }
    }

    // By the whole block. It uses the sums up.
    DEVICE void finish(const attention_args &args, const Item &item, ResultBands<Shape> &bands,
                       float value_scale) {
        const float lowering = tile::exp2(-lift);
        tile::barrier();
        for_each_line([&](int down, int line) {
            const float sum = tile::line_sum(sums[down][line]) * lowering;
            if (Shape::slice() != 0 || tile::place_of(0) != 0)
                return;
            const int row = Shape::first_row() + 16 * down + tile::opaque(tile::own_line(line));
            tile::store_shared(&bands.peaks[Shape::key_group()][row], peaks[down][line] * unit);
            tile::store_shared(&bands.sums[Shape::key_group()][row], sum);
        });
        tile::barrier();
        const RowFinisher<Shape> finisher(args, item, bands, value_scale * lowering);
        drain(results, [&](int band, const tile::Sums *tiles) {
            if (Shape::band_col(band, 0) >= args.problem.v_size)
                return;
            if (band > 0)
                tile::barrier();
            store_band(bands, tiles);
            tile::barrier();
            finisher.finish(band);
        });
    }

  private:
    template <class Work> static DEVICE void for_each_line(Work work) {
#pragma unroll
        for (int n = 0; n < Shape::DOWN * tile::OWN_LINES; n++)
            work(n / tile::OWN_LINES, n % tile::OWN_LINES);
    }

    template <int TILES, class Work> static DEVICE void for_each_sum(int line, Work work) {
#pragma unroll
        for (int n = 0; n < TILES * tile::SUMS; n++)
            if (tile::line_of(n % tile::SUMS) == line)
                work(n / tile::SUMS, n % tile::SUMS);
    }

    DEVICE void raise(int down, int line, float peak) {
        const float factor = tile::exp2((peaks[down][line] - shift_for(peak)) * unit);
        peaks[down][line] = peak;
        sums[down][line] *= factor;
        for_each_sum<2 * Shape::BANDS>(
            line, [&](int t, int s) { results[t / 2][2 * down + t % 2].values[s] *= factor; });
    }

    static DEVICE void store_band(ResultBands<Shape> &bands, const tile::Sums *tiles) {
        constexpr int PITCH = ResultBands<Shape>::PITCH;
        float *corner = bands.values[Shape::key_group()][Shape::slice() * Shape::ROWS + Shape::first_row()] +
                        tile::opaque(tile::own_line(0) * PITCH + tile::turned_col(0, tile::place_of(0)));
#pragma unroll
        for (int n = 0; n < 2 * Shape::DOWN * tile::SUMS; n++) {
            const int t = n / tile::SUMS, s = n % tile::SUMS;
            const int row = t / 2 * 16 + tile::own_line(tile::line_of(s)) - tile::own_line(0);
            tile::store_shared<float>(corner + row * PITCH +
                                          tile::turned_col(t % 2, tile::place_of(s) - tile::place_of(0)),
                                      tiles[t].values[s]);
        }
    }

    float unit, lift;
    float peaks[Shape::DOWN][tile::OWN_LINES];
    float sums[Shape::DOWN][tile::OWN_LINES] = {}; // of this lane's weights alone
    tile::Sums results[Shape::BANDS][2 * Shape::DOWN] = {};
};
