/* The tiles of decode_step. The split that has the new key appends it, and then reads it like any other. */
#include <math.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/decode/decode.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/simd/activation.h"
#include "kernels/ops/attention_view.h"

enum {
    HEADS = 4, /* that share one widening of a key or a value */
    BLOCK_KEYS = 64,
    ELEMENT = sizeof(uint16_t),
};

struct item {
    const struct decode_problem *problem;
    int64_t row, kv_head;
    const int32_t *pages;
    struct decode_origin origin;
    int page_bits;
};

struct state {
    _Alignas(64) float queries[DECODE_MAX_GROUP][DECODE_MAX_SIZE];
    float weights[HEADS][BLOCK_KEYS];
    struct decode_partial partials[DECODE_MAX_GROUP];
    float cosines[DECODE_MAX_SIZE / 2], sines[DECODE_MAX_SIZE / 2];
    const char *keys[BLOCK_KEYS], *values[BLOCK_KEYS];
};

static char *head_at(const struct attention_view *view, int64_t row, int64_t head) {
    return (char *)memory_at(view->address) + view_row(view, 0, row, head) * ELEMENT;
}

static char *cached_at(const struct item *item, const struct attention_view *cache, uint64_t origin,
                       int64_t key) {
    int64_t offset = view_row(cache, item->pages[key >> item->page_bits],
                              key & (item->problem->page_size - 1), item->kv_head);
    return memory_at(cache->address + origin + (uint64_t)(offset * ELEMENT));
}

static void load_head(const struct decode_problem *p, const char *from, float *to) {
    for (int64_t i = 0; i < p->size; i += LANES)
        vec_store(KILN_F32, to + i, vec_gather(p->q.dtype, from + i * ELEMENT, ELEMENT, p->size - i));
}

static void store_head(const struct decode_problem *p, const float *from, float factor, kiln_dtype dtype,
                       char *to) {
    for (int64_t i = 0; i < p->size; i += LANES)
        vec_scatter(dtype, to + i * ELEMENT, ELEMENT, p->size - i, vec_load(KILN_F32, from + i) * factor);
}

static void rotate(const struct decode_problem *p, const struct state *state, const char *from, char *to) {
    float head[DECODE_MAX_SIZE] = {0};
    load_head(p, from, head);
    for (int pair = 0; pair < p->rope_pairs; pair++) {
        int first = p->interleaved ? 2 * pair : pair, second = first + (p->interleaved ? 1 : p->rope_pairs);
        float a = head[first], b = head[second];
        head[first] = a * state->cosines[pair] - b * state->sines[pair];
        head[second] = b * state->cosines[pair] + a * state->sines[pair];
    }
    store_head(p, head, 1, p->q.dtype, to);
}

static void begin(const struct item *item, int32_t position, struct state *state) {
    const struct decode_problem *p = item->problem;
    const float *frequencies = memory_at(p->frequencies);
    for (int pair = 0; pair < p->rope_pairs; pair++) {
        float angle = (float)position * frequencies[pair];
        state->cosines[pair] = cosf(angle) * p->rope_scale;
        state->sines[pair] = sinf(angle) * p->rope_scale;
    }
    int64_t group = p->heads / p->kv_heads;
    for (int64_t head = 0; head < round_up(group, HEADS); head++) {
        char rotated[DECODE_MAX_SIZE * ELEMENT];
        if (head < group)
            rotate(p, state, head_at(&p->q, item->row, item->kv_head * group + head), rotated);
        load_head(p, rotated, state->queries[head]);
        state->partials[head] = (struct decode_partial){.top = -0x1p127F};
    }
}

INLINE void score_keys(kiln_dtype dtype, const struct decode_problem *p, struct state *state,
                       int64_t first_head, int64_t count) {
    for (int64_t key = 0; key < count; key++) {
        vec sums[HEADS] = {0};
        for (int64_t i = 0; i < p->size; i += LANES) {
            vec part = vec_gather(dtype, state->keys[key] + i * ELEMENT, ELEMENT, p->size - i);
            prefetch_to_l2((uintptr_t)(state->values[key] + i * ELEMENT));
            UNROLL
            for (int head = 0; head < HEADS; head++)
                sums[head] =
                    vec_fma(part, vec_load(KILN_F32, &state->queries[first_head + head][i]), sums[head]);
        }
        quad scores = vec_sums(sums[0], sums[1], sums[2], sums[3]) * p->scale;
        UNROLL
        for (int head = 0; head < HEADS; head++)
            state->weights[head][key] = scores[head];
    }
}

/* Turns scores into weights, and returns what the earlier sums must be multiplied by. */
static float weigh(float *weights, int64_t count, struct decode_partial *partial) {
    for (int64_t key = count; key < BLOCK_KEYS; key++)
        weights[key] = -INFINITY;
    vec tops = vec_splat(partial->top), totals = vec_splat(0);
    for (int key = 0; key < BLOCK_KEYS; key += LANES)
        tops = vec_max(vec_load(KILN_F32, weights + key), tops);
    float top = partial->top;
    for (int lane = 0; lane < LANES; lane++)
        top = tops[lane] > top ? tops[lane] : top;
    for (int key = 0; key < BLOCK_KEYS; key += LANES) {
        vec part = vec_exp_negated(top - vec_load(KILN_F32, weights + key));
        vec_store(KILN_F32, weights + key, part);
        totals += part;
    }
    float decay = vec_exp_negated(vec_splat(top - partial->top))[0];
    partial->top = top;
    partial->total = partial->total * decay + vec_sums(totals, totals, totals, totals)[0];
    return decay;
}

INLINE void add_values(kiln_dtype dtype, const struct decode_problem *p, struct state *state,
                       int64_t first_head, int64_t count, const float *decays) {
    struct decode_partial *partials = state->partials + first_head;
    for (int64_t i = 0; i < p->size; i += LANES) {
        vec sums[HEADS];
        UNROLL
        for (int head = 0; head < HEADS; head++)
            sums[head] = vec_load(KILN_F32, partials[head].sums + i) * decays[head];
        for (int64_t key = 0; key < count; key++) {
            vec part = vec_gather(dtype, state->values[key] + i * ELEMENT, ELEMENT, p->size - i);
            UNROLL
            for (int head = 0; head < HEADS; head++)
                sums[head] = vec_fma(part, vec_splat(state->weights[head][key]), sums[head]);
        }
        UNROLL
        for (int head = 0; head < HEADS; head++)
            vec_store(KILN_F32, partials[head].sums + i, sums[head]);
    }
}

INLINE void add_block(kiln_dtype dtype, const struct decode_problem *p, struct state *state, int64_t count) {
    for (int64_t first_head = 0; first_head < p->heads / p->kv_heads; first_head += HEADS) {
        float decays[HEADS];
        score_keys(dtype, p, state, first_head, count);
        for (int head = 0; head < HEADS; head++)
            decays[head] = weigh(state->weights[head], count, &state->partials[first_head + head]);
        add_values(dtype, p, state, first_head, count, decays);
    }
}

static void attend(const struct item *item, int64_t first, int64_t end, struct state *state) {
    const struct decode_problem *p = item->problem;
    for (; first < end; first += BLOCK_KEYS) {
        int64_t count = smaller(end - first, BLOCK_KEYS);
        for (int64_t key = 0; key < count; key++) {
            state->keys[key] = cached_at(item, &p->k_cache, item->origin.k, first + key);
            state->values[key] = cached_at(item, &p->v_cache, item->origin.v, first + key);
            prefetch_to_l2((uintptr_t)state->keys[key]);
            prefetch_to_l2((uintptr_t)(state->keys[key] + (int64_t)p->size * ELEMENT - 1));
        }
        p->q.dtype == KILN_BF16 ? add_block(KILN_BF16, p, state, count)
                                : add_block(KILN_F16, p, state, count);
    }
}

static struct decode_sequence sequence_of(const struct decode_problem *p, int64_t row) {
    return ((const struct decode_sequence *)memory_at(p->sequences))[row];
}

static void run_split(const struct decode_job *job, int64_t row, int64_t kv_head, int64_t part,
                      struct state *state) {
    const struct decode_problem *p = &job->problem;
    struct decode_sequence sequence = sequence_of(p, row);
    struct decode_split split = decode_split_of(p, sequence.keys);
    if (part >= split.count)
        return;
    struct item item = {p,
                        row,
                        kv_head,
                        (const int32_t *)memory_at(p->pages) + sequence.first_page,
                        ((const struct decode_origin *)memory_at(p->origins))[row],
                        __builtin_ctz(p->page_size)};
    int64_t start = split.origin + part * split.chunk, last = sequence.keys - 1,
            group = p->heads / p->kv_heads;
    begin(&item, sequence.position, state);
    if (part == split.count - 1) {
        rotate(p, state, head_at(&p->k, row, kv_head), cached_at(&item, &p->k_cache, item.origin.k, last));
        memcpy(cached_at(&item, &p->v_cache, item.origin.v, last), head_at(&p->v, row, kv_head),
               (size_t)p->size * ELEMENT);
    }
    attend(&item, larger(start, split.first), smaller(start + split.chunk, sequence.keys), state);
    for (int64_t i = 0, head = kv_head * group; i < group; i++, head++) {
        if (split.count == 1)
            store_head(p, state->partials[i].sums, 1 / state->partials[i].total, p->out.dtype,
                       head_at(&p->out, row, head));
        else
            job->partials[(row * p->heads + head) * job->splits + part] = state->partials[i];
    }
}

static void fold(const struct decode_job *job, int64_t row) {
    const struct decode_problem *p = &job->problem;
    int count = decode_split_of(p, sequence_of(p, row).keys).count;
    for (int64_t head = 0; count > 1 && head < p->heads; head++) {
        const struct decode_partial *parts = job->partials + (row * p->heads + head) * job->splits;
        struct decode_partial whole = {.top = parts[0].top};
        for (int part = 1; part < count; part++)
            whole.top = fmaxf(whole.top, parts[part].top);
        for (int part = 0; part < count; part++) {
            float weight = expf(parts[part].top - whole.top);
            whole.total += weight * parts[part].total;
            for (int i = 0; i < p->size; i++)
                whole.sums[i] += weight * parts[part].sums[i];
        }
        store_head(p, whole.sums, 1 / whole.total, p->out.dtype, head_at(&p->out, row, head));
    }
}

void ISA_SYMBOL(decode_tile)(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct decode_job *job = (const struct decode_job *)launch;
    const int64_t kv_heads = job->problem.kv_heads, rows = job->problem.rows;
    if (tile < job->first_stage)
        run_split(job, tile / kv_heads % rows, tile % kv_heads, tile / kv_heads / rows, workspace);
    else
        fold(job, tile - job->first_stage);
}
