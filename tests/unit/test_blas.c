/* How products are cut for the vendor's BLAS, and whether the reference's bounds can fail. */
#include "kernels/core/arithmetic.h"
#include "kernels/gpu/blas/variants.h"
#include "kernels/ops/family.h"
#include "kernels/ops/reference.h"
#include "protocol/dtype.h"
#include "tests/unit/support.h"

enum {
    H100_UNITS = 132
};

static const struct cut_case {
    kiln_dtype dtype;
    int32_t batch, m, n, k;
    int64_t pieces; /* 0 for any number */
} CUTS[] = {
    {KILN_F32, 1, 2048, 2048, 2048, 1},   {KILN_F64, 1, 2048, 2048, 2048, 1},
    {KILN_C64, 1, 2048, 2048, 2048, 2},   {KILN_C128, 1, 2048, 2048, 2048, 2},
    {KILN_F64, 1, 8192, 8192, 8192, 32},  {KILN_C64, 1, 3000, 5000, 3500, 0},
    {KILN_F64, 1, 3000, 5000, 3500, 0},   {KILN_F64, 1, 512, 512, 1 << 22, 0},
    {KILN_C128, 1, 1, 1, 1 << 30, 0},     {KILN_F64, 1, 1, 100000, 100000, 0},
    {KILN_F32, 1, 200000, 200000, 16, 0}, {KILN_C64, 1000000, 4, 4, 4, 0},
    {KILN_F64, 3, 4096, 4096, 4096, 12},
};

START_TEST(pieces_are_short_and_cover_the_product_in_full_waves) {
    const struct cut_case *each = &CUTS[_i];
    const struct blas_problem problem = {
        .gemm = {
            each->m, each->n, each->k, each->batch > 1, each->batch, {each->batch}, .b.dtype = each->dtype}};
    const double flops = 1e6 * VENDOR_BLAS_VARIANTS->knobs->fallback,
                 per_term = dtype_in(each->dtype, DTYPES_COMPLEX) ? 8 : 2;
    struct blas_cut cut = blas_cut_for_vendor(&problem.gemm, H100_UNITS, flops);
    int64_t count = blas_piece_count(&problem.gemm, cut), terms = 0, tiles = 0, waves = 0;
    for (int64_t i = 0; i < count; i++) {
        const struct gemm_problem piece = blas_piece(&problem, cut, i).gemm;
        int64_t own_terms = piece.batch * piece.m * piece.n * piece.k;
        int64_t own_tiles = piece.batch * divide_up(piece.m, 128) * divide_up(piece.n, 128);
        ck_assert_double_le(per_term * (double)own_terms, flops * H100_UNITS);
        /* Over 1 ms of an H100's memory. */
        ck_assert_double_le((double)piece.batch *
                                ((double)(piece.m + piece.n) * piece.k + (double)piece.m * piece.n) *
                                dtype_size(each->dtype),
                            3e9);
        terms += own_terms;
        tiles += own_tiles;
        waves += divide_up(own_tiles, H100_UNITS);
    }
    ck_assert_int_eq(terms, (int64_t)each->batch * each->m * each->n * each->k);
    ck_assert(each->pieces == 0 || count == each->pieces);
    if (each->m > 1024)
        ck_assert_double_ge((double)tiles / (double)(waves * H100_UNITS), 0.9);
}
END_TEST

START_TEST(the_bounds_refuse_f32_and_a_missing_conjugate) {
    const double a[] = {0.1, 0.2}, b[] = {0.3, -0.7};
    double out[2];
    const struct tensor one = {.dtype = KILN_C128, .rank = 2, .shape = {1, 1}};
    struct call call;
    struct expected expected[OP_MAX_OPERANDS] = {0};
    struct error error;
    ck_assert(call_init(&call, "gemm", &error) && call_set_text(&call, "trans_a", "c", &error));
    const char *const names[] = {"a", "b", "out"};
    const void *const places[] = {a, b, out};
    for (int i = 0; i < 3; i++) {
        struct tensor view = one;
        view.address = (uintptr_t)places[i];
        ck_assert(call_set_operand(&call, names[i], &view, &error));
    }
    ck_assert(call.op->reference(&call, expected, &error));
    const int result = op_operand_index(call.op, "out");
    const double tried[][2] = {{-0.11, -0.13}, {-0.11F, -0.13}, {-0.11, -0.13F}, {0.17, -0.01}};
    for (int i = 0; i < COUNT(tried); i++) {
        out[0] = tried[i][0];
        out[1] = tried[i][1];
        ck_assert_int_eq(expected_compare(&expected[result], &call.operands[result], &error), i == 0);
    }
    expected_free(&expected[result]);
}
END_TEST

void add_blas_tests(TCase *tests) {
    tcase_add_loop_test(tests, pieces_are_short_and_cover_the_product_in_full_waves, 0, COUNT(CUTS));
    tcase_add_test(tests, the_bounds_refuse_f32_and_a_missing_conjugate);
}
