/* The family of gemm_multi: its table keys and its probes. */
#include "kernels/core/arithmetic.h"
#include "kernels/ops/family.h"
#include "kernels/ops/gemm_multi.h"

enum {
    KEY_DTYPE,
    KEY_M,
    KEY_N,
    KEY_K,
    KEY_TILES,
    KEY_A_COUNT,
    KEY_B_COUNT,
    KEY_D_COUNT,
    KEY_COUNT
};

enum {
    KEY_TILE_SIZE = 128
};

static const char *const DTYPES[] = {"f16", "bf16", "f32", NULL};

static const struct family_key KEYS[KEY_COUNT] = {
    [KEY_DTYPE] = {"dtype", DTYPES},
    [KEY_M] = {"m", NULL},
    [KEY_N] = {"n", NULL},
    [KEY_K] = {"k", NULL},
    [KEY_TILES] = {"tiles", NULL},
    [KEY_A_COUNT] = {"a_count", NULL},
    [KEY_B_COUNT] = {"b_count", NULL},
    [KEY_D_COUNT] = {"d_count", NULL},
};

static const struct key_advice ADVICE[KEY_COUNT] = {
    [KEY_M] = {.reach = REACH_STEPPED, .granule = 64},
    [KEY_N] = {.reach = REACH_STEPPED, .granule = 64},
    [KEY_TILES] = {.reach = REACH_STEPPED},
    [KEY_A_COUNT] = {.reach = REACH_EXACT},
    [KEY_B_COUNT] = {.reach = REACH_EXACT},
    [KEY_D_COUNT] = {.reach = REACH_EXACT},
};

static void key_values(const void *erased, int64_t *values) {
    const struct gemm_multi_problem *problem = erased;
    const struct gemm_problem *gemm = &problem->gemm;
    values[KEY_DTYPE] = gemm->b.dtype - KILN_F16;
    values[KEY_M] = gemm->m;
    values[KEY_N] = gemm->n;
    values[KEY_K] = gemm->k;
    values[KEY_TILES] = divide_up(gemm->m, KEY_TILE_SIZE) * divide_up(gemm->n, KEY_TILE_SIZE);
    values[KEY_A_COUNT] = 1 + problem->a.count;
    values[KEY_B_COUNT] = 1 + problem->b.count;
    values[KEY_D_COUNT] = problem->d.count;
}

static const struct probe {
    kiln_dtype dtype;
    int64_t m, n, k;
    int counts[3]; /* of a's, b's and d's */
    const char *a_op, *b_op, *d_ops;
} PROBES[] = {
    {KILN_BF16, 136, 136, 72, {1, 1, 2}, "add", "add", "add,mul"},
    {KILN_F16, 136, 72, 40, {1, 1, 4}, "add", "add", "mul,add,add,mul"},
    {KILN_BF16, 72, 40, 72, {2, 3, 1}, "mul", "add", "mul"},
    {KILN_F16, 5, 19, 67, {4, 1, 0}, "add", "add", ""},
    {KILN_F32, 72, 40, 40, {3, 2, 2}, "add", "mul", "mul,add"},
};

static bool make_probe(int index, struct call *call, struct error *error) {
    const struct probe *probe = &PROBES[index];
    const int64_t shapes[][2] = {{probe->m, probe->k}, {probe->k, probe->n}, {probe->m, probe->n}};
    bool ok = call_begin(call, &gemm_multi_op, error) && call_set_text(call, "a_op", probe->a_op, error) &&
              call_set_text(call, "b_op", probe->b_op, error) &&
              call_set_text(call, "d_ops", probe->d_ops, error);
    for (int i = 0; ok && i < MULTI_OUT; i++)
        if (i % GEMM_MULTI_MOST < probe->counts[i / GEMM_MULTI_MOST])
            ok = call_set_dense(call, gemm_multi_op.operands[i].name, probe->dtype, 2,
                                shapes[i / GEMM_MULTI_MOST], error);
    return ok && call_set_dense(call, "out", probe->dtype, 2, shapes[2], error);
}

const struct family gemm_multi_family = {
    .name = "gemm_multi",
    .keys = KEYS,
    .key_count = KEY_COUNT,
    .key_values = key_values,
    .key_advice = ADVICE,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
};
