/* The family of rope: its table keys and its probes. */
#include "kernels/ops/family.h"
#include "kernels/ops/rope_problem.h"

static const struct family_key KEYS[] = {{"tokens", NULL}};

static void key_values(const void *problem, int64_t *values) {
    values[0] = ((const struct rope_problem *)problem)->tokens;
}

static const struct probe {
    kiln_dtype dtype;
    int columns;
    const char *interleaved;
} PROBES[] = {{KILN_BF16, 32, "0"}, {KILN_F16, 16, "1"}, {KILN_F32, 10, "0"}};

static bool make_probe(int index, struct call *call, struct error *error) {
    const struct probe *probe = &PROBES[index];
    const int64_t shape[] = {3, 2, probe->columns};
    return call_init(call, "rope", error) && call_set_dense(call, "x", probe->dtype, 3, shape, error) &&
           call_set_dense(call, "positions", KILN_I32, 1, shape, error) &&
           call_set_dense(call, "out", probe->dtype, 3, shape, error) &&
           call_set_text(call, "interleaved", probe->interleaved, error);
}

const struct family rope_family = {
    .name = "rope",
    .keys = KEYS,
    .key_count = sizeof KEYS / sizeof *KEYS,
    .key_values = key_values,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
};
