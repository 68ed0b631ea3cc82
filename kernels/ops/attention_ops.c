/* The operands and parameters of the attention ops. */
#include "kernels/ops/attention.h"
#include "kernels/ops/specimen.h"

#include <float.h>

/* clang-format off */
#define QUERIES(shape) {"q", shape, .summary = "queries: f16 or bf16, or f32 that is rounded to them"}

#define DENSE_OPERANDS \
    QUERIES("[B, Sq, H, D]"), \
    {"k", "[B, Sk, Hkv, D]", .summary = "keys: f16 or bf16 as q is, or quantized"}, \
    {"v", "[B, Sk, Hkv, Dv]", .summary = "values: likewise"}

#define SCALE_OPERANDS(cache) \
    {cache "_scale", "one for each block", "scales " cache, .optional = true}, \
    {cache "_zero", "as " cache "_scale", "subtracted from " cache " first", .optional = true}

#define ROPE_OPERANDS(q_shape, k_shape) \
    {"q_rope", q_shape, "further columns of the queries, already rotated", .optional = true}, \
    {"k_rope", k_shape, "those of the keys, in q's dtype", .optional = true}

#define SCORE_OPERANDS(mask_shape) \
    {"mask", "broadcasts to " mask_shape, "added to the scores; -inf hides a key", .optional = true}, \
    {"sinks", "[H]", "logits that join the denominator only", .optional = true}, \
    {"alibi_slopes", "[H]", "what a score loses for each token of distance", .optional = true}

#define OUTPUTS(out_shape, lse_shape) \
    {"out", out_shape, "the result", .is_output = true}, \
    {"lse", lse_shape, "f32: the natural log of the denominator", .is_output = true, .optional = true}

#define BATCH_OPERANDS SCORE_OPERANDS("[B, H, Sq, Sk]"), OUTPUTS("[B, Sq, H, Dv]", "[B, H, Sq]")

#define UP_PROJECTIONS \
    {"w_uk", "[L, H * D]", .summary = "K = c @ w_uk; q's dtype"}, \
    {"w_uv", "[L, H * Dv]", .summary = "V = c @ w_uv; q's dtype"}

#define SHARED_PARAMS(causal) \
    {"scale", "of the scores; by default 1 / sqrt(D + R)", PARAM_REAL, .least = -FLT_MAX, .most = FLT_MAX}, \
    {"causal", "1 hides the keys after a query's position", PARAM_INT, causal, .max = 1}, \
    {"window", "a query sees only this many keys, its own included; 0 for all", PARAM_INT, "0", .max = INT32_MAX}, \
    {"softcap", "c turns a score s into c * tanh(s / c); 0 for no cap", PARAM_REAL, "0", .most = 1e6}, \
    {"out_dtype", "f16, bf16 or f32; by default that of out, or else of q", PARAM_DTYPE, .fallback = NULL}

#define BLOCK_PARAM(cache, rows) \
    {cache "_block", rows " and columns that share a scale; 0 for all", PARAM_PAIR, "0,0", .max = TENSOR_MAX_DIM}

#define DENSE_PARAMS SHARED_PARAMS("0"), BLOCK_PARAM("k", "heads"), BLOCK_PARAM("v", "heads")

#define ATTENTION_OP(operand_list, param_list, keys, values) \
    .operands = (operand_list), \
    .operand_count = sizeof(operand_list) / sizeof *(operand_list), \
    .params = (param_list), \
    .param_count = sizeof(param_list) / sizeof *(param_list), \
    .detail = &(const struct attention_sources){{keys, keys "_"}, {values, values "_"}}, \
    .main_family = &attention_family, \
    .specimen = &ATTENTION_SPECIMEN, \
    .infer = attention_infer, \
    .cost = attention_cost, \
    .reference = attention_reference
/* clang-format on */

static const struct param_spec PLAIN_PARAMS[] = {DENSE_PARAMS};

static const struct operand_spec PLAIN_OPERANDS[] = {
    DENSE_OPERANDS,      SCALE_OPERANDS("k"),
    SCALE_OPERANDS("v"), ROPE_OPERANDS("[B, Sq, H, R]", "[B, Sk, Hkv, R]"),
    BATCH_OPERANDS,
};

const struct op attention_op = {
    .name = "attention",
    .summary = "softmax(scale * q @ k.T + mask) @ v for each head; head h reads KV head h / (H / Hkv)",
    ATTENTION_OP(PLAIN_OPERANDS, PLAIN_PARAMS, "k", "v"),
    .lower = attention_lower,
};

static const struct operand_spec PAGED_OPERANDS[] = {
    QUERIES("[T, H, D]"),
    {"k_cache", "[pages, page, Hkv, D]", .summary = "keys: f16 or bf16 as q is, or quantized"},
    {"v_cache", "[pages, page, Hkv, Dv]", .summary = "values: likewise"},
    {"block_table", "[B, max_pages]", .summary = "i32 or i64: each sequence's pages, in order"},
    {"q_offsets", "[B + 1]", .summary = "i32 or i64: where each sequence starts in q, from 0 to T"},
    {"kv_lens", "[B]", .summary = "i32 or i64: each sequence's keys, the new ones included"},
    SCALE_OPERANDS("k_cache"),
    SCALE_OPERANDS("v_cache"),
    ROPE_OPERANDS("[T, H, R]", "[pages, page, Hkv, R]"),
    SCORE_OPERANDS("[H, T, max_pages * page]"),
    OUTPUTS("[T, H, Dv]", "[H, T]"),
};

static const struct param_spec PAGED_PARAMS[] = {
    SHARED_PARAMS("1"),
    BLOCK_PARAM("k_cache", "heads"),
    BLOCK_PARAM("v_cache", "heads"),
};

const struct op paged_attention_op = {
    .name = "paged_attention",
    .summary = "attention of sequences of any lengths over a paged cache: decode, prefill or a mix",
    ATTENTION_OP(PAGED_OPERANDS, PAGED_PARAMS, "k_cache", "v_cache"),
    .lower = attention_lower,
};

static const struct operand_spec GATED_OPERANDS[] = {
    DENSE_OPERANDS,      {"gate", "[B, Sq, H, Dv]", .summary = "f16, bf16 or f32"},
    SCALE_OPERANDS("k"), SCALE_OPERANDS("v"),
    BATCH_OPERANDS,
};

const struct op gated_attention_op = {
    .name = "gated_attention",
    .summary = "attention(q, k, v) * sigmoid(gate)",
    ATTENTION_OP(GATED_OPERANDS, PLAIN_PARAMS, "k", "v"),
    .lower = attention_lower,
};

static const struct operand_spec SPARSE_OPERANDS[] = {
    DENSE_OPERANDS,
    {"block_indices", "[B or 1, H or 1, q_blocks, n]",
     .summary = "i32 or i64: key blocks, in any order; -1 pads a list"},
    SCALE_OPERANDS("k"),
    SCALE_OPERANDS("v"),
    BATCH_OPERANDS,
};

static const struct param_spec SPARSE_PARAMS[] = {
    {"block", "tokens in a block of queries or keys; required", PARAM_INT, .min = 1,
     .max = ATTENTION_MAX_KEYS},
    DENSE_PARAMS,
};

const struct op block_sparse_attention_op = {
    .name = "block_sparse_attention",
    .summary = "attention in which each block of queries sees only its listed blocks of keys",
    ATTENTION_OP(SPARSE_OPERANDS, SPARSE_PARAMS, "k", "v"),
    .lower = attention_lower,
};

static const struct operand_spec MLA_OPERANDS[] = {
    QUERIES("[B, Sq, H, D]"),
    {"c", "[B, Sk, L] or [pages, page, L]", .summary = "latents: f16 or bf16 as q is, or quantized"},
    UP_PROJECTIONS,
    ROPE_OPERANDS("[B, Sq, H, R]", "[B, Sk, R] or [pages, page, R]"),
    {"block_table", "[B, max_pages]", "i32 or i64: each sequence's pages, when c is paged", .optional = true},
    {"kv_lens", "[B]", "i32 or i64: each sequence's keys, when c is paged", .optional = true},
    SCALE_OPERANDS("c"),
    BATCH_OPERANDS,
};

static const struct param_spec MLA_PARAMS[] = {SHARED_PARAMS("0"), BLOCK_PARAM("c", "tokens")};

const struct op mla_decode_op = {
    .name = "mla_decode",
    .summary = "attention over K = c @ w_uk and V = c @ w_uv, without building either",
    ATTENTION_OP(MLA_OPERANDS, MLA_PARAMS, "c", "c"),
    .lower = mla_lower,
};

static const struct operand_spec FUSED_OPERANDS[] = {
    QUERIES("[B, Sq, H, D]"),
    {"x", "[B, Sk, E]", .summary = "hidden states: q's dtype, or f32"},
    {"w_dkv", "[E, L]", .summary = "c = x @ w_dkv; q's dtype"},
    UP_PROJECTIONS,
    ROPE_OPERANDS("[B, Sq, H, R]", "[B, Sk, R]"),
    BATCH_OPERANDS,
};

static const struct param_spec FUSED_PARAMS[] = {SHARED_PARAMS("0")};

const struct op mla_decode_fused_op = {
    .name = "mla_decode_fused",
    .summary = "mla_decode with c = x @ w_dkv",
    ATTENTION_OP(FUSED_OPERANDS, FUSED_PARAMS, "x", "x"),
    .lower = mla_lower,
};
