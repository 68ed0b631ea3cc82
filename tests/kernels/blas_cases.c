/* Products in f64, c64 and c128, and copies of those dtypes. */
#include <math.h>
#include <stdio.h>

#include "kernels/ops/blas_problem.h"
#include "kernels/ops/product.h"
#include "tests/kernels/glue_case.h"
#include "tests/kernels/suite.h"

enum {
    DTYPE_COUNT = 3
};

static const char *const DTYPES[DTYPE_COUNT] = {"f64", "c64", "c128"};
/* f32 holds none of them. */
static const char *const SCALES[DTYPE_COUNT] = {"alpha=0.3 beta=-0.7", "alpha=0.3-1.1j beta=0.7j",
                                                "alpha=-0.1+0.9j beta=0.7-0.3j"};

/* Words as for glue_sample, in which "$" stands for the dtype and "&" for its alpha and beta. */
static struct sample *blas_sample(int dtype, int seed, const char *words) {
    char text[256] = "";
    for (int used = 0; *words; words++)
        used += *words == '$' || *words == '&'
                    ? sprintf(text + used, "%s", (*words == '$' ? DTYPES : SCALES)[dtype])
                    : sprintf(text + used, "%c", *words);
    struct sample *sample = glue_sample("blas", (uint64_t)seed, "%s", text);
    if (sample->calls[0].op != &copy_op)
        sample->family = &blas_family;
    return sample;
}

/* A quick run gives each case one dtype. */
static void add_each(struct rig *rig, int seed, const char *words) {
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (!rig->options.quick || dtype == seed % DTYPE_COUNT)
            rig_add_case(rig, blas_sample(dtype, seed, words));
}

/* Every pair, with each operand by rows and by columns. */
static void add_transposes(struct rig *rig) {
    for (int i = 0; i < 9 * 8; i++) {
        int a = i % 3, b = i / 3 % 3, orders = i / 9;
        char words[160];
        if (rig->options.quick && orders != i % 9 % 8)
            continue;
        snprintf(words, sizeof words,
                 "gemm a=$[%s]/%d b=$[%s]/%d c=$[11,7] out=$[11,7]/%d trans_a=%c trans_b=%c &",
                 a ? "19,11" : "11,19", orders & 1 ? SWAPPED : PITCHED, b ? "7,19" : "19,7",
                 orders & 2 ? SWAPPED : DENSE, orders & 4 ? SWAPPED : PITCHED, "ntc"[a], "ntc"[b]);
        add_each(rig, rig->options.quick ? 1 + i % 2 : i, words);
    }
}

static void add_spacings(struct rig *rig) {
    for (int spacing = 0; spacing < SPACING_COUNT; spacing++) {
        char words[160];
        snprintf(words, sizeof words,
                 "gemm a=$[2,9,5]/%d b=$[2,9,6]/%d c=$[2,5,6]/%d out=$[2,5,6]/%d trans_a=c &", spacing,
                 (spacing + 3) % SPACING_COUNT, (spacing + 5) % SPACING_COUNT, (spacing + 1) % REPEATED);
        add_each(rig, spacing, words);
    }
}

static void add_shapes(struct rig *rig) {
    static const char *const CASES[] = {
        "gemm a=$[65,33] b=$[33,67] c=$[65,67] out=c &",
        "gemm a=$[5,9] b=$[9,6] c=$[5,6]/6 out=c &",
        "gemm a=$[5,9] b=$[9,6] c=$[5,1] bias=$[6] out=$[5,6] &",
        "gemm a=$[5,0] b=$[0,6] c=$[5,6] bias=$[] out=$[5,6] &",
        "gemm a=$[5,0] b=$[0,6] out=$[5,6]",
        "gemm a=$[0,5,9] b=$[9,6] out=$[0,5,6]",
        "gemm a=$[9] b=$[9] out=$[] trans_a=c",
        "gemm a=$[9]/6 b=$[9,6] out=$[6]/6",
        "gemm a=$[5,9] b=$[9] out=$[5] trans_b=c",
        "gemm a=$[5,1] b=$[1,6] out=$[5,6]",
        "gemm a=$[3,5,9] b=$[9,6] out=$[3,5,6]/7",
        "gemm a=$[3,1,5,9] b=$[2,9,6] c=$[3,1,1,6] out=$[3,2,5,6] &",
        "gemm a=$[3,1,3,2,4] b=$[4,1,4,3] out=$[3,4,3,2,3]",
        "gemm a=$[3,1100] b=$[1100,2] c=$[3,2] bias=$[2] out=$[3,2] &",
        "linear x=$[2,3,9] w=$[6,9] bias=$[6] out=$[2,3,6] trans_w=c",
        "copy x=$[3,5,9]/8 out=$[3,5,9]/4",
        "copy x=$[5,1] out=$[2,5,9]",
        "copy x=$[2,1,2,1,2,1,2,3]/6 out=$[2,1,2,1,2,1,2,3]",
        /* These have several pieces on the CPU. */
        "gemm a=$[530,270] b=$[261,530] c=$[270,261]/6 out=c trans_a=c trans_b=c &",
        "gemm a=$[130,4200]/4 b=$[4200,9] c=$[9] out=$[130,9] &",
    };
    const struct device_info *info = &rig->device->info;
    bool is_fast = !rig->options.quick && (info->poll_does_work || info->units >= 16);
    for (int i = 0; i < COUNT(CASES) - (is_fast ? 0 : 2); i++)
        add_each(rig, i, CASES[i]);
}

static void spread_bias(struct sample *sample) {
    static const double VALUES[] = {0, -3, 5, -8, 8.5, -30, 40, -800, 900, 1e200, NAN};
    store_cycle(sample, "bias", VALUES, COUNT(VALUES), 1);
}

static void spoil_c(struct sample *sample) {
    store_cycle(sample, "c", (const double[]){NAN}, 1, 1);
}

static void add_epilogues(struct rig *rig) {
    for (int i = 1; ACTIVATION_NAMES[i]; i++) {
        char words[96];
        snprintf(words, sizeof words, "gemm a=$[7,%d] b=$[%d,11] bias=$[11] out=$[7,11] act=%s",
                 i > 1 ? 5 : 1100, i > 1 ? 5 : 1100, ACTIVATION_NAMES[i]);
        struct sample *sample = blas_sample(0, i, words);
        sample->edit = spread_bias;
        rig_add_case(rig, sample);
    }
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        struct sample *sample = blas_sample(dtype, dtype, "gemm a=$[5,9] b=$[9,6] c=$[5,6] out=c");
        sample->edit = spoil_c;
        rig_add_case(rig, sample);
    }
}

/* Adds in place, so that it shows if it runs twice or too early. */
static void add_update(struct sample *sample, struct tensor a, struct tensor b, struct tensor out) {
    struct call *call = sample_add_call(sample, "gemm");
    set_operand(call, "a", a);
    set_operand(call, "b", b);
    set_operand(call, "c", out);
    set_operand(call, "out", out);
    set_param(call, "beta", "0.5");
}

/* A product, one of our kernels that can stop, and a product that reads what that wrote. */
static void check_yields(struct rig *rig, int dtype) {
    static const enum pacing PACINGS[] = {BACK_TO_BACK, YIELD_FIRST, YIELD_LATE};
    const struct device_info *info = &rig->device->info;
    int batch = info->poll_does_work ? 3 * info->units : 3, k = info->poll_does_work ? 64 : 9;
    char words[128];
    snprintf(words, sizeof words, "gemm a=$[%d,47,%d] b=$[%d,%d,45] c=$[%d,47,45] out=c &", batch, k, batch,
             k, batch);
    struct sample *sample = blas_sample(dtype, dtype, words);
    struct tensor a = sample->regions[0].tensor, b = sample->regions[1].tensor,
                  out = sample->regions[2].tensor;
    struct tensor copied = place_spaced(sample, out, PITCHED, ROLE_OUTPUT);
    struct call *copy = sample_add_call(sample, "copy");
    set_operand(copy, "x", out);
    set_operand(copy, "out", copied);
    add_update(sample, a, b, copied);
    sample_fill(sample);
    rig->device->worker_limit = 1;
    for (int i = 0; i < rig->contender_count; i++)
        rig_check_sequence(rig, &rig->contenders[i], sample, PACINGS, COUNT(PACINGS), !rig->options.quick);
    rig->device->worker_limit = 0;
    sample_destroy(sample);
}

/* With a limit on workers, the vendor's products are cut along every axis. */
static void check_pieces(struct rig *rig) {
    rig->device->worker_limit = 1;
    add_each(rig, 2, "gemm a=$[2,1,9,5] b=$[3,9,7]/8 c=$[7] out=$[2,3,5,7] trans_a=c &");
    add_each(rig, 1, "gemm a=$[3,5,9] b=$[3,9,7] c=$[3,5,7] out=c &");
    rig_finish_cases(rig);
    rig->device->worker_limit = 0;
}

static void spoil_id(struct sample *sample) {
    store_cycle(sample, "ids", (const double[]){4}, 1, 1);
}

static void add_behind_a_bad_index(struct rig *rig) {
    struct sample *sample =
        glue_sample("blas behind a bad index", 1, "embedding weight=f32[4,8] ids=i32[1] out=f32[1,8]");
    struct tensor square = {.dtype = KILN_F64, .rank = 2, .shape = {8, 8}};
    struct tensor factor = place_spaced(sample, square, DENSE, ROLE_INPUT);
    add_update(sample, factor, factor, place_spaced(sample, square, DENSE, ROLE_UPDATED));
    sample->edit = spoil_id;
    sample->family = &blas_family;
    snprintf(sample->bad_index, sizeof sample->bad_index, "ids[0] is 4 but must be from 0 to 3");
    rig_add_case(rig, sample);
}

void check_blas_cases(struct rig *rig) {
    add_transposes(rig);
    add_spacings(rig);
    add_shapes(rig);
    add_epilogues(rig);
    add_behind_a_bad_index(rig);
    rig_finish_cases(rig);
    check_pieces(rig);
    for (int dtype = rig->options.quick ? DTYPE_COUNT - 1 : 0; dtype < DTYPE_COUNT; dtype++)
        check_yields(rig, dtype);
}
