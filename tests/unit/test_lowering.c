/* The form of a gemm_problem, and its table keys. The kernel harness shows that it gives the right values. */
#include <stdio.h>

#include "kernels/ops/family.h"
#include "tests/unit/support.h"

/* A call; then m x n x k, the batch's rank and size, and the row and column strides of a, b and out. */
static const char *const FORMS[][2] = {
    {"gemm a=f16[4,8] b=f16[8,2]", "4x2x8 0:1 a 8,1 b 2,1 out 2,1"},
    {"gemm a=f16[8,4] b=f16[2,8] trans_a=t trans_b=t", "4x2x8 0:1 a 1,4 b 1,8 out 2,1"},
    {"gemm a=f16[4,8] b=f16[8,2] out=f16[4,2]/[1,4]", "4x2x8 0:1 a 8,1 b 2,1 out 1,4"},
    {"gemm a=f16[1,1]/[-9223372036854775808,7] b=f16[1,1]", "1x1x1 0:1 a 0,0 b 0,0 out 0,0"},
    {"gemm a=f16[4,0]/[9223372036854775807,1] b=f16[0,2]", "4x2x0 0:1 a 0,0 b 0,0 out 2,1"},
    {"gemm a=f16[8] b=f16[8]", "1x1x8 0:1 a 0,1 b 1,0 out 0,0"},
    {"gemm a=f16[8] b=f16[3,8,2]", "1x2x8 1:3 a 0,1 b 2,1 out 0,1"},
    {"gemm a=f16[3,4,8] b=f16[8]", "12x1x8 0:1 a 8,1 b 1,0 out 1,0"},
    {"linear x=f16[2,3,4,8] w=f16[5,8] bias=f16[5]", "24x5x8 0:1 a 8,1 b 1,8 out 5,1"},
    {"linear x=f16[6,1,8]/[800,8,1] w=f16[5,8]", "6x5x8 0:1 a 800,1 b 1,8 out 5,1"},
    {"linear x=f16[3,4,8]/[8,24,1] w=f16[5,8] out=f16[3,4,5]/[5,15,1]", "12x5x8 0:1 a 8,1 b 1,8 out 5,1"},
    {"linear x=f16[3,4,8]/[40,8,1] w=f16[5,8]", "4x5x8 1:3 a 8,1 b 1,8 out 5,1"},
    {"linear x=f16[3,4,8] w=f16[5,8] bias=f16[4,5]", "4x5x8 1:3 a 8,1 b 1,8 out 5,1"},
    {"gemm a=f16[3,4,8] b=f16[8,2] c=f16[4,2]", "12x2x8 0:1 a 8,1 b 2,1 out 2,1"},
    {"gemm a=f16[2,1,3,4,8] b=f16[2,1,3,8,2]", "4x2x8 1:6 a 8,1 b 2,1 out 2,1"},
    {"gemm a=f16[2,3,4,8] b=f16[2,1,8,2]", "12x2x8 1:2 a 8,1 b 2,1 out 2,1"},
    {"gemm a=f16[2,1,4,8] b=f16[3,8,2]", "4x2x8 2:6 a 8,1 b 2,1 out 2,1"},
    {"linear x=f16[65536,65536,2] w=f16[1,2]", "65536x1x2 1:65536 a 2,1 b 1,0 out 1,0"},
    {"gemm a=f16[0,8] b=f16[8,2]", "0x0x0 0:0 a 0,0 b 0,0 out 0,0"}, /* no problem at all */
};

START_TEST(axes_merge_where_strides_allow) {
    struct gemm_problem p = lowered(FORMS[_i][0]);
    char text[256];
    snprintf(text, sizeof text, "%dx%dx%d %d:%d a %d,%d b %d,%d out %d,%d", p.m, p.n, p.k, p.batch_rank,
             (int)p.batch, (int)p.a.row_stride, (int)p.a.col_stride, (int)p.b.row_stride, (int)p.b.col_stride,
             (int)p.out.row_stride, (int)p.out.col_stride);
    ck_assert_str_eq(text, FORMS[_i][1]);
}
END_TEST

START_TEST(c_is_dropped_when_beta_is_zero) {
    ck_assert_int_eq(lowered("gemm a=f16[4,8] b=f16[8,2] c=f32[2]").c.dtype, KILN_DTYPE_NONE);
    ck_assert_int_eq(lowered("gemm a=f16[4,8] b=f16[8,2] c=f32[2] beta=1e-60").c.dtype, KILN_DTYPE_NONE);
    struct gemm_problem problem = lowered("gemm a=f16[4,8] b=f16[8,2]! c=f32[2] beta=2");
    ck_assert(problem.c.dtype == KILN_F32 && problem.c.row_stride == 0 && problem.c.col_stride == 1);
    ck_assert(problem.b.is_weights && !problem.a.is_weights);
}
END_TEST

START_TEST(partials_have_their_own_stride) {
    struct gemm_problem problem = lowered("gemm a=f16[5,4,8] b=f16[8,2] split_k=3 skip_reduce=1");
    ck_assert(problem.m == 20 && problem.batch == 1 && problem.split_k == 3 && problem.split_stride == 40);
}
END_TEST

static const char *const KEYS[][2] = {
    {"gemm a=f32[3,129,8] b=bf16[3,8,300]",
     "dtype=bf16 layout=nn b_layout=n m=129 n=300 k=8 batch=3 rows=387 tiles=18 "},
    {"linear x=f16[1,8] w=f16[1,8]", "dtype=f16 layout=nt b_layout=t m=1 n=1 k=8 batch=1 rows=1 tiles=1 "},
    {"gemm a=f32[4,8]/[1,4] b=f32[8,2]/[4,2]",
     "dtype=f32 layout=ts b_layout=s m=4 n=2 k=8 batch=1 rows=4 tiles=1 "},
    {"gemm a=f32[4,8]/[8,-1] b=f32[8,1]/[4,2]",
     "dtype=f32 layout=sn b_layout=n m=4 n=1 k=8 batch=1 rows=4 tiles=1 "},
};

START_TEST(keys_describe_the_problem) {
    struct gemm_problem problem = lowered(KEYS[_i][0]);
    int64_t values[FAMILY_MAX_KEYS];
    gemm_family.key_values(&problem, values);
    char text[256] = "";
    FILE *stream = fmemopen(text, sizeof text, "w");
    for (int i = 0; i < gemm_family.key_count; i++) {
        const struct family_key *key = &gemm_family.keys[i];
        if (key->choices)
            fprintf(stream, "%s=%s ", key->name, key->choices[values[i]]);
        else
            fprintf(stream, "%s=%d ", key->name, (int)values[i]);
    }
    fclose(stream);
    ck_assert_str_eq(text, KEYS[_i][1]);
}
END_TEST

void add_lowering_tests(TCase *tests) {
    tcase_add_loop_test(tests, axes_merge_where_strides_allow, 0, COUNT(FORMS));
    tcase_add_test(tests, c_is_dropped_when_beta_is_zero);
    tcase_add_test(tests, partials_have_their_own_stride);
    tcase_add_loop_test(tests, keys_describe_the_problem, 0, COUNT(KEYS));
}
