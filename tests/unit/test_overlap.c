#include "kernels/core/overlap.h"
#include "kernels/core/random.h"
#include "kernels/ops/reference.h"
#include "protocol/dtype.h"
#include "tests/unit/support.h"

enum {
    ORIGIN = 4096,
    NIBBLES = 4 * ORIGIN,
    ROUNDS = 100000
};

static struct tensor random_view(uint64_t *state) {
    static const kiln_dtype DTYPES[] = {KILN_I4, KILN_U8, KILN_F16, KILN_F16, KILN_F32, KILN_F64};
    struct tensor view = {.dtype = DTYPES[random_between(state, 0, COUNT(DTYPES) - 1)]};
    view.address = (uint64_t)(ORIGIN + random_between(state, -20, 20) * ((dtype_bits(view.dtype) + 7) / 8));
    view.rank = (int)random_between(state, 0, 4);
    for (int axis = 0; axis < view.rank; axis++) {
        view.shape[axis] = random_between(state, 0, 40) ? random_between(state, 1, 5) : 0;
        view.strides[axis] = random_between(state, -24, 24);
    }
    return view;
}

/* Sets `bit` for every nibble of the view, and returns the bits that were set there before. */
static int mark(unsigned char *nibbles, const struct tensor *view, int bit) {
    int found = 0, size = dtype_bits(view->dtype) / 4;
    for (int64_t i = 0, count = tensor_elements(view); i < count; i++) {
        unsigned char *element = nibbles + 2 * (int64_t)view->address + element_offset(view, i) * size;
        for (int part = 0; part < size; part++) {
            found |= element[part];
            element[part] |= (unsigned char)bit;
        }
    }
    return found;
}

START_TEST(overlap_agrees_with_brute_force) {
    uint64_t state = 1;
    int between = 0, within = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct tensor first = random_view(&state), second = random_view(&state);
        unsigned char nibbles[NIBBLES] = {0};
        bool repeats = mark(nibbles, &first, 1), shares = mark(nibbles, &second, 2) & 1;
        enum overlap right = shares ? OVERLAP_FOUND : OVERLAP_NONE;
        if (overlap_between(&first, &second) != right || overlap_between(&second, &first) != right ||
            overlap_within(&first) != (repeats ? OVERLAP_FOUND : OVERLAP_NONE))
            ck_abort_msg("round %d: %s / %s and %s / %s", round, shape_text(&first).text,
                         strides_text(&first).text, shape_text(&second).text, strides_text(&second).text);
        between += shares;
        within += repeats;
    }
    ck_assert(between > ROUNDS / 20 && between < ROUNDS / 2 && within > ROUNDS / 20 && within < ROUNDS / 2);
}
END_TEST

/* a and b are the two views. */
static const struct {
    const char *views;
    enum overlap right;
} LARGE[] = {
    {"gemm a=f16[1000000,4096]/[12288,1]@0 b=f16[1000000,4096]/[12288,1]@8192", OVERLAP_NONE},
    {"gemm a=f16[1000000,4097]/[12288,1]@0 b=f16[1000000,4096]/[12288,1]@8192", OVERLAP_FOUND},
    {"gemm a=f32[100000,100000]/[200000,2]@0 b=f32[100000,100000]/[2,200000]@4", OVERLAP_NONE},
    {"gemm a=f16[100000000]/[6]@0 b=f16[100000000]/[10]@2", OVERLAP_NONE},
    {"gemm a=f32[100000000]/[6]@0 b=f16[100000000]/[20]@4", OVERLAP_NONE},
    {"gemm a=f32[100000000]/[6]@0 b=f16[100000000]/[20]@2", OVERLAP_FOUND},
    {"gemm a=f16[1000000,64]/[384,1]@0 b=f16[1000000,64]/[640,1]@128", OVERLAP_NONE},
    {"gemm a=f16[64,4096,32,64]/[25165824,6144,192,1]@0 b=f16[64,32,4096,128]/[25165824,192,6144,1]@128",
     OVERLAP_NONE},
    {"gemm a=f16[1000000,64]/[-128,1]@256000000 b=f16[1000000,64]/[128,-1]@254", OVERLAP_NONE},
    {"gemm a=f16[8]@0 b=f16[8]@18446744073709551600", OVERLAP_NONE},
    {"gemm a=f16[1,8]/[-9223372036854775808,1]@0 b=f16[8,1]/[1,9223372036854775807]@14", OVERLAP_FOUND},
    {"gemm a=f16[0,8]/[9223372036854775807,9223372036854775807]@0 b=f16[8]@0", OVERLAP_NONE},
};

START_TEST(large_slices_are_settled) {
    struct call call;
    struct error error;
    ck_assert(parse_call(LARGE[_i].views, &call, &error));
    ck_assert_int_eq(overlap_between(&call.operands[0], &call.operands[1]), LARGE[_i].right);
    ck_assert_int_eq(overlap_between(&call.operands[1], &call.operands[0]), LARGE[_i].right);
    ck_assert_int_eq(overlap_within(&call.operands[0]), OVERLAP_NONE);
}
END_TEST

START_TEST(a_tangle_is_refused_at_the_work_limit) {
    struct call call;
    struct error error;
    bool ok = checked_call(
        "gemm a=f16[6,6,6,6,6,6,6,1] b=f16[1,6] out=f16[6,6,6,6,6,6,6,6]/[1023456789011,1134567890129,"
        "1245678901237,1356789012347,1467890123459,1578901234567,1689012345679,1790123456783]",
        &call, &error);
    assert_error(ok, &error, KILN_OVERLAP, "too tangled to settle in the limit of 20000 steps");
}
END_TEST

void add_overlap_tests(TCase *tests) {
    tcase_add_test(tests, overlap_agrees_with_brute_force);
    tcase_add_loop_test(tests, large_slices_are_settled, 0, COUNT(LARGE));
    tcase_add_test(tests, a_tangle_is_refused_at_the_work_limit);
}
