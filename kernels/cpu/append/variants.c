/* A first stage copies and bounds the slots. Each later one takes a run of tokens, and its tiles divide the
 * slots among them, so that tokens which share a slot are written by one thread, in order. */
#include "kernels/core/arithmetic.h"
#include "kernels/cpu/append/append.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/memory.h"

enum {
    SLOTS_PER_TILE = 1 << 16,
    MOST_RUN_TOKENS = 4096,
    RUN_ELEMENTS = 1 << 22, /* one tile may get them all */
    PART_ELEMENTS = 1 << 16,
};

struct append_job {
    struct cpu_launch base;
    struct append_problem problem;
    append_token_fn *append_token;
    int64_t *slots;
    int64_t bounding_tiles, run_tokens, parts;
};

static void bound_slots(const struct append_job *job, int64_t first) {
    const struct attention_view *slots = &job->problem.slots;
    const volatile int32_t *narrow = memory_at(slots->address);
    const volatile int64_t *wide = memory_at(slots->address);
    for (int64_t token = first; token < smaller(first + SLOTS_PER_TILE, job->problem.tokens); token++) {
        int64_t offset = token * slots->strides[AXIS_TOKEN];
        int64_t slot = job->slots[token] = slots->dtype == KILN_I32 ? narrow[offset] : wide[offset];
        if (slot < -1 || slot >= job->problem.slot_count) {
            cpu_report_bad_index((struct index_fault){
                INDEX_SLOTS, 1, {(int32_t)token}, slot, -1, job->problem.slot_count - 1});
            return;
        }
    }
}

/* Hashed, since the slots of a decoding batch may all have one offset in their pages. */
static int64_t part_of(int64_t slot, int64_t parts) {
    return (int64_t)(((uint64_t)slot * UINT64_C(0x9e3779b97f4a7c15) >> 32) * (uint64_t)parts >> 32);
}

static void run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    (void)workspace;
    const struct append_job *job = (const struct append_job *)launch;
    if (tile < job->bounding_tiles) {
        bound_slots(job, tile * SLOTS_PER_TILE);
        return;
    }
    tile -= job->bounding_tiles;
    int64_t first = tile / job->parts * job->run_tokens, part = tile % job->parts;
    for (int64_t token = first; token < smaller(first + job->run_tokens, job->problem.tokens); token++)
        if (job->slots[token] >= 0 && part_of(job->slots[token], job->parts) == part)
            job->append_token(&job->problem, token, job->slots[token]);
}

static int64_t stage_end(const struct cpu_launch *launch, int64_t tile) {
    const struct append_job *job = (const struct append_job *)launch;
    return job->bounding_tiles +
           (tile < job->bounding_tiles ? 0 : round_up(tile - job->bounding_tiles + 1, job->parts));
}

static bool plan_append(const struct variant *variant, struct device *device, const void *erased,
                        const int *knobs, struct plan *plan, struct error *error) {
    (void)device;
    (void)knobs;
    const struct append_problem *problem = erased;
    struct append_job *job = (struct append_job *)plan_add_launch(plan, sizeof *job, error);
    if (!job)
        return false;
    int64_t width =
        larger((int64_t)problem->heads * (problem->sides[0].columns + (int64_t)problem->sides[1].columns), 1);
    job->problem = *problem;
    job->append_token = *(append_token_fn *const *)variant->detail;
    job->slots = memory_at(plan_claim_scratch(plan, (uint64_t)problem->tokens * sizeof *job->slots));
    job->bounding_tiles = divide_up(problem->tokens, SLOTS_PER_TILE);
    job->run_tokens = clamp(RUN_ELEMENTS / width, 1, smaller(problem->tokens, MOST_RUN_TOKENS));
    job->parts = smaller(divide_up(job->run_tokens * width, PART_ELEMENTS), job->run_tokens);
    job->base.tiles = job->bounding_tiles + divide_up(problem->tokens, job->run_tokens) * job->parts;
    job->base.run_tile = run_tile;
    job->base.stage_end = stage_end;
    job->base.is_tiny = job->parts == 1;
    return true;
}

#define APPEND_VARIANT(isa, title)                                                                           \
    {                                                                                                        \
        .name = "kv_append_" #isa, .family = &append_family,                                                 \
        .summary = title ": copies or encodes rows into their slots",                                        \
        .detail = &(append_token_fn *const){append_token_##isa}, .fits = variant_fits_all,                   \
        .plan = plan_append                                                                                  \
    }

const struct variant CPU_APPEND_VARIANTS[ISA_COUNT] = {
    [ISA_GENERIC] = APPEND_VARIANT(generic, "Portable C"),
#if defined(__x86_64__)
    [ISA_AVX2] = APPEND_VARIANT(avx2, "AVX2"),
    [ISA_AVX512] = APPEND_VARIANT(avx512, "AVX-512"),
#endif
};
