#include "kernels/core/random.h"
#include "kernels/ops/reference.h"
#include "tests/unit/support.h"

enum {
    BASE = 1 << 20,
    SIZE = 4096
};

#define VIEW(offset, dtype, rank, ...)                                                                       \
    { 0, offset, dtype, rank, __VA_ARGS__ }

static const struct {
    kiln_tensor view;
    kiln_status status;
    const char *message;
} VIEWS[] = {
    {VIEW(4032, KILN_F16, 1, {32}, {1}), KILN_OK, NULL},
    {VIEW(4048, KILN_F16, 1, {32}, {1}), KILN_OUT_OF_BOUNDS,
     "f16 [32] with strides [1] needs bytes 0 to 64 from offset 4048, but its buffer has 4096 bytes"},
    {VIEW(4096, KILN_F16, 1, {32}, {1}), KILN_OUT_OF_BOUNDS, "offset 4096"},
    {VIEW(UINT64_MAX - 31, KILN_F16, 1, {32}, {1}), KILN_OUT_OF_BOUNDS, "offset 18446744073709551584"},
    {VIEW(62, KILN_F16, 1, {32}, {-1}), KILN_OK, NULL},
    {VIEW(60, KILN_F16, 1, {32}, {-1}), KILN_OUT_OF_BOUNDS, "bytes -62 to 2"},
    {VIEW(4092, KILN_F32, 0, {0}, {0}), KILN_OK, NULL},
    {VIEW(4096, KILN_F32, 0, {0}, {0}), KILN_OUT_OF_BOUNDS, "bytes 0 to 4"},
    {VIEW(4094, KILN_I4, 1, {4}, {1}), KILN_OK, NULL},
    {VIEW(4094, KILN_I4, 1, {5}, {1}), KILN_OUT_OF_BOUNDS, "bytes 0 to 3"},
    {VIEW(4028, KILN_Q8_0, 2, {2, 32}, {32, 1}), KILN_OK, NULL},
    {VIEW(4030, KILN_Q8_0, 2, {2, 32}, {32, 1}), KILN_OUT_OF_BOUNDS, "bytes 0 to 68"},
    {VIEW(4029, KILN_MXFP4, 2, {2, 32}, {96, 1}), KILN_OUT_OF_BOUNDS, "bytes 0 to 68"},
    {VIEW(0, KILN_Q8_0, 2, {2, 32}, {INT64_MAX - 31, 1}), KILN_OUT_OF_BOUNDS, "far outside"},
    {VIEW(0, KILN_Q6_K, 2, {1000, 256}, {0, 1}), KILN_OK, NULL},
    {VIEW(0, KILN_Q6_K, 2, {0, 256}, {3, 5}), KILN_OK, NULL},
    {VIEW(1, KILN_Q4_0, 1, {32}, {1}), KILN_MISALIGNED, "not a multiple of 2, the alignment of q4_0"},
    {VIEW(8, KILN_Q4_K, 1, {256}, {1}), KILN_MISALIGNED, "not a multiple of 16"},
    {VIEW(0, KILN_Q4_K, 2, {8, 32}, {32, 1}), KILN_BAD_SHAPE,
     "q4_k [8, 32] cuts a block: its last size must be a multiple of 256"},
    {VIEW(0, KILN_Q4_0, 0, {0}, {0}), KILN_BAD_SHAPE, "cuts a block"},
    {VIEW(0, KILN_Q4_0, 2, {32, 32}, {1, 32}), KILN_BAD_SHAPE, "strides [1, 32]: the last must be 1"},
    {VIEW(0, KILN_Q4_0, 2, {2, 32}, {48, 1}), KILN_BAD_SHAPE, "positive multiples of 32"},
    {VIEW(18, KILN_Q4_0, 2, {2, 32}, {-32, 1}), KILN_BAD_SHAPE, "positive multiples of 32"},
    {VIEW(1, KILN_F16, 1, {2}, {1}), KILN_MISALIGNED, "offset 1 is not a multiple of 2"},
    {VIEW(2, KILN_F32, 1, {2}, {1}), KILN_MISALIGNED, "offset 2 is not a multiple of 4"},
    {VIEW(0, 200, 1, {2}, {1}), KILN_BAD_DTYPE, "200 is not a dtype"},
    {VIEW(0, KILN_DTYPE_NONE, 1, {2}, {1}), KILN_BAD_DTYPE, "0 is not a dtype"},
    {VIEW(0, KILN_F16, 9, {2}, {1}), KILN_BAD_SHAPE, "rank 9"},
    {VIEW(0, KILN_F16, UINT32_MAX, {2}, {1}), KILN_BAD_SHAPE, "rank 4294967295"},
    {VIEW(0, KILN_F16, 2, {-1, 0}, {1}), KILN_BAD_SHAPE, "[-1, 0]"},
    {VIEW(0, KILN_F16, 2, {1LL << 32, 1LL << 32}, {0}), KILN_BAD_SHAPE, "[4294967296, 4294967296]"},
    {VIEW(0, KILN_F16, 4, {65536, 65536, 65536, 65536}, {0}), KILN_BAD_SHAPE, "more than the limit"},
    {VIEW(0, KILN_F16, 2, {1 << 20, 1 << 20}, {0, 0}), KILN_OK, NULL},
    {VIEW(0, KILN_F16, 1, {2}, {INT64_MIN}), KILN_OUT_OF_BOUNDS, "far outside"},
    {VIEW(0, KILN_F16, 1, {5}, {1LL << 62}), KILN_OUT_OF_BOUNDS, "far outside"},
    {VIEW(0, KILN_F32, 1, {2}, {1LL << 62}), KILN_OUT_OF_BOUNDS, "far outside"},
    {VIEW(0, KILN_F16, 2, {2, 2}, {INT64_MAX, -INT64_MAX}), KILN_OUT_OF_BOUNDS, "far outside"},
    {VIEW(0, KILN_F16, 3, {1, 8, 1}, {INT64_MIN, 1, INT64_MAX}), KILN_OK, NULL},
    {VIEW(4096, KILN_F16, 2, {0, 8}, {16, 1}), KILN_OK, NULL},
    {VIEW(UINT64_MAX - 1, KILN_F16, 4, {1 << 30, 1 << 30, 1 << 30, 0}, {INT64_MIN, INT64_MAX}), KILN_OK,
     NULL},
};

START_TEST(views_are_checked_against_their_buffer) {
    struct tensor tensor;
    struct error error = {0};
    bool ok = tensor_resolve(&tensor, &VIEWS[_i].view, BASE, SIZE, &error);
    if (VIEWS[_i].status != KILN_OK) {
        assert_error(ok, &error, VIEWS[_i].status, VIEWS[_i].message);
        return;
    }
    ck_assert_msg(ok, "%s", error.message);
    bool empty = tensor_elements(&tensor) == 0;
    ck_assert_uint_eq(tensor.address, BASE + (empty ? 0 : VIEWS[_i].view.offset));
    for (int axis = 0; axis < tensor.rank; axis++)
        ck_assert_int_eq(tensor.strides[axis],
                         empty || tensor.shape[axis] == 1 ? 0 : VIEWS[_i].view.strides[axis]);
}
END_TEST

START_TEST(bounds_agree_with_visiting_every_element) {
    uint64_t state = 1;
    int accepted = 0, rounds = 20000;
    for (int round = 0; round < rounds; round++) {
        kiln_tensor view = {
            .offset = 4 * (uint64_t)random_between(&state, 0, 70), .dtype = KILN_F32, .rank = 3};
        for (int axis = 0; axis < 3; axis++) {
            view.shape[axis] = random_between(&state, 1, 4);
            view.strides[axis] = random_between(&state, -15, 15);
        }
        struct tensor tensor;
        struct error error;
        bool inside = tensor_describe(&tensor, &view, &error);
        for (int64_t i = 0; i < tensor_elements(&tensor); i++) {
            int64_t element = (int64_t)view.offset / 4 + element_offset(&tensor, i);
            inside = inside && element >= 0 && element < 64;
        }
        if (tensor_resolve(&tensor, &view, BASE, 256, &error) != inside)
            ck_abort_msg("round %d", round);
        accepted += inside;
    }
    ck_assert(accepted > rounds / 10 && accepted < rounds * 9 / 10);
}
END_TEST

START_TEST(dense_views_have_row_major_strides) {
    struct tensor tensor = {.dtype = KILN_BF16, .rank = 3, .shape = {2, 3, 5}};
    ck_assert_uint_eq(tensor_make_dense(&tensor), 60);
    ck_assert_str_eq(strides_text(&tensor).text, "[15, 5, 1]");
    tensor = (struct tensor){.dtype = KILN_F32, .rank = 4, .shape = {0, 1 << 30, 1 << 30, 1 << 30}};
    ck_assert_uint_eq(tensor_make_dense(&tensor), 0);
    tensor = (struct tensor){.dtype = KILN_F32};
    ck_assert_uint_eq(tensor_make_dense(&tensor), 4);
    ck_assert_str_eq(shape_text(&tensor).text, "[]");
}
END_TEST

START_TEST(the_longest_shape_text_fits) {
    struct tensor tensor = {.rank = KILN_MAX_RANK};
    for (int axis = 0; axis < KILN_MAX_RANK; axis++)
        tensor.shape[axis] = INT64_MIN;
    ck_assert_str_eq(shape_text(&tensor).text + 7 * 22, " -9223372036854775808]");
}
END_TEST

void add_tensor_tests(TCase *tests) {
    tcase_add_loop_test(tests, views_are_checked_against_their_buffer, 0, COUNT(VIEWS));
    tcase_add_test(tests, bounds_agree_with_visiting_every_element);
    tcase_add_test(tests, dense_views_have_row_major_strides);
    tcase_add_test(tests, the_longest_shape_text_fits);
}
