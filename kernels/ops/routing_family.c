/* The routing family: its table keys and its probes. */
#include "kernels/ops/family.h"
#include "kernels/ops/quant_probe.h"
#include "kernels/ops/routing_problem.h"

enum {
    KEY_STEP,
    KEY_ROWS,
    KEY_GROUPS,
    KEY_COUNT
};

static const char *const STEPS[] = {"bound", "choose", "sum", "spread", NULL};

static const struct family_key KEYS[KEY_COUNT] = {
    [KEY_STEP] = {"step", STEPS},
    [KEY_ROWS] = {"rows", NULL},
    [KEY_GROUPS] = {"groups", NULL},
};

static void key_values(const void *erased, int64_t *values) {
    const struct routing_problem *problem = erased;
    values[KEY_STEP] = problem->step;
    values[KEY_ROWS] = problem->rows;
    values[KEY_GROUPS] = problem->groups;
}

static const struct quant_probe PROBES[] = {
    {OP_LIST, {.values = KILN_BF16}, {.values = KILN_BF16}, .m = 20, .n = 8, .k = 16, .groups = 7},
    {OP_MOE,
     {.values = KILN_BF16},
     {.values = KILN_BF16},
     .m = 4,
     .n = 16,
     .k = 16,
     .groups = 70,
     .top_k = 3},
    {OP_MOE, {.values = KILN_F16}, {.values = KILN_F16}, .m = 70, .n = 16, .k = 16, .groups = 3, .top_k = 2},
    {OP_EXPERTS,
     {.values = KILN_F32},
     {.values = KILN_F16},
     .m = 1,
     .n = 8,
     .k = 21,
     .groups = 5,
     .top_k = 3},
    {OP_EXPERTS,
     {.values = KILN_BF16},
     {.values = KILN_BF16},
     .m = 5,
     .n = 8,
     .k = 16,
     .groups = 3,
     .top_k = 4},
};

static bool make_probe(int index, struct call *call, struct error *error) {
    return quant_probe_call(&PROBES[index], call, error);
}

const struct family routing_family = {
    .name = "routing",
    .keys = KEYS,
    .key_count = KEY_COUNT,
    .key_values = key_values,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
    .edit_probe = quant_probe_set_indices,
};
