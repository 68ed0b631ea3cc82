/* What is the CPU's own in the quantized ops: its blocking, and its integer method. The kernel harness covers
 * the operands and the edges of the kernels. */
#include <math.h>
#include <stdlib.h>

#include "kernels/core/random.h"
#include "kernels/ops/convert_problem.h"
#include "kernels/ops/quant_gemm_problem.h"
#include "protocol/dtype.h"
#include "tests/cpu/fixture.h"
#include "tests/kernels/quant_case.h"

#define BF16                                                                                                 \
    { .values = KILN_BF16 }
#define W4(block)                                                                                            \
    { KILN_U4, KILN_F16, KILN_U8, 1, block }

enum {
    QUAD = 4, /* these two are as in kernels/cpu/quant/kernels.h */
    RUN = 128,
    LONG_K = 8192 + 2 * RUN + 40, /* two steps, and a partial run */
    PICKED = 2 * RUN,
};

/* Each is cut into several tiles, or several steps of k. */
static const struct quant_case LARGE[] = {
    {.call = {OP_GEMM_QUANT, BF16, W4(128), 3, 70, LONG_K}},
    {.call = {OP_GEMM_QUANT, BF16, W4(32), 2, 40, 1024}, .data = DATA_WIDE_ZEROS},
    {.call = {OP_GEMM_QUANT, {KILN_E4M3, KILN_F32, 0, 1, 96}, {KILN_I8, KILN_F32, 0, 3, 96}, 40, 37, 2500}},
    {.call = {OP_GEMM_QUANT, BF16, W4(384), 70, 70, 1300, .act = "relu"}},
    {.call = {OP_GEMM_QUANT, {.values = KILN_I8}, {.values = KILN_I8}, 66, 40, 2100}},
    {.call = {OP_LIST, BF16, W4(32), 200, 70, 400, .groups = 6}},
    {.call = {OP_MOE, BF16, W4(64), 70, 128, 128, .groups = 5, .top_k = 2}},
    {.call = {OP_QUANTIZE, BF16, W4(0), 3, .k = 40001}, .b_spacing = DENSE},
    {.call = {OP_QUANTIZE, BF16, {KILN_I4, KILN_F32, 0, 200, 3}, 330, .k = 1031}, .b_spacing = DENSE},
    {.call = {OP_QUANTIZE, BF16, {KILN_E4M3, KILN_F32, 0, 150, 1100}, 160, .k = 1201}},
    {.call = {OP_DEQUANTIZE, BF16, {KILN_E2M1, KILN_E8M0, 0, 2, 96}, 9, .k = 20001}, .b_spacing = DENSE},
};

/* Forced, since the table would pass over a variant that fails its probes. */
static struct contender widest_variant(const struct rig *rig, const struct sample *sample) {
    const struct op *op = sample->calls[0].op;
    const struct variant *const *found = rig->device->variants;
    while ((*found)->family !=
           (op == &quantize_op || op == &dequantize_op ? &convert_family : &quant_gemm_family))
        found++;
    return (struct contender){.variant = *found};
}

static char *run_as(struct rig *rig, struct contender *contender, const struct sample *sample,
                    enum pacing pacing) {
    char *result = must_allocate(sample->size);
    struct error error = {0};
    bool ok = rig_run(rig, contender, sample, (struct schedule){pacing, 0}, result, &error) == RUN_DONE &&
              sample_check_guards(sample, result, &error);
    ck_assert_msg(ok, "%s: %s", sample->title, error.message);
    return result;
}

static char *run(struct rig *rig, const struct sample *sample) {
    struct contender contender = widest_variant(rig, sample);
    return run_as(rig, &contender, sample, BACK_TO_BACK);
}

static char *run_and_check(struct rig *rig, struct sample *sample) {
    struct error error = {0};
    sample_reference(sample);
    char *result = run(rig, sample);
    ck_assert_msg(sample_check_values(sample, result, &error), "%s %d: %s", sample->title, (int)sample->seed,
                  error.message);
    return result;
}

START_TEST(threads_blocks_and_yields_leave_the_bits_alone) {
    struct rig *alone = open_rig(_i, 1), *several = open_rig(_i, 7);
    int stops = 0;
    for (int i = 0; i < COUNT(LARGE); i++) {
        struct sample *sample = quant_sample("large case", (uint64_t)i, &LARGE[i]);
        sample_fill(sample);
        char *first = run_and_check(alone, sample);
        for (int limit = 0; limit <= (LARGE[i].call.op < OP_QUANTIZE);
             limit++) { /* 1 gives the least blocks */
            struct contender contender = widest_variant(several, sample);
            struct error error = {0};
            contender.knobs = (struct knob_values){{limit, limit}};
            char *result = run_as(several, &contender, sample, YIELD_FIRST);
            stops += contender.stops;
            ck_assert_msg(sample_check_same(sample, result, first, &error), "case %d: %s", i, error.message);
            free(result);
        }
        free(first);
        sample_destroy(sample);
    }
    ck_assert_int_gt(stops, 0);
    close_rig(alone);
    close_rig(several);
}
END_TEST

static struct sample *dense_product(const char *title, struct quant_probe call) {
    call.out = KILN_F32;
    struct sample *sample =
        quant_sample(title, 1, &(struct quant_case){call, .a_spacing = DENSE, DENSE, DENSE, DENSE});
    sample_fill(sample);
    return sample;
}

/* Row r spans more powers of two as r grows: it takes one term a run, then several, then too many. */
static void spread_activations(const struct sample *sample) {
    static const int SPREADS[] = {0, 10, 24, 100};
    const struct tensor a = sample_operand(sample, "a", sample->image);
    const int most = a.dtype == KILN_F16 ? 15 : 40;
    uint64_t state = 1;
    for (int64_t i = 0; i < tensor_elements(&a); i++) {
        int64_t below = random_between(&state, 0, SPREADS[i / a.shape[1] % COUNT(SPREADS)]);
        put_element(&a, i, ldexp(random_value(&state), most - (int)below));
    }
}

/* Makes b the identity: codes equal their block's zero, except on the diagonal. */
static void make_identity(const struct sample *sample, int block) {
    const struct tensor b = sample_operand(sample, "b", sample->image);
    const struct tensor scale = sample_operand(sample, "b_scale", sample->image);
    const struct tensor zero = sample_operand(sample, "b_zero", sample->image);
    for (int64_t i = 0; i < tensor_elements(&b); i++) {
        const int64_t own = i / block, level = tensor_present(&zero) ? own % 15 : 0;
        put_element(&scale, own, 1);
        if (tensor_present(&zero))
            put_element(&zero, own, (double)level);
        put_element(&b, i, (double)(level + (i / PICKED == i % PICKED)));
    }
}

START_TEST(small_activations_beside_large_ones_lose_no_bit) {
    static const struct scheme SCHEMES[] = {
        W4(128), W4(32), {KILN_I4, KILN_F32, 0, 1, PICKED}, {KILN_E2M1, KILN_E8M0, 0, 1, 64}};
    struct rig *rig = open_rig(_i, 1);
    for (int i = 0; i < COUNT(SCHEMES); i++) {
        const struct scheme activations = {.values = i % 2 ? KILN_F16 : KILN_BF16};
        struct sample *sample = dense_product(
            "identity", (struct quant_probe){OP_GEMM_QUANT, activations, SCHEMES[i], 4, PICKED, .k = PICKED});
        spread_activations(sample);
        make_identity(sample, SCHEMES[i].block_columns);
        char *result = run(rig, sample);
        const struct tensor a = sample_operand(sample, "a", sample->image),
                            out = sample_operand(sample, "out", result);
        for (int64_t at = 0; at < tensor_elements(&a); at++)
            if (host_value(&out, at) != host_value(&a, at))
                ck_abort_msg("scheme %d, element %d: %a became %a", i, (int)at, host_value(&a, at),
                             host_value(&out, at));
        free(result);
        sample_destroy(sample);
    }
    close_rig(rig);
}
END_TEST

/* The largest activations, codes and zeros that the integer method takes, and zeros just past them. */
START_TEST(extreme_sums_do_not_overflow) {
    static const kiln_dtype CODES[] = {KILN_U4, KILN_I4, KILN_E2M1};
    static const int ZEROS[] = {-128, -64, -1, 0, 15, 63, 64, 65, 80, 127};
    struct rig *rig = open_rig(_i, 1);
    for (int i = 0; i < COUNT(CODES); i++) {
        const struct scheme weights = {CODES[i], KILN_F32, i ? 0 : KILN_I8, 1, RUN};
        struct sample *sample = dense_product(
            "extremes", (struct quant_probe){
                            OP_GEMM_QUANT, {.values = KILN_F16}, weights, 2, QUAD * COUNT(ZEROS), .k = RUN});
        const struct tensor a = sample_operand(sample, "a", sample->image),
                            b = sample_operand(sample, "b", sample->image);
        const struct tensor zero = sample_operand(sample, "b_zero", sample->image);
        for (int64_t at = 0; at < tensor_elements(&a); at++)
            put_element(&a, at, at < RUN ? 65504 : -65504);
        for (int64_t at = 0; at < tensor_elements(&b); at++) {
            const int64_t row = at / RUN, quad = row / QUAD;
            put_element(&b, at, row % 2 ? dtype_most(b.dtype) : dtype_least(b.dtype));
            if (tensor_present(&zero))
                put_element(&zero, row, ZEROS[quad]);
        }
        free(run_and_check(rig, sample));
        sample_destroy(sample);
    }
    close_rig(rig);
}
END_TEST

static void check_rows_alone(struct rig *rig, struct sample *sample, int rows) {
    char *together = run_and_check(rig, sample);
    const struct call full = sample->calls[0];
    for (int row = 0; row < rows; row++) {
        for (int i = 0; i < 2; i++) {
            const int index = op_operand_index(full.op, i ? "out" : "a");
            struct tensor *tensor = &sample->calls[0].operands[index];
            tensor->address =
                full.operands[index].address + (uint64_t)(row * tensor->shape[1] * dtype_size(tensor->dtype));
            tensor->shape[0] = 1;
        }
        char *result = run(rig, sample);
        const struct tensor alone = sample_operand(sample, "out", result),
                            among = sample_operand(sample, "out", together);
        for (int64_t col = 0; col < alone.shape[1]; col++) {
            const double one = host_value(&alone, col), other = host_value(&among, col);
            if (one != other && !(isnan(one) && isnan(other)))
                ck_abort_msg("[%d, %d] is %a alone and %a among others", row, (int)col, one, other);
        }
        free(result);
    }
    free(together);
}

/* Rows that the integer method declines lie among rows that it takes, and so do zeros. */
START_TEST(a_row_has_the_same_bits_whichever_method_the_others_take) {
    static const struct scheme SCHEMES[] = {{KILN_U4, KILN_F32, KILN_F32, 1, 64},
                                            {KILN_U4, KILN_F32, KILN_F32, 1, 3 * RUN},
                                            {KILN_U8, KILN_F32, KILN_F32, 1, RUN},
                                            {KILN_E4M3, KILN_F32, 0, 1, 32},
                                            {KILN_I8, KILN_F32, KILN_F32, 1, RUN}};
    struct rig *rig = open_rig(_i, 1);
    for (int i = 0; i < COUNT(SCHEMES); i++) {
        struct sample *sample = dense_product(
            "mixed rows", (struct quant_probe){OP_GEMM_QUANT, BF16, SCHEMES[i], 20, 11, .k = LONG_K});
        const struct tensor a = sample_operand(sample, "a", sample->image),
                            zero = sample_operand(sample, "b_zero", sample->image);
        spread_activations(sample);
        put_element(&a, 4 * LONG_K + 300, INFINITY);
        put_element(&a, 5 * LONG_K + 300, NAN);
        for (int64_t at = 0; tensor_present(&zero) && at < tensor_elements(&zero); at++)
            put_element(&zero, at, at == 5 * zero.shape[1] + 20 ? 0.5 : (double)(at % 8));
        check_rows_alone(rig, sample, 6);
        sample_destroy(sample);
    }
    close_rig(rig);
}
END_TEST

/* Six rows run as four and two, and seven as four and three. K takes two steps. */
START_TEST(against_blocks_a_row_has_its_own_bits_and_keeps_its_infinity) {
    struct rig *rig = open_rig(_i, 1);
    for (int i = 0; i < BLOCK_SCHEME_COUNT; i++) {
        const int rows = 6 + i % 2, k = 33 * 256;
        struct sample *sample =
            dense_product("rows against blocks",
                          (struct quant_probe){OP_GEMM_QUANT, BF16, BLOCK_SCHEMES[i].b, rows, 5, .k = k});
        const struct tensor a = sample_operand(sample, "a", sample->image);
        put_element(&a, k + 300, INFINITY);
        put_element(&a, 3 * k - 1, NAN);
        check_rows_alone(rig, sample, rows);
        sample_destroy(sample);
    }
    close_rig(rig);
}
END_TEST

TCase *quant_tests(int widest) {
    TCase *tests = tcase_create("quant");
    tcase_add_loop_test(tests, threads_blocks_and_yields_leave_the_bits_alone, widest, widest + 1);
    tcase_add_loop_test(tests, small_activations_beside_large_ones_lose_no_bit, 0, widest + 1);
    tcase_add_loop_test(tests, extreme_sums_do_not_overflow, 0, widest + 1);
    tcase_add_loop_test(tests, a_row_has_the_same_bits_whichever_method_the_others_take, 0, widest + 1);
    tcase_add_loop_test(tests, against_blocks_a_row_has_its_own_bits_and_keeps_its_infinity, 0, widest + 1);
    return tests;
}
