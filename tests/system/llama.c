#include "tests/system/llama.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/core/random.h"
#include "protocol/half.h"

enum {
    LAYERS = 2,
    HEADS = 4,
    KV_HEADS = 2,
    HEAD = 16,
    HIDDEN = HEADS * HEAD,
    INNER = 96,
    QKV = (HEADS + 2 * KV_HEADS) * HEAD,
    PAGE_ELEMENTS = LLAMA_PAGE * KV_HEADS * HEAD,
    WEIGHT_ELEMENTS = 1 << 17,
    BALLAST_WIDTH = 2048,
};

struct builder {
    const struct llama *llama;
    struct script script;
    size_t weights_used;
    kiln_tensor frequencies, x;
};

static kiln_buffer *random_buffer(kiln_client *client, enum kind kind, size_t count, uint64_t seed,
                                  float scale) {
    uint16_t *values = malloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = bf16_from_f32(scale * random_value(&seed));
    kiln_buffer *buffer = make_buffer(client, kind, values, count * sizeof *values);
    free(values);
    return buffer;
}

static kiln_tensor next_weights(struct builder *builder, int64_t rows, int64_t columns) {
    kiln_tensor weights =
        kiln_matrix(builder->script.weights, builder->weights_used * 2, KILN_BF16, rows, columns);
    builder->weights_used += (size_t)(rows * columns);
    return weights;
}

static kiln_tensor rows_of(const struct builder *builder, int64_t columns) {
    kiln_tensor tensor;
    assert_ok(kiln_program_temporary(builder->script.program, KILN_BF16, 2,
                                     (const int64_t[]){KILN_ROWS, columns}, &tensor));
    return tensor;
}

static kiln_tensor heads_of(kiln_tensor rows, int64_t first, int64_t count) {
    return (kiln_tensor){rows.buffer, (uint64_t)first * HEAD * 2, KILN_BF16,
                         3,           {KILN_ROWS, count, HEAD},   {rows.strides[0], HEAD, 1}};
}

#define INPUT(llama, field, on_device, dtype, count)                                                         \
    input_at((llama), offsetof(struct llama_inputs, field), (on_device), (dtype), (count))

static kiln_tensor input_at(const struct llama *llama, size_t offset, bool on_device, kiln_dtype dtype,
                            int64_t count) {
    return on_device ? kiln_dense(llama->mirror, offset, dtype, 1, &count)
                     : kiln_dense(llama->shared, offset + (size_t)llama->options.shift * 8, dtype, 1, &count);
}

static kiln_tensor linear(struct builder *builder, kiln_tensor x, int64_t columns) {
    kiln_tensor w = next_weights(builder, columns, x.shape[1]), out = rows_of(builder, columns);
    issue(&builder->script, "linear", "", {"x", &x}, {"w", &w}, {"out", &out});
    return out;
}

static kiln_tensor normed(struct builder *builder) {
    kiln_tensor out = rows_of(builder, HIDDEN);
    issue(&builder->script, "rms_norm", "", {"x", &builder->x}, {"out", &out});
    return out;
}

static void add_to_stream(struct builder *builder, kiln_tensor change) {
    issue(&builder->script, "add", "", {"a", &builder->x}, {"b", &change}, {"out", &builder->x});
}

/* The layers differ in how they write rope. Returns the rows whose first heads are q and k. */
static kiln_tensor turned(struct builder *builder, int layer, kiln_tensor qkv) {
    kiln_tensor positions = INPUT(builder->llama, positions, false, KILN_I32, KILN_ROWS);
    if (layer == 0) {
        kiln_tensor q = heads_of(qkv, 0, HEADS), k = heads_of(qkv, HEADS, KV_HEADS);
        issue(&builder->script, "rope", "theta=500", {"x", &q}, {"positions", &positions}, {"out", &q});
        issue(&builder->script, "rope", "theta=500", {"x", &k}, {"positions", &positions}, {"out", &k});
        return qkv;
    }
    kiln_tensor rows = rows_of(builder, (int64_t)(HEADS + KV_HEADS) * HEAD);
    kiln_tensor x = heads_of(qkv, 0, HEADS + KV_HEADS), out = heads_of(rows, 0, HEADS + KV_HEADS);
    issue(&builder->script, "rope", "interleaved=1 rotary_size=8 scale=1.25", {"x", &x},
          {"positions", &positions}, {"frequencies", &builder->frequencies}, {"out", &out});
    return rows;
}

static kiln_tensor cache_of(const struct llama *llama, int index) {
    const int64_t shape[] = {llama->options.pages, LLAMA_PAGE, KV_HEADS, HEAD};
    return kiln_dense(llama->cache, (size_t)index * (size_t)shape[0] * PAGE_ELEMENTS * 2, KILN_BF16, 4,
                      shape);
}

static void attend(struct builder *builder, int layer) {
    const struct llama *llama = builder->llama;
    kiln_tensor qkv = linear(builder, normed(builder), QKV), qk = turned(builder, layer, qkv);
    kiln_tensor q = heads_of(qk, 0, HEADS), k = heads_of(qk, HEADS, KV_HEADS),
                v = heads_of(qkv, HEADS + KV_HEADS, KV_HEADS);
    kiln_tensor k_cache = cache_of(llama, 2 * layer), v_cache = cache_of(llama, 2 * layer + 1);
    kiln_tensor mixed = rows_of(builder, HIDDEN), out = heads_of(mixed, 0, HEADS);
    kiln_tensor slots = INPUT(llama, slots, false, KILN_I64, KILN_ROWS),
                q_offsets = INPUT(llama, q_offsets, false, KILN_I32, 2);
    kiln_tensor kv_lens = INPUT(llama, kv_len, llama->options.lengths_on_device, KILN_I32, 1);
    kiln_tensor table = kiln_matrix(llama->shared, INPUT(llama, table, false, KILN_I32, 1).offset, KILN_I32,
                                    1, llama->options.pages);
    char params[32];
    snprintf(params, sizeof params, "window=%d", llama->options.window);
    issue(&builder->script, "kv_append", "", {"k", &k}, {"v", &v}, {"slots", &slots}, {"k_cache", &k_cache},
          {"v_cache", &v_cache});
    issue(&builder->script, "paged_attention", params, {"q", &q}, {"k_cache", &k_cache},
          {"v_cache", &v_cache}, {"block_table", &table}, {"q_offsets", &q_offsets}, {"kv_lens", &kv_lens},
          {"out", &out});
    add_to_stream(builder, linear(builder, mixed, HIDDEN));
}

static void feed_forward(struct builder *builder) {
    kiln_tensor x = normed(builder), gate = linear(builder, x, INNER), up = linear(builder, x, INNER);
    kiln_tensor out = rows_of(builder, INNER);
    issue(&builder->script, "gated_act", "", {"gate", &gate}, {"up", &up}, {"out", &out});
    add_to_stream(builder, linear(builder, out, HIDDEN));
}

/* Its result joins the stream, so a part of it that is skipped or repeated shows in the logits. */
static void add_ballast(struct builder *builder, int64_t depth) {
    kiln_tensor x = builder->x, w = next_weights(builder, BALLAST_WIDTH, 1),
                out = rows_of(builder, BALLAST_WIDTH);
    char params[64];
    x.shape[1] = w.shape[1] = depth;
    x.strides[1] = w.strides[1] = 0;
    snprintf(params, sizeof params, "trans_b=t alpha=%g", 1 / (double)depth);
    issue(&builder->script, "gemm", params, {"a", &x}, {"b", &w}, {"out", &out});
    kiln_tensor sum = rows_of(builder, 1);
    issue(&builder->script, "sum", "keepdim=1", {"x", &out}, {"out", &sum});
    add_to_stream(builder, sum);
}

static void record(struct llama *llama) {
    static const float FREQUENCIES[] = {1, 0.3F, 0.05F, 0.004F};
    struct builder builder = {llama, .script = {.client = llama->client, .program = llama->program}};
    builder.script.weights = random_buffer(llama->client, WEIGHTS, WEIGHT_ELEMENTS, 7, 0.25F);
    builder.frequencies = kiln_dense(make_buffer(llama->client, WEIGHTS, FREQUENCIES, sizeof FREQUENCIES), 0,
                                     KILN_F32, 1, (const int64_t[]){COUNT(FREQUENCIES)});
    builder.x = rows_of(&builder, HIDDEN);
    kiln_tensor table = next_weights(&builder, LLAMA_VOCABULARY, HIDDEN);
    kiln_tensor tokens = INPUT(llama, tokens, llama->options.tokens_on_device, KILN_I32, KILN_ROWS);
    issue(&builder.script, "embedding", "", {"weight", &table}, {"ids", &tokens}, {"out", &builder.x});
    if (llama->options.ballast)
        add_ballast(&builder, llama->options.ballast);
    for (int layer = 0; layer < LAYERS; layer++) {
        attend(&builder, layer);
        feed_forward(&builder);
    }
    kiln_tensor x = normed(&builder),
                logits = kiln_matrix(llama->logits, 0, KILN_F32, KILN_ROWS, LLAMA_VOCABULARY);
    kiln_tensor chosen = INPUT(llama, chosen, false, KILN_I32, KILN_ROWS);
    issue(&builder.script, "linear", "", {"x", &x}, {"w", &table}, {"out", &logits});
    issue(&builder.script, "argmax", "", {"x", &logits}, {"out", &chosen});
    assert_ok(kiln_program_finish(llama->program));
}

struct llama llama_open(const struct kilnd *daemon, struct llama_options options) {
    struct llama llama = {options, connect_to(daemon), .length = options.history};
    size_t shift = (size_t)options.shift * 8;
    llama.shared = make_buffer(llama.client, SHARED, NULL, shift + sizeof *llama.inputs);
    llama.inputs = (struct llama_inputs *)((char *)kiln_buffer_data(llama.shared) + shift);
    llama.mirror = make_buffer(llama.client, DEVICE, NULL, sizeof *llama.inputs);
    llama.logits = make_buffer(llama.client, options.output, NULL,
                               (size_t)options.max_rows * LLAMA_VOCABULARY * sizeof(float));
    llama.cache = random_buffer(llama.client, DEVICE, (size_t)options.pages * 2 * LAYERS * PAGE_ELEMENTS,
                                (uint64_t)options.seed, options.has_nan ? NAN : 1);
    assert_ok(kiln_program_create(llama.client,
                                  &(kiln_program_options){sizeof(kiln_program_options), 0, options.max_rows},
                                  &llama.program));
    record(&llama);
    return llama;
}

void llama_prepare(struct llama *llama, int rows) {
    struct llama_inputs *inputs = llama->inputs;
    int pages = llama->options.pages;
    llama->rows = rows;
    inputs->kv_len = llama->length + rows;
    inputs->q_offsets[1] = rows;
    for (int i = 0; i < pages; i++)
        inputs->table[i] = i * LLAMA_PAGE < inputs->kv_len ? pages - 1 - i : -1;
    for (int row = 0; row < rows; row++) {
        int position = llama->length + row;
        uint64_t random = (uint64_t)llama->options.seed << 32 | (uint64_t)position;
        inputs->tokens[row] = (int32_t)random_between(&random, 0, LLAMA_VOCABULARY - 1);
        inputs->positions[row] = position;
        inputs->slots[row] =
            (int64_t)inputs->table[position / LLAMA_PAGE] * LLAMA_PAGE + position % LLAMA_PAGE;
        inputs->chosen[row] = -1;
    }
}

void llama_submit(struct llama *llama) {
    if (llama->options.tokens_on_device || llama->options.lengths_on_device)
        assert_ok(kiln_buffer_write(llama->mirror, 0, llama->inputs, sizeof *llama->inputs));
    assert_ok(kiln_program_run(llama->program, llama->rows, NULL, &llama->job));
}

uint32_t llama_digest(kiln_buffer *buffer) {
    size_t size = kiln_buffer_size(buffer);
    uint64_t *words = malloc(size), digest = 0;
    assert_ok(kiln_buffer_read(buffer, 0, words, size));
    for (size_t i = 0; i < size / sizeof *words; i++)
        digest = random_bits(&(uint64_t){digest ^ words[i]});
    free(words);
    return (uint32_t)digest;
}

struct llama_result llama_collect(struct llama *llama) {
    struct llama_result result;
    assert_ok(kiln_wait(llama->client, llama->job, -1));
    assert_ok(kiln_buffer_read(llama->logits, (size_t)(llama->rows - 1) * sizeof result.logits, result.logits,
                               sizeof result.logits));
    result.chosen = llama->inputs->chosen[llama->rows - 1];
    result.cache = llama_digest(llama->cache);
    llama->length += llama->rows;
    return result;
}

struct llama_result llama_run(struct llama *llama, int rows) {
    llama_prepare(llama, rows);
    llama_submit(llama);
    return llama_collect(llama);
}

void assert_same_bits(struct llama_result one, struct llama_result other) {
    ck_assert_mem_eq(one.logits, other.logits, sizeof one.logits);
    ck_assert_int_eq(one.chosen, other.chosen);
    ck_assert_uint_eq(one.cache, other.cache);
}
