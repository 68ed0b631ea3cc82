/* Programs give what their ops give one by one, and live as long as they should. */
#include <math.h>

#include "tests/system/script.h"

static void chain(const struct script *s) {
    kiln_tensor first = temporary(s, s->rows, WIDTH), second = temporary(s, s->rows, 7);
    issue_linear(s, in_data(s, 0, s->rows, WIDTH), first);
    issue_linear(s, first, second);
    issue_linear(s, second, in_data(s, 1, s->rows, WIDTH));
}

static void concatenation(const struct script *s) {
    kiln_tensor x = in_data(s, 0, s->rows, WIDTH), whole = temporary(s, s->rows, WIDTH);
    issue_linear(s, x, columns_of(whole, 0, 8, 1));
    issue_linear(s, x, columns_of(whole, 8, 8, 2));
    issue_linear(s, x, columns_of(whole, 23, 8, -2));
    issue_linear(s, whole, in_data(s, 1, s->rows, WIDTH));
}

/* The first op's output is read and overwritten in part through other views, and the gaps keep their bytes.
 */
static void views_of_one_range(const struct script *s) {
    kiln_tensor wide = in_data(s, 1, s->rows, 40), backwards = in_data(s, 2, s->rows, 9);
    backwards.offset += 100 * sizeof(float);
    backwards.strides[0] = -11;
    issue_linear(s, in_data(s, 0, s->rows, WIDTH), columns_of(wide, 1, 16, 2));
    issue_linear(s, columns_of(wide, 0, 30, 1), backwards);
    issue_linear(s, backwards, columns_of(wide, 38, 5, -3));
    issue_linear(s, in_data(s, 2, 3, 40), in_data(s, 3, 3, 4));
}

static void updated_in_place(const struct script *s) {
    kiln_tensor x = in_data(s, 0, s->rows, WIDTH), w = in_weights(s, 0, WIDTH, WIDTH);
    kiln_tensor sum = in_data(s, 1, s->rows, WIDTH);
    for (int i = 0; i < 2; i++)
        issue(s, "gemm", "beta=1", {"a", &x}, {"b", &w}, {"c", &sum}, {"out", &sum});
    issue_linear(s, sum, x);
}

/* With no rows these ops read nothing, and must still write their temporaries. */
static void folded_over_the_rows(const struct script *s) {
    kiln_tensor x = in_data(s, 0, s->rows, WIDTH), all = temporary(s, WIDTH + 1, WIDTH), square = all,
                sums = all;
    square.shape[0] = WIDTH;
    sums.shape[0] = 1;
    sums.offset = sizeof(float[WIDTH][WIDTH]);
    issue(s, "gemm", "trans_a=t", {"a", &x}, {"b", &x}, {"out", &square});
    issue(s, "sum", "dim=0 keepdim=1", {"x", &x}, {"out", &sums});
    kiln_tensor out = in_data(s, 1, WIDTH + 1, WIDTH);
    issue(s, "add", "scalar=1", {"a", &all}, {"out", &out});
}

/* More launches than a segment holds, and more ops than are planned at once. */
static void long_sum(const struct script *s) {
    kiln_tensor x = in_data(s, 0, s->rows, 4), sum = in_data(s, 1, s->rows, 4);
    for (int i = 0; i < 170; i++) {
        kiln_tensor w = in_weights(s, i % AREAS, 4, 4);
        issue(s, "gemm", "beta=1", {"a", &x}, {"b", &w}, {"c", &sum}, {"out", &sum});
    }
}

/* More temporaries are alive than the layout keeps track of, while others come and go. */
static void many_alive(const struct script *s) {
    kiln_tensor kept[140], sum = in_data(s, 1, s->rows, 4);
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++) {
        kiln_tensor x = i ? kept[i - 1] : in_data(s, 0, s->rows, 4), passing = temporary(s, s->rows, 4);
        kept[i] = temporary(s, s->rows, 4);
        issue(s, "add", "scalar=3", {"a", &x}, {"out", &passing});
        issue(s, "sub", "scalar=1", {"a", &passing}, {"out", &kept[i]});
    }
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++)
        issue(s, "add", "", {"a", &sum}, {"b", &kept[i]}, {"out", &sum});
}

static const struct scenario SCENARIOS[] = {
    {chain, "{'linear': 3}"},
    {concatenation, "{'linear': 4}"},
    {views_of_one_range, "{'linear': 4}"},
    {updated_in_place, "{'gemm': 2, 'linear': 1}"},
    {folded_over_the_rows, "{'add': 1, 'gemm': 1, 'sum': 1}"},
    {many_alive, "{'add': 280, 'sub': 140}"},
    {long_sum, "{'gemm': 170}"},
};

START_TEST(a_program_equals_its_ops) {
    check_scenario(&SCENARIOS[_i]);
}
END_TEST

static int64_t described(kiln_program *program, const char *key) {
    json_t *description = describe(program);
    int64_t value = json_integer_value(json_object_get(description, key));
    json_decref(description);
    return value;
}

START_TEST(temporaries_share_memory_and_plans_are_cached) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    struct script s = script_open(client, DEVICE, 128);
    kiln_tensor x = in_data(&s, 0, KILN_ROWS, 8);
    for (int i = 0; i < 10; i++) {
        kiln_tensor next = temporary(&s, KILN_ROWS, 8);
        issue_linear(&s, x, next);
        x = next;
    }
    assert_ok(kiln_program_finish(s.program));
    ck_assert_int_eq(described(s.program, "ops_recorded"), 10);
    ck_assert_int_eq(described(s.program, "max_rows"), 128);
    ck_assert_int_eq(described(s.program, "temporary_bytes"), sizeof(float[2][128][8]));
    int64_t runs = stat_of(client, "program_runs"), misses = stat_of(client, "plan_cache_misses");
    for (int i = 0; i < 6; i++)
        assert_ok(kiln_program_run(s.program, 128 - i % 2, NULL, NULL));
    ck_assert_int_eq(stat_of(client, "program_runs") - runs, 6);
    ck_assert_int_eq(stat_of(client, "plan_cache_misses") - misses, 2);
    kiln_disconnect(client);
}
END_TEST

/* Each run adds the sum of its rows of x to a counter. */
struct counting {
    kiln_program *program;
    kiln_buffer *ones, *count;
};

static struct counting make_counting(kiln_client *client) {
    const float ones[] = {1, 1, 1, 1};
    struct script s = {.client = client};
    struct counting counting = {.ones = make_buffer(client, DEVICE, ones, sizeof ones),
                                .count = make_buffer(client, SHARED, NULL, sizeof(float))};
    kiln_tensor x = kiln_matrix(counting.ones, 0, KILN_F32, KILN_ROWS, 1);
    kiln_tensor count = kiln_matrix(counting.count, 0, KILN_F32, 1, 1);
    assert_ok(
        kiln_program_create(client, &(kiln_program_options){sizeof(kiln_program_options), 0, 4}, &s.program));
    issue(&s, "gemm", "trans_a=t beta=1", {"a", &x}, {"b", &x}, {"c", &count}, {"out", &count});
    assert_ok(kiln_program_finish(s.program));
    counting.program = s.program;
    return counting;
}

START_TEST(a_program_keeps_its_buffers_and_its_runs_outlive_it) {
    kiln_client *client = connect_to(&daemons[_i]);
    wait_until_alone(client);
    struct counting counting = make_counting(client);
    assert_ok(kiln_buffer_release(counting.ones));
    make_buffer(client, DEVICE, (const float[]){9, 9, 9, 9}, 4 * sizeof(float));
    int64_t with_ones = stat_of(client, "device_bytes");
    kiln_job job;
    for (int i = 0; i < 200; i++) /* more than the daemon takes out of the ring at once */
        assert_ok(kiln_program_run(counting.program, i % 5, NULL, &job));
    assert_ok(kiln_program_release(counting.program));
    assert_ok(kiln_finish(client));
    ck_assert_float_eq(*(float *)kiln_buffer_data(counting.count), 400);
    assert_eventually(stat_of(client, "device_bytes") < with_ones);
    kiln_disconnect(client);
}
END_TEST

START_TEST(leaving_with_runs_in_flight_frees_everything) {
    kiln_client *watcher = connect_to(&daemons[_i]);
    wait_until_alone(watcher);
    int64_t buffers = stat_of(watcher, "buffers");
    kiln_client *client = connect_to(&daemons[_i]);
    struct script s = script_open(client, SHARED, 100);
    long_sum(&s);
    assert_ok(kiln_program_finish(s.program));
    kiln_job job;
    for (int rows = 1; rows <= 100; rows++)
        assert_ok(kiln_program_run(s.program, rows, NULL, &job));
    assert_ok(kiln_wait(client, 2, -1));
    kiln_disconnect(client);
    assert_eventually(stat_of(watcher, "buffers") == buffers);
    assert_served(watcher);
    kiln_disconnect(watcher);
}
END_TEST

START_TEST(a_bad_index_names_its_op_and_stops_the_run) {
    kiln_client *client = connect_to(&daemons[_i]);
    struct script s = script_open(client, SHARED, 2);
    kiln_buffer *slots = make_buffer(client, SHARED, (const int32_t[]){1, 99}, 2 * sizeof(int32_t));
    kiln_tensor k = kiln_dense(s.data, 0, KILN_F32, 3, (const int64_t[]){KILN_ROWS, 1, 1});
    kiln_tensor slot = kiln_dense(slots, 0, KILN_I32, 1, (const int64_t[]){KILN_ROWS});
    kiln_tensor k_cache = kiln_dense(s.data, 64, KILN_F32, 4, (const int64_t[]){2, 2, 1, 1}),
                v_cache = k_cache;
    v_cache.offset = 128;
    issue_linear(&s, in_data(&s, 1, KILN_ROWS, 4), temporary(&s, KILN_ROWS, 4));
    issue(&s, "kv_append", "", {"k", &k}, {"v", &k}, {"slots", &slot}, {"k_cache", &k_cache},
          {"v_cache", &v_cache});
    issue_linear(&s, in_data(&s, 1, KILN_ROWS, 4), in_data(&s, 2, KILN_ROWS, 4));
    assert_ok(kiln_program_finish(s.program));
    float *last_output = (float *)kiln_buffer_data(s.data) + (ptrdiff_t)2 * AREA;
    *last_output = NAN;
    kiln_job failing, chained;
    assert_ok(kiln_program_run(s.program, 2, NULL, &failing));
    assert_ok(kiln_program_run(s.program, 1, &(kiln_run_options){sizeof(kiln_run_options), KILN_CHAIN, 0},
                               &chained));
    assert_status(kiln_wait(client, failing, -1), KILN_BAD_INDEX, "op 1: kv_append: slots[1] is 99");
    assert_status(kiln_wait(client, chained, -1), KILN_CANCELLED, "chained");
    ck_assert(isnan(*last_output));
    assert_ok(kiln_program_run(s.program, 1, NULL, NULL));
    ck_assert(!isnan(*last_output));
    kiln_disconnect(client);
}
END_TEST

START_TEST(shapes_are_inferred_with_rows) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    struct script s = script_open(client, DEVICE, 4);
    kiln_tensor x = temporary(&s, KILN_ROWS, 8), w = in_weights(&s, 0, 3, 8), out;
    kiln_operand operands[] = {{"x", &x}, {"w", &w}};
    kiln_request request = {sizeof request, .op = "linear", .operands = operands, .operand_count = 2};
    assert_ok(kiln_infer(client, &request, "out", &out));
    ck_assert(out.rank == 2 && out.shape[0] == KILN_ROWS && out.shape[1] == 3 && out.strides[0] == 3);
    x.shape[0] = 2;
    assert_ok(kiln_infer(client, &request, "out", &out));
    ck_assert_int_eq(out.shape[0], 2);
    w.shape[0] = KILN_ROWS;
    assert_status(kiln_infer(client, &request, "out", &out), KILN_BAD_SHAPE, "depends on KILN_ROWS");
    kiln_disconnect(client);
}
END_TEST

TCase *program_tests(void) {
    TCase *tests = tcase_create("programs");
    tcase_add_loop_test(tests, a_program_equals_its_ops, 0, sizeof SCENARIOS / sizeof *SCENARIOS);
    tcase_add_test(tests, temporaries_share_memory_and_plans_are_cached);
    tcase_add_loop_test(tests, a_program_keeps_its_buffers_and_its_runs_outlive_it, PLAIN, STAGED + 1);
    tcase_add_loop_test(tests, leaving_with_runs_in_flight_frees_everything, PLAIN, STAGED + 1);
    tcase_add_loop_test(tests, a_bad_index_names_its_op_and_stops_the_run, PLAIN, STAGED + 1);
    tcase_add_test(tests, shapes_are_inferred_with_rows);
    return tests;
}
