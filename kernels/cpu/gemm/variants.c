#include "kernels/cpu/gemm/variants.h"

#include <inttypes.h>

#include "kernels/cpu/gemm/job.h"
#include "kernels/cpu/memory.h"

/* Sums, a and b of the largest block, with room for their padding. */
_Static_assert((GEMM_MAX_BLOCK_ROWS * (GEMM_MAX_BLOCK_COLS + GEMM_MAX_STEP) +
                GEMM_MAX_BLOCK_COLS * GEMM_MAX_STEP) *
                       sizeof(float) <
                   GEMM_COMBINED_AT,
               "a tile must fit in its workspace");
_Static_assert(sizeof(float) * GEMM_MAX_BLOCK_COLS * GEMM_MAX_MULTI_STEP <
                   CPU_WORKSPACE_SIZE - GEMM_COMBINED_AT,
               "and so must a combined block");

struct multi_job {
    struct gemm_job job;
    struct gemm_multi_problem problem;
};

static float *claim_floats(struct plan *plan, int64_t count) {
    return memory_at(plan_claim_scratch(plan, (uint64_t)count * sizeof(float)));
}

static bool plan_job(const struct variant *variant, const struct device *device,
                     const struct gemm_problem *problem, bool streaming, struct gemm_tuning tuning,
                     struct plan *plan, struct error *error) {
    bool is_multi = variant->family == &gemm_multi_family;
    struct gemm_job *job =
        (struct gemm_job *)plan_add_launch(plan, is_multi ? sizeof(struct multi_job) : sizeof *job, error);
    if (!job)
        return false;
    if (is_multi) {
        ((struct multi_job *)job)->problem = *(const struct gemm_multi_problem *)problem;
        job->multi = &((struct multi_job *)job)->problem;
    }
    job->base.run_tile = gemm_job_run_tile;
    job->base.stage_end = gemm_job_stage_end;
    job->problem = *problem;
    job->kernels = variant->detail;
    gemm_job_divide(job, streaming, (const struct cpu_device *)device, &tuning);
    job->shared_a = claim_floats(plan, job->wave * job->a_tiles * job->a_size);
    job->shared_b = claim_floats(plan, job->wave * job->b_tiles * job->b_size);
    job->partial = claim_floats(plan, gemm_job_partials(job) * job->sums_size);
    job->carried = claim_floats(plan, gemm_job_carries(job) ? job->block_tiles * job->sums_size : 0);
    return true;
}

static bool stream_fits(const struct variant *variant, const void *problem, const int *knobs,
                        struct error *why) {
    (void)variant;
    (void)knobs;
    const struct gemm_problem *p = problem;
    return p->m <= GEMM_INVARIANT_ROWS ||
           fail(why, KILN_BAD_VARIANT, "M is %d, and it takes at most %d", p->m, GEMM_INVARIANT_ROWS);
}

static bool stream_plan(const struct variant *variant, struct device *device, const void *problem,
                        const int *knobs, struct plan *plan, struct error *error) {
    struct gemm_tuning tuning = {.cols = knobs[0], .share_a = knobs[1]};
    return plan_job(variant, device, problem, true, tuning, plan, error);
}

/* Its order of summation is not the streaming variant's, which all results for few rows must share. */
static bool packed_fits(const struct variant *variant, const void *problem, const int *knobs,
                        struct error *why) {
    (void)variant;
    (void)knobs;
    const struct gemm_problem *p = problem;
    int64_t rows = gemm_rows(p);
    return rows > GEMM_INVARIANT_ROWS ||
           fail(why, KILN_BAD_VARIANT, "the row count is %" PRId64 ", and it takes more than %d", rows,
                GEMM_INVARIANT_ROWS);
}

static bool packed_plan(const struct variant *variant, struct device *device, const void *problem,
                        const int *knobs, struct plan *plan, struct error *error) {
    struct gemm_tuning tuning = {knobs[0], knobs[1], knobs[2], knobs[3], knobs[4]};
    return plan_job(variant, device, problem, false, tuning, plan, error);
}

static bool multi_plan(const struct variant *variant, struct device *device, const void *problem,
                       const int *knobs, struct plan *plan, struct error *error) {
    struct gemm_tuning tuning = {knobs[0], knobs[1], knobs[2], knobs[3], knobs[4]};
    return plan_job(variant, device, problem, gemm_rows(problem) <= GEMM_INVARIANT_ROWS, tuning, plan, error);
}

static const struct knob_advice ADVICE[] = {
    {"mc", false, 3, {96, 192, 384}},
    {"nc", false, 4, {64, 128, 256, 512}},
    {"kc", false, 3, {128, 256, 512}},
    {0},
};

#define BLOCK_KNOBS(longest_step)                                                                            \
    {                                                                                                        \
        {"mc", 0, 0, GEMM_MAX_BLOCK_ROWS}, {"nc", 0, 0, GEMM_MAX_BLOCK_COLS}, {"kc", 0, 0, longest_step},    \
            {"share_a", -1, -1, 1}, {                                                                        \
            "share_b", -1, -1, 1                                                                             \
        }                                                                                                    \
    }

#define STREAM_VARIANT(isa, title)                                                                           \
    {                                                                                                        \
        .name = "stream_" #isa, .family = &gemm_family,                                                      \
        .summary = title ", up to 64 rows: reads the weights once", .advice = ADVICE,                        \
        .knobs = {{"nc", 0, 0, GEMM_MAX_BLOCK_COLS}, {"share_a", -1, -1, 1}}, .detail = &gemm_kernels_##isa, \
        .fits = stream_fits, .plan = stream_plan                                                             \
    }

#define PACKED_VARIANT(isa, title)                                                                           \
    {                                                                                                        \
        .name = "packed_" #isa, .family = &gemm_family,                                                      \
        .summary = title ", over 64 rows: packs blocks of both operands", .advice = ADVICE,                  \
        .knobs = BLOCK_KNOBS(GEMM_MAX_STEP), .detail = &gemm_kernels_##isa, .fits = packed_fits,             \
        .plan = packed_plan                                                                                  \
    }

const struct variant CPU_GEMM_VARIANTS[ISA_COUNT][CPU_GEMM_VARIANTS_PER_ISA] = {
    [ISA_GENERIC] = {STREAM_VARIANT(generic, "Portable C"), PACKED_VARIANT(generic, "Portable C")},
#if defined(__x86_64__)
    [ISA_AVX2] = {STREAM_VARIANT(avx2, "AVX2"), PACKED_VARIANT(avx2, "AVX2")},
    [ISA_AVX512] = {STREAM_VARIANT(avx512, "AVX-512"), PACKED_VARIANT(avx512, "AVX-512")},
#endif
};

#define MULTI_VARIANT(isa, title)                                                                            \
    {                                                                                                        \
        .name = "multi_" #isa, .family = &gemm_multi_family,                                                 \
        .summary = title ": combines the factors while it packs them", .advice = ADVICE,                     \
        .knobs = BLOCK_KNOBS(GEMM_MAX_MULTI_STEP), .detail = &gemm_kernels_##isa, .fits = variant_fits_all,  \
        .plan = multi_plan                                                                                   \
    }

const struct variant CPU_GEMM_MULTI_VARIANTS[ISA_COUNT] = {
    [ISA_GENERIC] = MULTI_VARIANT(generic, "Portable C"),
#if defined(__x86_64__)
    [ISA_AVX2] = MULTI_VARIANT(avx2, "AVX2"),
    [ISA_AVX512] = MULTI_VARIANT(avx512, "AVX-512"),
#endif
};
