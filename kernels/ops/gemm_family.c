/* The GEMM family and its gated form: their table keys and their probes. */
#include "kernels/ops/family.h"
#include "kernels/ops/gemm_problem.h"

enum {
    KEY_DTYPE,
    KEY_LAYOUT,
    KEY_B_LAYOUT,
    KEY_M,
    KEY_N,
    KEY_K,
    KEY_BATCH,
    KEY_ROWS,
    KEY_TILES,
    KEY_COUNT
};

enum layout {
    LAYOUT_N,
    LAYOUT_T,
    LAYOUT_STRIDED,
    LAYOUT_COUNT
};

enum {
    KEY_TILE_SIZE = 128
};

static const char *const DTYPES[] = {"f16", "bf16", "f32", NULL};
static const char *const LAYOUTS[] = {"n", "t", "s", NULL};
static const char *const LAYOUT_PAIRS[] = {"nn", "nt", "ns", "tn", "tt", "ts", "sn", "st", "ss", NULL};

static const struct family_key KEYS[KEY_COUNT] = {
    [KEY_DTYPE] = {"dtype", DTYPES},
    [KEY_LAYOUT] = {"layout", LAYOUT_PAIRS},
    [KEY_B_LAYOUT] = {"b_layout", LAYOUTS},
    [KEY_M] = {"m", NULL},
    [KEY_N] = {"n", NULL},
    [KEY_K] = {"k", NULL},
    [KEY_BATCH] = {"batch", NULL},
    [KEY_ROWS] = {"rows", NULL},
    [KEY_TILES] = {"tiles", NULL},
};

/* An axis of one element is contiguous too, but a longer one with stride 1 says more. */
static enum layout layout_of(const struct gemm_matrix *matrix, int32_t rows, int32_t columns) {
    if (matrix->col_stride == 1)
        return LAYOUT_N;
    if (matrix->row_stride == 1)
        return LAYOUT_T;
    if (columns <= 1)
        return LAYOUT_N;
    return rows <= 1 ? LAYOUT_T : LAYOUT_STRIDED;
}

static int64_t tiles_along(int64_t size) {
    return (size + KEY_TILE_SIZE - 1) / KEY_TILE_SIZE;
}

static const struct key_advice ADVICE[KEY_COUNT] = {
    [KEY_LAYOUT] = {.is_batch = true},
    [KEY_M] = {.reach = REACH_STEPPED, .granule = 64, .is_batch = true},
    [KEY_N] = {.reach = REACH_STEPPED, .granule = 64},
    [KEY_BATCH] = {.reach = REACH_STEPPED, .is_batch = true},
    [KEY_ROWS] = {.reach = REACH_ANY, .is_batch = true},
    [KEY_TILES] = {.reach = REACH_STEPPED, .is_batch = true},
};

static const struct batch_rule BATCH_RULE = {
    .key = KEY_ROWS,
    .most = GEMM_INVARIANT_ROWS,
    .count_key = KEY_ROWS,
    .rung_key = KEY_M,
    .sizes = {{1, 1}, {8, 1}, {16, 1}, {32, 1}, {GEMM_INVARIANT_ROWS, 1}},
};

static void key_values(const void *erased, int64_t *values) {
    const struct gemm_problem *problem = erased;
    values[KEY_DTYPE] = problem->b.dtype - KILN_F16;
    values[KEY_B_LAYOUT] = layout_of(&problem->b, problem->k, problem->n);
    values[KEY_LAYOUT] =
        (int64_t)layout_of(&problem->a, problem->m, problem->k) * LAYOUT_COUNT + values[KEY_B_LAYOUT];
    values[KEY_M] = problem->m;
    values[KEY_N] = problem->n;
    values[KEY_K] = problem->k;
    values[KEY_BATCH] = problem->batch;
    values[KEY_ROWS] = gemm_rows(problem);
    values[KEY_TILES] = problem->batch * tiles_along(problem->m) * tiles_along(problem->n);
}

/* Sizes are multiples of 8, as wide loads need, but of no tile. Those with a long K let a kernel split it. */
static const struct probe {
    kiln_dtype a, b;
    const char *trans_a, *trans_b;
    int m, n, k;
    const char *act; /* with a bias; NULL for neither */
} PROBES[] = {
    {KILN_BF16, KILN_BF16, "n", "t", 5, 72, 1096, NULL},
    {KILN_F16, KILN_F16, "n", "n", 5, 72, 1096, "relu"},
    {KILN_F32, KILN_F32, "n", "t", 5, 40, 520, "silu"},
    {KILN_BF16, KILN_BF16, "n", "n", 136, 72, 72, NULL},
    {KILN_F16, KILN_F16, "n", "t", 136, 40, 136, "gelu"},
    {KILN_F32, KILN_F32, "n", "n", 72, 72, 72, NULL},
    {KILN_F16, KILN_F16, "n", "t", 1, 136, 136, NULL},
    {KILN_BF16, KILN_BF16, "n", "n", 1, 136, 136, "gelu_tanh"},
    {KILN_F32, KILN_F32, "n", "n", 1, 136, 136, NULL},
    {KILN_BF16, KILN_BF16, "n", "t", 24, 264, 72, "silu_exp2"},
    {KILN_BF16, KILN_BF16, "t", "t", 72, 40, 72, NULL},
    {KILN_F16, KILN_F16, "t", "n", 72, 40, 72, NULL},
    {KILN_F32, KILN_F32, "t", "t", 72, 40, 72, NULL},
    {KILN_F32, KILN_BF16, "n", "t", 5, 40, 136, NULL},
    {KILN_F32, KILN_F16, "n", "n", 7, 19, 67, "relu"},
};

static bool set_matrix(struct call *call, const char *name, kiln_dtype dtype, int rows, int columns,
                       bool transposed, struct error *error) {
    struct tensor tensor = {
        .dtype = dtype, .rank = 2, .shape = {transposed ? columns : rows, transposed ? rows : columns}};
    tensor_make_dense(&tensor);
    return call_set_operand(call, name, &tensor, error);
}

static bool make_probe(int index, struct call *call, struct error *error) {
    const struct probe *probe = &PROBES[index];
    return call_init(call, "gemm", error) && call_set_text(call, "trans_a", probe->trans_a, error) &&
           call_set_text(call, "trans_b", probe->trans_b, error) &&
           set_matrix(call, "a", probe->a, probe->m, probe->k, *probe->trans_a == 't', error) &&
           set_matrix(call, "b", probe->b, probe->k, probe->n, *probe->trans_b == 't', error) &&
           set_matrix(call, "out", probe->a, probe->m, probe->n, false, error) &&
           (!probe->act || (call_set_text(call, "act", probe->act, error) &&
                            set_matrix(call, "bias", probe->a, 1, probe->n, false, error)));
}

const struct family gemm_family = {
    .name = "gemm",
    .keys = KEYS,
    .key_count = KEY_COUNT,
    .key_values = key_values,
    .key_advice = ADVICE,
    .batch_rule = &BATCH_RULE,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
};

/* The second has whole tiles and moved ones along both axes. */
static const struct gated_probe {
    kiln_dtype dtype;
    int64_t m, width, k;
    const char *act;
} GATED_PROBES[] = {{KILN_F16, 72, 24, 136, "gelu"}, {KILN_BF16, 136, 136, 72, "silu"}};

static bool make_gated_probe(int index, struct call *call, struct error *error) {
    const struct gated_probe *probe = &GATED_PROBES[index];
    return call_init(call, "gated_linear", error) && call_set_text(call, "act", probe->act, error) &&
           call_set_dense(call, "x", probe->dtype, 2, (int64_t[]){probe->m, probe->k}, error) &&
           call_set_dense(call, "w", probe->dtype, 2, (int64_t[]){2 * probe->width, probe->k}, error) &&
           call_set_dense(call, "out", probe->dtype, 2, (int64_t[]){probe->m, probe->width}, error);
}

const struct family gated_gemm_family = {
    .name = "gated_gemm",
    .stands_for = &gemm_family,
    .keys = KEYS,
    .key_count = KEY_COUNT,
    .key_values = key_values,
    .key_advice = ADVICE,
    .probe_count = sizeof GATED_PROBES / sizeof *GATED_PROBES,
    .probe = make_gated_probe,
};
