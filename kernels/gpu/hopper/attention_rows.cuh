// The running softmax of a consumer thread's two rows, over KEYS keys at a time. Value 4j + 2h + e of its
// scores or sums is in row h, at column 8j + own_column() + e.
#pragma once

#include "kernels/gpu/attention/softmax.h"
#include "kernels/gpu/hopper/attention_stages.cuh"

// An unused row stands in for the tile's first.
struct RowSeat {
    int token, head;
    bool is_used;
};

DEVICE RowSeat seat_of(const hopper_attention_args &args, const Item &item, int row) {
    const int token = row * args.token_multiplier >> TOKEN_SHIFT;
    const int head = row - token * args.common.schedule.tilings[LIST_SHORT].heads;
    return token < item.tokens && head < item.heads ? RowSeat{token, head, true} : RowSeat{};
}

DEVICE int own_column() {
    return tile::lane() % 4 * 2;
}

// The scores as the left operand of the product with the values.
template <kiln_dtype D, int COUNT>
DEVICE void round_weights(const float (&scores)[2 * COUNT], uint32_t (&weights)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        weights[i] = tile::narrow<D>(scores[2 * i], scores[2 * i + 1]);
        asm volatile("" : "+r"(weights[i]));
    }
}

template <int KEYS, kiln_dtype D> class AttentionRows {
  public:
    static constexpr int SCORES = KEYS / 2;

    DEVICE AttentionRows(const hopper_attention_args &args, const Item &item, int first_row)
        : args(args), problem(args.common.problem), item(item), first_row(first_row) {
    }

    // Turns scores into weights. The sums must then be rescaled before these are added.
    DEVICE void weigh(float (&scores)[SCORES], KeyRange range) {
        if (__any_sync(~0u, !range.is_plain)) {
            if (args.adjusts_scores)
                adjust(scores, range);
            if (__any_sync(~0u, range.is_edge))
                hide(scores, range);
        }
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

    template <int SUMS> DEVICE void rescale(float (&sums)[SUMS]) const {
        if (__any_sync(~0u, kept[0] != 1 || kept[1] != 1))
#pragma unroll
            for (int i = 0; i < SUMS; i++)
                sums[i] *= kept[i / 2 % 2];
    }

    DEVICE float peak(int h) const {
        return peaks[h];
    }

    DEVICE float total(int h) const {
        return over_quad(totals[h], [](float a, float b) { return a + b; });
    }

    DEVICE RowSeat seat(int h) const {
        return seat_of(args, item, first_row + 8 * h);
    }

  private:
    static constexpr float PEAK_LAG = 8;
    const hopper_attention_args &args;
    const attention_problem &problem;
    const Item &item;
    const int first_row;
    float peaks[2] = {MINUS_INFINITY, MINUS_INFINITY}, totals[2] = {}, kept[2];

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
            const int position = item.position + seat(h).token;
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
            const RowSeat seat = this->seat(h);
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
};
