/* Generation as a tenant does it: a paged cache that stays on the device, and one call for each step. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/random.h"
#include "protocol/half.h"
#include "tests/system/fixture.h"

enum {
    BATCH = 3,
    HEADS = 4, /* on one KV head */
    SIZE = 64,
    PAGE = 4,
    TABLE_WIDTH = 6,
    PAGES = BATCH * TABLE_WIDTH,
    STEPS = 20,
    PAGE_BYTES = PAGE * SIZE * 2,
};

/* What changes from step to step. The request does not, so its plan is cached. */
struct inputs {
    uint16_t q[BATCH][HEADS][SIZE], k[BATCH][SIZE], v[BATCH][SIZE];
    int32_t slots[BATCH], block_table[BATCH][TABLE_WIDTH], q_offsets[BATCH + 1], kv_lens[BATCH];
};

struct generator {
    kiln_client *client;
    kiln_buffer *caches, *inputs_buffer, *out_buffer;
    struct inputs inputs;
    float keys[BATCH][STEPS][SIZE], values[BATCH][STEPS][SIZE];
    int free_pages;
    uint64_t random;
};

static struct generator *generator_create(kiln_client *client, enum kind kind) {
    static char leftovers[2 * PAGES * PAGE_BYTES];
    memset(leftovers, 0xff, sizeof leftovers); /* NaN */
    struct generator *g = calloc(1, sizeof *g);
    g->client = client;
    g->caches = make_buffer(client, DEVICE, leftovers, sizeof leftovers);
    g->inputs_buffer = make_buffer(client, kind, NULL, sizeof g->inputs);
    g->out_buffer = make_buffer(client, kind, NULL, sizeof(float[BATCH][HEADS][SIZE]));
    g->free_pages = PAGES;
    memset(g->inputs.block_table, 0xff, sizeof g->inputs.block_table);
    for (int s = 0; s <= BATCH; s++)
        g->inputs.q_offsets[s] = s;
    return g;
}

static void draw(struct generator *g, uint16_t *halves, float *copy) {
    for (int c = 0; c < SIZE; c++) {
        halves[c] = f16_from_f32(2 * random_value(&g->random));
        if (copy)
            copy[c] = f16_to_f32(halves[c]);
    }
}

/* A sequence that ends leaves its pages, with their old keys, to the next one in its place. */
static void add_token(struct generator *g, int s, bool starts_anew) {
    struct inputs *in = &g->inputs;
    int position = starts_anew ? 0 : in->kv_lens[s];
    int32_t *page = &in->block_table[s][position / PAGE];
    *page = *page < 0 ? --g->free_pages : *page;
    in->slots[s] = *page * PAGE + position % PAGE;
    in->kv_lens[s] = position + 1;
    draw(g, in->k[s], g->keys[s][position]);
    draw(g, in->v[s], g->values[s][position]);
    for (int h = 0; h < HEADS; h++)
        draw(g, in->q[s][h], NULL);
}

#define INPUT(field, dtype, rank, ...)                                                                       \
    kiln_dense(g->inputs_buffer, offsetof(struct inputs, field), dtype, rank, (int64_t[]){__VA_ARGS__})

static kiln_status run_step(struct generator *g) {
    const int64_t cache_shape[] = {PAGES, PAGE, 1, SIZE};
    kiln_tensor k_cache = kiln_dense(g->caches, 0, KILN_F16, 4, cache_shape),
                v_cache = kiln_dense(g->caches, (size_t)PAGES * PAGE_BYTES, KILN_F16, 4, cache_shape),
                out = kiln_dense(g->out_buffer, 0, KILN_F32, 3, (int64_t[]){BATCH, HEADS, SIZE});
    kiln_tensor q = INPUT(q, KILN_F16, 3, BATCH, HEADS, SIZE), k = INPUT(k, KILN_F16, 3, BATCH, 1, SIZE),
                v = INPUT(v, KILN_F16, 3, BATCH, 1, SIZE), slots = INPUT(slots, KILN_I32, 1, BATCH),
                table = INPUT(block_table, KILN_I32, 2, BATCH, TABLE_WIDTH),
                offsets = INPUT(q_offsets, KILN_I32, 1, BATCH + 1),
                lengths = INPUT(kv_lens, KILN_I32, 1, BATCH);
    const kiln_operand append[] = {
        {"k", &k}, {"v", &v}, {"slots", &slots}, {"k_cache", &k_cache}, {"v_cache", &v_cache}};
    const kiln_operand attend[] = {{"q", &q},
                                   {"k_cache", &k_cache},
                                   {"v_cache", &v_cache},
                                   {"block_table", &table},
                                   {"q_offsets", &offsets},
                                   {"kv_lens", &lengths},
                                   {"out", &out}};
    assert_ok(kiln_buffer_write(g->inputs_buffer, 0, &g->inputs, sizeof g->inputs));
    assert_ok(kiln_submit(
        g->client, &(kiln_request){sizeof(kiln_request), 0, "kv_append", append, 5, NULL, .param_count = 0},
        NULL));
    return kiln_run(g->client, &(kiln_request){sizeof(kiln_request), KILN_CHAIN, "paged_attention", attend, 7,
                                               NULL, .param_count = 0});
}

static void check_row(const struct generator *g, int s, int h, const float *row) {
    double total = 0, sums[SIZE] = {0};
    for (int j = 0; j < g->inputs.kv_lens[s]; j++) {
        double score = 0;
        for (int c = 0; c < SIZE; c++)
            score += f16_to_f32(g->inputs.q[s][h][c]) * g->keys[s][j][c];
        double weight = exp(score / sqrt(SIZE));
        total += weight;
        for (int c = 0; c < SIZE; c++)
            sums[c] += weight * g->values[s][j][c];
    }
    int wrong = 0;
    for (int c = 0; c < SIZE; c++)
        wrong += !(fabs(row[c] - sums[c] / total) < 3e-3);
    ck_assert_msg(wrong == 0, "%d wrong in head %d of sequence %d, at %d keys", wrong, h, s,
                  g->inputs.kv_lens[s]);
}

static void check_step(const struct generator *g) {
    float out[BATCH][HEADS][SIZE];
    assert_ok(kiln_buffer_read(g->out_buffer, 0, out, sizeof out));
    for (int row = 0; row < BATCH * HEADS; row++)
        check_row(g, row / HEADS, row % HEADS, out[row / HEADS][row % HEADS]);
}

/* The first run has everything in device buffers, and the second stages all but the cache. */
START_TEST(a_decode_loop_follows_its_lengths_and_survives_a_bad_page) {
    kiln_client *client = connect_to(&daemons[_i]);
    struct generator *g = generator_create(client, _i == PLAIN ? DEVICE : SHARED);
    for (int step = 0; step < STEPS; step++) {
        for (int s = 0; s < BATCH; s++)
            add_token(g, s, s > 0 && step == 5 + 3 * s);
        assert_ok(run_step(g));
        check_step(g);
        if (step != STEPS / 2)
            continue;
        int32_t page = g->inputs.block_table[0][1];
        g->inputs.block_table[0][1] = PAGES;
        assert_status(run_step(g), KILN_BAD_INDEX, "block_table[0, 1] is 18 but must be from 0 to 17");
        check_step(g); /* the output is as it was */
        g->inputs.block_table[0][1] = page;
    }
    assert_ok(kiln_finish(client));
    kiln_disconnect(client);
    free(g);
}
END_TEST

TCase *attention_tests(void) {
    TCase *tests = tcase_create("attention");
    tcase_add_loop_test(tests, a_decode_loop_follows_its_lengths_and_survives_a_bad_page, PLAIN, STAGED + 1);
    return tests;
}
