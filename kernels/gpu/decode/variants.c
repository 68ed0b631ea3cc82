/* The host side of decode_step. */
#include <stdio.h>

#include "kernels/core/arithmetic.h"
#include "kernels/gpu/code.h"

#include "kernels/gpu/decode/args.h"
#include "kernels/ops/decode_split.h"
#include "protocol/dtype.h"

static bool fits(const struct variant *variant, const void *problem, const int *knobs, struct error *why) {
    (void)knobs;
    int most = *(const int *)variant->detail;
    return ((const struct decode_problem *)problem)->size <= most ||
           fail(why, KILN_BAD_VARIANT, "it takes heads of at most %d", most);
}

static bool add_launch(struct gpu *gpu, const char *name, int64_t tiles, struct decode_args args,
                       struct plan *plan, struct error *error) {
    struct gpu_geometry geometry = {.threads = DECODE_THREADS, .cluster = 1};
    int resident;
    if (!code_find(gpu, "decode", name, &geometry, &resident, error))
        return false;
    args.workers = geometry.blocks = (uint32_t)smaller(tiles, smaller(resident, GPU_MAX_WORKERS));
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_decode(const struct variant *variant, struct device *device, const void *erased,
                        const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    const struct decode_problem *problem = erased;
    struct decode_args args = {.group = problem->heads / problem->kv_heads,
                               .page_bits = __builtin_ctz(problem->page_size),
                               .most_splits = decode_most_splits(problem),
                               .problem = *problem};
    int64_t rows = problem->rows, heads = rows * problem->heads;
    if (args.most_splits > 1) {
        args.partial_values =
            plan_claim_scratch(plan, heads * args.most_splits * problem->size * sizeof(float));
        args.partial_logs = plan_claim_scratch(plan, heads * args.most_splits * sizeof(float));
    }
    char name[64];
    snprintf(name, sizeof name, "%s_%s", variant->name, dtype_name(problem->q.dtype));
    return add_launch(gpu_of(device), name, rows * problem->kv_heads * args.most_splits, args, plan, error) &&
           (args.most_splits == 1 || add_launch(gpu_of(device), "decode_fold",
                                                divide_up(heads, DECODE_FOLD_HEADS), args, plan, error));
}

#define VARIANT(size)                                                                                        \
    {                                                                                                        \
        .name = "decode_" #size, .family = &decode_family,                                                   \
        .summary = "rope, append and attention for one token of each cache", .detail = &(const int){size},   \
        .fits = fits, .plan = plan_decode                                                                    \
    }

const struct variant DECODE_VARIANTS[] = {VARIANT(64), VARIANT(128), {0}};
