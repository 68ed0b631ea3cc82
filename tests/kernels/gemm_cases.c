/* The cases of gemm and linear. */
#include <stdio.h>
#include <string.h>

#include "kernels/core/random.h"
#include "kernels/ops/product.h"
#include "tests/kernels/gemm_case.h"
#include "tests/kernels/suite.h"

enum {
    QUICK_SHARE =
        11, /* shares no factor with the loops below, so a quick run still meets each of their values */
    RANDOM_CASES = 400,
    TWICE_SHARE = 5,
};

struct maker {
    struct rig *rig;
    uint64_t count;
};

static void add(struct maker *maker, const char *title, struct gemm_case spec) {
    uint64_t number = maker->count++;
    if (maker->rig->options.quick && number % QUICK_SHARE != 0)
        return;
    struct sample *sample = gemm_sample(title, number, &spec);
    sample->run_twice = spec.split_k > 1 || spec.k > 1000 || number % TWICE_SHARE == 0;
    rig_add_case(maker->rig, sample);
}

/* Adds a case of `base` with some fields changed. */
#define VARY(title, ...)                                                                                     \
    do {                                                                                                     \
        struct gemm_case it = base;                                                                          \
        __VA_ARGS__;                                                                                         \
        add(maker, title, it);                                                                               \
    } while (0)

static void add_sizes(struct maker *maker, struct gemm_case base) {
    static const int SIZES[][3] = {
        {1, 1, 1},      {3, 5, 7},       {1, 264, 520},  {72, 1, 136},   {67, 131, 1},   {17, 33, 131},
        {16, 64, 64},   {128, 256, 128}, {64, 136, 200}, {65, 72, 264},  {129, 257, 65}, {136, 264, 200},
        {392, 520, 72}, {7, 1032, 328},  {520, 24, 88},  {9, 136, 4680}, {72, 72, 4680}, {2, 24, 16520},
    };
    for (int i = 0; i < COUNT(SIZES); i++)
        VARY("sizes", it.m = SIZES[i][0], it.n = SIZES[i][1], it.k = SIZES[i][2],
             it.b_is_activation = i % 3 == 1);
    VARY("odd dense rows", it.m = 37, it.n = 75, it.k = 133,
         it.a_spacing = it.b_spacing = it.out_spacing = DENSE);
    VARY("odd dense rows", it.m = 131, it.n = 67, it.k = 69,
         it.a_spacing = it.b_spacing = it.out_spacing = DENSE);
}

static void add_row_counts(struct maker *maker) {
    for (int m = 1; m <= 128; m++)
        for (int i = 0; i < (m <= 64 ? 4 : 2); i++)
            add(maker, "row counts",
                (struct gemm_case){GEMM_DTYPES[i < 2 ? (m + i) % 2 : 2], GEMM_LAYOUTS[i % 2], m, 136,
                                   .k = 264});
}

static void add_strides(struct maker *maker, struct gemm_case base) {
    for (enum spacing spacing = DENSE; spacing < SPACING_COUNT; spacing++) {
        enum spacing writable = spacing == REPEATED ? DENSE : spacing;
        VARY("strides of a", it.a_spacing = spacing);
        VARY("strides of b", it.b_spacing = spacing);
        VARY("strides of out", it.out_spacing = writable, it.addend_spacing = spacing, it.bias = ADDEND_ROW,
             it.c = ADDEND_FULL, it.beta = "0.5");
        VARY("strides of a batch", it.a_batch[0] = it.b_batch[0] = 2, it.a_spacing = it.b_spacing = spacing,
             it.out_spacing = writable);
    }
}

static void add_batches(struct maker *maker, struct gemm_case base) {
    static const int BATCHES[][2][KILN_MAX_RANK - 1] = {
        {{3}, {3}},       {{3}, {0}},       {{0}, {3}},       {{1}, {2}},
        {{2, 3}, {2, 3}}, {{2, 1}, {1, 3}}, {{2, 3}, {2, 1}}, {{2, 1, 2, 1, 2, 1}, {1, 2, 1, 2, 1, 2}},
    };
    for (int i = 0; i < COUNT(BATCHES); i++) {
        struct gemm_case it = base;
        memcpy(it.a_batch, BATCHES[i][0], sizeof it.a_batch);
        memcpy(it.b_batch, BATCHES[i][1], sizeof it.b_batch);
        it.k = it.n = it.a_batch[2] ? 24 : 72;
        it.bias = (enum addend)(i % ADDEND_OUT);
        add(maker, "batches", it);
    }
    VARY("one row a batch", it.a_batch[0] = it.m, it.m = 1, it.bias = ADDEND_FULL);
    VARY("a batch that cannot fold", it.a_batch[0] = 3, it.bias = ADDEND_MATRIX);
    VARY("a permuted batch", it.a_batch[0] = 3, it.a_spacing = PERMUTED);
    VARY("a permuted batch", it.a_batch[0] = 3, it.a_spacing = it.out_spacing = PERMUTED);
    VARY("vector times matrix", it.a_is_vector = true, it.b_batch[0] = 2, it.bias = ADDEND_ROW);
    VARY("matrix times vector", it.b_is_vector = true, it.a_batch[0] = 2, it.bias = ADDEND_ROW);
    VARY("vector times vector", it.a_is_vector = it.b_is_vector = true, it.bias = ADDEND_SCALAR);
    VARY("linear", it.as_linear = true, it.a_batch[0] = 2, it.bias = ADDEND_ROW, it.act = "gelu");
    VARY("linear of a vector", it.as_linear = it.a_is_vector = true);
}

static void add_epilogues(struct maker *maker, struct gemm_case base) {
    for (enum addend kind = ADDEND_ROW; kind <= ADDEND_MATRIX; kind++) {
        VARY("bias", it.bias = kind, it.bias_dtype = GEMM_DTYPES[kind % 3]);
        VARY("c", it.c = kind, it.c_dtype = GEMM_DTYPES[kind % 3], it.alpha = "0.3", it.beta = "-1.7");
    }
    for (int i = 0; i < COUNT(GEMM_DTYPES); i++) {
        VARY("out dtype", it.out_dtype = GEMM_DTYPES[i], it.alpha = "-0.75");
        VARY("bias dtype", it.bias = ADDEND_ROW, it.bias_dtype = GEMM_DTYPES[i], it.alpha = "2");
        VARY("c is out", it.out_dtype = GEMM_DTYPES[i], it.c = ADDEND_OUT, it.beta = "1.5");
    }
    for (const char *const *act = ACTIVATION_NAMES + 1; *act; act++) {
        VARY("activation", it.act = *act, it.bias = ADDEND_ROW, it.alpha = "0.25");
        VARY("activation", it.act = *act, it.out_dtype = KILN_F32, it.k = 24, it.c = ADDEND_FULL,
             it.beta = "1");
        VARY("activation far from 0", it.act = *act, it.out_dtype = KILN_F32, it.alpha = "1e14");
        VARY("NaN", it.act = *act, it.special = SPECIAL_NAN, it.bias = ADDEND_ROW);
    }
    VARY("alpha 0", it.alpha = "0", it.c = ADDEND_FULL, it.beta = "2");
    VARY("beta 0", it.c = ADDEND_FULL, it.special = SPECIAL_NAN_C);
    VARY("beta 0", it.c = ADDEND_OUT, it.special = SPECIAL_NAN_C, it.split_k = 2);
    VARY("f32 activations", it.a_dtype = it.out_dtype = KILN_F32, it.bias = ADDEND_ROW);
    VARY("f32 activations", it.a_dtype = KILN_F32, it.a_spacing = MISALIGNED, it.b_batch[0] = 2);
}

static void add_extremes(struct maker *maker, struct gemm_case base) {
    VARY("NaN", it.special = SPECIAL_NAN, it.c = ADDEND_FULL, it.beta = "1");
    VARY("infinity", it.special = SPECIAL_INFINITE, it.bias = ADDEND_ROW, it.c = ADDEND_FULL, it.beta = "-1");
    VARY("infinity", it.special = SPECIAL_INFINITE, it.k = 67, it.act = "relu", it.split_k = 3);
    VARY("infinity", it.special = SPECIAL_INFINITE, it.act = "silu");
    VARY("overflow of f16", it.alpha = "20000", it.out_dtype = KILN_F16);
    if (base.dtype != KILN_F16 || !rig_flushes_f16_inputs(maker->rig))
        VARY("subnormal f16", it.special = SPECIAL_TINY_A, it.out_dtype = KILN_F16);
    VARY("K is 0", it.k = 0);
    VARY("K is 0", it.k = 0, it.bias = ADDEND_ROW, it.c = ADDEND_OUT, it.beta = "2", it.act = "relu");
    VARY("K is 0", it.k = 0, it.split_k = 2, it.skip_reduce = true, it.a_dtype = KILN_F32);
    VARY("empty", it.m = 0);
    VARY("empty", it.n = 0, it.bias = ADDEND_ROW);
}

static void add_splits(struct maker *maker, struct gemm_case base) {
    static const int SPLITS[][2] = {{1, 136}, {2, 136}, {3, 520}, {8, 200}, {5, 1096}}; /* with K */
    for (int i = 0; i < COUNT(SPLITS); i++) {
        base.split_k = SPLITS[i][0];
        base.k = SPLITS[i][1];
        VARY("split_k", it.bias = ADDEND_ROW, it.c = ADDEND_OUT, it.alpha = "0.5", it.beta = "2",
             it.act = "silu");
        VARY("skip_reduce", it.skip_reduce = true, it.alpha = i % 2 ? "-2" : NULL);
    }
    VARY("skip_reduce of a batch", it.k = 200, it.skip_reduce = true, it.a_batch[0] = it.b_batch[0] = 2);
    VARY("skip_reduce, strided", it.k = 200, it.skip_reduce = true, it.a_batch[0] = 2,
         it.out_spacing = REVERSED);
    VARY("split_k of a batch", it.k = 200, it.b_batch[0] = 2, it.out_spacing = SWAPPED);
    VARY("the most splits", it.k = 200, it.n = 24, it.split_k = GEMM_MAX_SPLITS);
}

/* Enough tiles, of up to 128 x 256, that each persistent worker takes several. */
static void add_many_tiles(struct maker *maker) {
    int units = maker->rig->device->info.units, across = 4, down = (units * 5 / 2) / across + 1;
    for (int i = 0; i < 4; i++) {
        struct gemm_case base = {GEMM_DTYPES[i % 3], GEMM_LAYOUTS[i], down * 128 - 24, across * 256 - 8,
                                 .k = 72};
        VARY("many tiles", it.bias = i % 2 ? ADDEND_ROW : ADDEND_NONE, it.k = i ? 24 : 136);
        base.layout = GEMM_LAYOUTS[i / 3];
        VARY("many tiles of few rows", it.m = 5 + 16 * i, it.n = units * 320 + 8, it.k = 136);
        VARY("many small products", it.m = 24 + 16 * i, it.n = 40,
             it.a_batch[0] = it.b_batch[0] = units * 3 + 1);
    }
}

static int pick(uint64_t *state, int count) {
    return (int)random_between(state, 0, count - 1);
}

/* 0, the plain choice, for two draws in three. */
static int pick_rarely(uint64_t *state, int count) {
    return pick(state, 3) ? 0 : pick(state, count);
}

static int pick_size(uint64_t *state, int most) {
    int size = 1 + pick(state, pick(state, 2) ? most : most / 4);
    return pick(state, 2) ? (size + 7) / 8 * 8 : size;
}

static struct gemm_case random_case(uint64_t *state) {
    struct gemm_case it = {0};
    it.dtype = GEMM_DTYPES[pick(state, 3)];
    it.layout = GEMM_LAYOUTS[pick(state, 2) ? 0 : pick(state, 4)];
    it.m = pick_size(state, 200);
    it.n = pick_size(state, 300);
    it.k = pick_size(state, 400);
    for (int axis = 0, rank = pick_rarely(state, 3); axis < rank; axis++) {
        int size = 2 + pick(state, 2);
        it.a_batch[axis] = pick(state, 4) ? size : 1;
        it.b_batch[axis] = pick(state, 2) ? size : 1;
    }
    it.b_is_activation = pick(state, 2);
    it.a_dtype = pick(state, 8) ? it.dtype : KILN_F32;
    it.a_spacing = (enum spacing)pick_rarely(state, SPACING_COUNT);
    it.b_spacing = (enum spacing)pick_rarely(state, SPACING_COUNT);
    it.out_spacing = (enum spacing)pick_rarely(state, REPEATED);
    it.addend_spacing = (enum spacing)pick_rarely(state, SPACING_COUNT);
    it.alpha = pick(state, 2) ? NULL : "-0.37";
    it.split_k = pick_rarely(state, 5);
    it.skip_reduce = it.split_k && pick(state, 3) == 0;
    if (it.skip_reduce)
        return it;
    it.out_dtype = (kiln_dtype)pick_rarely(state, KILN_F32 + 1);
    it.bias_dtype = (kiln_dtype)pick_rarely(state, KILN_F32 + 1);
    it.c_dtype = (kiln_dtype)pick_rarely(state, KILN_F32 + 1);
    it.bias = (enum addend)pick_rarely(state, ADDEND_OUT);
    it.c = (enum addend)pick_rarely(state, ADDEND_OUT + 1);
    it.beta = it.c ? "0.6" : NULL;
    it.act = ACTIVATION_NAMES[pick_rarely(state, ACT_SILU_EXP2 + 1)];
    return it;
}

void check_gemm_cases(struct rig *rig) {
    struct maker maker = {.rig = rig};
    if (rig_flushes_f16_inputs(rig))
        printf("SKIP: subnormal f16 inputs, which %s takes for zero\n", rig->device->info.arch);
    for (int i = 0; i < COUNT(GEMM_DTYPES); i++) {
        for (int j = 0; j < COUNT(GEMM_LAYOUTS); j++)
            add_sizes(&maker, (struct gemm_case){.dtype = GEMM_DTYPES[i], .layout = GEMM_LAYOUTS[j]});
        /* Each feature with few rows and with many, on both layouts of b. */
        static const int SHAPES[][3] = {{5, 136, 136}, {40, 72, 136}, {136, 264, 72}, {72, 136, 72}};
        for (int j = 0; j < COUNT(SHAPES); j++) {
            struct gemm_case base = {GEMM_DTYPES[i], GEMM_LAYOUTS[(j + (i == 1)) % 2], SHAPES[j][0],
                                     SHAPES[j][1], .k = SHAPES[j][2]};
            add_strides(&maker, base);
            add_batches(&maker, base);
            add_epilogues(&maker, base);
            add_extremes(&maker, base);
            add_splits(&maker, base);
        }
    }
    add_row_counts(&maker);
    uint64_t random_state = 1;
    for (int i = 0; i < RANDOM_CASES; i++)
        add(&maker, "random", random_case(&random_state));
    maker.count += QUICK_SHARE - maker.count % QUICK_SHARE; /* a quick run takes the next */
    add_many_tiles(&maker);
}
