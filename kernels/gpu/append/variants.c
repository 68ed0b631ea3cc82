/* The host side of kv_append. Runs of tokens are launched in order, so a later one overwrites an earlier. */
#include "kernels/core/arithmetic.h"
#include "kernels/gpu/code.h"

#include "kernels/gpu/append/args.h"
#include "kernels/ops/attention_view.h"
#include "kernels/ops/family.h"

enum {
    TILE_ELEMENTS = 1 << 16 /* unless one token has more */
};

static bool moves_in_pieces(const struct append_side *side) {
    const struct attention_cache *cache = &side->cache;
    bool suits_cache = dtype_size(cache->values.dtype) == 1 ? cache->block_columns % APPEND_PIECE == 0
                                                            : cache->values.dtype == side->source.dtype;
    return suits_cache && dtype_in(side->source.dtype, DTYPES_HALF) && side->columns % APPEND_PIECE == 0 &&
           view_has_aligned_rows(&side->source, APPEND_PIECE) &&
           view_has_aligned_rows(&cache->values, APPEND_PIECE);
}

static bool add_launch(struct gpu_geometry geometry, int resident, struct append_args args, struct plan *plan,
                       struct error *error) {
    args.workers = geometry.blocks =
        gpu_balance_workers(divide_up(args.end_token - args.first_token, args.tile_tokens), resident);
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_append(const struct variant *variant, struct device *device, const void *erased,
                        const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    const struct append_problem *problem = erased;
    struct gpu_geometry geometry = {.threads = APPEND_THREADS, .cluster = 1};
    int resident;
    if (!code_find(gpu_of(device), variant->name, variant->name, &geometry, &resident, error))
        return false;
    struct append_args args = {
        .problem = *problem,
        .end_token = problem->tokens,
        .tile_tokens = APPEND_RUN_TOKENS,
        .only_checks = true,
        .in_pieces = {moves_in_pieces(&problem->sides[0]), moves_in_pieces(&problem->sides[1])}};
    if (problem->tokens > APPEND_RUN_TOKENS && !add_launch(geometry, resident, args, plan, error))
        return false;
    int64_t width = larger(problem->heads * larger(problem->sides[0].columns, problem->sides[1].columns), 1);
    args.only_checks = false;
    for (; args.first_token < problem->tokens; args.first_token = args.end_token) {
        args.end_token = (int32_t)smaller(args.first_token + APPEND_RUN_TOKENS, problem->tokens);
        int64_t share = divide_up(args.end_token - args.first_token, resident);
        args.tile_tokens = (int32_t)clamp(smaller(share, TILE_ELEMENTS / width), 1, APPEND_TILE_TOKENS);
        if (!add_launch(geometry, resident, args, plan, error))
            return false;
    }
    return true;
}

const struct variant APPEND_VARIANTS[] = {
    {.name = "kv_append",
     .family = &append_family,
     .summary = "copies or encodes rows into their slots",
     .fits = variant_fits_all,
     .plan = plan_append},
    {0},
};
