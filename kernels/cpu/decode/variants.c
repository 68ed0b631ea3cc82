#include "kernels/cpu/decode/decode.h"
#include "kernels/cpu/memory.h"
#include "kernels/ops/family.h"

static int64_t stage_end(const struct cpu_launch *launch, int64_t tile) {
    const struct decode_job *job = (const struct decode_job *)launch;
    return tile < job->first_stage ? job->first_stage : launch->tiles;
}

static bool plan_decode(const struct variant *variant, struct device *device, const void *erased,
                        const int *knobs, struct plan *plan, struct error *error) {
    (void)device;
    (void)knobs;
    const struct decode_problem *problem = erased;
    struct decode_job *job = (struct decode_job *)plan_add_launch(plan, sizeof *job, error);
    if (!job)
        return false;
    job->problem = *problem;
    job->splits = decode_most_splits(problem);
    job->base.tiles = job->first_stage = job->splits * problem->rows * problem->kv_heads;
    job->base.run_tile = *(decode_tile_fn *const *)variant->detail;
    if (job->splits > 1) {
        int64_t partials = job->splits * problem->rows * problem->heads;
        job->partials = memory_at(plan_claim_scratch(plan, (uint64_t)partials * sizeof *job->partials));
        job->base.tiles += problem->rows;
        job->base.stage_end = stage_end;
    }
    return true;
}

#define DECODE_VARIANT(isa, title)                                                                           \
    {                                                                                                        \
        .name = "decode_" #isa, .family = &decode_family,                                                    \
        .summary = title ": rope, append and attention for one token of each cache",                         \
        .detail = &(decode_tile_fn *const){decode_tile_##isa}, .fits = variant_fits_all, .plan = plan_decode \
    }

const struct variant CPU_DECODE_VARIANTS[ISA_COUNT] = {
    [ISA_GENERIC] = DECODE_VARIANT(generic, "Portable C"),
#if defined(__x86_64__)
    [ISA_AVX2] = DECODE_VARIANT(avx2, "AVX2"),
    [ISA_AVX512] = DECODE_VARIANT(avx512, "AVX-512"),
#endif
};
