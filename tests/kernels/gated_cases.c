/* gated_linear: its own kernels where the device has them, and its two steps everywhere. */
#include "kernels/ops/product.h"
#include "tests/kernels/glue_case.h"
#include "tests/kernels/suite.h"

struct gated_case {
    int m, width, k;
    enum spacing x, w, out;
};

static struct sample *gated_sample(struct gated_case shape, int seed, const char *dtype,
                                   const char *out_dtype, const char *act) {
    struct sample *sample =
        glue_sample("gated", seed, "gated_linear x=%s[%d,%d]/%d w=%s[%d,%d]/%d out=%s[%d,%d]/%d act=%s",
                    dtype, shape.m, shape.k, shape.x, dtype, 2 * shape.width, shape.k, shape.w, out_dtype,
                    shape.m, shape.width, shape.out, act);
    sample->family = &gated_gemm_family;
    return sample;
}

static bool has_gated_kernels(const struct device *device) {
    for (size_t i = 0; i < device->variant_count; i++)
        if (device->variants[i]->family == &gated_gemm_family)
            return true;
    return false;
}

static void add_shapes(struct rig *rig) {
    static const struct gated_case CASES[] = {
        {.m = 1, .width = 40, .k = 72},
        {.m = 64, .width = 13, .k = 19},
        {.m = 65, .width = 8, .k = 1},
        {.m = 70, .width = 24, .k = 0},
        {.m = 70, .width = 0, .k = 8},
        {.m = 67, .width = 20, .k = 24},
        {.m = 66, .width = 16, .k = 24, .x = MISALIGNED},
        {.m = 66, .width = 16, .k = 24, .w = UPSIDE_DOWN},
        {.m = 66, .width = 16, .k = 24, .w = SWAPPED},
        {.m = 66, .width = 16, .k = 24, .out = GAPPED},
        {.m = 131, .width = 72, .k = 67},
        /* Those from here on are for the fused kernels' tiles and clusters. */
        {128, 128, 64, DENSE, DENSE, DENSE},
        {.m = 257, .width = 136, .k = 520},
        {.m = 300, .width = 392, .k = 75},
        {.m = 641, .width = 200, .k = 136},
        {520, 2560, 72, DENSE, DENSE, DENSE},
    };
    const int small = 11,
              count = has_gated_kernels(rig->device) && !rig->options.quick ? COUNT(CASES) : small;
    for (int i = 0; i < 2 * count; i++) {
        const char *dtype = i % 2 ? "f16" : "bf16";
        rig_add_case(rig, gated_sample(CASES[i / 2], i, dtype, dtype, "silu"));
    }
}

static void add_activations_and_dtypes(struct rig *rig) {
    const struct gated_case shape = {.m = 69, .width = 24, .k = 40};
    for (int i = 0; ACTIVATION_NAMES[i]; i++) {
        rig_add_case(rig, gated_sample(shape, i, "f16", i % 2 ? "bf16" : "f16", ACTIVATION_NAMES[i]));
        rig_add_case(rig, gated_sample(shape, i, "bf16", i % 2 ? "f16" : "bf16", ACTIVATION_NAMES[i]));
    }
    rig_add_case(rig, gated_sample(shape, 0, "f32", "f32", "silu"));
    rig_add_case(rig, gated_sample(shape, 0, "bf16", "f32", "silu"));
    static const char *const RANKS[] = {"x=bf16[3,30,40] out=bf16[3,30,24]", "x=bf16[40] out=bf16[24]",
                                        "x=bf16[3,30,40]/7 out=bf16[3,30,24]",
                                        "x=f32[70,40] out=bf16[70,24]"};
    for (int i = 0; i < COUNT(RANKS); i++) {
        struct sample *sample = glue_sample("gated", i, "gated_linear w=bf16[48,40] %s", RANKS[i]);
        sample->family = &gated_gemm_family;
        rig_add_case(rig, sample);
    }
}

/* Two workers, so that each has several rounds to stop between. */
static void check_yields(struct rig *rig) {
    static const enum pacing PACINGS[] = {BACK_TO_BACK, YIELD_FIRST, YIELD_LATE};
    const struct device_info *info = &rig->device->info;
    const struct gated_case fused = {.m = 520, .width = 392, .k = 328},
                            in_steps = {.m = info->poll_does_work ? 128 * (info->units + 2) : 130,
                                        .width = 512,
                                        .k = 8};
    struct sample *sample =
        gated_sample(has_gated_kernels(rig->device) ? fused : in_steps, 1, "bf16", "bf16", "silu");
    sample_fill(sample);
    sample_reference(sample);
    rig->device->worker_limit = 2;
    rig_check_case(rig, sample);
    for (int i = 0; i < rig->contender_count; i++)
        rig_check_sequence(rig, &rig->contenders[i], sample, PACINGS, COUNT(PACINGS), 1);
    rig->device->worker_limit = 0;
    sample_destroy(sample);
}

void check_gated_cases(struct rig *rig) {
    add_shapes(rig);
    add_activations_and_dtypes(rig);
    rig_finish_cases(rig);
    check_yields(rig);
}
