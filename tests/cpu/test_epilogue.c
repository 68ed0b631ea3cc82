/* Activations and output rounding over the whole range of floats, fed in as the bias of an empty product. */
#include <math.h>

#include "protocol/half.h"
#include "tests/cpu/fixture.h"

enum {
    SWEEP = 1 << 16,
    VALUES = 2 * SWEEP + 2,
};

static float values[VALUES];

static void run_epilogue(struct device *device, enum activation act, kiln_dtype dtype, void *out) {
    struct gemm_problem problem = {
        .m = 1,
        .n = VALUES,
        .batch = 1,
        .act = act,
        .alpha = -1, /* the product is then -0, and adding that changes nothing */
        .a.dtype = KILN_F32,
        .b.dtype = KILN_F32,
        .bias = {.address = (uintptr_t)values, .col_stride = 1, .dtype = KILN_F32},
        .out = {.address = (uintptr_t)out, .col_stride = 1, .dtype = dtype},
    };
    run_gemm(device, "stream", NULL, &problem, false);
}

static double activate(enum activation act, double x) {
    switch (act) {
    case ACT_RELU:
        return x < 0 ? 0 : x;
    case ACT_GELU:
        return x * 0.5 * erfc(-x / sqrt(2));
    case ACT_GELU_TANH:
        return x * 0.5 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    default:
        return x / (1 + exp(-x));
    }
}

START_TEST(activations_are_accurate) {
    static float out[VALUES];
    for (int i = 0; i < SWEEP; i++) {
        values[i] = (float)(24.0 * i / SWEEP - 12);
        values[SWEEP + i] = bf16_to_f32((uint16_t)i); /* every exponent, both infinities and NaNs */
    }
    struct device *device = open_cpu(_i, 2);
    for (enum activation act = ACT_RELU; act <= ACT_SILU_EXP2; act++) {
        run_epilogue(device, act, KILN_F32, out);
        for (int i = 0; i < VALUES; i++) {
            double want = activate(act, values[i]);
            bool right = isnan(want)   ? isnan(out[i])
                         : isinf(want) ? out[i] == want
                                       : fabs(out[i] - want) <= 1e-6 * fabs(want) + 1e-8;
            if (!right)
                ck_abort_msg("activation %d of %.9g is %.9g, not %.9g", act, values[i], out[i], want);
        }
    }
    device->ops->close(device);
}
END_TEST

START_TEST(outputs_round_to_nearest_even) {
    static uint16_t f16[VALUES], bf16[VALUES];
    for (uint32_t i = 0; i < SWEEP; i++) {
        values[i] = f32_from_bits(i << 16 | (0x7fff + i % 3)); /* at and beside each tie */
        values[SWEEP + i] = f32_from_bits(f32_to_bits(f16_to_f32((uint16_t)i)) + 0xfff + i % 3);
    }
    struct device *device = open_cpu(_i, 2);
    run_epilogue(device, ACT_NONE, KILN_F16, f16);
    run_epilogue(device, ACT_NONE, KILN_BF16, bf16);
    for (int i = 0; i < VALUES; i++) {
        bool right = isnan(values[i])
                         ? isnan(f16_to_f32(f16[i])) && isnan(bf16_to_f32(bf16[i]))
                         : f16[i] == f16_from_f32(values[i]) && bf16[i] == bf16_from_f32(values[i]);
        if (!right)
            ck_abort_msg("%a became f16 %#x and bf16 %#x", values[i], f16[i], bf16[i]);
    }
    device->ops->close(device);
}
END_TEST

TCase *epilogue_tests(int widest) {
    TCase *tests = tcase_create("epilogue");
    tcase_add_loop_test(tests, activations_are_accurate, 0, widest + 1);
    tcase_add_loop_test(tests, outputs_round_to_nearest_even, 0, widest + 1);
    return tests;
}
