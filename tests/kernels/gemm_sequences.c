/* GEMMs that depend on each other: overlapped, and stopped and resumed. */
#include <stdlib.h>
#include <string.h>

#include "tests/kernels/gemm_case.h"
#include "tests/kernels/suite.h"

enum {
    CHAIN_WIDTH = 520,
    CHAIN_REPEATS = 3,
    FEWEST_CPU_UNITS = 12, /* a CPU's tiles are larger than a GPU's */
    FEWEST_GPU_UNITS = 2,
};

static struct call *add_gemm(struct sample *sample, struct tensor a, struct tensor b, const char *trans_b,
                             struct tensor out) {
    struct call *call = sample_add_call(sample, "gemm");
    set_operand(call, "a", a);
    set_operand(call, "b", b);
    set_operand(call, "out", out);
    set_param(call, "trans_b", trans_b);
    set_param(call, "alpha", "0.0625"); /* keeps values near 1 */
    return call;
}

static struct tensor place(struct sample *sample, kiln_dtype dtype, int rows, int columns, enum role role) {
    return place_spaced(sample, matrix_view(dtype, rows, columns), PITCHED, role);
}

/* Each call reads, as a, b, bias or c, what the one before it wrote, and writes what an earlier one read. */
static struct sample *chain_sample(kiln_dtype dtype, const char *trans_b, int rows) {
    struct sample *sample = sample_create("a chain of calls", (uint64_t)rows);
    struct tensor weights = place(sample, dtype, CHAIN_WIDTH, CHAIN_WIDTH, ROLE_INPUT);
    weights.is_weights = true;
    struct tensor x = place(sample, dtype, rows, CHAIN_WIDTH, ROLE_UPDATED);
    struct tensor y = place(sample, dtype, rows, CHAIN_WIDTH, ROLE_OUTPUT);
    struct tensor z = place(sample, dtype, rows, CHAIN_WIDTH, ROLE_OUTPUT);
    struct tensor scores = place(sample, dtype, rows, rows, ROLE_OUTPUT);
    add_gemm(sample, x, weights, trans_b, y);
    set_operand(add_gemm(sample, x, weights, trans_b, z), "bias", y);
    struct call *residual = add_gemm(sample, z, weights, trans_b, x);
    set_operand(residual, "c", x);
    set_param(residual, "beta", "0.5");
    set_param(residual, "split_k", rows % 16 ? NULL : "2");
    add_gemm(sample, y, x, "t", scores);
    sample_fill(sample);
    return sample;
}

/* The last pacing of a list is about graphs, which are the same for every variant. */
static int pacings_for(const struct rig *rig, const struct contender *contender, int count) {
    return contender == rig->table && rig->queue->ops->replay ? count : count - 1;
}

void check_gemm_chains(struct rig *rig) {
    static const enum pacing PACINGS[] = {BACK_TO_BACK, REPLAYED};
    static const int ROWS[] = {8, 72, 32};
    int count = rig->options.quick ? 3 : 2 * COUNT(GEMM_DTYPES) * COUNT(ROWS);
    for (int i = 0; i < count; i++) {
        struct sample *sample = chain_sample(GEMM_DTYPES[(i + i / 3) % 3], i < 9 ? "t" : "n", ROWS[i % 3]);
        for (int j = 0; j < rig->contender_count; j++)
            rig_check_sequence(rig, &rig->contenders[j], sample, PACINGS,
                               pacings_for(rig, &rig->contenders[j], COUNT(PACINGS)),
                               rig->options.quick ? 0 : CHAIN_REPEATS);
        sample_destroy(sample);
    }
}

/* The second call reads all that the first writes, and any tile of the first that ran twice would show. */
static struct sample *yield_sample(const struct gemm_case *spec) {
    struct sample *sample = gemm_sample("yield and resume", 1, spec);
    struct tensor first = sample->calls[0].operands[op_operand_index(&gemm_op, "out")];
    add_gemm(sample, first, place(sample, spec->dtype, 8, spec->n, ROLE_INPUT), "t",
             place(sample, KILN_F32, spec->m, 8, ROLE_OUTPUT));
    sample_fill(sample);
    return sample;
}

/* Each variant takes the first of `specs` that it fits, and the table takes `for_table` of them. */
static void check_yields(struct rig *rig, const struct gemm_case *specs, int count, int for_table) {
    static const enum pacing PACINGS[] = {YIELD_FIRST, YIELD_LATE, REPLAYED_YIELD};
    bool *served = must_allocate((size_t)rig->contender_count * sizeof *served);
    for (int i = 0, waiting = rig->contender_count; i < count && waiting; i++) {
        struct sample *sample = yield_sample(&specs[i]);
        for (int j = 0; j < rig->contender_count; j++) {
            struct contender *contender = &rig->contenders[j];
            if (served[j] ||
                !rig_check_sequence(rig, contender, sample, PACINGS,
                                    pacings_for(rig, contender, COUNT(PACINGS)), !rig->options.quick))
                continue;
            served[j] = contender != rig->table || i + 1 == for_table;
            waiting -= served[j];
        }
        sample_destroy(sample);
    }
    free(served);
}

void check_gemm_yields(struct rig *rig) {
    const struct device_info *info = &rig->device->info;
    int fewest = strcmp(info->spec, "cpu") == 0 ? FEWEST_CPU_UNITS : FEWEST_GPU_UNITS;
    int units = info->units > fewest ? info->units : fewest;
    struct gemm_case wide[5], skinny[COUNT(wide)], split[COUNT(wide)];
    for (int i = 0; i < COUNT(wide); i++) {
        /* Over two tiles of 128 x 256 for each unit, or 16 of 64 x 64. */
        wide[i] = (struct gemm_case){i % 2 ? KILN_F32
                                     : i   ? KILN_F16
                                           : KILN_BF16,
                                     i < 2 || i == 4 ? "nt" : "nn",
                                     units * 72 - 8,
                                     1016,
                                     136,
                                     .c = ADDEND_OUT,
                                     .beta = "0.5"};
        skinny[i] = wide[i];
        skinny[i].m = i == 4 ? 1 : 8;
        skinny[i].n = units * 400 - 8;
        skinny[i].k = 264;
        split[i] = wide[i];
        split[i].m = units * 24 - 8;
        split[i].split_k = 3;
    }
    check_yields(rig, wide, COUNT(wide), rig->options.quick ? 1 : 3);
    check_yields(rig, skinny, COUNT(skinny), rig->options.quick ? 1 : 3);
    if (!rig->options.quick)
        check_yields(rig, split, COUNT(split), 1);
}
