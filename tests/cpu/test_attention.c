/* The blocking of the CPU's attention: every way of cutting a problem gives the right answer and the same
 * bits. The kernel harness covers the operands and the edges of the kernels. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/attention/job.h"
#include "tests/cpu/fixture.h"
#include "tests/cpu/random_gemm.h"
#include "tests/kernels/rig.h"

enum {
    PAGE = 5,
    MOST_SEQUENCES = 5,
    LIST_LENGTH = 12,
};

struct attention_shape {
    const char *title;
    int heads, kv_heads, size;
    int queries[MOST_SEQUENCES], keys[MOST_SEQUENCES]; /* one sequence is dense, and several are paged */
    const char *window, *block;
};

/* One thread takes 32 tiles in a wave. */
static const struct attention_shape SHAPES[] = {
    {"a decode over three waves", 2, 1, 8, {1}, {140000}, NULL, NULL},
    {"a decode of many KV heads", 11, 11, 32, {2}, {1300}, NULL, NULL},
    {"a prefill whose items span waves", 6, 2, 8, {150}, {700}, NULL, NULL},
    {"windows across chunks", 2, 1, 16, {400}, {900}, "200", NULL},
    {"long rows", 1, 1, 576, {100}, {130}, NULL, NULL},
    {"a mixed batch", 6, 3, 8, {1, 0, 110, 3, 9}, {2100, 40, 600, 0, 700}, NULL, NULL},
    {"a mixed batch with a window", 4, 2, 40, {1, 70, 8}, {1500, 520, 300}, "270", NULL},
    {"lists of blocks", 2, 1, 8, {230}, {1000}, NULL, "100"},
    {"lists of short blocks", 2, 2, 8, {20}, {60}, "30", "3"},
};

static void add_operand(struct sample *sample, const char *name, struct tensor tensor) {
    tensor_make_dense(&tensor);
    enum role role = tensor.dtype == KILN_F32 ? ROLE_OUTPUT : ROLE_INPUT;
    set_operand(&sample->calls[0], name, sample_place(sample, tensor, role, 0));
}

#define ADD(name, type, ...)                                                                                 \
    add_operand(                                                                                             \
        sample, name,                                                                                        \
        (struct tensor){.dtype = (type), .rank = COUNT(((int[]){__VA_ARGS__})), .shape = {__VA_ARGS__}})

static int32_t *indices_of(const struct sample *sample, const char *name) {
    return memory_at(sample_operand(sample, name, sample->image).address);
}

static void fill_with_indices(const struct sample *sample, const char *name, int least, int end) {
    struct tensor operand = sample_operand(sample, name, sample->image);
    for (int64_t i = 0; i < tensor_elements(&operand); i++)
        indices_of(sample, name)[i] = least + random_below(end - least);
}

static void build_dense(struct sample *sample, const struct attention_shape *s) {
    const int block = s->block ? (int)strtol(s->block, NULL, 10) : 0;
    struct call *call = sample_add_call(sample, block ? "block_sparse_attention" : "attention");
    set_param(call, "causal", "1");
    set_param(call, "block", s->block);
    ADD("q", KILN_BF16, 1, s->queries[0], s->heads, s->size);
    ADD("k", KILN_BF16, 1, s->keys[0], s->kv_heads, s->size);
    ADD("v", KILN_BF16, 1, s->keys[0], s->kv_heads, s->size);
    ADD("out", KILN_F32, 1, s->queries[0], s->heads, s->size);
    ADD("lse", KILN_F32, 1, s->heads, s->queries[0]);
    if (block)
        ADD("block_indices", KILN_I32, 1, s->heads, (int)divide_up(s->queries[0], block), LIST_LENGTH);
    sample_fill(sample);
    if (block)
        fill_with_indices(sample, "block_indices", -1, (int)divide_up(s->keys[0], block));
}

static void build_paged(struct sample *sample, const struct attention_shape *s) {
    const int pages = (int)divide_up(s->keys[0], PAGE);
    int32_t offsets[MOST_SEQUENCES + 1] = {0};
    for (int i = 0; i < MOST_SEQUENCES; i++)
        offsets[i + 1] = offsets[i] + s->queries[i];
    sample_add_call(sample, "paged_attention");
    ADD("q", KILN_F16, offsets[MOST_SEQUENCES], s->heads, s->size);
    ADD("k_cache", KILN_F16, pages, PAGE, s->kv_heads, s->size);
    ADD("v_cache", KILN_F16, pages, PAGE, s->kv_heads, s->size);
    ADD("block_table", KILN_I32, MOST_SEQUENCES, pages);
    ADD("q_offsets", KILN_I32, MOST_SEQUENCES + 1);
    ADD("kv_lens", KILN_I32, MOST_SEQUENCES);
    ADD("out", KILN_F32, offsets[MOST_SEQUENCES], s->heads, s->size);
    sample_fill(sample);
    fill_with_indices(sample, "block_table", 0, pages);
    memcpy(indices_of(sample, "q_offsets"), offsets, sizeof offsets);
    memcpy(indices_of(sample, "kv_lens"), s->keys, sizeof s->keys);
}

static const struct variant *widest_variant(const struct device *device) {
    const struct variant *const *found = device->variants;
    while ((*found)->family != &attention_family)
        found++;
    return *found;
}

/* Returns how often the runs were stopped. */
static int check_every_blocking(struct rig *const rigs[2], const struct attention_shape *shape) {
    static const int ROWS[] = {0, 0, 1, WIDE_MAX_ROWS};
    struct sample *sample = sample_create(shape->title, 1);
    (shape->keys[1] ? build_paged : build_dense)(sample, shape);
    set_param(&sample->calls[0], "window", shape->window);
    sample_reference(sample);
    char *first = must_allocate(sample->size), *later = must_allocate(sample->size);
    struct contender contender = {.variant = widest_variant(rigs[0]->device)};
    contender.knobs = variant_fallbacks(contender.variant);
    for (int run = 0; run < COUNT(ROWS); run++) {
        struct schedule schedule = {run < 2 ? BACK_TO_BACK : YIELD_FIRST, 0};
        struct error error = {0};
        contender.knobs.values[0] = ROWS[run];
        bool ok =
            rig_run(rigs[run % 2], &contender, sample, schedule, run ? later : first, &error) == RUN_DONE &&
            (run ? sample_check_same(sample, later, first, &error)
                 : sample_check_values(sample, first, &error));
        ck_assert_msg(ok, "%s, run %d: %s", shape->title, run, error.message);
    }
    free(first);
    free(later);
    sample_destroy(sample);
    return contender.stops;
}

START_TEST(threads_rows_and_yields_leave_the_bits_alone) {
    struct rig *rigs[] = {open_rig(_i, 1), open_rig(_i, 7)};
    int stops = 0;
    for (int i = 0; i < COUNT(SHAPES); i++)
        stops += check_every_blocking(rigs, &SHAPES[i]);
    ck_assert_int_gt(stops, 0);
    for (int i = 0; i < COUNT(rigs); i++)
        close_rig(rigs[i]);
}
END_TEST

static int32_t pick(const int32_t *choices, int count) {
    return choices[random_below(count)];
}

/* Whatever lengths a paged call turns out to have, its tiles must be short and fit what was planned. */
static void check_lengths(const struct attention_launch *launch, int64_t queries, int64_t keys) {
    const struct attention_layout *layout = &launch->layout;
    const struct attention_problem *p = &layout->problem;
    struct division d = attention_divide(layout, queries, keys);
    int64_t rows = smaller(d.block_rows, queries * layout->group) * d.heads_per_item;
    int64_t work = rows * d.chunk_length * (p->qk_size + p->v_size);
    if (work > 1 << 29 || division_tiles(&d) > launch->base.tiles ||
        (d.chunks > 1 && rows * row_state_size(p) > layout->slot_size))
        ck_abort_msg("%ld queries, %ld keys, %d/%d heads of %d: %ld tiles of %ld rows and work %ld",
                     (long)queries, (long)keys, p->heads, p->kv_heads, p->qk_size, (long)division_tiles(&d),
                     (long)rows, (long)work);
}

START_TEST(any_shape_has_short_tiles_and_linear_scratch) {
    static const int32_t LENGTHS[] = {1, 3, 9, 100, 257, 5000, 100000, ATTENTION_MAX_KEYS};
    static const int32_t HEADS[] = {1, 3, 8, 64}, SIZES[] = {8, 128, ATTENTION_MAX_SIZE};
    struct device *device = open_cpu(_i, 16);
    const struct variant *variant = widest_variant(device);
    const struct attention_view index = {.dtype = KILN_I32};
    for (int i = 0; i < 2000; i++) {
        struct attention_problem p = {.batch = pick(HEADS, COUNT(HEADS)),
                                      .kv_heads = pick(HEADS, COUNT(HEADS)),
                                      .qk_size = pick(SIZES, COUNT(SIZES)),
                                      .v_size = pick(SIZES, COUNT(SIZES)),
                                      .queries = pick(LENGTHS, COUNT(LENGTHS) - 1),
                                      .keys = pick(LENGTHS, COUNT(LENGTHS)),
                                      .causal = 1,
                                      .window = random_below(2) * pick(LENGTHS, COUNT(LENGTHS)),
                                      .q_offsets = index,
                                      .kv_lens = index,
                                      .block_table = index,
                                      .page_size = 16};
        p.heads = p.kv_heads * pick(HEADS, COUNT(HEADS));
        struct plan plan = {0};
        struct error error;
        ck_assert(variant->plan(variant, device, &p, variant_fallbacks(variant).values, &plan, &error));
        uint64_t table_size = (uint64_t)(p.batch * divide_up(p.keys, p.page_size)) * sizeof(int32_t);
        ck_assert_uint_le(plan.scratch_size, table_size + (40 << 20));
        const struct attention_launch *launch = (const struct attention_launch *)plan.launches[1];
        check_lengths(launch, p.queries, p.keys);
        check_lengths(launch, 1 + random_below(p.queries), random_below(p.keys));
        plan_clear(&plan);
    }
    device->ops->close(device);
}
END_TEST

TCase *attention_tests(int widest) {
    TCase *tests = tcase_create("attention");
    tcase_add_loop_test(tests, threads_rows_and_yields_leave_the_bits_alone, 0, widest + 1);
    tcase_add_loop_test(tests, any_shape_has_short_tiles_and_linear_scratch, 0, widest + 1);
    return tests;
}
