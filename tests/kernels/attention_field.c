/* Faults that users of other attention kernels have met, each with its exact right result. All have one head
 * of 64 in f16, and q and k are zero, so a row is the mean of the values that it sees. */
#include <math.h>
#include <stdio.h>

#include "protocol/half.h"
#include "tests/kernels/attention_case.h"
#include "tests/kernels/suite.h"

enum {
    SIZE = 64,
    PAGE = 16
};

static void fill_named(const struct sample *sample, const char *name, double value) {
    struct tensor tensor = sample_operand(sample, name, sample->image);
    fill_with(&tensor, value);
}

/* `seen` is each row's number of keys, of which lse is the log. */
static void check_rows(struct rig *rig, struct sample *sample, const double *rows, const int *seen,
                       int count) {
    const struct op *op = sample->calls[0].op;
    struct expected *out = &sample->expected[op_operand_index(op, "out")],
                    *lse = &sample->expected[op_operand_index(op, "lse")];
    struct error error;
    must(expected_allocate(out, (int64_t)count * SIZE, &error) && expected_allocate(lse, count, &error),
         &error);
    for (int i = 0; i < count * SIZE; i++)
        out->values[i] = rows[i / SIZE];
    for (int i = 0; i < count; i++) {
        lse->values[i] = log(seen[i]);
        lse->bounds[i] = 1e-5;
    }
    rig_check_case(rig, sample);
    sample_destroy(sample);
}

static const struct mean_case {
    const char *title;
    int queries, keys, window;
    double values[7], rows[5];
    int seen[5];
} MEANS[] = {
    {"a row that sees no key", 4, 2, 0, {2, 6}, {0, 0, 2, 4}, {0, 0, 1, 2}},
    {"a window of 2", 5, 5, 2, {2, 4, 8, 16, 32}, {2, 3, 6, 12, 24}, {1, 2, 2, 2, 2}},
    {"a window of 1", 5, 5, 1, {2, 4, 8, 16, 32}, {2, 4, 8, 16, 32}, {1, 1, 1, 1, 1}},
    /* 14 / 3 and 62 / 5, as f16 holds them */
    {"a window of all", 5, 5, 5, {2, 4, 8, 16, 32}, {2, 3, 4.66796875, 7.5, 12.3984375}, {1, 2, 3, 4, 5}},
    {"fewer queries than keys", 3, 7, 0, {2, 4, 6, 8, 10, 12, 14}, {6, 7, 8}, {5, 6, 7}},
};

static void check_means(struct rig *rig, const struct mean_case *mean, int page) {
    struct attention_case spec = {KILN_F16,
                                  SIZE,
                                  1,
                                  1,
                                  {{mean->queries, mean->keys}},
                                  .page = page,
                                  .causal = true,
                                  .window = mean->window,
                                  .lse = true};
    struct sample *sample = attention_sample(mean->title, 0, &spec);
    sample_fill(sample);
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    struct attention a = attention_read(&call);
    fill_with(a.q, 0);
    for (int key = 0; key < mean->keys; key++) {
        struct tensor k = key_in(&a, a.k.values, 0, key), v = key_in(&a, a.v.values, 0, key);
        fill_with(&k, 0);
        fill_with(&v, mean->values[key]);
    }
    check_rows(rig, sample, mean->rows, mean->seen, mean->queries);
}

static void check_unused_slots(struct rig *rig, uint16_t leftover) {
    struct attention_case spec = {KILN_F16,     SIZE,           1,          1, {{1, PAGE + 1}},
                                  .page = PAGE, .causal = true, .lse = true};
    struct sample *sample = attention_sample("what is left in unused slots", 0, &spec);
    sample_fill(sample);
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    struct attention a = attention_read(&call);
    fill_with(a.q, 0);
    for (int64_t i = 0; i < tensor_elements(a.k.values); i++) {
        *(uint16_t *)host_element(a.k.values, element_offset(a.k.values, i)) = leftover;
        *(uint16_t *)host_element(a.v.values, element_offset(a.v.values, i)) = leftover;
    }
    host_store(a.block_table, 0, 2);
    host_store(a.block_table, 1, 0);
    for (int key = 0; key <= PAGE; key++) {
        struct tensor k = key_in(&a, a.k.values, 0, key), v = key_in(&a, a.v.values, 0, key);
        fill_with(&k, 0);
        fill_with(&v, key < PAGE ? 1 : 18);
    }
    check_rows(rig, sample, (double[]){2}, (int[]){PAGE + 1}, 1);
}

static void set_cache(struct sample *sample, struct tensor cache) {
    struct call *call = &sample->calls[0];
    const struct attention_sources *sources = call->op->detail;
    call->operands[op_operand_index(call->op, sources->keys.name)] = cache;
    call->operands[op_operand_index(call->op, sources->values.name)] = cache;
}

/* The cache has a key of 1 at its start, and one of 5 in the page that starts 2^31 elements later. */
static void check_far_keys(struct rig *rig, struct tensor cache, int queries) {
    double fives[PAGE], threes[PAGE];
    int ones[PAGE], twos[PAGE];
    for (int i = 0; i < queries; i++)
        fives[i] = 5, threes[i] = 3, ones[i] = 1, twos[i] = 2;
    struct attention_case spec = {KILN_F16, SIZE, 1, 1, {{queries, 1}}, .page = PAGE, .lse = true};
    struct sample *sample = attention_sample("a page past 2^31", 0, &spec);
    sample->edit = NULL;
    set_cache(sample, cache);
    sample_fill(sample);
    struct tensor offsets = sample_operand(sample, "q_offsets", sample->image);
    host_store(&offsets, 0, 0);
    host_store(&offsets, 1, queries);
    fill_named(sample, "q", 0);
    fill_named(sample, "kv_lens", 1);
    fill_named(sample, "block_table", (double)cache.shape[0] - 1);
    check_rows(rig, sample, fives, ones, queries);

    spec.page = 0;
    spec.lengths[0].keys = 2;
    sample = attention_sample("a token past 2^31", 0, &spec);
    set_cache(
        sample,
        (struct tensor){cache.address, KILN_F16, 4, {1, 2, 1, SIZE}, .strides = {0, INT64_C(1) << 31, 0, 1}});
    sample_fill(sample);
    fill_named(sample, "q", 0);
    check_rows(rig, sample, threes, twos, queries);
}

static void check_far_offsets(struct rig *rig) {
    struct device *device = rig->device;
    struct tensor cache = {.dtype = KILN_F16, .rank = 4, .shape = {(1 << 21) + 1, PAGE, 1, SIZE}};
    uint64_t size = tensor_make_dense(&cache);
    struct error error;
    if (!device->ops->reserve(device, size, &cache.address, &error)) {
        printf("SKIP: attention with offsets past 2^31, as %s\n", error.message);
        return;
    }
    for (int far = 0; far < 2; far++) {
        uint16_t page[PAGE * SIZE];
        for (int i = 0; i < COUNT(page); i++)
            page[i] = f16_from_f32(i >= SIZE ? NAN : far ? 5 : 1);
        must(device->ops->write(device, cache.address + (far ? size - sizeof page : 0), page, sizeof page,
                                &error),
             &error);
    }
    check_far_keys(rig, cache, 1);
    check_far_keys(rig, cache, PAGE);
    device->ops->release(device, cache.address, size);
}

void check_attention_field_cases(struct rig *rig) {
    for (int i = 0; i < COUNT(MEANS); i++) {
        check_means(rig, &MEANS[i], 0);
        check_means(rig, &MEANS[i], PAGE);
    }
    check_unused_slots(rig, 0xffff);
    check_unused_slots(rig, 0x7c00);
    check_far_offsets(rig);
}
