/* The blocking of the CPU's GEMM: every way of cutting a problem gives the right answer and the same bits. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/gemm/job.h"
#include "kernels/cpu/memory.h"
#include "protocol/dtype.h"
#include "tests/cpu/fixture.h"
#include "tests/cpu/random_gemm.h"

enum {
    DEVICES = 3
};

static const kiln_dtype DTYPES[] = {KILN_F16, KILN_BF16, KILN_F32};

/* Past a chunk, a slab and a group along each axis, and small ones round the register tiles. */
static const int SHAPES[][4] = {
    {1, 1, 1, 1},     {1, 3, 70, 0},     {1, 1, 300, 1100}, {1, 2, 4200, 21},  {1, 5, 37, 8300},
    {1, 11, 65, 131}, {1, 64, 50, 1057}, {3, 23, 33, 47},   {40, 2, 3, 5},     {1, 70, 9, 0},
    {1, 65, 1, 300},  {1, 100, 99, 1},   {2, 67, 40, 2100}, {1, 131, 150, 90}, {1, 3300, 20, 19},
    {1, 66, 3300, 9}, {2, 7, 20, 17000}, {1, 2, 3, 140000}, {1, 34, 40, 2500},
};

static struct gemm_case random_case(const int shape[4], enum layout b_layout) {
    struct gemm_case c = {
        .batch = shape[0], .m = shape[1], .n = shape[2], .k = shape[3], .b_layout = b_layout};
    c.b_dtype = DTYPES[random_below(COUNT(DTYPES))];
    c.a_dtype = random_below(3) ? c.b_dtype : KILN_F32;
    c.a_layout = random_below(LAYOUT_COUNT);
    c.out_layout = random_below(LAYOUT_COUNT);
    c.split_k = random_below(3) ? 0 : 1 + random_below(5);
    c.skip_reduce = c.split_k && random_below(2);
    c.has_c = !c.skip_reduce && random_below(2);
    return c;
}

static void *copy_output(const struct random_gemm *gemm) {
    void *copy = malloc(gemm->out_size);
    ck_assert_ptr_nonnull(copy);
    return memcpy(copy, memory_at(gemm->problem.out.address), gemm->out_size);
}

static const char *kind_for(const struct gemm_case *c) {
    return c->batch * c->m > GEMM_INVARIANT_ROWS && c->m > 16 ? "packed" : "stream";
}

/* Returns how often the runs were stopped. */
static int check_every_blocking(struct device *const devices[DEVICES], const struct gemm_case *c) {
    static const int STREAM_KNOBS[][VARIANT_MAX_KNOBS] = {{1, 1}, {1024, 0}};
    static const int PACKED_KNOBS[][VARIANT_MAX_KNOBS] = {{30, 40, 50, 1, 1}, {512, 1024, 1024, 0, 0}};
    const char *kind = kind_for(c);
    const int(*tunings)[VARIANT_MAX_KNOBS] = strcmp(kind, "packed") == 0 ? PACKED_KNOBS : STREAM_KNOBS;
    struct random_gemm gemm = random_gemm_create(c);
    run_gemm(devices[0], kind, NULL, &gemm.problem, false);
    random_gemm_check(&gemm, c->m);
    void *first = copy_output(&gemm);
    int stops = 0;
    for (int run = 0; run < 4; run++) {
        const void *out = random_gemm_clear(&gemm);
        stops += run_gemm(devices[1 + run % 2], kind, run < 2 ? tunings[run] : NULL, &gemm.problem, run != 2);
        ck_assert_msg(memcmp(out, first, gemm.out_size) == 0, "%dx%dx%d changed in run %d", c->m, c->n, c->k,
                      run);
    }
    free(first);
    random_gemm_destroy(&gemm);
    return stops;
}

START_TEST(threads_knobs_and_yields_leave_the_bits_alone) {
    struct device *devices[DEVICES] = {open_cpu(_i, 1), open_cpu(_i, 3), open_cpu(_i, 16)};
    int stops = 0;
    for (int i = 0; i < COUNT(SHAPES) * LAYOUT_COUNT; i++) {
        struct gemm_case c = random_case(SHAPES[i / LAYOUT_COUNT], i % LAYOUT_COUNT);
        stops += check_every_blocking(devices, &c);
    }
    ck_assert_int_gt(stops, 0);
    for (int i = 0; i < DEVICES; i++)
        devices[i]->ops->close(devices[i]);
}
END_TEST

/* Runs the last `rows` rows alone, into the first rows of out. */
static void check_last_rows(struct device *device, const struct random_gemm *gemm, const float *all,
                            int rows) {
    struct gemm_problem part = gemm->problem;
    int64_t first = part.m - rows, stride = part.out.row_stride;
    part.m = rows;
    part.a.address += (uint64_t)(first * part.a.row_stride * dtype_size(part.a.dtype));
    const void *out = random_gemm_clear(gemm);
    run_gemm(device, "stream", NULL, &part, false);
    size_t size = (size_t)((rows - 1) * stride + part.n) * sizeof(float);
    ck_assert_msg(memcmp(out, all + first * stride, size) == 0, "%d rows alone give other bits", rows);
}

START_TEST(a_rows_bits_are_its_own) {
    struct device *device = open_cpu(_i, 2);
    const int counts[] = {1, 2, 3, 4, 5, 6, 7, 13, 32, 33};
    for (int i = 0; i < COUNT(DTYPES) * LAYOUT_COUNT; i++) {
        struct gemm_case c = {.batch = 1,
                              .m = GEMM_INVARIANT_ROWS,
                              .n = 35,
                              .k = 8300,
                              .a_dtype = KILN_F32,
                              .b_dtype = DTYPES[i / LAYOUT_COUNT],
                              .a_layout = random_below(LAYOUT_COUNT),
                              .b_layout = i % LAYOUT_COUNT};
        struct random_gemm gemm = random_gemm_create(&c);
        gemm.problem.act = ACT_GELU;
        run_gemm(device, "stream", NULL, &gemm.problem, false);
        float *all = copy_output(&gemm);
        for (int j = 0; j < COUNT(counts); j++)
            check_last_rows(device, &gemm, all, counts[j]);
        free(all);
        random_gemm_destroy(&gemm);
    }
    device->ops->close(device);
}
END_TEST

START_TEST(only_live_rows_are_computed) {
    struct device *device = open_cpu(_i, 3);
    for (int i = 0; i < 2 * LAYOUT_COUNT; i++) {
        const int shape[] = {1, i % 2 ? 50 : 200, 210, 300};
        struct gemm_case c = random_case(shape, i / 2);
        struct random_gemm gemm = random_gemm_create(&c);
        for (int32_t live = 0; live < c.m; live = live * 6 + 1) {
            gemm.problem.live_rows = (uintptr_t)&live;
            const int32_t *out = random_gemm_clear(&gemm);
            run_gemm(device, kind_for(&c), NULL, &gemm.problem, false);
            random_gemm_check(&gemm, live);
            ck_assert_int_eq(out[live * gemm.problem.out.row_stride], -1);
        }
        random_gemm_destroy(&gemm);
    }
    device->ops->close(device);
}
END_TEST

static void check_plan_bounds(struct device *device, const struct variant *variant,
                              const struct gemm_problem *p) {
    int knobs[VARIANT_MAX_KNOBS];
    for (int i = 0; i < VARIANT_MAX_KNOBS; i++) {
        const struct knob *knob = &variant->knobs[i];
        knobs[i] = (int[]){knob->fallback, knob->max, 1}[random_below(3)];
    }
    struct plan plan = {0};
    struct error error;
    if (!variant->fits(variant, p, knobs, &error))
        return;
    ck_assert(variant->plan(variant, device, p, knobs, &plan, &error));
    const struct gemm_job *job = (const struct gemm_job *)plan.launches[0];
    int64_t floats = job->sums_size + job->a_size + (job->method == METHOD_OUTER ? job->b_size : 0);
    int64_t rows = job->block_rows < p->m ? job->block_rows : p->m;
    int64_t work = rows * job->block_cols * (job->slab_length < p->k ? job->slab_length : p->k);
    if (job->base.tiles < 1 || floats * sizeof(float) > CPU_WORKSPACE_SIZE || work > 1 << 28 ||
        plan.scratch_size > 96 << 20)
        ck_abort_msg("%s on %ld of %dx%dx%d: workspace %ld floats, tile work %ld, scratch %lu bytes",
                     variant->name, (long)p->batch, p->m, p->n, p->k, (long)floats, (long)work,
                     (unsigned long)plan.scratch_size);
    plan_clear(&plan);
}

START_TEST(any_shape_has_short_tiles_and_bounded_scratch) {
    static const int32_t SIZES[] = {1, 2, 13, 33, 64, 65, 1000, 4097, 100000, 0x7fff0000};
    struct device *device = open_cpu(_i, 16);
    for (int i = 0; i < 3000; i++) {
        struct gemm_problem p = {.m = SIZES[random_below(COUNT(SIZES))],
                                 .n = SIZES[random_below(COUNT(SIZES))],
                                 .k = SIZES[random_below(COUNT(SIZES))],
                                 .batch = random_below(2) ? 1 : SIZES[random_below(COUNT(SIZES))],
                                 .split_k = random_below(4) ? 0 : GEMM_MAX_SPLITS,
                                 .b = {.row_stride = random_below(3), .col_stride = random_below(3)}};
        if ((double)p.batch * p.m * p.n <= 0x1p40)
            for (int v = 0; v < 2; v++)
                check_plan_bounds(device, device->variants[v], &p);
    }
    device->ops->close(device);
}
END_TEST

TCase *gemm_tests(int widest) {
    TCase *tests = tcase_create("gemm");
    tcase_add_loop_test(tests, threads_knobs_and_yields_leave_the_bits_alone, 0, widest + 1);
    tcase_add_loop_test(tests, a_rows_bits_are_its_own, 0, widest + 1);
    tcase_add_loop_test(tests, only_live_rows_are_computed, 0, widest + 1);
    tcase_add_loop_test(tests, any_shape_has_short_tiles_and_bounded_scratch, 0, widest + 1);
    return tests;
}
