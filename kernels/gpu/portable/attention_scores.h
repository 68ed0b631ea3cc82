// From products to scores: the scale, the cap, ALiBi, the mask, and which keys a row sees.
#pragma once

#include "kernels/gpu/portable/attention_keys.h"
#include "kernels/gpu/portable/attention_queries.h"

// Near 0 the quotient would cancel, so a series serves there.
DEVICE float fast_tanh(float x) {
    const float square = x * x;
    const float series = x + x * square * (-1 / 3.F + square * (2 / 15.F - square * (17 / 315.F)));
    return square < 1 / 32.F ? series : 1 - 2 * tile::reciprocal(1 + tile::exp2(2 * LOG2_E * x));
}

// A finite mask must stay finite in base 2: a row of the lowest float is not hidden.
DEVICE float add_mask(float score, float mask) {
    constexpr float LIMIT = 2.3e38F;
    const float bounded = mask < -LIMIT ? -LIMIT : mask;
    return mask == MINUS_INFINITY ? mask : score + bounded * LOG2_E;
}

template <class Shape> class Scorer {
  public:
    // Times this, a score is in base 2. It is positive, so the plainest scores can stay as they are.
    float unit;

    DEVICE Scorer(const attention_problem &problem, const Item &item, float key_scale)
        : problem(problem), item(item), scale(problem.scale * key_scale) {
        is_plain =
            scale > 0x1p-100F && problem.softcap == 0 && !problem.alibi_slopes.dtype && !problem.mask.dtype;
        unit = is_plain ? scale * LOG2_E : 1;
        first_common = attention_first_key(&problem, item.position + item.tokens - 1);
        last_common = problem.causal ? item.position : NO_KEY - 1;
    }

    // Whether every row sees all of this wave's keys. Missing keys lie only at either end of a step.
    DEVICE bool sees_all(const int *keys) const {
        const int first = tile::load_shared<int>(keys),
                  last = tile::load_shared<int>(keys + Shape::WAVE_KEYS - 1);
        return (first >= first_common) & (first <= last_common) & (last <= last_common);
    }

    DEVICE void apply(Scores<Shape> &scores, const int *keys, bool sees_all) const {
        if (!is_plain)
            reshape(scores, keys);
        if (!sees_all)
            hide_unseen(scores, keys);
    }

  private:
    template <class Function> static DEVICE void transform_all(Scores<Shape> &scores, Function function) {
#pragma unroll
        for (tile::Sums &sums : scores)
#pragma unroll
            for (int s = 0; s < tile::SUMS; s++)
                sums.values[s] = function(sums.values[s]);
    }

    DEVICE ItemRow row_at(int down, int line) const {
        Item rows = item;
        rows.heads = tile::opaque_uniform(item.heads);
        return {rows, Shape::first_row() + 16 * down + tile::opaque(tile::own_line(line))};
    }

    DEVICE void reshape(Scores<Shape> &scores, const int *keys) const {
        if (problem.softcap != 0) {
            const float inner = scale * tile::reciprocal(problem.softcap);
            transform_all(scores, [&](float x) { return fast_tanh(x * inner); });
        }
        const float outer = (problem.softcap != 0 ? problem.softcap : scale) * LOG2_E;
        transform_all(scores, [&](float x) { return x * outer; });
        if (problem.alibi_slopes.dtype || problem.mask.dtype)
            add_biases(scores, keys);
    }

    // A later key wraps round to a distance past any span, and so does NO_KEY.
    DEVICE void hide_unseen(Scores<Shape> &scores, const int *keys) const {
        const uint32_t span = problem.window ? problem.window : 1U << 30;
        keys += tile::opaque(tile::place_of(0));
#pragma unroll
        for (int down = 0; down < Shape::DOWN; down++) {
            uint32_t last[tile::OWN_LINES];
#pragma unroll
            for (int line = 0; line < tile::OWN_LINES; line++)
                last[line] = problem.causal ? item.position + row_at(down, line).token : ATTENTION_MAX_KEYS;
#pragma unroll
            for (int n = 0; n < Shape::ACROSS * tile::SUMS; n++) {
                const int across = n / tile::SUMS, s = n % tile::SUMS;
                const int key =
                    tile::load_shared<int>(keys + 16 * across + (tile::place_of(s) - tile::place_of(0)));
                if (last[tile::line_of(s)] - key >= span)
                    scores[down * Shape::ACROSS + across].values[s] = MINUS_INFINITY;
            }
        }
    }

    DEVICE void add_biases(Scores<Shape> &scores, const int *keys) const {
        keys += tile::opaque(tile::place_of(0));
#pragma unroll 1
        for (int t = 0; t < Shape::DOWN * Shape::ACROSS; t++) {
            tile::Sums sums = scores[0];
#pragma unroll
            for (int line = 0; line < tile::OWN_LINES; line++)
                bias_line(sums, line, row_at(t / Shape::ACROSS, line), keys + t % Shape::ACROSS * 16);
            push_back(scores, sums);
        }
        tile::await_loads();
    }

    // A missing key takes the bias of key 0, and is hidden afterwards.
    DEVICE void bias_line(tile::Sums &sums, int line, ItemRow at, const int *keys) const {
        const attention_problem &problem = tile::afresh(this->problem);
        const attention_view &slopes = problem.alibi_slopes, &mask = problem.mask;
        const Row row = item.row(at.token, at.head);
        const float slope =
            slopes.dtype ? load_float(slopes, row.head * slopes.strides[AXIS_HEAD]) * LOG2_E : 0;
        const gemm_matrix masks = row_of(mask, row);
        int own_keys[tile::SUMS];
        uint32_t bits[tile::SUMS] = {};
        for_each_sum(line, [&](int s) {
            const int key = tile::load_shared<int>(keys + (tile::place_of(s) - tile::place_of(0)));
            own_keys[s] = key == NO_KEY ? 0 : key;
        });
        auto address = [&](int s) { return element_address(masks, masks.address, 0, own_keys[s]); };
        if (mask.dtype == KILN_F32)
            for_each_sum(line, [&](int s) { bits[s] = tile::load<uint32_t>(address(s)); });
        else if (mask.dtype)
            for_each_sum(line, [&](int s) { bits[s] = tile::load<uint16_t>(address(s)); });
        for_each_sum(line, [&](int s) {
            const float distance = __builtin_fabsf(float(item.position + at.token - own_keys[s]));
            const float added =
                mask.dtype == KILN_F32 ? tile::as<float>(bits[s]) : widen_as(mask.dtype, bits[s]);
            sums.values[s] = add_mask(sums.values[s] - slope * distance, added);
        });
    }

    template <class Work> static DEVICE void for_each_sum(int line, Work work) {
#pragma unroll
        for (int s = 0; s < tile::SUMS; s++)
            if (tile::line_of(s) == line)
                work(s);
    }

    const attention_problem &problem;
    const Item &item;
    float scale;
    bool is_plain;
    int first_common, last_common; // the keys that all rows see
};
