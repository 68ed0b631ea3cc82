/* The cases of the quant_gemm family: every scheme through gemm_quant, grouped_gemm and moe. */
#include "kernels/core/random.h"
#include "kernels/ops/scaled.h"
#include "tests/kernels/quant_case.h"
#include "tests/kernels/suite.h"

struct shape {
    enum quant_op op;
    int m, n, k, groups, top_k;
};

/* K is a multiple of 128 in the first six. A quick run takes one of them for each scheme. */
static const struct shape SMALL[] = {
    {OP_GEMM_QUANT, 3, 136, 256, 0, 0}, {OP_GEMM_QUANT, 72, 24, 256, 0, 0},
    {OP_GROUPED, 20, 40, 256, 5, 0},    {OP_GEMM_QUANT, 17, 40, 384, 0, 0},
    {OP_GROUPED, 80, 24, 128, 3, 0},    {OP_MOE, 3, 128, 128, 4, 2},
    {OP_GEMM_QUANT, 5, 37, 203, 0, 0},  {OP_LIST, 30, 40, 160, 7, 0},
    {OP_GEMM_QUANT, 67, 19, 160, 0, 0},
};

static const struct shape MEDIUM[] = {
    {OP_GEMM_QUANT, 1, 264, 1152, 0, 0}, {OP_GEMM_QUANT, 136, 136, 256, 0, 0},
    {OP_GROUPED, 300, 40, 256, 3, 0},    {OP_GEMM_QUANT, 64, 72, 640, 0, 0},
    {OP_MOE, 70, 32, 128, 5, 2},         {OP_GEMM_QUANT, 9, 130, 416, 0, 0},
    {OP_MOE, 5, 44, 72, 6, 3},
};

/* Several tiles each way, and several stages of K. */
static const struct shape LARGE[] = {
    {OP_GEMM_QUANT, 16, 1096, 2176, 0, 0}, {OP_GEMM_QUANT, 8, 520, 4096, 0, 0},
    {OP_GEMM_QUANT, 33, 392, 1280, 0, 0},  {OP_GEMM_QUANT, 128, 520, 1152, 0, 0},
    {OP_GEMM_QUANT, 392, 648, 640, 0, 0},  {OP_GROUPED, 700, 264, 384, 6, 0},
    {OP_GROUPED, 150, 136, 512, 40, 0},    {OP_MOE, 64, 128, 256, 12, 4},
    {OP_MOE, 200, 128, 256, 5, 2},         {OP_GEMM_QUANT, 200, 200, 1056, 0, 0},
};

/* More tiles than a GPU has workers, and a long K, for the schemes that have kernels of their own. */
static const struct shape LARGEST[] = {
    {OP_GEMM_QUANT, 4, 28680, 256, 0, 0},  {OP_GEMM_QUANT, 2312, 2312, 256, 0, 0},
    {OP_GEMM_QUANT, 16, 136, 14336, 0, 0}, {OP_GEMM_QUANT, 136, 136, 14336, 0, 0},
    {OP_GROUPED, 3000, 1544, 128, 8, 0},   {OP_GROUPED, 512, 392, 256, 128, 0},
    {OP_MOE, 40, 128, 256, 256, 8},
};

enum {
    ALIGNED_SMALL_SHAPES = 6,
    FAST_SCHEMES = 5,
};

static struct quant_case case_of(const struct named_scheme *scheme, struct shape shape) {
    return (struct quant_case){
        {shape.op, scheme->a, scheme->b, shape.m, shape.n, shape.k, shape.groups, .top_k = shape.top_k},
        .scale_spacing = DENSE};
}

/* Varies what should not turn a fast kernel away. */
static void add_varied(struct rig *rig, const struct named_scheme *scheme, struct shape shape,
                       uint64_t seed) {
    static const char *const ACTS[] = {NULL, NULL, NULL, "none", "relu", "gelu", "silu", "gelu_tanh"};
    static const kiln_dtype OUTS[] = {0, 0, KILN_F32, KILN_F32, KILN_F16};
    static const enum spacing SCALES[] = {DENSE, DENSE, DENSE, SWAPPED, PITCHED};
    struct quant_case spec = case_of(scheme, shape);
    uint64_t random_state = seed;
    spec.call.act = ACTS[random_between(&random_state, 0, COUNT(ACTS) - 1)];
    spec.call.out = OUTS[random_between(&random_state, 0, COUNT(OUTS) - 1)];
    spec.scale_spacing = SCALES[random_between(&random_state, 0, COUNT(SCALES) - 1)];
    spec.a_spacing = spec.b_spacing = spec.out_spacing = random_bits(&random_state) % 2 ? DENSE : PITCHED;
    spec.b_is_activation = random_bits(&random_state) % 4 == 0;
    spec.wide_indices = random_bits(&random_state) % 2;
    if (shape.op == OP_MOE && dtype_is_integer(scheme->b.values) && !scheme->b.scale)
        spec.call.out = KILN_F32; /* nothing makes these small enough for f16 */
    struct sample *sample = quant_sample(scheme->name, seed, &spec);
    sample->run_twice = seed % 8 == 0;
    rig_add_case(rig, sample);
}

static void add_schemes(struct rig *rig) {
    bool large = rig_is_large(rig), quick = rig->options.quick;
    uint64_t seed = 0;
    for (int s = 0; s < QUANT_SCHEME_COUNT; s++) {
        const struct named_scheme *scheme = &QUANT_SCHEMES[s];
        for (int i = 0; i < COUNT(SMALL); i++)
            if (quick ? (s < FAST_SCHEMES ? i < ALIGNED_SMALL_SHAPES && (i < 2 || i == s + 2 || i == 5 - s)
                                          : i == s % COUNT(SMALL))
                      : large || s < QUANT_COMMON_SCHEMES || (i + s) % 3 == 0)
                add_varied(rig, scheme, SMALL[i], ++seed);
        for (int i = 0; !quick && i < COUNT(MEDIUM); i++)
            if (large || s < FAST_SCHEMES || i == s % COUNT(MEDIUM))
                add_varied(rig, scheme, MEDIUM[i], ++seed);
        for (int i = 0; large && i < COUNT(LARGE); i++)
            if (s < QUANT_COMMON_SCHEMES || (i + s) % 3 == 0)
                add_varied(rig, scheme, LARGE[i], ++seed);
        for (int i = 0; large && s < FAST_SCHEMES && i < COUNT(LARGEST); i++)
            add_varied(rig, scheme, LARGEST[i], ++seed);
    }
}

static enum spacing any_spacing(uint64_t *random_state, bool for_output) {
    return (enum spacing)random_between(random_state, 0, for_output ? REPEATED - 1 : REPEATED);
}

static void add_odd_layouts(struct rig *rig) {
    static const int BATCHES[][3] = {{0}, {3}, {2, 3}, {2, 1, 2}};
    int count = rig->options.quick ? 10 : rig_is_large(rig) ? 200 : 70;
    uint64_t state = 1;
    for (int i = 0; i < count; i++) {
        const struct named_scheme *scheme = &QUANT_SCHEMES[random_between(&state, 0, QUANT_SCHEME_COUNT - 1)];
        struct shape shape = {
            .op = i % 2 ? (enum quant_op)(i / 2 % 3 + 1) : OP_GEMM_QUANT, .groups = 4, .top_k = 2};
        shape.m = (int)random_between(&state, 1, 7);
        shape.n = (int)random_between(&state, 1, 40);
        shape.k = i % 3 ? (int)random_between(&state, 1, 150) : 256;
        struct quant_case spec = case_of(scheme, shape);
        for (int axis = 0; shape.op == OP_GEMM_QUANT && axis < 3; axis++)
            spec.call.batch[axis] = BATCHES[i / 2 % COUNT(BATCHES)][axis];
        spec.call.act = i % 3 ? NULL : "silu_exp2";
        spec.a_spacing = any_spacing(&state, false);
        spec.b_spacing = any_spacing(&state, shape.op == OP_LIST); /* padding must be b's own to be NaN */
        spec.a_spacing = shape.op == OP_LIST && spec.a_spacing == REPEATED ? DENSE : spec.a_spacing;
        spec.scale_spacing = any_spacing(&state, true);
        spec.out_spacing = any_spacing(&state, true);
        spec.shared_scales = random_bits(&state) % 3 == 0;
        spec.full_bias = random_bits(&state) % 2;
        rig_add_case(rig, quant_sample("odd layouts", (uint64_t)i, &spec));
    }
}

static void add_special(struct rig *rig, const struct named_scheme *scheme, struct shape shape,
                        enum quant_data data) {
    static const char *const TITLES[] = {[DATA_RANDOM] = "an axis of 0 or 1",
                                         [DATA_NAN] = "NaN",
                                         [DATA_WIDE_ZEROS] = "zeros past the codes' range",
                                         [DATA_CODES_IN_A] = "every code of a",
                                         [DATA_CODES_IN_B] = "every code of b",
                                         [DATA_SKEWED] = "skewed groups",
                                         [DATA_BAD_IDS] = "given experts"};
    struct quant_case spec = case_of(scheme, shape);
    spec.data = data;
    spec.call.out = KILN_F32;
    rig_add_case(rig, quant_sample(TITLES[data], (uint64_t)(scheme - QUANT_SCHEMES), &spec));
}

static void add_special_values(struct rig *rig) {
    bool quick = rig->options.quick;
    for (int s = 0; s < (quick ? 2 : QUANT_SCHEME_COUNT); s++) {
        const struct named_scheme *scheme = &QUANT_SCHEMES[s];
        bool thorough = rig_is_large(rig) || (!quick && s < FAST_SCHEMES);
        for (int i = 0; i < ALIGNED_SMALL_SHAPES; i++)
            if (thorough || (s < QUANT_COMMON_SCHEMES && i == s % ALIGNED_SMALL_SHAPES))
                add_special(rig, scheme, SMALL[i], DATA_NAN);
        for (int i = 0; dtype_bits(scheme->b.zero) == 8 && i <= thorough; i++)
            add_special(rig, scheme, SMALL[i], DATA_WIDE_ZEROS);
        for (int i = 0; dtype_in(scheme->b.values, DTYPES_FP8) && i <= thorough; i++)
            add_special(rig, scheme, (struct shape){.m = i ? 72 : 1, .n = 256, .k = 128}, DATA_CODES_IN_B);
        if (!quick && dtype_in(scheme->a.values, DTYPES_FP8))
            add_special(rig, scheme, (struct shape){.m = 256, .n = 8, .k = 128}, DATA_CODES_IN_A);
        if (thorough && s < QUANT_COMMON_SCHEMES) {
            add_special(rig, scheme, (struct shape){OP_GROUPED, 60, 40, 128, 60, 0}, DATA_SKEWED);
            add_special(rig, scheme, (struct shape){OP_GROUPED, 260, 16, 128, 70, 0}, DATA_SKEWED);
            add_special(rig, scheme, (struct shape){OP_MOE, 40, 32, 128, 20, 2}, DATA_SKEWED);
        }
    }
}

static void add_degenerate(struct rig *rig) {
    static const struct shape SHAPES[] = {
        {OP_GEMM_QUANT, 3, 24, 0, 0, 0}, {OP_GROUPED, 5, 8, 0, 3, 0},       {OP_MOE, 3, 0, 16, 3, 2},
        {OP_GEMM_QUANT, 1, 1, 1, 0, 0},  {OP_GROUPED, 0, 8, 32, 3, 0},      {OP_GEMM_QUANT, 70, 8, 0, 0, 0},
        {OP_GEMM_QUANT, 0, 8, 32, 0, 0}, {OP_GEMM_QUANT, 3, 0, 32, 0, 0},   {OP_GROUPED, 0, 8, 32, 0, 0},
        {OP_GROUPED, 4, 0, 32, 2, 0},    {OP_MOE, 0, 8, 16, 3, 2},          {OP_MOE, 1, 1, 1, 1, 1},
        {OP_GROUPED, 9, 8, 128, 1, 0},   {OP_GEMM_QUANT, 70, 1, 128, 0, 0},
    };
    for (int s = 0; s < (rig->options.quick ? 1 : FAST_SCHEMES); s++)
        for (int i = 0; i < COUNT(SHAPES); i++)
            add_special(rig, &QUANT_SCHEMES[s], SHAPES[i], DATA_RANDOM);
}

/* expert_gemm takes no scales for a. */
static void add_given_experts(struct rig *rig) {
    static const struct shape SHAPES[] = {
        {OP_EXPERTS, 1, 40, 256, 6, 4}, {OP_EXPERTS, 5, 24, 256, 4, 3},    {OP_EXPERTS, 70, 24, 256, 3, 2},
        {OP_EXPERTS, 1, 8, 0, 3, 2},    {OP_EXPERTS, 200, 264, 512, 5, 2}, {OP_EXPERTS, 64, 136, 512, 3, 8}};
    const int shapes = rig->options.quick ? 2 : rig_is_large(rig) ? COUNT(SHAPES) : 4;
    for (int s = 0; s < (rig->options.quick ? FAST_SCHEMES : QUANT_SCHEME_COUNT); s++) {
        const struct named_scheme *scheme = &QUANT_SCHEMES[s];
        for (int i = 0; i < shapes && dtype_in(scheme->a.values, DTYPES_PLAIN) && !scheme->a.scale; i++)
            add_special(rig, scheme, SHAPES[i], DATA_BAD_IDS);
    }
}

void check_quant_cases(struct rig *rig) {
    add_schemes(rig);
    add_odd_layouts(rig);
    add_special_values(rig);
    add_degenerate(rig);
    add_given_experts(rig);
}
