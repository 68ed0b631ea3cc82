/* The family of products in f64, c64 and c128: its table keys and its probes. */
#include "kernels/ops/blas_problem.h"
#include "kernels/ops/family.h"

enum {
    KEY_DTYPE,
    KEY_M,
    KEY_N,
    KEY_K,
    KEY_BATCH,
    KEY_COUNT
};

static const char *const DTYPES[] = {"f64", "c64", "c128", NULL};

static const struct family_key KEYS[KEY_COUNT] = {
    [KEY_DTYPE] = {"dtype", DTYPES}, [KEY_M] = {"m", NULL},         [KEY_N] = {"n", NULL},
    [KEY_K] = {"k", NULL},           [KEY_BATCH] = {"batch", NULL},
};

static void key_values(const void *erased, int64_t *values) {
    const struct gemm_problem *problem = &((const struct blas_problem *)erased)->gemm;
    values[KEY_DTYPE] = problem->out.dtype - KILN_F64;
    values[KEY_M] = problem->m;
    values[KEY_N] = problem->n;
    values[KEY_K] = problem->k;
    values[KEY_BATCH] = problem->batch;
}

/* Small, since every daemon runs them as it starts. */
static const struct probe {
    kiln_dtype dtype;
    const char *trans_a, *trans_b;
    int64_t batch, m, n, k;
    const char *alpha, *beta, *act;
} PROBES[] = {
    {KILN_F64, "t", "n", 1, 67, 5, 19, "0.3", "-0.7", "gelu"},
    {KILN_C64, "n", "c", 2, 7, 9, 19, "0.3-1.1j", "0", "none"},
    {KILN_C128, "c", "t", 2, 9, 6, 11, "0.1+0.9j", "-0.7+0.2j", "none"},
};

static bool set_stack(struct call *call, const char *name, const struct probe *probe, int64_t rows,
                      int64_t cols, const char *trans, struct error *error) {
    const int64_t shape[] = {probe->batch, *trans == 'n' ? rows : cols, *trans == 'n' ? cols : rows};
    return call_set_dense(call, name, probe->dtype, 3, shape, error);
}

static bool make_probe(int index, struct call *call, struct error *error) {
    const struct probe *probe = &PROBES[index];
    return call_init(call, "gemm", error) && call_set_text(call, "trans_a", probe->trans_a, error) &&
           call_set_text(call, "trans_b", probe->trans_b, error) &&
           call_set_text(call, "alpha", probe->alpha, error) &&
           call_set_text(call, "beta", probe->beta, error) && call_set_text(call, "act", probe->act, error) &&
           set_stack(call, "a", probe, probe->m, probe->k, probe->trans_a, error) &&
           set_stack(call, "b", probe, probe->k, probe->n, probe->trans_b, error) &&
           set_stack(call, "c", probe, probe->m, probe->n, "n", error) &&
           set_stack(call, "out", probe, probe->m, probe->n, "n", error);
}

const struct family blas_family = {
    .name = "blas",
    .stands_for = &gemm_family,
    .keys = KEYS,
    .key_count = KEY_COUNT,
    .key_values = key_values,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
};
