#include <string.h>

#include "kernels/measure/cell.h"
#include "protocol/values.h"
#include "tests/fuzz/mutation.h"
#include "tests/fuzz/promises.h"
#include "tests/fuzz/seeds.h"

enum {
    MOST_PARAMS = 4
};

/* Each list ends before its first entry with no name. */
struct seed {
    const char *op;
    const char *names[OP_MAX_OPERANDS + 1];
    kiln_tensor views[OP_MAX_OPERANDS];
    kiln_param params[MOST_PARAMS + 1];
};

static const struct seed ODD_VIEWS[] = {
    {"gemm",
     {"a", "b", "out", "c", "bias"},
     {{1, 0, KILN_F32, 3, {2, 4, 6}, {24, 6, 1}},
      {4, 256, KILN_F32, 2, {6, 8}, {1, 6}},
      {1, 512, KILN_F32, 3, {2, 4, 8}, {64, 16, 2}},
      {1, 512, KILN_F32, 3, {2, 4, 8}, {64, 16, 2}},
      {1, 516, KILN_F32, 1, {8}, {2}}},
     {{"beta", KILN_VALUE_COMPLEX, 0, {.parts = {0.5, 0}}}}},
    {"linear",
     {"x", "w", "out"},
     {{2, 126, KILN_BF16, 1, {64}, {-1}},
      {4, 0, KILN_BF16, 2, {512, 64}, {64, 1}},
      {3, 0, KILN_BF16, 1, {512}, {1}}},
     {{"act", KILN_VALUE_TEXT, 0, {.text = "gelu"}}}},
    {"batched_gemm",
     {"a", "b", "out"},
     {{1, 0, KILN_F16, 2, {3, 0}, {0, 0}},
      {2, 0, KILN_F16, 2, {0, 3}, {3, 1}},
      {3, 65518, KILN_F16, 2, {3, 3}, {3, 1}}},
     {{"split_k", KILN_VALUE_INT, 0, {.integer = 2}}}},
    {"gemm_quant",
     {"a", "b", "out", "a_scale", "b_zero"},
     {{1, 0, KILN_E4M3, 3, {2, 3, 9}, {64, 16, 1}},
      {4, 0, KILN_U4, 2, {5, 9}, {9, 1}},
      {2, 0, KILN_F32, 3, {2, 3, 5}, {5, 10, 1}},
      {3, 0, KILN_F32, 3, {2, 2, 3}, {6, 3, 1}},
      {4, 64, KILN_U8, 2, {1, 1}, {1, 1}}},
     {{"a_block", KILN_VALUE_TEXT, 0, {.text = "2,4"}}}},
    {"grouped_gemm",
     {"a", "b", "out", "offsets", "sizes"},
     {{1, 0, KILN_F32, 2, {6, 8}, {0, 1}},
      {4, 0, KILN_I4, 3, {3, 5, 8}, {0, 8, 1}},
      {2, 0, KILN_F32, 2, {6, 5}, {5, 1}},
      {3, 0, KILN_I32, 1, {4}, {1}},
      {3, 64, KILN_I64, 2, {3, 2}, {2, 1}}},
     {{"b_block", KILN_VALUE_TEXT, 0, {.text = "1,0"}}}},
    {"moe",
     {"x", "router_logits", "w_gate_up", "w_down", "out"},
     {{1, 0, KILN_BF16, 2, {2, 8}, {8, 1}},
      {3, 0, KILN_F32, 2, {2, 3}, {3, 1}},
      {4, 0, KILN_E4M3, 3, {3, 4, 8}, {32, 8, 1}},
      {4, 256, KILN_E2M1, 3, {3, 8, 2}, {16, 2, 1}},
      {2, 0, KILN_BF16, 2, {2, 8}, {8, 1}}},
     {{"top_k", KILN_VALUE_INT, 0, {.integer = 2}}}},
    {"gemm_quant",
     {"a", "b", "out"},
     {{1, 0, KILN_F32, 2, {2, 256}, {256, 1}},
      {4, 16, KILN_Q4_K, 2, {3, 256}, {512, 1}},
      {2, 0, KILN_F32, 2, {2, 3}, {3, 1}}},
     {{"act", KILN_VALUE_TEXT, 0, {.text = "relu"}}}},
    {"embedding",
     {"weight", "ids", "out"},
     {{1, 65451, KILN_MXFP4, 2, {3, 32}, {64, 1}},
      {3, 0, KILN_I32, 1, {2}, {1}},
      {1, 0, KILN_F16, 2, {2, 32}, {32, 1}}},
     {{"out_dtype", KILN_VALUE_TEXT, 0, {.text = "f16"}}}},
    {"quantize",
     {"x", "q", "scale", "zero"},
     {{1, 0, KILN_F16, 3, {2, 3, 5}, {15, 5, 1}},
      {2, 0, KILN_U4, 3, {2, 3, 5}, {15, 5, 1}},
      {3, 0, KILN_F16, 3, {2, 3, 2}, {6, 2, 1}},
      {3, 64, KILN_U8, 3, {2, 3, 2}, {6, 2, 1}}},
     {{"block", KILN_VALUE_TEXT, 0, {.text = "1,4"}}}},
};

static const char *const CELLS[] = {
    "gemm a=3x5@c64 b=4x5 trans_b=c",
    "gated_linear x=3x16 w=8x16",
    "qkv_projection x=2x16 w=16x12 bias=12 q_size=4",
    "einsum a=2x3x4 b=2x4x5 spec=bik,bkj->bji",
    "gemm_multi a0=3x8 a1=8 b0=8x5 d0=3x5 d_ops=add",
    "expert_gemm a=2x1x32 b=3x4x32 ids=2x2@i32",
    "dequantize q=4x32@i8 scale=2x2@f32 block=2,16",
    "attention q=1x3x2x32 k=1x5x1x32 v=1x5x1x32 causal=1 mask=1x1x3x5 sinks=2 lse=1x2x3@f32",
    "gated_attention q=1x2x2x32@f16 k=1x3x2x32 v=1x3x2x32 gate=1x2x2x32",
    "block_sparse_attention q=1x16x1x32 k=1x16x1x32 v=1x16x1x32 block_indices=1x1x1x1@i32 block=16",
    ("paged_attention q=0x2x32 k_cache=2x16x1x32 v_cache=2x16x1x32 block_table=2x2@i32 q_offsets=3@i32 "
     "kv_lens=2@i32"),
    "mla_decode q=1x1x2x16 c=1x5x32 w_uk=32x32 w_uv=32x32 q_rope=1x1x2x8 k_rope=1x5x8",
    "kv_append k=3x1x32 v=3x1x32 slots=3@i32 k_cache=2x16x1x32 v_cache=2x16x1x32",
    "delta_rule q=1x3x1x32 k=1x3x1x32 v=1x3x1x16 beta=1x3x1 state=1x1x32x16@f32 state_out=1x1x32x16@f32",
    "rms_norm x=3x20 weight=20 residual=3x20 sum=3x20",
    "layer_norm x=3x20@f32 weight=20 bias=20",
    "softmax x=3x20 dim=0",
    "top_k x=3x20 k=5 indices=3x5@i64",
    "sample logits=2x50 temperature=2@f32 top_p=2@f32 seeds=2@i64",
    "rope x=3x2x16 positions=3@i32",
    "gather x=3x9 ids=3x4@i32",
    "scatter x=3x4 ids=3x4@i32 out=3x9",
    "pow a=3x20 b=20",
    "where condition=3x20@u8 a=3x20@f16 b=20@f16",
    "fill out=3x20 value=2.5",
};
_Static_assert(COUNT(ODD_VIEWS) + COUNT(CELLS) == JOB_SEEDS, "seeds.h counts them");

/* The parameters point into `words`. */
static void take_params(const struct op *op, char *words, kiln_param *params) {
    for (char *word; (word = strsep(&words, " "));) {
        const char *name = strsep(&word, "=");
        if (word && op_operand_index(op, name) < 0)
            *params++ = (kiln_param){name, KILN_VALUE_TEXT, 0, {.text = word}};
    }
}

/* Its outputs lie in buffer 2. Its inputs lie in buffer 3, which no such seed writes, so their indices stay
 * 0. */
static void take_cell(const char *text, char *words, struct seed *seed) {
    struct cell cell;
    struct error error;
    require_success(cell_parse(text, &cell, &error));
    const struct op *op = cell.call.op;
    seed->op = op->name;
    take_params(op, memcpy(words, text, strlen(text) + 1), seed->params);
    for (int i = 0, count = 0; i < op->operand_count; i++) {
        const struct tensor *tensor = &cell.call.operands[i];
        if (!tensor_present(tensor))
            continue;
        kiln_tensor *view = &seed->views[count];
        seed->names[count++] = op->operands[i].name;
        *view = (kiln_tensor){op->operands[i].is_output ? 2 : 3, 1024 + tensor->address, tensor->dtype,
                              .rank = (uint32_t)tensor->rank};
        memcpy(view->shape, tensor->shape, sizeof view->shape);
        memcpy(view->strides, tensor->strides, sizeof view->strides);
    }
}

static const struct seed *seed_numbered(int number) {
    static struct seed from_cells[COUNT(CELLS)];
    static char words[COUNT(CELLS)][256];
    if (number < COUNT(ODD_VIEWS))
        return &ODD_VIEWS[number];
    number -= COUNT(ODD_VIEWS);
    if (!from_cells[number].op)
        take_cell(CELLS[number], words[number], &from_cells[number]);
    return &from_cells[number];
}

void put_job_seed(struct writer *writer, const char *key, int number, int64_t distortions, uint64_t id_base) {
    struct seed seed = *seed_numbered(number);
    struct error never;
    size_t operands = 0, params = 0;
    while (seed.names[operands])
        operands++;
    while (seed.params[params].name)
        params++;
    while (distortions-- > 0)
        distort(&seed.views[between(0, (int64_t)operands - 1)]);
    put_map(writer, key, 3);
    put_text(writer, "op", seed.op);
    put_map(writer, "operands", operands);
    for (size_t i = 0; i < operands; i++) {
        seed.views[i].buffer += id_base;
        put_view(writer, seed.names[i], &seed.views[i], &never);
    }
    put_map(writer, "params", params);
    for (size_t i = 0; i < params; i++)
        put_param(writer, &seed.params[i], &never);
}
