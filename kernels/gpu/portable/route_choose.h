// ROUTING_CHOOSE. A wave picks a token's experts. The sort marks each expert's tokens in a bit mask, whose
// counts give every pair its row, so the order does not depend on timing.
#pragma once

#include "kernels/gpu/portable/activation.h"
#include "kernels/gpu/portable/matrix.h"
#include "kernels/gpu/portable/spans.h"

// One token's logits, spread over a wave as keys that order as the logits do, with NaN on top and 0 for none.
class Logits {
  public:
    DEVICE Logits(const routing_problem &problem, int token) {
        const quant_view &view = problem.logits;
        uint32_t bits[OWN];
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const int64_t index =
                token * view.row_stride + tile::min(expert(i), problem.groups - 1) * view.col_stride;
            bits[i] = view.dtype == KILN_F32 ? tile::load<uint32_t>(view.address + index * 4)
                                             : tile::load<uint16_t>(view.address + index * 2);
        }
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const float logit =
                view.dtype == KILN_F32 ? tile::as<float>(bits[i]) : widen_as(view.dtype, bits[i]);
            keys[i] = expert(i) < problem.groups ? key_of(logit) : 0;
        }
    }

    // Lane j gets the jth expert, in the place of its row.
    DEVICE expert_choice choose(int top_k, bool renormalize) {
        uint32_t top = largest();
        const float peak = logit_of(top);
        float sum = 0;
#pragma unroll
        for (int i = 0; i < OWN; i++)
            sum += keys[i] && !renormalize ? term(keys[i], peak) : 0;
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
    static constexpr int OWN = MOE_MAX_EXPERTS / tile::WAVE;
    static constexpr uint32_t SIGN = 1U << 31;

    static DEVICE int expert(int i) {
        return i * tile::WAVE + tile::lane();
    }

    static DEVICE uint32_t key_of(float logit) {
        return logit != logit ? ~0U
               : logit < 0    ? ~tile::as<uint32_t>(logit)
                              : tile::as<uint32_t>(logit) | SIGN;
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

// Lives in shared memory.
class Chooser {
  public:
    DEVICE void run(const routing_args &args, int all_tokens, int index) {
        const int stage = args.stage, per_tile = tile_tokens(stage), first = index * per_tile;
        const int tokens = tile::min(all_tokens - first, per_tile);
        if (stage == ROUTE_ALL || stage == ROUTE_PICK)
            pick(args, first, tokens);
        if (stage == ROUTE_PICK)
            return;
        if (stage != ROUTE_SCAN)
            mark(args, first, tokens);
        if (stage == ROUTE_COUNT)
            return save_counts(args, index);
        if (stage == ROUTE_PLACE)
            load_starts(args, index);
        else
            find_starts(args, tile::divide_up<int>(all_tokens, ROUTE_CHUNK_TOKENS));
        if (stage != ROUTE_SCAN)
            place(args, first, tokens);
    }

    static DEVICE int tile_tokens(int stage) {
        return stage == ROUTE_PICK ? int{ROUTE_PICK_TOKENS} : int{ROUTE_CHUNK_TOKENS};
    }

  private:
    static constexpr int MASK_WORDS = ROUTE_CHUNK_TOKENS / 32;
    static_assert(MASK_WORDS == 4, "a mask is a vector");

    static DEVICE uint64_t choice_address(const routing_problem &problem, int first_token, int pair) {
        return problem.choices + (first_token * problem.top_k + pair) * sizeof(expert_choice);
    }

    static DEVICE uint64_t count_address(const routing_args &args, int row, int expert) {
        return args.counts + (row * args.problem.groups + expert) * sizeof(int32_t);
    }

    DEVICE void pick(const routing_args &args, int first, int tokens) {
        const routing_problem &problem = args.problem;
#pragma unroll 1
        for (int token = tile::wave(); token < tokens; token += PORTABLE_THREADS / tile::WAVE) {
            const expert_choice choice =
                Logits(problem, first + token).choose(problem.top_k, problem.renormalize);
            if (tile::lane() >= problem.top_k)
                continue;
            const int pair = token * problem.top_k + tile::lane();
            const uint64_t address = choice_address(problem, first, pair);
            tile::store(address + offsetof(expert_choice, weight), choice.weight);
            if (args.stage == ROUTE_ALL)
                tile::store_shared(picked + pair, choice.row);
            else
                tile::store(address, choice.row);
        }
    }

    DEVICE int expert_of(const routing_args &args, int first, int pair) const {
        return args.stage == ROUTE_ALL ? tile::load_shared<int>(picked + pair)
                                       : tile::load<int>(choice_address(args.problem, first, pair));
    }

    DEVICE void mark(const routing_args &args, int first, int tokens) {
        for (int expert = tile::thread(); expert < MOE_MAX_EXPERTS; expert += PORTABLE_THREADS)
            tile::store_shared(masks + expert, tile::Vector{});
        tile::barrier();
        for (int pair = tile::thread(); pair < tokens * args.problem.top_k; pair += PORTABLE_THREADS) {
            const int token = uint32_t(pair) / args.problem.top_k;
            tile::atomic_or_shared(masks[expert_of(args, first, pair)].words + token / 32, 1U << token % 32);
        }
        tile::barrier();
    }

    // How many of the chunk's tokens before `token` took the expert.
    DEVICE int count_before(int expert, int token) const {
        const auto mask = tile::load_shared<tile::Vector>(masks + expert);
        int count = 0;
#pragma unroll
        for (int i = 0; i < MASK_WORDS; i++)
            count += tile::count_bits(tile::low_bits(mask.words[i], token - 32 * i));
        return count;
    }

    DEVICE void save_counts(const routing_args &args, int chunk) const {
        for (int expert = tile::thread(); expert < args.problem.groups; expert += PORTABLE_THREADS)
            tile::store(count_address(args, 1 + chunk, expert), count_before(expert, ROUTE_CHUNK_TOKENS));
    }

    // Replaces the expert's count in each chunk by the sum of those before it, and returns the sum of all.
    static DEVICE int scan_chunks(const routing_args &args, int chunks, int expert) {
        constexpr int IN_FLIGHT = 8;
        int total = 0;
#pragma unroll 1
        for (int first = 1; first <= chunks; first += IN_FLIGHT) {
            int counts[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                counts[i] = tile::load<int>(count_address(args, tile::min(first + i, chunks), expert));
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                if (first + i <= chunks) {
                    tile::store(count_address(args, first + i, expert), total);
                    total += counts[i];
                }
            }
        }
        return total;
    }

    DEVICE void find_starts(const routing_args &args, int chunks) {
        const routing_problem &problem = args.problem;
        SpanWriter spans(problem.spans, scan);
        int total = 0;
#pragma unroll 1
        for (int expert = tile::thread(); expert - tile::thread() < problem.groups;
             expert += PORTABLE_THREADS) {
            const bool saves = args.stage == ROUTE_SCAN && expert < problem.groups;
            const int rows = saves                      ? scan_chunks(args, chunks, expert)
                             : args.stage == ROUTE_SCAN ? 0
                                                        : count_before(expert, ROUTE_CHUNK_TOKENS);
            const int start = scan.add(total, rows);
            tile::store_shared(starts + expert, start);
            if (saves)
                tile::store(count_address(args, 0, expert), start);
            spans.add({expert, start, rows, problem.n, problem.k, {}});
        }
        spans.finish(true);
    }

    DEVICE void load_starts(const routing_args &args, int chunk) {
        for (int expert = tile::thread(); expert < args.problem.groups; expert += PORTABLE_THREADS)
            tile::store_shared(starts + expert, tile::load<int>(count_address(args, 0, expert)) +
                                                    tile::load<int>(count_address(args, 1 + chunk, expert)));
    }

    DEVICE void place(const routing_args &args, int first, int tokens) const {
        const routing_problem &problem = args.problem;
        tile::barrier();
        for (int pair = tile::thread(); pair < tokens * problem.top_k; pair += PORTABLE_THREADS) {
            const int token = uint32_t(pair) / problem.top_k, expert = expert_of(args, first, pair);
            const int row = tile::load_shared<int>(starts + expert) + count_before(expert, token);
            tile::store(choice_address(problem, first, pair), row);
            tile::store(problem.a_rows + row * sizeof(int32_t), first + token);
        }
    }

    tile::Vector masks[MOE_MAX_EXPERTS];
    int starts[MOE_MAX_EXPERTS];
    int picked[ROUTE_FEW_TOKENS * MOE_MAX_TOP_K];
    BlockScan scan;
};
