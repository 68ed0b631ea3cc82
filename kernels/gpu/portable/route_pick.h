// A wave picks a token's experts.
#pragma once

#include "kernels/gpu/portable/activation.h"
#include "kernels/gpu/portable/codecs.h"
#include "kernels/ops/routing_problem.h"

// One token's logits, spread over a wave as keys that order as the logits do, with NaN on top and 0 for none.
template <int MOST_EXPERTS> class Logits {
  public:
    DEVICE Logits(const routing_problem &problem, int token) {
        const quant_view &view = problem.logits;
        uint32_t bits[OWN];
        const int size = view.dtype == KILN_F32 ? 4 : 2;
        const uint64_t row = view.address + token * view.row_stride * size;
        const int64_t stride = view.col_stride * size;
        auto load_all = [&](int width) {
#pragma unroll
            for (int i = 0; i < OWN; i++)
                bits[i] =
                    load_bits(width, row + uint32_t(tile::min(expert(i), problem.groups - 1)) * stride, 0);
        };
        view.dtype == KILN_F32 ? load_all(32) : load_all(16);
#pragma unroll
        for (int i = 0; i < OWN; i++)
            keys[i] = key_of(float_from_bits(view.dtype, bits[i])) & -uint32_t(expert(i) < problem.groups);
    }

    // Lane j gets the jth expert, in the place of its row.
    DEVICE expert_choice choose(int top_k, bool renormalize) {
        uint32_t top = largest();
        const float peak = logit_of(top);
        float sum = 0;
        if (!renormalize) {
#pragma unroll
            for (int i = 0; i < OWN; i++)
                sum += keys[i] ? term(keys[i], peak) : 0;
        }
        expert_choice own = {};
#pragma unroll 1
        for (int j = 0; j < top_k; j++, top = largest()) {
            const int taken = take(top);
            if (j == tile::lane())
                own = {taken, term(top, peak)};
        }
        sum += renormalize ? own.weight : 0;
#pragma unroll
        for (int lanes = 1; lanes < tile::WAVE; lanes *= 2)
            sum += tile::shuffle_xor(sum, lanes);
        return {own.row, own.weight / sum};
    }

  private:
    static constexpr int OWN = MOST_EXPERTS / tile::WAVE;
    static constexpr uint32_t SIGN = 1U << 31;

    static DEVICE int expert(int i) {
        return i * tile::WAVE + tile::lane();
    }

    // Adding 0 turns -0 into 0.
    static DEVICE uint32_t key_of(float logit) {
        const int bits = tile::as<int>(logit + 0);
        return (bits ^ (bits >> 31 | SIGN)) | -uint32_t(logit != logit);
    }

    static DEVICE float logit_of(uint32_t key) {
        return tile::as<float>(key & SIGN ? key - SIGN : ~key);
    }

    static DEVICE float term(uint32_t key, float peak) {
        return tile::exp2((logit_of(key) - peak) * LOG2_E);
    }

    DEVICE uint32_t largest() const {
        uint32_t key = 0;
#pragma unroll
        for (int i = 0; i < OWN; i++)
            key = tile::max(key, keys[i]);
        return tile::wave_max(key);
    }

    // Removes the first expert with this key.
    DEVICE int take(uint32_t key) {
        int first = OWN;
#pragma unroll
        for (int i = OWN - 1; i >= 0; i--)
            first = keys[i] == key ? i : first;
        const int taken = int(~tile::wave_max(~uint32_t(expert(first))));
#pragma unroll
        for (int i = 0; i < OWN; i++)
            keys[i] = expert(i) == taken ? 0 : keys[i];
        return taken;
    }

    uint32_t keys[OWN];
};

// Calls `keep(pair, choice)` in a lane for each pair of `tokens` tokens from `first` on, counted from 0.
template <int WAVES, class Keep>
DEVICE void pick_experts(const routing_problem &problem, int first, int tokens, Keep keep) {
    constexpr int USUAL_EXPERTS = MOE_MAX_EXPERTS / 2;
#pragma unroll 1
    for (int token = tile::wave(); token < tokens; token += WAVES) {
        const expert_choice choice =
            problem.groups <= USUAL_EXPERTS
                ? Logits<USUAL_EXPERTS>(problem, first + token).choose(problem.top_k, problem.renormalize)
                : Logits<MOE_MAX_EXPERTS>(problem, first + token).choose(problem.top_k, problem.renormalize);
        if (tile::lane() < problem.top_k)
            keep(token * problem.top_k + tile::lane(), tile::as<tile::HalfVector>(choice));
    }
}
