/* decode_step: shapes, lengths, windows, stale slots, yields, and a row's bits among others. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/decode_step.h"
#include "kernels/ops/family.h"
#include "tests/kernels/gemm_case.h"
#include "tests/kernels/suite.h"

enum {
    MOST_ROWS = 6
};

struct decode_case {
    kiln_dtype dtype;
    int heads, kv_heads, size, page_size, rope_pairs;
    int rows;
    int32_t keys[MOST_ROWS];
    const char *most_keys, *window, *interleaved, *rope_scale, *scale;
    kiln_dtype out_dtype; /* if it differs */
    bool is_slow;
};

static const struct decode_case CASES[] = {
    {KILN_BF16, 8, 2, 64, 16, 32, 6, {1, 16, 17, 33, 0, 257}, .most_keys = "512", .scale = "1"},
    {KILN_F16, 7, 1, 128, 32, 64, 2, {64, 290}, .most_keys = "300", .interleaved = "1", .rope_scale = "1.2"},
    {KILN_F16, 8, 1, 24, 16, 5, 3, {513, 512, 2}, .scale = "2", .out_dtype = KILN_BF16},
    {KILN_BF16, 3, 3, 80, 64, 0, 2, {100, 7}, .window = "30", .out_dtype = KILN_F16},
    {KILN_F16, 2, 1, 16, 16, 8, 3, {900, 545, 560}, .window = "530", .scale = "2"},
    {KILN_BF16, 1, 1, 8, 16, 4, 2, {4200, 9}, .scale = "6"},
    {KILN_BF16, 32, 8, 128, 16, 64, 3, {1500, 256, 700}, .scale = "0.7", .is_slow = true},
    {KILN_F16, 32, 8, 64, 256, 32, 2, {5000, 300}, .scale = "1", .is_slow = true},
};

static const struct decode_case *case_of(const struct sample *sample) {
    return (const struct decode_case *)(intptr_t)sample->detail;
}

static void make_sequences(struct sample *sample) {
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    decode_make_sequences(&call, case_of(sample)->keys);
}

/* Slots from the new key's on hold NaN, and so do those before the window, whose pages are not listed. */
static void spoil_unused_slots(struct sample *sample) {
    const struct decode_case *c = case_of(sample);
    make_sequences(sample);
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    const struct decode_sequence *sequences = host_element(&call.operands[DECODE_SEQUENCES], 0);
    int64_t window = call.params[DECODE_WINDOW].integer, width = (int64_t)c->kv_heads * c->size;
    for (int row = 0; row < c->rows; row++) {
        int32_t *pages = host_element(&call.operands[DECODE_PAGES], sequences[row].first_page);
        int64_t first = window ? larger(c->keys[row] - window, 0) : 0;
        for (int64_t key = 0; key < round_up(c->keys[row], c->page_size); key++) {
            int64_t slot = (int64_t)(pages[key / c->page_size] + row % 2) * c->page_size + key % c->page_size;
            for (int side = 0; side < 2 && (key < first || key >= c->keys[row] - 1); side++)
                memset(host_element(&call.operands[DECODE_K_CACHE + side], slot * width), NAN_BYTE,
                       2 * (size_t)width);
        }
        for (int64_t entry = 0; entry < first / c->page_size; entry++)
            pages[entry] = INT32_MAX;
    }
}

static struct tensor place(struct sample *sample, kiln_dtype dtype, int rank, const int64_t *shape,
                           enum role role) {
    struct tensor view = {.dtype = dtype, .rank = rank};
    memcpy(view.shape, shape, (size_t)rank * sizeof *shape);
    return place_spaced(sample, view, DENSE, role);
}

static struct tensor heads_of(struct tensor all, int64_t first, int64_t count) {
    all.address += (uint64_t)(first * all.strides[1]) * sizeof(uint16_t);
    all.shape[1] = count;
    return all;
}

static struct sample *decode_sample(const char *title, uint64_t seed, const struct decode_case *c) {
    struct sample *sample = sample_create(title, seed);
    struct call *call = &sample->calls[sample->call_count++];
    struct error error;
    must(call_begin(call, &decode_step_op, &error), &error);
    int64_t pages = 1;
    for (int row = 0; row < c->rows; row++)
        pages += divide_up(c->keys[row], c->page_size);
    struct tensor *operands = call->operands;
    struct tensor qkv =
        place(sample, c->dtype, 3, (int64_t[]){c->rows, c->heads + 2 * c->kv_heads, c->size}, ROLE_INPUT);
    operands[DECODE_Q] = heads_of(qkv, 0, c->heads);
    for (int side = 0; side < 2; side++) {
        operands[DECODE_K + side] = heads_of(qkv, c->heads + side * c->kv_heads, c->kv_heads);
        operands[DECODE_K_CACHE + side] =
            place(sample, c->dtype, 4, (int64_t[]){pages, c->page_size, c->kv_heads, c->size}, ROLE_UPDATED);
    }
    if (c->rope_pairs)
        operands[DECODE_FREQUENCIES] = place(sample, KILN_F32, 1, (int64_t[]){c->rope_pairs}, ROLE_INPUT);
    operands[DECODE_SEQUENCES] = place(sample, KILN_I32, 2, (int64_t[]){c->rows, 4}, ROLE_INPUT);
    operands[DECODE_ORIGINS] = place(sample, KILN_I64, 2, (int64_t[]){c->rows, 2}, ROLE_INPUT);
    operands[DECODE_PAGES] = place(sample, KILN_I32, 1, &pages, ROLE_INPUT);
    operands[DECODE_OUT] = place(sample, c->out_dtype ? c->out_dtype : c->dtype, 3,
                                 (int64_t[]){c->rows, c->heads, c->size}, ROLE_OUTPUT);
    set_param(call, "most_keys", c->most_keys);
    set_param(call, "window", c->window);
    set_param(call, "interleaved", c->interleaved);
    set_param(call, "rope_scale", c->rope_scale);
    set_param(call, "scale", c->scale);
    sample->edit = make_sequences;
    sample->detail = (intptr_t)c;
    sample->family = &decode_family;
    return sample;
}

static const struct decode_case MIXED = {KILN_BF16,   6, 2, 32, 16, 16, 6, {300, 600, 1, 40, 530, 31},
                                         .scale = "1"};

static void check_yields(struct rig *rig) {
    static const enum pacing PACINGS[] = {YIELD_FIRST, YIELD_LATE};
    struct sample *sample = decode_sample("yield and resume", 1, &MIXED);
    sample_fill(sample);
    rig->device->worker_limit = 3;
    for (int i = 0; i < rig->contender_count; i++)
        rig_check_sequence(rig, &rig->contenders[i], sample, PACINGS, COUNT(PACINGS), 0);
    rig->device->worker_limit = 0;
    sample_destroy(sample);
}

/* The first row alone, in a problem that has no splits, against the same row among all. */
static void check_invariance(struct rig *rig) {
    struct sample *all = decode_sample("alone and among others", 2, &MIXED);
    struct sample *alone = decode_sample("alone and among others", 2, &MIXED);
    sample_fill(all);
    sample_fill(alone);
    struct call *call = &alone->calls[0];
    set_param(call, "most_keys", "512");
    call->operands[DECODE_OUT].shape[0] = 1;
    for (int i = DECODE_Q; i <= DECODE_V; i++)
        call->operands[i].shape[0] = 1;
    char *among = must_allocate(all->size), *lone = must_allocate(alone->size);
    struct error error;
    bool ok = rig_run(rig, rig->table, all, (struct schedule){BACK_TO_BACK, 0}, among, &error) == RUN_DONE &&
              rig_run(rig, rig->table, alone, (struct schedule){BACK_TO_BACK, 0}, lone, &error) == RUN_DONE;
    struct tensor first = sample_operand(all, "out", among), second = sample_operand(alone, "out", lone);
    if (ok && (isnan(host_value(&first, 0)) || memcmp(host_element(&first, 0), host_element(&second, 0),
                                                      2 * (size_t)tensor_elements(&second)) != 0))
        ok = fail(&error, KILN_DEVICE_ERROR, "its bits differ");
    rig_record(rig, rig->table, all, ok, &error);
    free(among);
    free(lone);
    sample_destroy(all);
    sample_destroy(alone);
}

void check_decode_cases(struct rig *rig) {
    for (int i = 0; i < COUNT(CASES); i++) {
        if (CASES[i].is_slow && (rig->options.quick || rig->options.most_rows))
            continue;
        struct sample *sample = decode_sample("shapes and lengths", (uint64_t)i, &CASES[i]);
        sample->edit = spoil_unused_slots;
        rig_add_case(rig, sample);
    }
    check_yields(rig);
    if (rig->table)
        check_invariance(rig);
}
