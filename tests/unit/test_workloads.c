/* Workloads on the CPU: right kernels pass the check, wrong ones fail it, and fingerprints follow the order
 * of summation. */
#include <stdio.h>
#include <string.h>

#include "kernels/measure/cell_set.h"
#include "kernels/measure/workload.h"
#include "protocol/dtype.h"
#include "tests/unit/support.h"

static struct engine *engine;
static struct meter *meter;
static struct error error;

#define REQUIRE(call)                                                                                        \
    do {                                                                                                     \
        bool succeeded = (call);                                                                             \
        ck_assert_msg(succeeded, "%s", error.message);                                                       \
    } while (0)

static void open_meter(void) {
    REQUIRE(engine_open(&(struct engine_options){.device = "cpu", .device_options.cpu_threads = 1}, &engine,
                        &error));
    REQUIRE(meter_open(engine, (struct meter_options){.rotation_bytes = 1 << 20}, &meter, &error));
}

static void close_meter(void) {
    meter_close(meter);
    engine_close(engine);
}

static struct workload *open_workload(const char *text) {
    struct cell cell;
    struct workload *workload = NULL;
    REQUIRE(cell_parse(text, &cell, &error) && workload_open(meter, &cell, &workload, &error));
    return workload;
}

static bool check(struct workload *workload, plan_fn *plan, void *context) {
    struct entrant *entrant = NULL;
    REQUIRE(entrant_open(workload, plan, context, &entrant, &error));
    bool passed = entrant_check(entrant, NULL, &error);
    entrant_close(entrant);
    ck_assert(!meter_is_lost(meter));
    return passed;
}

static struct tensor first_output(const struct call *call) {
    int index = 0;
    while (!call->op->operands[index].is_output)
        index++;
    return call->operands[index];
}

static bool plan_nothing(void *context, const struct call *call, struct plan *plan, struct error *cause) {
    (void)context, (void)call, (void)plan, (void)cause;
    return true;
}

/* A right kernel, and then a part of its result times a factor. */
struct damage {
    const char *factor;
    int64_t row, column, rows, columns; /* no rows for all of the result */
};

static bool plan_damage(void *context, const struct call *call, struct plan *plan, struct error *cause) {
    const struct damage *damage = context;
    struct tensor part = first_output(call);
    if (damage->rows) {
        part.address += (uint64_t)dtype_bytes(part.dtype, damage->row * part.strides[0] + damage->column);
        part.shape[0] = damage->rows;
        part.shape[1] = damage->columns;
    }
    struct call step;
    struct plan after = {.scratch = plan->scratch};
    return engine_plan(engine, call, plan, cause) && call_init(&step, "mul", cause) &&
           call_set_operand(&step, "a", &part, cause) && call_set_operand(&step, "out", &part, cause) &&
           call_set_text(&step, "scalar", damage->factor, cause) &&
           engine_plan(engine, &step, &after, cause) && plan_absorb(plan, &after, cause);
}

START_TEST(every_op_passes_and_fails_when_it_is_idle_or_off_by_a_quarter) {
    struct cell_set set = {0};
    open_meter();
    REQUIRE(cell_set_add_preset(&set, "ops", &error));
    for (size_t i = 0; i < set.count; i++) {
        struct cell cell;
        REQUIRE(cell_parse(set.texts[i], &cell, &error));
        struct workload *workload = open_workload(set.texts[i]);
        ck_assert_msg(!check(workload, plan_nothing, NULL), "%s", set.texts[i]);
        if (dtype_in(first_output(&cell.call).dtype, DTYPES_PLAIN))
            ck_assert_msg(!check(workload, plan_damage, &(struct damage){.factor = "1.25"}), "%s",
                          set.texts[i]);
        ck_assert_int_eq(error.status, KILN_DEVICE_ERROR);
        bool passed = check(workload, NULL, NULL);
        ck_assert_msg(passed, "%s: %s", set.texts[i], error.message);
        workload_close(workload);
    }
    cell_set_free(&set);
    close_meter();
}
END_TEST

static bool plan_short_sum(void *context, const struct call *call, struct plan *plan, struct error *cause) {
    (void)context;
    struct call wrong = *call;
    wrong.operands[0].shape[1]--;
    wrong.operands[1].shape[1]--;
    return engine_plan(engine, &wrong, plan, cause);
}

static const char *const PRODUCTS[] = {"linear x=300x256 w=2304x256", "linear x=300x256@f32 w=1001x256"};

START_TEST(faults_inside_and_outside_the_slices_are_found) {
    open_meter();
    struct workload *workload = open_workload(PRODUCTS[_i]);
    assert_error(check(workload, plan_short_sum, NULL), &error, KILN_DEVICE_ERROR, "are wrong");
    assert_error(check(workload, plan_damage, &(struct damage){"-1", 299, _i ? 1000 : 2303, 1, 1}), &error,
                 KILN_DEVICE_ERROR, "1 of 32 elements are wrong");
    assert_error(check(workload, plan_damage, &(struct damage){"nan", 150, 555, 1, 1}), &error,
                 KILN_DEVICE_ERROR, "unwritten or NaN");
    REQUIRE(check(workload, NULL, NULL));
    assert_error(check(workload, plan_damage, &(struct damage){"0", 144, 544, 8, 16}), &error,
                 KILN_DEVICE_ERROR, "in an earlier result");
    REQUIRE(check(workload, plan_damage, &(struct damage){"1.004", 144, 544, 8, 16}));
    workload_close(workload);
    close_meter();
}
END_TEST

START_TEST(a_bad_list_is_reported_and_the_meter_goes_on) {
    open_meter();
    struct workload *workload = open_workload("paged_attention q=2x2x8 k_cache=4x8x2x8 v_cache=4x8x2x8 "
                                              "block_table=2x2@i32 q_offsets=3@i32 kv_lens=[3,17]");
    assert_error(check(workload, NULL, NULL), &error, KILN_BAD_INDEX, "kv_lens[1] is 17");
    workload_close(workload);
    workload = open_workload("grouped_gemm a=9x8 b=4x16x8 offsets=[0,0,5,5,9]");
    REQUIRE(check(workload, NULL, NULL));
    ck_assert_double_eq(workload_cost(workload).bytes, 2 * (9 * 8 + 2 * 16 * 8 + 9 * 16));
    workload_close(workload);
    close_meter();
}
END_TEST

static uint64_t fingerprint(const char *text) {
    struct workload *workload = open_workload(text);
    struct entrant *entrant = NULL;
    uint64_t hash = 0;
    REQUIRE(entrant_open(workload, NULL, NULL, &entrant, &error) &&
            entrant_fingerprint(entrant, &hash, &error) && entrant_check(entrant, NULL, &error));
    entrant_close(entrant);
    workload_close(workload);
    return hash;
}

START_TEST(a_fingerprint_follows_the_order_of_summation_and_not_the_batch) {
    open_meter();
    uint64_t alone = fingerprint("gemm a=1x1024 b=1024x1024 trans_b=t");
    ck_assert_uint_eq(alone, fingerprint("gemm a=5x1024 b=1024x1024 trans_b=t"));
    ck_assert_uint_ne(alone, fingerprint("gemm a=1x1024 b=1024x1024 trans_b=t split_k=2"));
    ck_assert_uint_eq(fingerprint("paged_attention q=1x4x32 k_cache=8x16x2x32 v_cache=8x16x2x32 "
                                  "block_table=1x8@i32 q_offsets=2@i32 kv_lens=[100]"),
                      fingerprint("paged_attention q=22x4x32 k_cache=30x16x2x32 v_cache=30x16x2x32 "
                                  "block_table=3x9@i32 q_offsets=[0,1,2,22] kv_lens=[100,144,60]"));
    close_meter();
}
END_TEST

static bool plan_and_note(void *context, const struct call *call, struct plan *plan, struct error *cause) {
    uint64_t *lowest = context, *highest = lowest + 1, address = first_output(call).address;
    ck_assert_uint_gt(address, *highest);
    *lowest = *lowest ? *lowest : address;
    *highest = address;
    return engine_plan(engine, call, plan, cause);
}

START_TEST(timing_rotates_the_outputs_and_gives_every_sample) {
    open_meter();
    struct workload *workload = open_workload("relu x=64x256");
    struct entrant *entrants[2] = {0};
    uint64_t outputs[2] = {0};
    double samples[2 * 3 + 1] = {0};
    REQUIRE(entrant_open(workload, NULL, NULL, &entrants[0], &error) &&
            entrant_open(workload, plan_and_note, outputs, &entrants[1], &error) &&
            entrants_time(entrants, 2, 3, 1e-4, samples, &error));
    for (int i = 0; i < COUNT(samples); i++)
        ck_assert_int_eq(samples[i] > 0, i < 2 * 3);
    ck_assert(workload_is_cold(workload));
    ck_assert_uint_ge(outputs[1] - outputs[0], (1 << 20) - (64 << 10));
    ck_assert_double_eq(samples_median((double[]){9, 1, 3, 3, 7}, 5), 3);
    ck_assert_double_eq(samples_median((double[]){9, 1, 3, 7}, 4), 5);
    entrant_close(entrants[0]);
    entrant_close(entrants[1]);
    workload_close(workload);
    close_meter();
}
END_TEST

void add_workload_tests(TCase *tests) {
    tcase_add_test(tests, every_op_passes_and_fails_when_it_is_idle_or_off_by_a_quarter);
    tcase_add_loop_test(tests, faults_inside_and_outside_the_slices_are_found, 0, COUNT(PRODUCTS));
    tcase_add_test(tests, a_bad_list_is_reported_and_the_meter_goes_on);
    tcase_add_test(tests, a_fingerprint_follows_the_order_of_summation_and_not_the_batch);
    tcase_add_test(tests, timing_rotates_the_outputs_and_gives_every_sample);
}
