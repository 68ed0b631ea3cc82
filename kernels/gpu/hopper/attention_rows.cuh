// A consumer thread's share of an item: parts of two rows, with their running softmax. Value 4j + 2h + e of
// its scores or sums is in row h, at column 8j + 2 (lane % 4) + e.
#pragma once

#include "kernels/gpu/attention/softmax.h"
#include "kernels/gpu/hopper/attention_stages.cuh"

template <class Shape, kiln_dtype D> class AttentionRows {
  public:
    static constexpr int SCORES = Shape::TILE_KEYS / 2, SUMS = Shape::GROUP_VALUES / 2;

    // `first_row` is this thread's in a tile, and `first_column` its group's among the values.
    DEVICE AttentionRows(const hopper_attention_args &args, const Item &item, int first_row, int first_column)
        : args(args), problem(args.common.problem), item(item), first_row(first_row),
          first_column(first_column) {
    }

    // Whether the tile has keys that some row may not see.
    DEVICE bool is_edge(KeyRange range) const {
        const int end = range.first + Shape::TILE_KEYS, position = item.position;
        return __any_sync(
            ~0u, (end > range.end) | (problem.causal & (end > position + 1)) |
                     ((problem.window > 0) & (range.first < position + item.tokens - problem.window)));
    }

    // Turns scores into weights. The sums must then be rescaled before these are added.
    DEVICE void weigh(float (&scores)[SCORES], KeyRange range, bool is_edge) {
        if (__builtin_expect(args.adjusts_scores, 0))
            adjust(scores, range);
        if (__builtin_expect(is_edge, 0))
            hide(scores, range);
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const float peak = over_quad(largest(scores, h), larger_of) * args.exponent_scale;
            // A peak that lags a little does no harm, and most tiles then need no rescaling.
            const bool grows = peak > peaks[h] + PEAK_LAG;
            kept[h] = grows ? tile::exp2(peaks[h] - peak) : 1;
            peaks[h] = grows ? peak : peaks[h];
        }
        const float shifts[2] = {shift_for(peaks[0]), shift_for(peaks[1])};
        float parts[4] = {totals[0] * kept[0], 0, totals[1] * kept[1], 0};
#pragma unroll
        for (int i = 0; i < SCORES; i++) {
            scores[i] = tile::exp2(__builtin_fmaf(scores[i], args.exponent_scale, -shifts[i / 2 % 2]));
            parts[i % 4] = i == 1 || i == 3 ? scores[i] : parts[i % 4] + scores[i];
        }
        totals[0] = parts[0] + parts[1];
        totals[1] = parts[2] + parts[3];
    }

    DEVICE void rescale(float (&sums)[SUMS]) const {
        if (__any_sync(~0u, kept[0] != 1 || kept[1] != 1))
#pragma unroll
            for (int i = 0; i < SUMS; i++)
                sums[i] *= kept[i / 2 % 2];
    }

    DEVICE void finish(float (&sums)[SUMS]) const {
        const attention_schedule &schedule = args.common.schedule;
        const bool is_partial = uniform(item.splits) > 1;
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const Seat seat = seat_of(h);
            const Row row = item.row(seat.token, seat.head);
            const Normaliser normaliser =
                normalise(peaks[h], over_quad(totals[h], [](float a, float b) { return a + b; }),
                          is_partial ? MINUS_INFINITY : sink_of(problem, row.head));
            float values[SUMS / 2];
#pragma unroll
            for (int i = 0; i < SUMS / 2; i++)
                values[i] = sums[i / 2 * 4 + 2 * h + i % 2] * normaliser.factor;
            const int columns = seat.is_used ? problem.v_size - first_column : 0;
            const uint64_t partial = item.partial_row(problem, seat.token, seat.head);
            if (seat.is_used && first_column + own_column() == 0) {
                if (is_partial)
                    tile::store(schedule.partial_logs + partial * sizeof(float), normaliser.log);
                else
                    store_lse(problem, row, normaliser.log);
            }
            if (!is_partial && problem.gate.dtype)
                apply_gate(values, problem.gate.address + (offset_of(problem.gate, row) + first_column) * 2,
                           columns);
            const int64_t offset =
                first_column + (is_partial ? partial * problem.v_size : offset_of(problem.out, row));
            if (is_partial || problem.out.dtype == KILN_F32)
                store_floats(values,
                             (is_partial ? schedule.partial_values : problem.out.address) + offset * 4,
                             columns);
            else
                store_halves(values, problem.out.address + offset * 2, columns);
        }
    }

  private:
    static constexpr float PEAK_LAG = 8;
    const hopper_attention_args &args;
    const attention_problem &problem;
    const Item &item;
    const int first_row, first_column;
    float peaks[2] = {MINUS_INFINITY, MINUS_INFINITY}, totals[2] = {}, kept[2];

    // An unused row stands in for the tile's first.
    struct Seat {
        int token, head;
        bool is_used;
    };

    DEVICE Seat seat_of(int h) const {
        const int row = first_row + 8 * h, token = row * args.token_multiplier >> TOKEN_SHIFT;
        const int head = row - token * args.common.schedule.tilings[LIST_LONG].heads;
        return token < item.tokens && head < item.heads ? Seat{token, head, true} : Seat{};
    }

    static DEVICE int own_column() {
        return tile::lane() % 4 * 2;
    }

    template <class Join> static DEVICE float over_quad(float value, Join join) {
        value = join(value, tile::shuffle_xor(value, 1));
        return join(value, tile::shuffle_xor(value, 2));
    }

    static DEVICE float largest(const float (&scores)[SCORES], int h) {
        float even = scores[2 * h], odd = scores[2 * h + 1];
#pragma unroll
        for (int i = 4 + 2 * h; i < SCORES; i += 4) {
            even = larger_of(even, scores[i]);
            odd = larger_of(odd, scores[i + 1]);
        }
        return larger_of(even, odd);
    }

    DEVICE void hide(float (&scores)[SCORES], KeyRange range) const {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const int position = item.position + seat_of(h).token;
            const int first = attention_first_key(&problem, position);
            const uint32_t count =
                max(0, (problem.causal ? tile::min(range.end, position + 1) : range.end) - first);
            const uint32_t own = range.first + own_column() - first;
#pragma unroll
            for (int i = 0; i < SCORES / 2; i++)
                if (own + i / 2 * 8 + i % 2 >= count)
                    scores[i / 2 * 4 + 2 * h + i % 2] = MINUS_INFINITY;
        }
    }

    DEVICE void adjust(float (&scores)[SCORES], KeyRange range) const {
        if (problem.softcap) {
            const float factor = problem.scale * tile::reciprocal(problem.softcap);
            transform<SCORES>(scores,
                              [&](float score) { return problem.softcap * ptx::tanh(score * factor); });
        } else {
            transform<SCORES>(scores, [&](float score) { return score * problem.scale; });
        }
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const Seat seat = seat_of(h);
            const Row row = item.row(seat.token, seat.head);
            const int key = range.first + own_column();
            if (problem.alibi_slopes.dtype) {
                const float slope =
                    load_float(problem.alibi_slopes, offset_of(problem.alibi_slopes, {0, 0, row.head}));
                const float distance = float(item.position + seat.token - key);
#pragma unroll
                for (int i = 0; i < SCORES / 2; i++)
                    scores[i / 2 * 4 + 2 * h + i % 2] -=
                        slope * __builtin_fabsf(distance - (i / 2 * 8 + i % 2));
            }
            if (problem.mask.dtype == KILN_F32)
                add_mask<float>(scores, h, offset_of(problem.mask, row, key), range.end - key);
            else if (problem.mask.dtype)
                add_mask<uint16_t>(scores, h, offset_of(problem.mask, row, key), range.end - key);
        }
    }

    // The mask is contiguous along the keys, in f32 or in D.
    template <class T> DEVICE void add_mask(float (&scores)[SCORES], int h, int64_t offset, int keys) const {
        const uint64_t address = problem.mask.address + offset * sizeof(T);
#pragma unroll
        for (int i = 0; i < SCORES / 2; i++) {
            const int key = i / 2 * 8 + i % 2;
            const T term = key < keys ? tile::load<T>(address + key * sizeof(T)) : 0;
            scores[i / 2 * 4 + 2 * h + i % 2] += sizeof(T) == sizeof(float) ? term : tile::widen<D>(term);
        }
    }

    static DEVICE void apply_gate(float (&values)[SUMS / 2], uint64_t row, int columns) {
#pragma unroll
        for (int i = 0; i < SUMS / 2; i += 2) {
            const uint32_t pair =
                4 * i < columns ? tile::load<uint32_t>(row + (4 * i + own_column()) * 2) : 0;
            values[i] *= sigmoid(tile::widen<D>(uint16_t(pair)));
            values[i + 1] *= sigmoid(tile::widen<D>(uint16_t(pair >> 16)));
        }
    }

    static DEVICE void store_floats(const float (&values)[SUMS / 2], uint64_t row, int columns) {
#pragma unroll
        for (int i = 0; i < SUMS / 2; i += 2)
            if (4 * i < columns)
                tile::store(row + (4 * i + own_column()) * sizeof(float), float2{values[i], values[i + 1]});
    }

    // Neighbouring lanes swap pairs, so that each store fills whole sectors.
    static DEVICE void store_halves(const float (&values)[SUMS / 2], uint64_t row, int columns) {
        const bool is_odd = tile::lane() % 2;
        const int column = (own_column() & 4) + 8 * is_odd;
#pragma unroll
        for (int i = 0; i < SUMS / 2; i += 4) {
            const uint32_t left = tile::narrow<D>(values[i], values[i + 1]);
            const uint32_t right = tile::narrow<D>(values[i + 2], values[i + 3]);
            const uint32_t other = __shfl_xor_sync(~0u, is_odd ? left : right, 1);
            if (4 * i + column < columns)
                tile::store(row + (4 * i + column) * 2,
                            tile::HalfVector{{is_odd ? other : left, is_odd ? right : other}});
        }
    }
};
