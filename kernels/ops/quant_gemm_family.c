/* The family of quantized and grouped products: its table keys and its probes. */
#include "kernels/core/arithmetic.h"
#include "kernels/ops/family.h"
#include "kernels/ops/quant_gemm_problem.h"
#include "kernels/ops/quant_probe.h"
#include "protocol/dtype.h"

enum {
    KEY_A,
    KEY_B,
    KEY_A_BITS,
    KEY_B_BITS,
    KEY_M,
    KEY_N,
    KEY_K,
    KEY_ROWS,
    KEY_GROUPS,
    KEY_GROUP_ROWS,
    KEY_BLOCK_K,
    KEY_TILES,
    KEY_COUNT
};

enum {
    KEY_TILE_SIZE = 128
};

static const char *const DTYPES[] = {"f16",  "bf16", "f32",  "e4m3", "e5m2",  "e4m3fnuz", "e5m2fnuz",
                                     "i8",   "u8",   "i4",   "u4",   "e2m1",  "q8_0",     "q4_0",
                                     "q5_0", "q4_k", "q5_k", "q6_k", "mxfp4", NULL};

static const struct family_key KEYS[KEY_COUNT] = {
    [KEY_A] = {"a", DTYPES},
    [KEY_B] = {"b", DTYPES},
    [KEY_A_BITS] = {"a_bits", NULL},
    [KEY_B_BITS] = {"b_bits", NULL},
    [KEY_M] = {"m", NULL},
    [KEY_N] = {"n", NULL},
    [KEY_K] = {"k", NULL},
    [KEY_ROWS] = {"rows", NULL},
    [KEY_GROUPS] = {"groups", NULL},
    [KEY_GROUP_ROWS] = {"group_rows", NULL},
    [KEY_BLOCK_K] = {"block_k", NULL},
    [KEY_TILES] = {"tiles", NULL},
};

static int64_t choice_of(kiln_dtype dtype) {
    int64_t choice = 0;
    while (DTYPES[choice] && dtype_from_name(DTYPES[choice]) != dtype)
        choice++;
    return choice;
}

/* Of a block dtype: those of a code. */
static int code_bits(kiln_dtype dtype) {
    return 8 * dtype_block_bytes(dtype) / dtype_block_elements(dtype);
}

static const struct key_advice ADVICE[KEY_COUNT] = {
    [KEY_A_BITS] = {.reach = REACH_IMPLIED},
    [KEY_B_BITS] = {.reach = REACH_IMPLIED},
    [KEY_M] = {.reach = REACH_ANY, .is_batch = true},
    [KEY_N] = {.reach = REACH_STEPPED, .granule = 64},
    [KEY_ROWS] = {.reach = REACH_ANY, .is_batch = true},
    [KEY_GROUPS] = {.reach = REACH_EXACT},
    [KEY_GROUP_ROWS] = {.reach = REACH_STEPPED, .is_batch = true},
    [KEY_BLOCK_K] = {.reach = REACH_EXACT},
    [KEY_TILES] = {.reach = REACH_STEPPED, .is_batch = true},
};

static const struct batch_rule BATCH_RULE = {
    .key = KEY_ROWS,
    .most = GEMM_INVARIANT_ROWS,
    .count_key = KEY_ROWS,
    .rung_key = KEY_GROUP_ROWS,
    .sizes = {{1, 1}, {8, 1}, {16, 1}, {32, 1}, {GEMM_INVARIANT_ROWS, 1}},
};

static void key_values(const void *erased, int64_t *values) {
    const struct quant_gemm_problem *problem = erased;
    int64_t block_k = smaller(problem->a.block_k, problem->b.block_k),
            used = smaller(problem->groups, problem->m);
    values[KEY_A] = choice_of(problem->a.values.dtype);
    values[KEY_B] = choice_of(problem->b.values.dtype);
    values[KEY_A_BITS] = dtype_bits(problem->a.values.dtype);
    values[KEY_B_BITS] = code_bits(problem->b.values.dtype);
    values[KEY_M] = problem->m;
    values[KEY_N] = problem->n;
    values[KEY_K] = problem->k;
    values[KEY_ROWS] = problem->call_rows;
    values[KEY_GROUPS] = problem->spans ? problem->groups : 0;
    values[KEY_GROUP_ROWS] = divide_up(problem->m, used);
    values[KEY_BLOCK_K] = block_k < problem->k ? block_k : 0;
    values[KEY_TILES] =
        used * divide_up(values[KEY_GROUP_ROWS], KEY_TILE_SIZE) * divide_up(problem->n, KEY_TILE_SIZE);
}

/* Most are aligned, as the fast kernels need. Each kind has one with few rows and one with more than 64. */
static const struct quant_probe PROBES[] = {
    {OP_GEMM_QUANT, {.values = KILN_BF16}, {KILN_U4, KILN_F16, KILN_U8, 1, 128}, .m = 5, .n = 72, .k = 512},
    {OP_GEMM_QUANT,
     {.values = KILN_F16},
     {KILN_I4, KILN_F16, 0, 1, 32},
     .m = 72,
     .n = 24,
     .k = 256,
     .act = "gelu"},
    {OP_GEMM_QUANT,
     {KILN_E4M3, KILN_F32, 0, 1, 0},
     {KILN_E4M3, KILN_F32, 0, 1, 0},
     .m = 5,
     .n = 40,
     .k = 256,
     .act = "relu"},
    {OP_GEMM_QUANT,
     {KILN_E4M3, KILN_F32, 0, 1, 0},
     {KILN_E4M3, KILN_F32, 0, 1, 0},
     .m = 72,
     .n = 24,
     .k = 256},
    {OP_GEMM_QUANT,
     {KILN_E4M3, KILN_F32, 0, 1, 128},
     {KILN_E4M3, KILN_F32, 0, 128, 128},
     .m = 3,
     .n = 136,
     .k = 256},
    {OP_GEMM_QUANT,
     {KILN_E4M3, KILN_F32, 0, 1, 128},
     {KILN_E4M3, KILN_F32, 0, 128, 128},
     .m = 72,
     .n = 24,
     .k = 256},
    {OP_GEMM_QUANT,
     {KILN_E4M3FNUZ, KILN_F32, 0, 1, 0},
     {KILN_E5M2FNUZ, KILN_F32, 0, 0, 0},
     .m = 5,
     .n = 24,
     .k = 128},
    {OP_GEMM_QUANT, {KILN_I8, KILN_F32, 0, 1, 0}, {KILN_I8, KILN_F32, 0, 1, 0}, .m = 5, .n = 24, .k = 256},
    {OP_GEMM_QUANT, {.values = KILN_BF16}, {KILN_I8, KILN_BF16, 0, 1, 0}, .m = 1, .n = 40, .k = 256},
    {OP_GEMM_QUANT,
     {KILN_E5M2, KILN_F32, 0, 1, 0},
     {KILN_I4, KILN_F16, 0, 1, 128},
     .m = 5,
     .n = 24,
     .k = 256},
    {OP_GEMM_QUANT,
     {KILN_E4M3, KILN_E8M0, 0, 1, 32},
     {KILN_E2M1, KILN_E8M0, 0, 1, 32},
     .m = 5,
     .n = 24,
     .k = 256},
    {OP_GEMM_QUANT,
     {KILN_U8, KILN_F32, KILN_U8, 2, 7},
     {KILN_U4, KILN_BF16, KILN_F32, 3, 10},
     .m = 5,
     .n = 19,
     .k = 67},
    {OP_GROUPED, {.values = KILN_BF16}, {.values = KILN_BF16}, .m = 9, .n = 24, .k = 128, .groups = 4},
    {OP_GROUPED, {.values = KILN_BF16}, {.values = KILN_BF16}, .m = 72, .n = 24, .k = 128, .groups = 3},
    {OP_LIST, {.values = KILN_F16}, {.values = KILN_F16}, .m = 9, .n = 24, .k = 64, .groups = 4},
    {OP_MOE,
     {.values = KILN_BF16},
     {KILN_I4, KILN_F16, 0, 1, 64},
     .m = 2,
     .n = 128,
     .k = 128,
     .groups = 3,
     .top_k = 2},
    {OP_MOE,
     {.values = KILN_BF16},
     {.values = KILN_BF16},
     .m = 20,
     .n = 24,
     .k = 64,
     .groups = 2,
     .top_k = 2},
    {OP_GEMM_QUANT, {.values = KILN_F32}, {.values = KILN_Q8_0}, .m = 1, .n = 24, .k = 576},
    {OP_GEMM_QUANT, {.values = KILN_BF16}, {.values = KILN_Q4_K}, .m = 66, .n = 8, .k = 256},
    {OP_GEMM_QUANT, {.values = KILN_F16}, {.values = KILN_Q4_0}, .m = 5, .n = 8, .k = 256, .act = "relu"},
    {OP_GEMM_QUANT, {.values = KILN_BF16}, {.values = KILN_Q5_0}, .m = 3, .n = 11, .k = 96},
    {OP_GEMM_QUANT, {.values = KILN_BF16}, {.values = KILN_Q5_K}, .m = 2, .n = 8, .k = 512},
    {OP_GEMM_QUANT, {.values = KILN_BF16}, {.values = KILN_Q6_K}, .m = 4, .n = 8, .k = 512},
    {OP_GROUPED, {.values = KILN_BF16}, {.values = KILN_MXFP4}, .m = 9, .n = 8, .k = 160, .groups = 3},
};

static bool make_probe(int index, struct call *call, struct error *error) {
    return quant_probe_call(&PROBES[index], call, error);
}

const struct family quant_gemm_family = {
    .name = "quant_gemm",
    .keys = KEYS,
    .key_count = KEY_COUNT,
    .key_values = key_values,
    .key_advice = ADVICE,
    .batch_rule = &BATCH_RULE,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
    .edit_probe = quant_probe_set_indices,
};
