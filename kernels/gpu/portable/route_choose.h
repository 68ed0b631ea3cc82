// ROUTING_CHOOSE. The sort marks each expert's tokens in a bit mask, whose counts give every pair its row, so
// the order does not depend on timing.
#pragma once

#include "kernels/gpu/portable/route_indices.h"
#include "kernels/gpu/portable/route_pick.h"
#include "kernels/gpu/portable/spans.h"

// Lives in shared memory.
class Chooser {
  public:
    static DEVICE bool picks(const routing_args &args) {
        return args.stage == ROUTE_ALL || args.stage == ROUTE_PICK ||
               (args.stage == ROUTE_COUNT && args.problem.ids.dtype);
    }

    // Writes no device memory.
    DEVICE void pick(const routing_problem &problem, int first, int tokens) {
        if (problem.ids.dtype) {
            if (tile::thread() < tokens)
                tile::store_shared(picked + tile::thread(),
                                   tile::as<tile::HalfVector>(given_choice(problem, first + tile::thread())));
            return;
        }
        pick_experts<PORTABLE_THREADS / tile::WAVE>(
            problem, first, tokens,
            [&](int pair, tile::HalfVector choice) { tile::store_shared(picked + pair, choice); });
    }

    // The rest of a stage's tile, after `pick` if the stage picks.
    DEVICE void finish(const routing_args &args, int all_tokens, int index) {
        const int stage = args.stage, per_tile = tile_tokens(stage), first = index * per_tile;
        const int tokens = tile::min(all_tokens - first, per_tile);
        if (stage != ROUTE_ALL && picks(args))
            save_picks(args.problem, first, tokens);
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
    static_assert(ROUTE_PICK_TOKENS <= ROUTE_FEW_TOKENS, "their picks fit");
    static_assert(int{ROUTE_CHUNK_TOKENS} <= int{PORTABLE_THREADS}, "each id of a chunk has a thread");

    static DEVICE uint64_t choice_address(const routing_problem &problem, int first_token, int pair) {
        return problem.choices + (first_token * problem.top_k + pair) * sizeof(expert_choice);
    }

    static DEVICE uint64_t count_address(const routing_args &args, int row, int expert) {
        return args.counts + (row * args.problem.groups + expert) * sizeof(int32_t);
    }

    DEVICE void save_picks(const routing_problem &problem, int first, int tokens) const {
        tile::barrier();
        for (int pair = tile::thread(); pair < tokens * problem.top_k; pair += PORTABLE_THREADS)
            tile::store(choice_address(problem, first, pair),
                        tile::load_shared<tile::HalfVector>(picked + pair));
    }

    // With its expert in the place of its row.
    DEVICE expert_choice choice_of(const routing_args &args, int first, int pair) const {
        using namespace tile;
        return as<expert_choice>(picks(args) ? load_shared<HalfVector>(picked + pair)
                                             : load<HalfVector>(choice_address(args.problem, first, pair)));
    }

    DEVICE void mark(const routing_args &args, int first, int tokens) {
        for (int expert = tile::thread(); expert < MOE_MAX_EXPERTS; expert += PORTABLE_THREADS)
            tile::store_shared(masks + expert, tile::Vector{});
        tile::barrier();
        for (int pair = tile::thread(); pair < tokens * args.problem.top_k; pair += PORTABLE_THREADS) {
            const int token = uint32_t(pair) / args.problem.top_k;
            tile::atomic_or_shared(masks[choice_of(args, first, pair).row].words + token / 32,
                                   1U << token % 32);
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
        SpanWriter spans(problem, scan);
#pragma unroll 1
        for (int expert = tile::thread(); expert - tile::thread() < problem.groups;
             expert += PORTABLE_THREADS) {
            const bool saves = args.stage == ROUTE_SCAN && expert < problem.groups;
            const int rows = saves                      ? scan_chunks(args, chunks, expert)
                             : args.stage == ROUTE_SCAN ? 0
                                                        : count_before(expert, ROUTE_CHUNK_TOKENS);
            const int start = spans.add(expert, rows, problem.n, problem.k);
            tile::store_shared(starts + expert, start);
            if (saves)
                tile::store(count_address(args, 0, expert), start);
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
            const int token = uint32_t(pair) / problem.top_k;
            const auto [expert, weight] = choice_of(args, first, pair);
            const int row = tile::load_shared<int>(starts + expert) + count_before(expert, token);
            tile::store(choice_address(problem, first, pair),
                        tile::as<tile::HalfVector>(expert_choice{row, weight}));
            tile::store(problem.a_rows + row * sizeof(int32_t), first + token);
        }
    }

    tile::Vector masks[MOE_MAX_EXPERTS];
    int starts[MOE_MAX_EXPERTS];
    tile::HalfVector picked[ROUTE_FEW_TOKENS * MOE_MAX_TOP_K];
    BlockScan scan;
};
