/* A client of the first release, with its sizes of the structs, that makes every kind of request and ring
 * entry and checks what comes back. It waits for each answer, so the order on the wire never varies. Each
 * release's wire.txt records it: add only at the end of main. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kiln.h"

enum {
    CONNECT_OPTIONS_SIZE = 40,
    UPLOAD_SIZE = 48,
    REQUEST_SIZE = 56,
    PROGRAM_OPTIONS_SIZE = 16,
    RUN_OPTIONS_SIZE = 16,
    GEMM_OPTIONS_SIZE = 96,
    LARGE_FLOATS = 10000 /* too many for a message */
};

#define CENTURY_US (UINT64_C(100) * 365 * 86400 * 1000000)
#define expect(holds) ((holds) ? (void)0 : give_up(__LINE__, #holds))
#define must(call) expect((call) == KILN_OK)

static kiln_client *client;
static kiln_buffer *values, *weights;
static kiln_tensor x, w, out;

static void give_up(int line, const char *what) {
    fprintf(stderr, "scenario.c:%d: %s\n%s\n", line, what, kiln_last_error());
    _exit(1);
}

static void expect_out(float first, float second) {
    float got[2];
    must(kiln_buffer_read(values, out.offset, got, sizeof got));
    expect(got[0] == first && got[1] == second);
}

static void expect_json(char *json, const char *part) {
    expect(strstr(json, part));
    free(json);
}

static void fill_buffers(void) {
    static float large[LARGE_FLOATS] = {7, 8}, back[LARGE_FLOATS];
    kiln_buffer *shared;
    must(kiln_shared_create(client, 64, &shared));
    must(kiln_buffer_release(shared));
    must(kiln_device_create(client, sizeof large, &values));
    must(kiln_buffer_write(values, 0, large, sizeof large));
    must(kiln_buffer_write(values, 0, (float[]){1, 2, 3}, sizeof(float[3])));
    must(kiln_buffer_read(values, sizeof(float), back, sizeof back - sizeof(float)));
    expect(back[0] == 2 && back[1] == 3);
    x = kiln_matrix(values, 0, KILN_F32, 1, 3);
    out = kiln_matrix(values, 64, KILN_F32, 1, 2);
}

/* The weights are [[1, 0, -2], [4, 5, 6]], and no extent covers the zero. */
static void share_weights(void) {
    static const float FILE_VALUES[] = {-2, 4, 5, 6, 1};
    kiln_buffer *uploaded, *missing;
    int fd = memfd_create("weights", 0);
    expect(write(fd, FILE_VALUES, sizeof FILE_VALUES) == sizeof FILE_VALUES);
    const kiln_extent extents[] = {{fd, 16, 0, 4}, {fd, 0, 8, 16}};
    must(kiln_weights_upload(
        client, &(kiln_upload){UPLOAD_SIZE, .size = 24, .extents = extents, .extent_count = 2}, &uploaded));
    close(fd);
    must(kiln_weights_publish(uploaded, "model", NULL));
    must(kiln_weights_attach(client, "model", &weights));
    expect(kiln_buffer_size(weights) == 24);
    expect(kiln_weights_attach(client, "absent", &missing) == KILN_NOT_FOUND);
    must(kiln_weights_create(client, "abcd", 4, &uploaded));
    w = kiln_matrix(weights, 0, KILN_F32, 2, 3);
}

static void run_jobs(void) {
    kiln_gemm_options options = KILN_GEMM_OPTIONS_INIT;
    options.struct_size = GEMM_OPTIONS_SIZE;
    options.alpha = 0.5;
    options.trans_b = "t";
    must(kiln_gemm(client, &x, &w, &out, &options, NULL));
    expect_out(-2.5F, 16);
    expect(kiln_gemm(client, &x, &w, &out, NULL, NULL) == KILN_BAD_SHAPE &&
           strstr(kiln_last_error(), "gemm"));
    options.flags = KILN_CHAIN;
    expect(kiln_gemm(client, &x, &w, &out, &options, NULL) == KILN_CANCELLED);

    const kiln_operand operands[] = {{"a", &x}, {"b", &w}, {"out", &out}};
    const kiln_param params[] = {{"alpha", KILN_VALUE_COMPLEX, 0, {.parts = {2, 0}}},
                                 {"trans_b", KILN_VALUE_TEXT, 0, {.text = "t"}},
                                 {"split_k", KILN_VALUE_INT, 0, {.integer = 1}}};
    kiln_request request = {REQUEST_SIZE,     .op = "gemm",     .operands = operands,     .operand_count = 3,
                            .params = params, .param_count = 3, .deadline_us = CENTURY_US};
    must(kiln_run(client, &request));
    expect_out(-10, 64);
}

static void infer_a_shape(void) {
    const kiln_param params[] = {{"block", KILN_VALUE_INTS, 2, {.ints = (int64_t[]){1, 2}}},
                                 {"dtype", KILN_VALUE_TEXT, 0, {.text = "i8"}}};
    kiln_request request = {REQUEST_SIZE,       .op = "quantize", .operands = &(kiln_operand){"x", &w},
                            .operand_count = 1, .params = params, .param_count = 2};
    kiln_tensor scale;
    must(kiln_infer(client, &request, "scale", &scale));
    expect(scale.rank == 2 && scale.shape[0] == 2 && scale.shape[1] == 2);
}

static void run_a_program(void) {
    kiln_program *program;
    kiln_tensor rows_in = x, rows_out = out, between;
    char *json;
    rows_in.shape[0] = rows_out.shape[0] = KILN_ROWS;
    must(kiln_program_create(client, &(kiln_program_options){PROGRAM_OPTIONS_SIZE, .max_rows = 2}, &program));
    must(kiln_program_temporary(program, KILN_F32, 2, rows_out.shape, &between));
    const kiln_operand product[] = {{"x", &rows_in}, {"w", &w}, {"out", &between}},
                       negation[] = {{"x", &between}, {"out", &rows_out}};
    must(kiln_program_add(
        program, &(kiln_request){REQUEST_SIZE, .op = "linear", .operands = product, .operand_count = 3}));
    must(kiln_program_add(
        program, &(kiln_request){REQUEST_SIZE, .op = "neg", .operands = negation, .operand_count = 2}));
    must(kiln_program_finish(program));
    must(kiln_program_describe(program, &json));
    expect_json(json, "ops_recorded");
    must(
        kiln_program_run(program, 1, &(kiln_run_options){RUN_OPTIONS_SIZE, .deadline_us = CENTURY_US}, NULL));
    expect_out(5, -32);
    must(kiln_program_release(program));
}

static void ask_questions(void) {
    static const char *const TOPICS[][2] = {
        {"health", "ready"},         {"device", "variants"}, {"ops", "operands"},
        {"stats", "jobs_completed"}, {"tenant", "batch"},    {"weights", "model"},
        {"shapes", "shapes"},        {"tenants", "tenants"}, {"metrics", "metrics"}};
    char *json;
    for (size_t i = 0; i < sizeof TOPICS / sizeof *TOPICS; i++) {
        must(kiln_query(client, TOPICS[i][0], &json));
        expect_json(json, TOPICS[i][1]);
    }
    must(kiln_explain(client, "linear x=1x64 w=8x64", &json));
    expect_json(json, "steps");
}

static void administer(void) {
    char *json;
    must(kiln_reload(client, &json));
    expect_json(json, "rows");
    must(kiln_administer(client, "evict_weights", &(kiln_param){"all", KILN_VALUE_INT, 0, {.integer = 1}}, 1,
                         &json));
    expect_json(json, "copies");
    expect(kiln_administer(client, "evict", &(kiln_param){"tenant", KILN_VALUE_TEXT, 0, {.text = "absent"}},
                           1, NULL) == KILN_NOT_FOUND);
}

static void trace_a_job(void) {
    char *json;
    must(kiln_administer(client, "trace", &(kiln_param){"action", KILN_VALUE_TEXT, 0, {.text = "start"}}, 1,
                         NULL));
    must(kiln_linear(client, &x, &w, NULL, NULL, &out, NULL));
    must(kiln_administer(client, "trace", &(kiln_param){"action", KILN_VALUE_TEXT, 0, {.text = "read"}}, 1,
                         &json));
    expect_json(json, "events");
}

int main(void) {
    must(kiln_connect(&(kiln_connect_options){CONNECT_OPTIONS_SIZE, .timeout_ms = 120000, .tenant = "",
                                              .service_class = "batch"},
                      &client));
    fill_buffers();
    share_weights();
    run_jobs();
    infer_a_shape();
    run_a_program();
    ask_questions();
    administer();
    trace_a_job();
    kiln_disconnect(client);
    return 0;
}
