/* The specimens of dense and quantized products, and of the conversions. */
#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "kernels/ops/moe.h"
#include "kernels/ops/product.h"
#include "kernels/ops/specimen.h"

enum {
    ROWS = 4,
    COLUMNS = 8
};

static void slice_result(struct call *call, int back, struct window window) {
    slice_axis(call, operand_named(call, "out"), back, window);
    slice_axis(call, operand_named(call, "bias"), back, window);
    slice_axis(call, operand_named(call, "c"), back, window);
}

/* All but the columns. */
static void slice_rows(struct call *call, struct slicer *slicer, const struct product *product) {
    const struct tensor *a = product->a.tensor, *b = product->b.tensor;
    int back = 1 + (b->rank > 1);
    if (a->rank > 1) {
        struct window rows = slicer_pick(slicer, size_from_end(product->out, back), ROWS, 1);
        slice_axis(call, a, product->a.transposed ? 1 : 2, rows);
        slice_result(call, back++, rows);
    }
    for (int batch = 3; batch <= larger(a->rank, b->rank); batch++) {
        struct window one = slicer_pick(slicer, size_from_end(product->out, back), 1, 1);
        slice_axis(call, a, batch, one);
        slice_axis(call, b, batch, one);
        slice_result(call, back++, one);
    }
}

static void slice_product(struct call *call, struct slicer *slicer) {
    struct product product = product_read(call);
    slice_rows(call, slicer, &product);
    if (product.b.tensor->rank == 1)
        return;
    struct window columns = slicer_pick(slicer, size_from_end(product.out, 1), COLUMNS, 1);
    slice_axis(call, product.b.tensor, product.b.transposed ? 2 : 1, columns);
    slice_result(call, 1, columns);
}

const struct specimen GEMM_SPECIMEN = {.weights = "b bias", .slice = slice_product};
const struct specimen LINEAR_SPECIMEN = {.weights = "w bias", .slice = slice_product};

/* slice_axis for places that lie `step` apart. */
static void slice_apart(struct call *call, const struct tensor *operand, int back, struct window window,
                        int64_t step) {
    slice_axis(call, operand, back, window);
    if (operand->rank >= back)
        call->operands[operand - call->operands].strides[operand->rank - back] *= step;
}

/* One column, since a view cannot step from several of the gate's rows to up's. */
static void slice_gated(struct call *call, struct slicer *slicer) {
    struct product product = product_read(call);
    int64_t half = product.b.tensor->shape[0] / 2;
    struct window column = slicer_pick(slicer, half, 1, 1);
    slice_rows(call, slicer, &product);
    slice_result(call, 1, column);
    slice_apart(call, product.b.tensor, 2, (struct window){column.first, 2}, half);
}

const struct specimen GATED_LINEAR_SPECIMEN = {.weights = "w", .slice = slice_gated};

/* One column of each output, which lie evenly apart in w. */
static void slice_qkv(struct call *call, struct slicer *slicer) {
    struct product product = product_read(call);
    const struct tensor *outputs = operand_named(call, "q");
    int64_t q = size_from_end(&outputs[0], 1), kv = size_from_end(&outputs[1], 1);
    int64_t column = larger(q - kv, 0) + slicer_pick(slicer, smaller(q, kv), 1, 1).first;
    for (int back = 2; back <= outputs->rank; back++) {
        struct window rows = slicer_pick(slicer, size_from_end(outputs, back), back == 2 ? ROWS : 1, 1);
        slice_axis(call, product.a.tensor, back, rows);
        slice_axis(call, product.bias, back, rows);
        for (int part = 0; part < 3; part++)
            slice_axis(call, &outputs[part], back, rows);
    }
    for (int part = 0; part < 3; part++)
        slice_axis(call, &outputs[part], 1, (struct window){part ? column + kv - q : column, 1});
    slice_apart(call, product.b.tensor, product.b.transposed ? 2 : 1, (struct window){column, 3}, kv);
    slice_apart(call, product.bias, 1, (struct window){column, 3}, kv);
    for (int i = 0; i < call->op->param_count; i++) /* the sizes become thirds */
        if (call->op->params[i].type == PARAM_INT)
            call->params[i].integer = 0;
}

const struct specimen QKV_SPECIMEN = {.weights = "w bias", .slice = slice_qkv};

static void slice_terms(struct call *call, struct slicer *slicer) {
    const struct tensor *out = operand_named(call, "out");
    struct window rows = slicer_pick(slicer, out->shape[0], ROWS, 1);
    struct window columns = slicer_pick(slicer, out->shape[1], COLUMNS, 1);
    for (int i = 0; i < call->op->operand_count; i++) {
        char side = call->op->operands[i].name[0];
        if (side != 'b')
            slice_axis(call, &call->operands[i], 2, rows);
        if (side != 'a')
            slice_axis(call, &call->operands[i], 1, columns);
    }
}

const struct specimen GEMM_MULTI_SPECIMEN = {.weights = "b0 b1 b2 b3", .slice = slice_terms};

/* Rows of a scaled factor, which are the axis `back` of the result. */
static void slice_factor(struct call *call, struct slicer *slicer, const char *name, int most, int back) {
    struct scaled factor = scaled_named(call, name);
    struct window rows =
        slicer_pick(slicer, size_from_end(factor.values, 2), most, scaled_block_rows(&factor));
    slice_scaled(call, &factor, 2, rows);
    slice_result(call, back, rows);
}

static void slice_quantized(struct call *call, struct slicer *slicer) {
    struct scaled a = scaled_named(call, "a");
    slice_factor(call, slicer, "a", ROWS, 2);
    slice_factor(call, slicer, "b", COLUMNS, 1);
    for (int back = 3; back <= a.values->rank; back++) {
        struct window one = slicer_pick(slicer, size_from_end(a.values, back), 1, 1);
        slice_scaled(call, &a, back, one);
        slice_result(call, back, one);
    }
}

const struct specimen GEMM_QUANT_SPECIMEN = {.weights = "b bias", .slice = slice_quantized};

static void arrange_groups(const struct call *call, uint32_t given) {
    const struct tensor *offsets = operand_named(call, "offsets"), *sizes = operand_named(call, "sizes");
    if (!call_marks(call, given, offsets))
        index_divide(offsets, operand_named(call, "a")->shape[0]);
    for (int64_t i = 0; tensor_present(sizes) && i < tensor_elements(sizes); i++)
        index_set(sizes, i, operand_named(call, "b")->shape[1 + i % 2]);
}

static struct op_cost cost_of_groups(const struct call *call) {
    const struct tensor *offsets = operand_named(call, "offsets");
    struct scaled a = scaled_named(call, "a"), b = scaled_named(call, "b");
    int64_t groups = b.values->shape[0], used = 0;
    for (int64_t group = 0; group < groups; group++)
        used += index_get(offsets, group) != index_get(offsets, group + 1);
    return (struct op_cost){call->op->cost(call).flops,
                            scaled_bytes(&a) + stored_bytes(operand_named(call, "out")) +
                                scaled_bytes(&b) * (double)used / (double)larger(groups, 1)};
}

static void slice_groups(struct call *call, struct slicer *slicer) {
    const struct tensor *offsets = operand_named(call, "offsets"), *sizes = operand_named(call, "sizes");
    struct scaled a = scaled_named(call, "a"), b = scaled_named(call, "b");
    int64_t group, block = scaled_block_rows(&a);
    struct window rows = slicer_pick_group(slicer, offsets, ROWS, 1, &group);
    rows.first += index_get(offsets, group);
    if (block > 1)
        rows.count = smaller(rows.count, block - rows.first % block);
    slice_scaled(call, &a, 2, rows);
    slice_result(call, 2, rows);
    slice_scaled(call, &b, 3, (struct window){group, 1});
    slice_axis(call, sizes, 2, (struct window){group, 1});
    slice_set_list(call, slicer, offsets, 2, (const int64_t[]){0, rows.count});
    if (!tensor_present(sizes))
        slice_factor(call, slicer, "b", COLUMNS, 1);
}

const struct specimen GROUPED_SPECIMEN = {
    .weights = "b", .arrange = arrange_groups, .cost = cost_of_groups, .slice = slice_groups};

static struct op_cost cost_of_experts(const struct call *call) {
    struct moe moe = moe_of(call);
    double share = (double)moe_experts_used(&moe) / moe.experts;
    return (struct op_cost){call->op->cost(call).flops,
                            scaled_bytes(&moe.x) + stored_bytes(moe.logits) + stored_bytes(moe.out) +
                                share * (scaled_bytes(&moe.gate_up) + scaled_bytes(&moe.down))};
}

/* A token's result needs the whole of its experts. */
static void slice_token(struct call *call, struct slicer *slicer) {
    struct moe moe = moe_of(call);
    struct window token = slicer_pick(slicer, moe.tokens, 1, 1);
    slice_scaled(call, &moe.x, 2, token);
    slice_axis(call, moe.logits, 2, token);
    slice_axis(call, moe.out, 2, token);
}

const struct specimen MOE_SPECIMEN = {
    .weights = "w_gate_up w_down", .cost = cost_of_experts, .slice = slice_token};

/* A token's experts differ, and the tokens' choices overlap as if by chance. */
static void arrange_ids(const struct call *call, uint32_t given) {
    (void)given;
    const struct tensor *ids = operand_named(call, "ids");
    int64_t experts = operand_named(call, "b")->shape[0];
    uint64_t random_state = 0;
    for (int64_t token = 0; token < ids->shape[0]; token++)
        for (int64_t i = 0, first = random_between(&random_state, 0, experts - 1); i < ids->shape[1]; i++)
            index_set(ids, token * ids->shape[1] + i, index_jumbled(first + i, experts));
}

static struct op_cost cost_of_ids(const struct call *call) {
    const struct tensor *ids = operand_named(call, "ids");
    struct scaled b = scaled_named(call, "b");
    bool is_used[MOE_MAX_EXPERTS] = {0};
    double used = 0;
    for (int64_t i = 0; i < tensor_elements(ids); i++) {
        used += !is_used[index_get(ids, i)];
        is_used[index_get(ids, i)] = true;
    }
    return (struct op_cost){call->op->cost(call).flops,
                            stored_bytes(operand_named(call, "a")) +
                                stored_bytes(operand_named(call, "out")) +
                                scaled_bytes(&b) * used / (double)b.values->shape[0]};
}

static void slice_pair(struct call *call, struct slicer *slicer) {
    const struct tensor *ids = operand_named(call, "ids");
    for (int back = 1; back <= 2; back++) {
        struct window one = slicer_pick(slicer, size_from_end(ids, back), 1, 1);
        slice_axis(call, ids, back, one);
        slice_axis(call, operand_named(call, "a"), back + 1, one);
        slice_result(call, back + 1, one);
    }
    slice_factor(call, slicer, "b", COLUMNS, 1);
}

const struct specimen EXPERT_GEMM_SPECIMEN = {
    .weights = "b", .arrange = arrange_ids, .cost = cost_of_ids, .slice = slice_pair};

/* A row of blocks. */
static void slice_blocks(struct call *call, struct slicer *slicer) {
    struct scaled codes = scaled_named(call, "q");
    bool has_blocks = tensor_present(codes.scale);
    for (int back = 2; back <= codes.values->rank; back++) {
        int64_t size = size_from_end(codes.values, back);
        int64_t block = back == 2 && has_blocks ? scaled_block_rows(&codes) : 1;
        struct window rows = slicer_pick(slicer, size, block, block);
        slice_scaled(call, &codes, back, rows);
        slice_axis(call, operand_named(call, "x"), back, rows);
        slice_result(call, back, rows);
    }
}

const struct specimen CONVERT_SPECIMEN = {.slice = slice_blocks};
