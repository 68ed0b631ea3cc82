/* The block dtypes through the products, dequantize and embedding. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "kernels/ops/unblock_problem.h"
#include "protocol/dtype.h"
#include "tests/kernels/glue_case.h"
#include "tests/kernels/quant_case.h"
#include "tests/kernels/suite.h"

const struct named_scheme BLOCK_SCHEMES[BLOCK_SCHEME_COUNT] = {
    {"q8_0", {.values = KILN_F32}, {.values = KILN_Q8_0}},
    {"q4_k", {.values = KILN_BF16}, {.values = KILN_Q4_K}},
    {"q4_0", {.values = KILN_F16}, {.values = KILN_Q4_0}},
    {"q6_k", {.values = KILN_F32}, {.values = KILN_Q6_K}},
    {"q5_0", {.values = KILN_BF16}, {.values = KILN_Q5_0}},
    {"q5_k", {.values = KILN_F16}, {.values = KILN_Q5_K}},
    {"mxfp4", {.values = KILN_F32}, {.values = KILN_MXFP4}},
};

/* K, and moe's N, are rounded up to whole blocks. A quick run takes one in three. */
static const struct quant_probe SHAPES[] = {
    {OP_GEMM_QUANT, .m = 1, .n = 37, .k = 576},
    {OP_GEMM_QUANT, .m = 7, .n = 24, .k = 288},
    {OP_GEMM_QUANT, .m = 67, .n = 19, .k = 160},
    {OP_GROUPED, .m = 20, .n = 20, .k = 256, .groups = 5},
    {OP_GEMM_QUANT, .m = 2, .n = 9, .k = 2336},
    {OP_MOE, .m = 3, .n = 64, .k = 96, .groups = 3, .top_k = 2},
    {OP_GEMM_QUANT, .m = 3, .n = 1, .k = 32, .batch = {2, 3}},
    {OP_GROUPED, .m = 140, .n = 9, .k = 32, .groups = 2},
    {OP_GEMM_QUANT, .m = 3, .n = 8, .k = 0},
    {OP_EXPERTS, .m = 1, .n = 20, .k = 256, .groups = 4, .top_k = 2},
    {OP_EXPERTS, .m = 5, .n = 9, .k = 96, .groups = 4, .top_k = 2},
    {OP_GEMM_QUANT, .m = 5, .n = 3, .k = 8480},
};

static const struct quant_probe LARGE_SHAPES[] = {
    {OP_GEMM_QUANT, .m = 1, .n = 4104, .k = 2048},
    {OP_GEMM_QUANT, .m = 8, .n = 520, .k = 14336},
    {OP_GEMM_QUANT, .m = 3, .n = 8200, .k = 1280},
    {OP_GEMM_QUANT, .m = 1, .n = 264, .k = 8192},
    {OP_GEMM_QUANT, .m = 7, .n = 40, .k = 256},
    {OP_GEMM_QUANT, .m = 33, .n = 392, .k = 1312},
    {OP_GEMM_QUANT, .m = 392, .n = 648, .k = 576},
    {OP_GROUPED, .m = 700, .n = 264, .k = 512, .groups = 6},
    {OP_MOE, .m = 64, .n = 256, .k = 512, .groups = 12, .top_k = 4},
};

/* Those that keep blocks whole. */
static enum spacing any_block_spacing(uint64_t *random_state) {
    static const enum spacing SPACINGS[] = {DENSE, DENSE, DENSE, PITCHED, MISALIGNED, SHIFTED, PERMUTED};
    return SPACINGS[random_between(random_state, 0, COUNT(SPACINGS) - 1)];
}

static struct sample *product_sample(const struct named_scheme *scheme, struct quant_probe call,
                                     uint64_t seed, enum quant_data data) {
    const int block = dtype_block_elements(scheme->b.values);
    uint64_t random_state = seed;
    call.a.values = GEMM_DTYPES[random_between(&random_state, 0, 2)];
    call.b = scheme->b;
    call.k = (int)round_up(call.k, block);
    call.n = (int)round_up(call.n, call.op == OP_MOE ? block : 1);
    call.act = data == DATA_RANDOM && seed % 4 == 0 ? "gelu" : NULL;
    call.out = data == DATA_RANDOM && seed % 3 == 0 ? KILN_DTYPE_NONE : KILN_F32;
    struct quant_case spec = {call, .b_spacing = any_block_spacing(&random_state), .data = data};
    spec.a_spacing = seed % 5 == 0 ? GAPPED : seed % 2 ? DENSE : PITCHED;
    spec.b_is_activation = seed % 7 == 0;
    spec.full_bias = seed % 8 == 0;
    return quant_sample(scheme->name, seed, &spec);
}

/* Row 1 of a gets an infinity, row 2 is zeros, and the rest of the rows are far apart in size. */
static void spread_rows(struct sample *sample) {
    quant_edit(sample);
    const struct tensor a = sample_operand(sample, "a", sample->image);
    const int64_t k = a.shape[1];
    const kiln_dtype b = sample_operand(sample, "b", sample->image).dtype;
    /* Scale and offset are applied apart, and their infinities may cancel. */
    const double wild = b == KILN_Q4_K || b == KILN_Q5_K ? NAN : -INFINITY;
    const int reach = a.dtype == KILN_F16 ? 4 : 25;
    for (int64_t i = 0; i < tensor_elements(&a); i++) {
        const int exponent = (int)(i / k - 3) * reach + (i % 97 == 0 ? 0 : -(int)(i / 64 % 4) * 3);
        put_element(&a, i, i == k + 40 ? wild : i / k == 2 ? 0 : ldexp(host_nth(&a, i), exponent));
    }
}

static void add_products(struct rig *rig, int s) {
    const struct named_scheme *scheme = &BLOCK_SCHEMES[s];
    uint64_t seed = 100 * (uint64_t)s + (uint64_t)s;
    for (int i = 0; i < COUNT(SHAPES); i++)
        if (!rig->options.quick || (i + s) % 3 == 0)
            rig_add_case(rig, product_sample(scheme, SHAPES[i], ++seed, DATA_RANDOM));
    for (int i = 0; rig_is_large(rig) && i < COUNT(LARGE_SHAPES); i++)
        rig_add_case(rig, product_sample(scheme, LARGE_SHAPES[i], ++seed, DATA_RANDOM));
    rig_add_case(rig, product_sample(scheme, SHAPES[1 + s % 3], ++seed, DATA_NAN));
    struct sample *sample = product_sample(scheme, SHAPES[1], ++seed, DATA_SKEWED);
    sample->edit = spread_rows;
    if (rig_flushes_f16_inputs(rig) && sample->calls[0].operands[0].dtype == KILN_F16) {
        printf("SKIP: %s against subnormal f16, which %s takes for zero\n", scheme->name,
               rig->device->info.arch);
        sample_destroy(sample);
        return;
    }
    rig_add_case(rig, sample);
}

static void add_unblocking(struct rig *rig, struct sample *sample) {
    sample->family = &unblock_family;
    rig_add_case(rig, sample);
}

/* Scales too: zeros, subnormals, infinities and NaN among them. */
static void store_any_bytes(struct sample *sample) {
    const struct tensor q = sample_operand(sample, "q", sample->image);
    uint8_t *bytes = host_element(&q, 0);
    uint64_t random_state = sample->seed;
    for (int64_t i = 0; i < dtype_bytes(q.dtype, tensor_elements(&q)); i++)
        bytes[i] = (uint8_t)random_bits(&random_state);
}

static void spoil_the_ids(struct sample *sample) {
    store_cycle(sample, "ids", (const double[]){sample->detail}, 1, 1);
}

static void add_look_ups(struct rig *rig, int s) {
    const char *name = BLOCK_SCHEMES[s].name, *out = dtype_name(GEMM_DTYPES[s % 3]);
    const int block = dtype_block_elements(BLOCK_SCHEMES[s].b.values), k = 3 * block;
    const int long_k = rig->options.quick || s > 1 ? 1280 : 40192;
    uint64_t random_state = (uint64_t)s;
    add_unblocking(rig, glue_sample(name, s, "dequantize q=%s[2,3,%d]/%d out=%s[2,3,%d]/%d", name, k,
                                    s % 2 ? any_block_spacing(&random_state) : REPEATED, out, k, s + 2));
    add_unblocking(rig,
                   glue_sample(name, s, "embedding weight=%s[9,%d]/%d ids=i%d[2,3]/%d out=f32[2,3,%d]/%d",
                               name, k, any_block_spacing(&random_state), s % 2 ? 32 : 64, s, k, s));
    add_unblocking(rig, glue_sample(name, s, "embedding weight=%s[2,%d] ids=i32[3] out=%s[3,%d]", name,
                                    long_k, out, long_k));
    struct sample *sample =
        glue_sample("any bytes", s, "dequantize q=%s[%d] out=f32[%d]", name, 64 * block, 64 * block);
    sample->edit = store_any_bytes;
    add_unblocking(rig, sample);
    sample = glue_sample("a bad id", s, "embedding weight=%s[5,%d] ids=i64[1] out=f16[1,%d]", name, k, k);
    sample->edit = spoil_the_ids;
    sample->detail = s % 2 ? 5 : -1;
    snprintf(sample->bad_index, sizeof sample->bad_index, "ids[0] is %" PRId64 " but must be from 0 to 4",
             (int64_t)sample->detail);
    add_unblocking(rig, sample);
}

void check_block_cases(struct rig *rig) {
    for (int s = 0; s < BLOCK_SCHEME_COUNT; s++) {
        add_products(rig, s);
        add_look_ups(rig, s);
    }
}
