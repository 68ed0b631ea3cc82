/* The convert family: its table keys and its probes. */
#include "kernels/ops/convert_problem.h"
#include "kernels/ops/family.h"
#include "kernels/ops/quant_probe.h"

enum {
    KEY_STEP,
    KEY_ROWS,
    KEY_COLUMNS,
    KEY_BLOCK_ROWS,
    KEY_BLOCK_COLUMNS,
    KEY_ELEMENTS,
    KEY_COUNT
};

static const char *const STEPS[] = {"quantize", "dequantize", "copy", NULL};

static const struct family_key KEYS[KEY_COUNT] = {
    [KEY_STEP] = {"step", STEPS},
    [KEY_ROWS] = {"rows", NULL},
    [KEY_COLUMNS] = {"columns", NULL},
    [KEY_BLOCK_ROWS] = {"block_rows", NULL},
    [KEY_BLOCK_COLUMNS] = {"block_columns", NULL},
    [KEY_ELEMENTS] = {"elements", NULL},
};

static void key_values(const void *erased, int64_t *values) {
    const struct convert_problem *problem = erased;
    values[KEY_STEP] = problem->step;
    values[KEY_ROWS] = problem->rows;
    values[KEY_COLUMNS] = problem->columns;
    values[KEY_BLOCK_ROWS] = problem->block_rows;
    values[KEY_BLOCK_COLUMNS] = problem->block_columns;
    values[KEY_ELEMENTS] = problem->batch * problem->rows * problem->columns;
}

/* The last has rows that its product cannot read, so they are copied. */
static const struct quant_probe PROBES[] = {
    {OP_QUANTIZE, {.values = KILN_BF16}, {KILN_E4M3, KILN_F32, 0, 1, 128}, .m = 5, .k = 256},
    {OP_QUANTIZE, {.values = KILN_BF16}, {KILN_E4M3, KILN_F32, 0, 1, 0}, .m = 3, .k = 512},
    {OP_QUANTIZE, {.values = KILN_BF16}, {KILN_E4M3, KILN_F32, 0, 128, 128}, .m = 9, .k = 256},
    {OP_QUANTIZE, {.values = KILN_F32}, {KILN_I8, KILN_F32, 0, 0, 0}, .m = 5, .k = 64},
    {OP_QUANTIZE, {.values = KILN_F16}, {KILN_U4, KILN_F16, KILN_U8, 1, 64}, .m = 5, .k = 128},
    {OP_QUANTIZE, {.values = KILN_F32}, {KILN_E2M1, KILN_E8M0, 0, 1, 32}, .m = 3, .k = 67},
    {OP_DEQUANTIZE, {.values = KILN_BF16}, {KILN_U4, KILN_F16, KILN_U8, 1, 64}, .m = 5, .k = 128},
    {OP_DEQUANTIZE, {.values = KILN_F32}, {KILN_E4M3FNUZ, KILN_F32, 0, 2, 7}, .m = 5, .k = 19},
    {OP_GEMM_QUANT, {.values = KILN_BF16}, {KILN_I8, KILN_F32, 0, 1, 0}, .m = 3, .n = 8, .k = 19},
};

static bool make_probe(int index, struct call *call, struct error *error) {
    return quant_probe_call(&PROBES[index], call, error);
}

const struct family convert_family = {
    .name = "convert",
    .keys = KEYS,
    .key_count = KEY_COUNT,
    .key_values = key_values,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
};
