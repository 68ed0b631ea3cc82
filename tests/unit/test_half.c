/* Every code of both 16-bit floats, and every tie between two of them. */
#include <math.h>

#include "protocol/half.h"
#include "tests/unit/support.h"

enum {
    SIGN = 0x8000
};

static const struct format {
    int fraction_bits, bias, infinity;
    float (*widen)(uint16_t bits);
    uint16_t (*narrow)(float value);
} FORMATS[] = {{10, 15, 0x7c00, f16_to_f32, f16_from_f32}, {7, 127, 0x7f80, bf16_to_f32, bf16_from_f32}};

/* IEEE 754's definition. The code of infinity gives the next power of two. */
static double value_of(const struct format *format, int code) {
    int exponent = code >> format->fraction_bits, one = 1 << format->fraction_bits, fraction = code % one;
    return ldexp(exponent ? one + fraction : 2 * fraction, exponent - format->bias - format->fraction_bits);
}

START_TEST(finite_values_convert_exactly_and_round_to_even) {
    const struct format *format = &FORMATS[_i];
    for (int code = 0; code < format->infinity; code++) {
        float value = (float)value_of(format, code);
        float tie = (float)((value_of(format, code) + value_of(format, code + 1)) / 2);
        if (format->widen((uint16_t)code) != value || format->narrow(value) != code ||
            f32_to_bits(format->widen((uint16_t)(code | SIGN))) != f32_to_bits(-value) ||
            format->narrow(-value) != (code | SIGN) || format->narrow(tie) != code + code % 2 ||
            format->narrow(nextafterf(tie, 0)) != code ||
            format->narrow(nextafterf(tie, INFINITY)) != code + 1)
            ck_abort_msg("code %#x", code);
    }
}
END_TEST

START_TEST(infinity_and_nan_survive) {
    const struct format *format = &FORMATS[_i];
    ck_assert(format->widen((uint16_t)format->infinity) == INFINITY);
    ck_assert_int_eq(format->narrow(-INFINITY), format->infinity | SIGN);
    for (int code = format->infinity + 1; code < SIGN; code++)
        ck_assert(isnan(format->widen((uint16_t)code)));
    ck_assert(isnan(format->widen(format->narrow(f32_from_bits(0x7f800001)))));
    ck_assert(isnan(format->widen(format->narrow(f32_from_bits(0xffffffff)))));
}
END_TEST

void add_half_tests(TCase *tests) {
    tcase_add_loop_test(tests, finite_values_convert_exactly_and_round_to_even, 0, COUNT(FORMATS));
    tcase_add_loop_test(tests, infinity_and_nan_survive, 0, COUNT(FORMATS));
}
