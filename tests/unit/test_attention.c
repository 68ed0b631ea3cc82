/* The attention ops' shape rule, cost and lowering. */
#include <math.h>
#include <stdio.h>

#include "kernels/ops/attention_problem.h"
#include "kernels/ops/family.h"
#include "protocol/dtype.h"
#include "tests/unit/support.h"

#define Q "q=f16[2,3,8,64] "
#define KV "k=f16[2,5,2,64] v=f16[2,5,2,32] "
#define DENSE "attention " Q KV
#define FP8 "attention " Q "k=e4m3[2,5,2,64] v=i8[2,5,2,32] "
#define CACHES "paged_attention q=bf16[7,8,64] k_cache=bf16[9,16,2,64] v_cache=bf16[9,16,2,64] "
#define PAGED CACHES "block_table=i32[3,4] q_offsets=i64[4] kv_lens=i32[3] "
#define SPARSE "block_sparse_attention " Q KV
#define UP "w_uk=f16[512,512]! w_uv=f16[512,256]! "
#define MLA "mla_decode " Q UP
#define ROPE "q_rope=f16[2,3,8,64] k_rope=f16[2,5,64] "

static const char *const VALID[][3] = {
    {DENSE, "f16 [2, 3, 8, 32]", "[2, 8, 3]"},
    {DENSE "out_dtype=f32 mask=bf16[3,1] sinks=f32[8] causal=1 window=2147483647", "f32 [2, 3, 8, 32]",
     "[2, 8, 3]"},
    {FP8 "k_scale=f32[] v_scale=e8m0[2,1,2,2] v_zero=u8[2,1,2,2] v_block=1,20", "f16 [2, 3, 8, 32]",
     "[2, 8, 3]"},
    {"attention q=f16[2,3,0,64] k=f16[2,5,0,64] v=f16[2,5,0,8]", "f16 [2, 3, 0, 8]", "[2, 0, 3]"},
    {PAGED "mask=f32[7,64] out=f16[7,8,64]", "f16 [7, 8, 64]", "[8, 7]"},
    {"gated_attention " Q KV "gate=f32[2,3,8,32]", "f16 [2, 3, 8, 32]", "[2, 8, 3]"},
    {SPARSE "block=2 block_indices=i32[1,8,2,6]", "f16 [2, 3, 8, 32]", "[2, 8, 3]"},
    {MLA ROPE "c=f16[2,5,512]", "f16 [2, 3, 8, 32]", "[2, 8, 3]"},
    {MLA "c=e4m3[9,16,512] c_scale=f32[9,16,4] c_block=1,128 block_table=i32[2,4] kv_lens=i32[2]",
     "f16 [2, 3, 8, 32]", "[2, 8, 3]"},
    {"mla_decode_fused " Q UP "x=f32[2,5,101] w_dkv=f16[101,512]", "f16 [2, 3, 8, 32]", "[2, 8, 3]"},
};

START_TEST(valid_calls_have_their_shapes) {
    struct call call;
    struct tensor out, lse;
    struct error error;
    ck_assert_msg(checked_call(VALID[_i][0], &call, &error) && call_infer(&call, "out", &out, &error) &&
                      call_infer(&call, "lse", &lse, &error),
                  "%s", error.message);
    char text[256];
    snprintf(text, sizeof text, "%s %s", dtype_name(out.dtype), shape_text(&out).text);
    ck_assert_str_eq(text, VALID[_i][1]);
    ck_assert_str_eq(shape_text(&lse).text, VALID[_i][2]);
}
END_TEST

static const struct {
    const char *words;
    kiln_status status;
    const char *message;
} INVALID[] = {
    {"attention q=f16[] " KV, KILN_BAD_SHAPE, "q is [] but must have 4 axes: [B, Sq, H, D]"},
    {"attention " Q "k=f16[5] v=f16[2,5,2,32]", KILN_BAD_SHAPE, "k is [5] but must have 4 axes"},
    {"attention q=f32[2,3,8,64] k=f32[2,5,2,64] v=f32[2,5,2,32]", KILN_BAD_DTYPE,
     "q is f32 and k is f32, but attention multiplies f16 or bf16"},
    {"attention q=bf16[2,3,8,64] " KV, KILN_BAD_DTYPE, "k is f16 but must be bf16, i8, u8, e4m3"},
    {"attention q=f16[3,3,8,64] " KV, KILN_BAD_SHAPE, "batch sizes 3 and 2 differ"},
    {"attention q=f16[2,3,8,32] " KV, KILN_BAD_SHAPE,
     "q is [2, 3, 8, 32] but k is [2, 5, 2, 64]: head sizes 32 and 64"},
    {"attention q=f16[2,3,7,64] " KV, KILN_BAD_SHAPE, "7 heads do not divide among 2 KV heads"},
    {"attention " Q "k=f16[2,5,0,64] v=f16[2,5,0,32]", KILN_BAD_SHAPE, "among 0 KV heads"},
    {"attention " Q "k=f16[2,5,2,64] v=f16[2,6,2,32]", KILN_BAD_SHAPE, "sizes 5 and 6 differ"},
    {"attention " Q "k=f16[2,5,2,64] v=f16[2,5,2,20]", KILN_BAD_SHAPE,
     "its last size, 20, must be a multiple of 8"},
    {"attention " Q "k=f16[2,5,2,64] v=f16[2,5,2,584]", KILN_LIMIT_EXCEEDED,
     "584, must be a multiple of 8 up to 576"},
    {DENSE "q_rope=f16[2,3,8,520] k_rope=f16[2,5,2,520]", KILN_LIMIT_EXCEEDED, "584 columns"},
    {DENSE "q_rope=f16[2,3,8,8]", KILN_BAD_OPERAND, "operand k_rope is missing, which q_rope needs"},
    {DENSE "q_rope=f16[2,3,8,8] k_rope=f16[2,5,1,8]", KILN_BAD_SHAPE, "sizes 2 and 1 differ"},
    {DENSE "q_rope=f16[2,2,8,8] k_rope=f16[2,5,2,8]", KILN_BAD_SHAPE, "sizes 3 and 2 differ"},
    {DENSE "q_rope=f16[2,3,8,8] k_rope=f16[2,5,2,16]", KILN_BAD_SHAPE, "rope sizes 8 and 16 differ"},
    {DENSE "mask=f16[3,4]", KILN_BAD_SHAPE, "does not broadcast to the scores' [2, 8, 3, 5]"},
    {DENSE "mask=u8[3,5]", KILN_BAD_DTYPE, "mask is u8 but must be f16, bf16 or f32"},
    {DENSE "sinks=f32[2]", KILN_BAD_SHAPE, "head counts 8 and 2 differ"},
    {DENSE "alibi_slopes=f32[1]", KILN_BAD_SHAPE, "head counts 8 and 1 differ"},
    {DENSE "lse=f16[2,8,3]", KILN_BAD_DTYPE, "lse is f16 but the result is f32"},
    {DENSE "out=f16[2,3,8,32] out_dtype=f32", KILN_BAD_DTYPE, "out is f16 but out_dtype is f32"},
    {DENSE "out_dtype=e4m3", KILN_BAD_DTYPE, "out_dtype is e4m3"},
    {DENSE "window=3", KILN_BAD_PARAMETER, "window is 3, which needs causal=1"},
    {DENSE "softcap=-1", KILN_BAD_PARAMETER, "softcap is \"-1\""},
    {DENSE "softcap=1e-9", KILN_BAD_PARAMETER, "softcap is 1e-09 but must be 0, or at least 1e-06"},
    {DENSE "scale=nan", KILN_BAD_PARAMETER, "scale is \"nan\""},
    {FP8 "k_zero=c64[1,1,1,1]", KILN_BAD_DTYPE, "k_zero is c64 but must be"},
    {FP8 "k_scale=f32[1,1,2,1]", KILN_BAD_SHAPE, "k_block is 0,0"},
    {FP8 "v_zero=f32[2,4,1,1]", KILN_BAD_SHAPE, "v_zero is [2, 4, 1, 1] but must be [2, 5, 1, 1]"},
    {"attention q=f16[1,1,4097,8] k=f16[1,1,1,8] v=f16[1,1,1,8]", KILN_LIMIT_EXCEEDED,
     "4097 heads are over the limit of 4096"},
    {"attention q=f16[65537,1,1,8] k=f16[65537,1,1,8] v=f16[65537,1,1,8]", KILN_LIMIT_EXCEEDED,
     "65537 sequences"},
    {"attention q=f16[1,1,1,8] k=f16[1,67108865,1,8] v=f16[1,67108865,1,8]", KILN_LIMIT_EXCEEDED,
     "67108865 keys"},
    {"attention q=f16[2,1048576,513,8] k=f16[2,1,1,8] v=f16[2,1,1,8]", KILN_LIMIT_EXCEEDED,
     "1075838976 rows"},
    {"attention q=f16[1,3,1,8]@64 k=f16[1,3,1,8] v=f16[1,3,1,8] out=f16[1,3,1,8]@64", KILN_OVERLAP,
     "overlaps q"},
    {"gated_attention " Q KV "gate=f16[2,3,8,64]", KILN_BAD_SHAPE, "head sizes 32 and 64 differ"},
    {"gated_attention " Q KV "gate=f16[2,3,1,32]", KILN_BAD_SHAPE, "sizes 8 and 1 differ"},
    {CACHES "block_table=i32[3,4] q_offsets=i32[3] kv_lens=i32[3]", KILN_BAD_SHAPE, "B + 1 = 4 entries"},
    {CACHES "block_table=i32[3,4] q_offsets=i32[4] kv_lens=i32[2]", KILN_BAD_SHAPE,
     "batch sizes 3 and 2 differ"},
    {CACHES "block_table=u8[3,4] q_offsets=i32[4] kv_lens=i32[3]", KILN_BAD_DTYPE, "block_table is u8"},
    {CACHES "block_table=i32[0,4] q_offsets=i32[1] kv_lens=i32[0]", KILN_BAD_SHAPE,
     "queries but no sequence"},
    {CACHES "block_table=i32[1,4194305] q_offsets=i32[2] kv_lens=i32[1]", KILN_LIMIT_EXCEEDED,
     "67108880 slots in a row"},
    {PAGED "mask=f16[7,16]", KILN_BAD_SHAPE, "the scores' [8, 7, 64]"},
    {SPARSE "block_indices=i32[2,8,1,1]", KILN_BAD_PARAMETER, "parameter block is missing"},
    {SPARSE "block=2 block_indices=i32[2,8,1,6]", KILN_BAD_SHAPE, "which need [2, 8, 2, 6]"},
    {SPARSE "block=2 block_indices=i32[2,2,2,6]", KILN_BAD_SHAPE, "which need [2, 8, 2, 6]"},
    {SPARSE "block=4 block_indices=i32[1,1,1,65537]", KILN_LIMIT_EXCEEDED, "65537 entries in a list"},
    {MLA "c=f16[2,5,256]", KILN_BAD_SHAPE, "latent sizes 256 and 512 differ"},
    {MLA "c=f16[3,5,512]", KILN_BAD_SHAPE, "batch sizes 2 and 3 differ"},
    {MLA "c=f16[9,16,512] block_table=i32[3,4] kv_lens=i32[3]", KILN_BAD_SHAPE, "batch sizes 2 and 3 differ"},
    {MLA "c=f16[2,5,512] kv_lens=i32[2]", KILN_BAD_OPERAND,
     "operand block_table is missing, which kv_lens needs"},
    {MLA "c=e4m3[2,6,512] c_scale=f32[2,2,1] c_block=2,0", KILN_BAD_SHAPE,
     "c_scale is [2, 2, 1] but must be [2, 3, 1]"},
    {"mla_decode " Q "c=f16[2,5,8] w_uk=f16[8,64] w_uv=f16[8,64]", KILN_BAD_SHAPE,
     "it needs H * D = 512 columns"},
    {"mla_decode " Q "c=f16[2,5,8] w_uk=f16[8,512] w_uv=f16[8,63]", KILN_BAD_SHAPE,
     "do not divide among 8 heads"},
    {"mla_decode_fused q=f16[64,1,8,64] " UP "x=f16[64,67108864,0] w_dkv=f16[0,512]", KILN_BAD_SHAPE,
     "x @ w_dkv: shape [64, 67108864, 512]"},
    {"mla_decode_fused " Q UP "x=f16[2,5,100] w_dkv=f16[101,512]", KILN_BAD_SHAPE,
     "inner sizes 100 and 101 differ"},
};

START_TEST(invalid_calls_are_refused_with_their_numbers) {
    struct call call;
    struct error error;
    assert_error(checked_call(INVALID[_i].words, &call, &error), &error, INVALID[_i].status,
                 INVALID[_i].message);
}
END_TEST

static struct op_cost cost_of(const char *words) {
    struct call call;
    struct error error;
    ck_assert_msg(checked_call(words, &call, &error), "%s", error.message);
    return call.op->cost(&call);
}

START_TEST(cost_counts_what_a_call_can_reach) {
    ck_assert_double_eq(cost_of(DENSE).flops, 2 * 48 * 5 * (64 + 32));
    ck_assert_double_eq(cost_of(DENSE).bytes, 2 * (48 + 20) * (64 + 32));
    ck_assert_double_eq(cost_of(DENSE "causal=1").flops, 2 * 48 * 4 * (64 + 32));
    ck_assert_double_eq(cost_of(SPARSE "block=2 block_indices=i32[1,1,2,1]").flops, 2 * 48 * 2 * (64 + 32));
    ck_assert_double_eq(cost_of(PAGED).flops, 2 * 56 * 64 * 128);
    ck_assert_double_eq(cost_of(PAGED "window=10").flops, 2 * 56 * 10 * 128);
    ck_assert_double_eq(cost_of(MLA ROPE "c=f16[2,5,512]").flops,
                        2 * 48 * (5 * (576 + 512) + 512 * (64 + 32)));
    /* Scores of no columns are still work. */
    ck_assert_double_gt(
        cost_of("attention q=f16[1,9,1,0] k=f16[1,9,1,0] v=f16[1,9,1,0] lse=f32[1,1,9]").flops, 81);
    struct op_cost of_pool =
        cost_of("paged_attention q=f16[1,1,8] k_cache=f16[1000000,16,1,8] v_cache=f16[1000000,16,1,8] "
                "block_table=i32[1,2] q_offsets=i32[2] kv_lens=i32[1]");
    ck_assert_double_eq(of_pool.bytes, 2 * 32 * 16 + 2 * 16 + 5 * 4);
}
END_TEST

struct steps {
    struct planner planner;
    struct plan plan;
    struct gemm_problem products[3];
    struct attention_problem attention;
    int product_count;
};

static bool record(struct planner *planner, const struct family *family, const void *problem,
                   struct error *error) {
    struct steps *steps = (struct steps *)planner;
    (void)error;
    if (family == &attention_family)
        steps->attention = *(const struct attention_problem *)problem;
    else
        steps->products[steps->product_count++] = *(const struct gemm_problem *)problem;
    return true;
}

static void lower(const char *words, struct steps *steps) {
    struct call call;
    struct error error;
    *steps = (struct steps){.planner = {.solve = record, .plan = &steps->plan}};
    ck_assert_msg(checked_call(words, &call, &error) && call.op->lower(&call, &steps->planner, &error), "%s",
                  error.message);
}

START_TEST(latent_attention_reads_its_weights_and_cache_in_place) {
    struct steps steps;
    lower("mla_decode " Q ROPE "w_uk=f16[512,512]@1048576! w_uv=f16[512,256]@2097152! c=f16[2,5,512]@4096",
          &steps);
    const struct gemm_problem *absorb = &steps.products[0], *expand = &steps.products[1];
    ck_assert_int_eq(steps.product_count, 2);
    ck_assert(absorb->batch == 8 && absorb->m == 6 && absorb->n == 512 && absorb->k == 64);
    ck_assert(absorb->b.address == 1048576 && absorb->b.row_stride == 1 && absorb->b.is_weights);
    ck_assert(expand->batch == 8 && expand->m == 6 && expand->n == 32 && expand->k == 512);
    ck_assert(expand->b.address == 2097152 && expand->b.col_stride == 1 && expand->b.is_weights);
    ck_assert(gemm_rows(absorb) == 6 && gemm_rows(expand) == 6);
    ck_assert(steps.attention.k.values.address == 4096 && steps.attention.v.values.address == 4096);
    ck_assert(steps.attention.kv_heads == 1 && steps.attention.qk_size == 512 &&
              steps.attention.rope_size == 64);
    ck_assert_float_eq(steps.attention.scale, (float)(1 / sqrt(64 + 64)));
    ck_assert_uint_eq(steps.plan.scratch_size, UINT64_C(2) * 48 * 512 * 2);
}
END_TEST

static const struct {
    const char *words;
    int64_t keys[FAMILY_MAX_KEYS];
} KEYS[] = {
    {DENSE "causal=1 window=4", {0, 0, 64, 32, 4, 12, 2, 3, 5, 4, 0, 0}},
    {FP8, {0, 1, 64, 32, 4, 12, 2, 3, 5, 0, 0, 0}},
    {PAGED, {1, 0, 64, 64, 4, 12, 3, 3, 64, 0, 1, 16}},
    {SPARSE "block=2 block_indices=i32[1,8,2,6]", {0, 0, 64, 32, 4, 12, 2, 3, 5, 0, 2, 2}},
    {MLA ROPE "c=f16[2,5,512]", {0, 0, 576, 512, 8, 24, 2, 3, 5, 0, 0, 0}},
};

START_TEST(table_keys_describe_the_problem) {
    struct steps steps;
    int64_t values[FAMILY_MAX_KEYS];
    lower(KEYS[_i].words, &steps);
    attention_family.key_values(&steps.attention, values);
    for (int i = 0; i < attention_family.key_count; i++)
        ck_assert_msg(values[i] == KEYS[_i].keys[i], "%s is %d", attention_family.keys[i].name,
                      (int)values[i]);
}
END_TEST

void add_attention_tests(TCase *tests) {
    tcase_add_loop_test(tests, valid_calls_have_their_shapes, 0, COUNT(VALID));
    tcase_add_loop_test(tests, invalid_calls_are_refused_with_their_numbers, 0, COUNT(INVALID));
    tcase_add_test(tests, cost_counts_what_a_call_can_reach);
    tcase_add_test(tests, latent_attention_reads_its_weights_and_cache_in_place);
    tcase_add_loop_test(tests, table_keys_describe_the_problem, 0, COUNT(KEYS));
}
