/* What is wrong with a program is named, and costs its connection nothing. */
#include "tests/system/raw.h"
#include "tests/system/script.h"

static kiln_client *client;
static struct script script;

static void set_up(void) {
    client = connect_to(&daemons[PLAIN]);
    script = script_open(client, SHARED, 4);
}

static void tear_down(void) {
    assert_served(client);
    kiln_disconnect(client);
}

static kiln_program *new_program(int64_t max_rows) {
    kiln_program *program;
    assert_ok(kiln_program_create(client, &(kiln_program_options){sizeof(kiln_program_options), 0, max_rows},
                                  &program));
    return program;
}

/* Of a fresh program whose second op is this one. */
static kiln_status verdict_on(const char *op, kiln_tensor x, kiln_tensor out) {
    struct script s = script;
    s.program = new_program(4);
    issue_linear(&s, in_data(&s, 4, KILN_ROWS, 2), in_data(&s, 5, KILN_ROWS, 2));
    issue(&s, op, "", {"x", &x}, {"out", &out});
    return kiln_program_finish(s.program);
}

START_TEST(a_bad_op_is_named) {
    kiln_tensor x = in_data(&script, 0, KILN_ROWS, 8), out = in_data(&script, 1, KILN_ROWS, 8), bad = x;
    assert_ok(verdict_on("relu", x, out));
    assert_status(verdict_on("nothing", x, out), KILN_UNKNOWN_OP, "op 1: ");
    assert_status(verdict_on("relu", x, in_weights(&script, 0, KILN_ROWS, 8)), KILN_READ_ONLY,
                  "op 1: relu: out");
    assert_status(verdict_on("relu", x, in_data(&script, 1, 4, 8)), KILN_BAD_SHAPE,
                  "op 1: with 3 of 4 rows: relu");
    assert_status(verdict_on("relu", in_data(&script, 0, 8, KILN_ROWS), out), KILN_BAD_SHAPE,
                  "op 1: relu: x: axis 1 is KILN_ROWS");
    assert_status(verdict_on("relu", temporary(&script, KILN_ROWS, 8), out), KILN_BAD_HANDLE,
                  "not a temporary of this program");
    bad.offset += 3 * sizeof(float[8]); /* only the last row of x meets it */
    assert_status(verdict_on("relu", x, bad), KILN_OVERLAP, "op 1: relu: out");
    bad.strides[0] = -9;
    assert_status(verdict_on("relu", bad, out), KILN_OUT_OF_BOUNDS, "op 1: relu: x");
    bad.strides[0] = 0;
    assert_status(verdict_on("relu", out, bad), KILN_OVERLAP, "overlaps itself");
    bad = in_data(&script, AREAS, KILN_ROWS, 8);
    bad.offset -= 3 * sizeof(float[8]);
    assert_status(verdict_on("relu", x, bad), KILN_OUT_OF_BOUNDS, "op 1: relu: out");
}
END_TEST

START_TEST(only_live_buffers_of_the_connection_can_be_named) {
    kiln_client *other = connect_to(&daemons[PLAIN]);
    kiln_tensor out = in_data(&script, 0, 1, 1);
    kiln_tensor foreign = kiln_matrix(make_buffer(other, DEVICE, NULL, 4), 0, KILN_F32, 1, 1);
    assert_status(verdict_on("relu", foreign, out), KILN_BAD_HANDLE, "op 1: relu: x");
    kiln_buffer *buffer = make_buffer(client, DEVICE, NULL, 4);
    kiln_tensor released = kiln_matrix(buffer, 0, KILN_F32, 1, 1), inner = temporary(&script, 1, 1);
    assert_ok(kiln_buffer_release(buffer));
    assert_status(verdict_on("relu", released, out), KILN_BAD_HANDLE, "op 1: relu: x");
    assert_status(kiln_linear(client, &inner, &inner, NULL, NULL, &out, NULL), KILN_BAD_HANDLE, "linear: x");
    kiln_disconnect(other);
}
END_TEST

START_TEST(a_bad_temporary_is_named) {
    static const struct {
        int64_t rows, columns;
        kiln_status status;
        const char *part;
    } CASES[] = {{2, -5, KILN_BAD_SHAPE, "temporary 1: shape [2, -5]"},
                 {2, KILN_ROWS, KILN_BAD_SHAPE, "temporary 1: axis 1 is KILN_ROWS"},
                 {1 << 20, 1 << 19, KILN_LIMIT_EXCEEDED, "temporary 1: f32 [1048576, 524288] takes"},
                 {KILN_ROWS, 1 << 30, KILN_LIMIT_EXCEEDED, "with 4 rows, the program's temporaries take"},
                 {KILN_ROWS, 7, KILN_OUT_OF_BOUNDS, "op 0: fill: out"}};
    temporary(&script, 1, 1);
    kiln_tensor view = temporary(&script, CASES[_i].rows, CASES[_i].columns);
    view.offset = CASES[_i].status == KILN_OUT_OF_BOUNDS ? sizeof(float) : 0;
    issue(&script, "fill", "", {"out", &view});
    assert_status(kiln_program_finish(script.program), CASES[_i].status, CASES[_i].part);
}
END_TEST

START_TEST(a_run_is_checked_with_its_own_rows) {
    kiln_tensor x = in_data(&script, 0, KILN_ROWS, 8), values = in_data(&script, 1, 2, 8);
    issue(&script, "top_k", "k=2 dim=0", {"x", &x}, {"values", &values});
    assert_ok(kiln_program_finish(script.program));
    assert_status(kiln_program_run(script.program, 5, NULL, NULL), KILN_BAD_SHAPE, "5 rows, but its program");
    assert_status(kiln_program_run(script.program, -1, NULL, NULL), KILN_BAD_SHAPE, "takes 0 to 4");
    ck_assert_int_ne(kiln_program_run(script.program, 1, NULL, NULL), KILN_OK);
    ck_assert_ptr_nonnull(strstr(kiln_last_error(), "op 0: top_k: "));
    assert_ok(kiln_program_run(script.program, 2, NULL, NULL));
}
END_TEST

START_TEST(calls_out_of_turn_are_refused) {
    kiln_program *program = script.program, *none;
    kiln_request request = {sizeof request, KILN_CHAIN, .op = "fill"};
    kiln_tensor tensor;
    char *json;
    assert_status(kiln_program_add(program, &request), KILN_INVALID_ARGUMENT, "no flags");
    assert_status(kiln_program_run(program, 1, NULL, NULL), KILN_INVALID_ARGUMENT, "kiln_program_finish");
    assert_status(kiln_program_describe(program, &json), KILN_INVALID_ARGUMENT, "kiln_program_finish");
    assert_status(kiln_program_temporary(program, KILN_F32, 9, (const int64_t[9]){0}, &tensor),
                  KILN_BAD_SHAPE, "rank 9");
    assert_ok(kiln_program_finish(program));
    assert_ok(kiln_program_run(program, 1, NULL, NULL));
    assert_status(kiln_program_add(program, &request), KILN_INVALID_ARGUMENT, "already finished");
    assert_status(kiln_program_run(program, 1, &(kiln_run_options){sizeof(kiln_run_options), 8, 0}, NULL),
                  KILN_INVALID_ARGUMENT, "unknown flags");
    assert_status(kiln_program_finish(NULL), KILN_INVALID_ARGUMENT, "NULL");
    assert_status(
        kiln_program_create(client, &(kiln_program_options){sizeof(kiln_program_options), 0, -1}, &none),
        KILN_INVALID_ARGUMENT, "max_rows is -1");
    assert_ok(kiln_program_release(none));
}
END_TEST

static kiln_status run_raw(struct run_entry entry, size_t size) {
    ck_assert(raw_submit(client, ENTRY_RUN, 0, &(struct writer){.data = (char *)&entry, .size = size}));
    return kiln_wait(client, client->submitted, -1);
}

START_TEST(a_run_entry_must_name_a_live_program) {
    assert_ok(kiln_program_finish(script.program));
    struct run_entry entry = {script.program->id, 1};
    assert_ok(run_raw(entry, sizeof entry));
    assert_status(run_raw(entry, sizeof entry - 1), KILN_BAD_MESSAGE, "holds 15 bytes");
    assert_ok(kiln_program_release(script.program));
    assert_status(run_raw(entry, sizeof entry), KILN_BAD_HANDLE, "no program");
}
END_TEST

/* The library would not send these. */
START_TEST(the_daemon_checks_a_recordings_claims) {
    kiln_program *program = script.program;
    temporary(&script, 1, 1);
    const kiln_program honest = *program;
    program->op_count = LIMIT_PROGRAM_OPS + 1;
    assert_status(kiln_program_finish(program), KILN_LIMIT_EXCEEDED, "8193 ops; the limit is 8192");
    program->op_count = 1;
    assert_status(kiln_program_finish(program), KILN_BAD_MESSAGE, "does not hold the 1 ops");
    *program = honest;
    program->max_rows = LIMIT_PROGRAM_ROWS + 1;
    assert_status(kiln_program_finish(program), KILN_LIMIT_EXCEEDED, "rows; the limit is");
    *program = honest;
    program->temporary_count = 0;
    assert_status(kiln_program_finish(program), KILN_BAD_MESSAGE, "0 temporaries");
    *program = honest;
    program->size--;
    assert_status(kiln_program_finish(program), KILN_BAD_MESSAGE, "cut short");
    *program = honest;
    assert_ok(kiln_program_finish(program));
}
END_TEST

START_TEST(a_connections_ops_are_limited) {
    kiln_tensor out = in_data(&script, 0, 1, 1);
    kiln_request fill = {sizeof fill, 0, "fill", &(kiln_operand){"out", &out}, .operand_count = 1};
    kiln_program *full = NULL;
    for (int held = 0; held < LIMIT_CONNECTION_OPS; held += LIMIT_PROGRAM_OPS) {
        full = new_program(1);
        while (kiln_program_add(full, &fill) == KILN_OK && full->op_count <= LIMIT_PROGRAM_OPS)
            continue;
        assert_status(kiln_program_add(full, &fill), KILN_LIMIT_EXCEEDED, "already has 8192 ops");
        assert_ok(kiln_program_finish(full));
    }
    assert_ok(kiln_program_add(script.program, &fill));
    assert_status(kiln_program_finish(script.program), KILN_LIMIT_EXCEEDED, "32768 ops, and this one 1");
    assert_ok(kiln_program_release(full));
    assert_ok(kiln_program_finish(script.program));
}
END_TEST

/* No two of its elements meet, but that takes thousands of steps to show. */
START_TEST(a_programs_search_for_overlap_is_limited) {
    kiln_tensor out = temporary(&script, 1, 1 << 23);
    out = (kiln_tensor){out.buffer,
                        0,
                        KILN_U8,
                        8,
                        {4, 4, 4, 4, 3, 3, 3, 3},
                        {1413934, 1606994, 1597582, 1631486, 1395776, 1007199, 1504827, 1443704}};
    for (int i = 0; i < 1000; i++)
        issue(&script, "fill", "", {"out", &out});
    assert_status(kiln_program_finish(script.program), KILN_LIMIT_EXCEEDED, "the limit of 1000000 steps");
}
END_TEST

START_TEST(a_connections_programs_are_limited) {
    kiln_program *last = NULL;
    for (int i = 0; i < LIMIT_CONNECTION_PROGRAMS; i++)
        assert_ok(kiln_program_finish(last = new_program(1)));
    assert_status(kiln_program_finish(script.program), KILN_LIMIT_EXCEEDED, "already has 1024 programs");
    assert_ok(kiln_program_release(last));
    assert_ok(kiln_program_finish(script.program));
}
END_TEST

START_TEST(a_run_keeps_to_the_daemons_limits) {
    kiln_client *tight = connect_to(&daemons[TIGHT]);
    struct script s = script_open(tight, DEVICE, 1000);
    kiln_tensor x = kiln_matrix(make_buffer(tight, SHARED, NULL, 2 << 20), 0, KILN_F32, KILN_ROWS, 500);
    issue(&s, "relu", "", {"x", &x}, {"out", &x});
    assert_ok(kiln_program_finish(s.program));
    assert_status(kiln_program_run(s.program, 1000, NULL, NULL), KILN_LIMIT_EXCEEDED, "and staged operands");
    assert_ok(kiln_program_run(s.program, 300, NULL, NULL));
    assert_ok(kiln_program_create(tight, NULL, &s.program));
    kiln_tensor wide = in_weights(&s, 0, 100, 20000), out = temporary(&s, 100, 100);
    wide.strides[0] = 0;
    for (int i = 0; i < 3; i++)
        issue(&s, "linear", "", {"x", &wide}, {"w", &wide}, {"out", &out});
    assert_ok(kiln_program_finish(s.program));
    assert_status(kiln_program_run(s.program, 1, NULL, NULL), KILN_LIMIT_EXCEEDED, "up to op 2, a run");
    kiln_disconnect(tight);
}
END_TEST

TCase *program_refusal_tests(void) {
    TCase *tests = tcase_create("program refusals");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_bad_op_is_named);
    tcase_add_test(tests, only_live_buffers_of_the_connection_can_be_named);
    tcase_add_loop_test(tests, a_bad_temporary_is_named, 0, 5);
    tcase_add_test(tests, a_run_is_checked_with_its_own_rows);
    tcase_add_test(tests, calls_out_of_turn_are_refused);
    tcase_add_test(tests, a_run_entry_must_name_a_live_program);
    tcase_add_test(tests, the_daemon_checks_a_recordings_claims);
    tcase_add_test(tests, a_connections_ops_are_limited);
    tcase_add_test(tests, a_connections_programs_are_limited);
    tcase_add_test(tests, a_run_keeps_to_the_daemons_limits);
    tcase_add_test(tests, a_programs_search_for_overlap_is_limited);
    return tests;
}
