/* The host side of the delta rule's kernels. */
#include "kernels/core/arithmetic.h"
#include "kernels/gpu/amd/arch.h"
#include "kernels/gpu/code.h"

#include "kernels/gpu/delta/args.h"
#include "kernels/ops/attention_view.h"
#include "kernels/ops/family.h"

enum {
    NVIDIA_WAVE = 32,
    KEY_GRAIN = 8, /* 16 bytes */
};

struct delta_kernel {
    int key_size; /* at most */
    int columns, span;
};

static bool fits_key_size(const struct delta_kernel *kernel, const struct delta_problem *problem,
                          struct error *why) {
    return problem->key_size <= kernel->key_size ||
           fail(why, KILN_BAD_VARIANT, "Dk is %d, and it takes at most %d", problem->key_size,
                kernel->key_size);
}

static bool has_aligned_rows(const struct attention_view *state, int width) {
    return state->dtype == KILN_DTYPE_NONE || view_has_aligned_rows(state, width);
}

static bool fits_recurrent(const struct variant *variant, const void *erased, const int *knobs,
                           struct error *why) {
    (void)knobs;
    const struct delta_kernel *kernel = variant->detail;
    const struct delta_problem *problem = erased;
    int width = kernel->columns / (RECURRENT_THREADS / RECURRENT_ROW_LANES);
    if (width > 1 && (problem->value_size % width || !has_aligned_rows(&problem->state, width) ||
                      !has_aligned_rows(&problem->state_out, width)))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs the states in contiguous rows of whole, aligned 16 bytes");
    return fits_key_size(kernel, problem, why);
}

static bool fits_chunked(const struct variant *variant, const void *erased, const int *knobs,
                         struct error *why) {
    (void)knobs;
    const struct delta_problem *problem = erased;
    if (problem->q.dtype == KILN_F32)
        return fail(why, KILN_BAD_VARIANT, "it does not take f32");
    if (problem->key_size % KEY_GRAIN || !view_has_aligned_rows(&problem->q, KEY_GRAIN) ||
        !view_has_aligned_rows(&problem->k, KEY_GRAIN))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs q and k to have elements, in contiguous rows of whole, aligned 16 bytes");
    return fits_key_size(variant->detail, problem, why);
}

static struct delta_args divide(const struct delta_kernel *kernel, const struct delta_problem *problem,
                                struct plan *plan) {
    struct delta_args args = {
        .problem = *problem,
        .units = (int64_t)problem->batch * problem->heads * divide_up(problem->value_size, kernel->columns),
        .spans = (int32_t)larger(divide_up(problem->tokens, kernel->span), 1),
        .chunks = (int32_t)divide_up(problem->tokens, CHUNK),
    };
    if (args.spans > 1)
        delta_claim_state(&args.problem, plan);
    return args;
}

static bool add_launch(struct gpu *gpu, const char *source, const char *name, int threads,
                       struct delta_args args, struct plan *plan, struct error *error) {
    struct gpu_geometry geometry = {.threads = (uint32_t)threads, .cluster = 1};
    int resident;
    if (!code_find(gpu, source, name, &geometry, &resident, error))
        return false;
    args.workers = geometry.blocks = gpu_balance_workers(args.units, resident);
    args.tiles = args.spans > 1 ? round_up(args.units, args.workers) * args.spans : args.units;
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_recurrent(const struct variant *variant, struct device *device, const void *problem,
                           const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    return add_launch(gpu_of(device), "delta_recurrent", variant->name, RECURRENT_THREADS,
                      divide(variant->detail, problem, plan), plan, error);
}

static bool plan_chunked(const struct variant *variant, struct device *device, const void *problem,
                         const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    struct gpu *gpu = gpu_of(device);
    int threads = CHUNKED_WAVES * (gpu->facts.amd ? gpu->facts.amd->isa->wave_size : NVIDIA_WAVE);
    struct delta_args args = divide(variant->detail, problem, plan);
    int64_t records = (int64_t)args.problem.batch * args.problem.heads * args.chunks;
    args.records = plan_claim_scratch(plan, (uint64_t)records * sizeof(struct chunk_record));
    struct delta_args preparation = args;
    preparation.units = records;
    preparation.spans = 1;
    return add_launch(gpu, "delta_chunked", "delta_prepare", threads, preparation, plan, error) &&
           add_launch(gpu, "delta_chunked", variant->name, threads, args, plan, error);
}

#define DELTA(method, key_size, summary_, ...)                                                               \
    {                                                                                                        \
        .name = "delta_" #method "_" #key_size, .family = &delta_family,                                     \
        .summary = summary_ ", Dk up to " #key_size,                                                         \
        .detail = &(const struct delta_kernel){key_size, __VA_ARGS__}, .fits = fits_##method,                \
        .plan = plan_##method                                                                                \
    }
#define RECURRENT(key_size, width)                                                                           \
    DELTA(recurrent, key_size, "token by token in f32", RECURRENT_THREADS / RECURRENT_ROW_LANES * (width),   \
          RECURRENT_SPAN)
#define CHUNKED(key_size)                                                                                    \
    DELTA(chunked, key_size, "matrix cores, 32 tokens at a time", CHUNKED_COLUMNS, CHUNKED_SPAN)

const struct variant DELTA_VARIANTS[] = {
    RECURRENT(128, 4), RECURRENT(256, 4), RECURRENT(576, 1), CHUNKED(128), CHUNKED(256), {0},
};
