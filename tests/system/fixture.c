#include "tests/system/fixture.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

kiln_status try_connect(const struct kilnd *daemon, kiln_client **client) {
    return kiln_connect(
        &(kiln_connect_options){sizeof(kiln_connect_options), 60000, .socket_dir = daemon->dir}, client);
}

kiln_client *connect_to(const struct kilnd *daemon) {
    kiln_client *client = NULL;
    assert_ok(try_connect(daemon, &client));
    return client;
}

kiln_buffer *make_buffer(kiln_client *client, enum kind kind, const void *data, size_t size) {
    kiln_buffer *buffer = NULL;
    if (kind == WEIGHTS) {
        assert_ok(kiln_weights_create(client, data, size, &buffer));
        return buffer;
    }
    assert_ok((kind == SHARED ? kiln_shared_create : kiln_device_create)(client, size, &buffer));
    if (data)
        assert_ok(kiln_buffer_write(buffer, 0, data, size));
    return buffer;
}

json_t *query(kiln_client *client, const char *topic) {
    char *text = NULL;
    json_error_t error;
    assert_ok(kiln_query(client, topic, &text));
    json_t *answer = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    ck_assert_msg(answer, "%s is not JSON: %s", topic, error.text);
    free(text);
    return answer;
}

int64_t stat_of(kiln_client *client, const char *name) {
    json_t *stats = query(client, "stats"), *value = json_object_get(stats, name);
    ck_assert_msg(json_is_integer(value), "stats has no integer %s", name);
    int64_t number = json_integer_value(value);
    json_decref(stats);
    return number;
}

kiln_param text_field(const char *name, const char *text) {
    return (kiln_param){.name = name, .type = KILN_VALUE_TEXT, .value.text = text};
}

int64_t metric_total(kiln_client *client, const char *name, const char *first, const char *second) {
    const kiln_param fields[] = {text_field("topic", "metrics"), text_field("name", name)};
    const char *const wanted[] = {first, second};
    char *text;
    assert_ok(kiln_administer(client, "query", fields, 2, &text));
    json_t *answer = json_loads(text, 0, NULL),
           *metric = json_object_get(json_object_get(answer, "metrics"), name), *sample;
    ck_assert_msg(metric, "%s is left out", name);
    size_t index, start = json_array_size(json_object_get(metric, "labels")) +
                          (json_array_size(json_object_get(metric, "bounds")) > 0);
    int64_t total = 0;
    json_array_foreach(json_object_get(metric, "samples"), index, sample) {
        bool matches = true;
        for (size_t i = 0; i < 2; i++)
            matches &= !wanted[i] || strcmp(json_string_value(json_array_get(sample, i)), wanted[i]) == 0;
        for (size_t i = start; matches && i < json_array_size(sample); i++)
            total += json_integer_value(json_array_get(sample, i));
    }
    json_decref(answer);
    free(text);
    return total;
}

void wait_until_alone(kiln_client *client) {
    assert_eventually(stat_of(client, "connections") == 1);
}

struct product product_create(kiln_client *client, enum kind kind) {
    const float data[] = {1, 2, 3, 4, 5, 6, 7, 8, NAN, INFINITY, -INFINITY, NAN};
    kiln_buffer *buffer = make_buffer(client, kind, data, sizeof data);
    return (struct product){client, buffer, kiln_matrix(buffer, 0, KILN_F32, 2, 2),
                            kiln_matrix(buffer, 16, KILN_F32, 2, 2), kiln_matrix(buffer, 32, KILN_F32, 2, 2)};
}

kiln_status product_submit(const struct product *product, uint32_t flags, kiln_job *job) {
    kiln_gemm_options options = KILN_GEMM_OPTIONS_INIT;
    options.flags = flags;
    options.trans_b = "t";
    options.c = &product->out;
    return kiln_gemm(product->client, &product->a, &product->w, &product->out, &options, job);
}

void product_check(const struct product *product) {
    float out[4] = {0};
    assert_ok(kiln_buffer_read(product->buffer, 32, out, sizeof out));
    ck_assert_msg(out[0] == 17 && out[1] == 23 && out[2] == 39 && out[3] == 53, "the product is %g %g %g %g",
                  out[0], out[1], out[2], out[3]);
}

void assert_served(kiln_client *client) {
    struct product product = product_create(client, SHARED);
    assert_ok(product_submit(&product, 0, NULL));
    product_check(&product);
    assert_ok(kiln_buffer_release(product.buffer));
}

void submit_long_jobs(kiln_client *client, enum kind output_kind) {
    const int64_t side = testing_cpu() ? 2048 : 8192, k = 16384;
    kiln_buffer *row = make_buffer(client, DEVICE, NULL, (size_t)k * 2);
    kiln_buffer *result = make_buffer(client, output_kind, NULL, (size_t)(side * side) * 2);
    kiln_tensor x = {kiln_buffer_id(row), 0, KILN_BF16, 2, {side, k}, {0, 1}};
    kiln_tensor out = kiln_matrix(result, 0, KILN_BF16, side, side);
    int64_t hits = stat_of(client, "plan_cache_hits");
    kiln_job job;
    for (int i = 0; i < LONG_JOBS; i++)
        assert_ok(kiln_linear(client, &x, &x, NULL, NULL, &out, &job));
    assert_eventually(stat_of(client, "plan_cache_hits") > hits);
}

void evict_process(kiln_client *administrator, pid_t pid) {
    char *answer;
    const kiln_param field = {"pid", KILN_VALUE_INT, 0, {.integer = pid}};
    assert_ok(kiln_administer(administrator, "evict", &field, 1, &answer));
    ck_assert_msg(strstr(answer, "\"connections\":1,\"lingering\":0,"), "%s", answer);
    free(answer);
}

pid_t spawn(void (*work)(const struct kilnd *daemon, int index), const struct kilnd *daemon, int index) {
    pid_t pid = check_fork();
    ck_assert_int_ge(pid, 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        work(daemon, index);
        _exit(0);
    }
    return pid;
}
