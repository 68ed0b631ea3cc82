#include "tests/system/script.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"

enum {
    FLOATS = AREAS * AREA,
    SPARE_BYTES = 256 << 10,
    SPARE_UNIT = AREAS * 128, /* leaves issue_linear the same choice of weights */
    MOST_PARAMS = 4
};

static const float *small_integers(unsigned seed) {
    static float values[FLOATS];
    for (int i = 0; i < FLOATS; i++)
        values[i] = (float)(rand_r(&seed) % 5 - 2);
    return values;
}

static void reset_data(const struct script *script) {
    assert_ok(kiln_buffer_write(script->data, 0, small_integers(1), FLOATS * sizeof(float)));
}

struct script script_open(kiln_client *client, enum kind kind, int64_t max_rows) {
    struct script script = {.client = client, .rows = KILN_ROWS};
    script.data = make_buffer(client, kind, NULL, FLOATS * sizeof(float));
    script.weights = make_buffer(client, WEIGHTS, small_integers(2), FLOATS * sizeof(float));
    reset_data(&script);
    if (max_rows)
        assert_ok(kiln_program_create(
            client, &(kiln_program_options){sizeof(kiln_program_options), 0, max_rows}, &script.program));
    return script;
}

kiln_tensor in_data(const struct script *script, int area, int64_t rows, int64_t columns) {
    return kiln_matrix(script->data, (size_t)area * AREA * sizeof(float), KILN_F32, rows, columns);
}

kiln_tensor in_weights(const struct script *script, int area, int64_t rows, int64_t columns) {
    return kiln_matrix(script->weights, (size_t)area * AREA * sizeof(float), KILN_F32, rows, columns);
}

/* Zeros for the temporaries of ops that run one by one. */
static kiln_buffer *spare;
static size_t spare_used;

static kiln_tensor from_spare(int64_t rows, int64_t columns) {
    kiln_tensor tensor = kiln_matrix(spare, spare_used, KILN_F32, rows, columns);
    spare_used +=
        (size_t)round_up(larger(rows, SCRIPT_MAX_ROWS) * columns * (int64_t)sizeof(float), SPARE_UNIT);
    return tensor;
}

kiln_tensor temporary(const struct script *script, int64_t rows, int64_t columns) {
    kiln_tensor tensor;
    if (!script->program)
        return from_spare(rows, columns);
    assert_ok(
        kiln_program_temporary(script->program, KILN_F32, 2, (const int64_t[]){rows, columns}, &tensor));
    return tensor;
}

kiln_tensor columns_of(kiln_tensor matrix, int64_t first, int64_t count, int64_t step) {
    matrix.offset += (uint64_t)first * sizeof(float);
    matrix.shape[1] = count;
    matrix.strides[1] = step;
    return matrix;
}

void issue_listed(const struct script *script, const char *op, const char *params,
                  const kiln_operand *operands) {
    kiln_param listed[MOST_PARAMS];
    kiln_request request = {sizeof request, .op = op, .operands = operands, .params = listed};
    char text[128], *rest = text;
    snprintf(text, sizeof text, "%s", params);
    while (rest && *rest) {
        const char *name = strsep(&rest, "=");
        listed[request.param_count++] = (kiln_param){name, KILN_VALUE_TEXT, 0, {.text = strsep(&rest, " ")}};
    }
    while (operands[request.operand_count].name)
        request.operand_count++;
    assert_ok(script->program ? kiln_program_add(script->program, &request)
                              : kiln_run(script->client, &request));
}

void issue_linear(const struct script *script, kiln_tensor x, kiln_tensor out) {
    kiln_tensor w = in_weights(script, (int)(out.offset / sizeof(float) % AREAS), out.shape[1], x.shape[1]);
    issue(script, "linear", "", {"x", &x}, {"w", &w}, {"out", &out});
}

json_t *describe(kiln_program *program) {
    char *text;
    assert_ok(kiln_program_describe(program, &text));
    json_t *answer = json_loads(text, 0, NULL);
    ck_assert_msg(answer, "not JSON: %s", text);
    free(text);
    return answer;
}

static void check_ops(kiln_program *program, const char *wanted) {
    json_t *description = describe(program);
    char *names = json_dumps(json_object_get(description, "op_names"), JSON_SORT_KEYS);
    for (char *quote = names; (quote = strchr(quote, '"'));)
        *quote = '\'';
    ck_assert_str_eq(names, wanted);
    free(names);
    json_decref(description);
}

/* A product of NaN, in a temporary that is wider than any scenario's scratch. It never merges, as its rows
 * are fixed. */
static kiln_program *make_spoiler(kiln_client *client) {
    const float not_a_number = NAN;
    struct script script = script_open(client, DEVICE, 1);
    kiln_tensor x = kiln_matrix(make_buffer(client, DEVICE, &not_a_number, sizeof(float)), 0, KILN_F32, 1, 1);
    issue_linear(&script, x, temporary(&script, 1, FLOATS));
    assert_ok(kiln_program_finish(script.program));
    return script.program;
}

static void compare_data(const struct script *recorded, const struct script *plain) {
    static float got[FLOATS], wanted[FLOATS];
    assert_ok(kiln_buffer_read(recorded->data, 0, got, sizeof got));
    assert_ok(kiln_buffer_read(plain->data, 0, wanted, sizeof wanted));
    const float *before = small_integers(1);
    int at = 0, changed = 0;
    for (; at < FLOATS && fabsf(got[at] - wanted[at]) <= 1e-4F * (1 + fabsf(wanted[at])); at++)
        changed += got[at] != before[at];
    ck_assert_msg(at == FLOATS, "with %d rows, float %d of area %d is %g, not %g", (int)plain->rows,
                  at % AREA, at / AREA, got[at % FLOATS], wanted[at % FLOATS]);
    ck_assert(changed > 0 || plain->rows == 0);
}

static void check_on(const struct scenario *scenario, const struct kilnd *daemon, enum kind kind) {
    static const int64_t ROW_COUNTS[] = {SCRIPT_MAX_ROWS, 1, 0, 3, SCRIPT_MAX_ROWS};
    kiln_client *client = connect_to(daemon);
    kiln_program *spoiler = make_spoiler(client);
    struct script recorded = script_open(client, kind, SCRIPT_MAX_ROWS),
                  plain = script_open(client, DEVICE, 0);
    scenario->write(&recorded);
    assert_ok(kiln_program_finish(recorded.program));
    if (scenario->ops)
        check_ops(recorded.program, scenario->ops);
    for (size_t i = 0; i < sizeof ROW_COUNTS / sizeof *ROW_COUNTS; i++) {
        plain.rows = ROW_COUNTS[i];
        reset_data(&plain);
        spare = make_buffer(client, DEVICE, NULL, SPARE_BYTES);
        spare_used = 0;
        scenario->write(&plain);
        reset_data(&recorded);
        assert_ok(kiln_program_run(spoiler, 1, NULL, NULL));
        assert_ok(kiln_program_run(recorded.program, plain.rows, NULL, NULL));
        compare_data(&recorded, &plain);
    }
    kiln_disconnect(client);
}

void check_scenario(const struct scenario *scenario) {
    check_on(scenario, &daemons[PLAIN], SHARED);
    check_on(scenario, &daemons[STAGED], SHARED);
    check_on(scenario, &daemons[STAGED], DEVICE);
}
