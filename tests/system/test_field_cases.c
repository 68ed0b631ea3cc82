/* Faults that users of other GPU servers have met. Idle and refused clients and unsealed memory are in
 * test_wire.c, and offsets past a buffer's end in test_refusals.c. */
#include <math.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "protocol/half.h"
#include "tests/system/script.h"

enum {
    SIDE = 64,
    QUEUED = 32
};

static kiln_buffer *halves(kiln_client *client, enum kind kind, size_t count, float value) {
    static uint16_t values[SIDE * SIDE];
    for (size_t i = 0; i < count; i++)
        values[i] = f16_from_f32(value);
    return make_buffer(client, kind, values, count * sizeof *values);
}

struct looper {
    kiln_client *client;
    kiln_buffer *weights, *row, *results;
};

static struct looper looper_open(kiln_client *client, kiln_buffer *weights, float value) {
    return (struct looper){client, weights, halves(client, SHARED, SIDE, value),
                           halves(client, SHARED, (size_t)QUEUED * SIDE, NAN)};
}

static void looper_queue(const struct looper *looper) {
    kiln_tensor x = kiln_matrix(looper->row, 0, KILN_F16, 1, SIDE),
                w = kiln_matrix(looper->weights, 0, KILN_F16, SIDE, SIDE);
    for (size_t i = 0; i < QUEUED; i++) {
        kiln_tensor out = kiln_matrix(looper->results, i * SIDE * sizeof(uint16_t), KILN_F16, 1, SIDE);
        assert_ok(kiln_linear(looper->client, &x, &w, NULL, NULL, &out, &(kiln_job){0}));
    }
}

static void looper_collect(const struct looper *looper, float wanted) {
    uint16_t *results = kiln_buffer_data(looper->results);
    int right = 0;
    assert_ok(kiln_finish(looper->client));
    for (int i = 0; i < QUEUED * SIDE; i++) {
        right += f16_to_f32(results[i]) == wanted;
        results[i] = f16_from_f32(NAN);
    }
    ck_assert_int_eq(right, (intmax_t)QUEUED * SIDE);
}

/* It stops itself twice: once the weights are there, and with its last jobs queued. */
static void upload_and_loop(const struct kilnd *daemon, int index) {
    (void)index;
    kiln_client *client = connect_to(daemon);
    struct looper looper = looper_open(client, halves(client, WEIGHTS, (size_t)SIDE * SIDE, 1), 1);
    assert_ok(kiln_weights_publish(looper.weights, "ones", NULL));
    raise(SIGSTOP);
    looper_queue(&looper);
    looper_collect(&looper, SIDE);
    kilnd_pause(daemon);
    looper_queue(&looper);
    raise(SIGSTOP);
}

static void await_stop(pid_t pid) {
    int status = 0;
    ck_assert(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
}

START_TEST(killing_the_uploader_of_shared_weights_harms_nobody) {
    kiln_client *client = connect_to(&daemons[_i]);
    kiln_buffer *weights = NULL;
    wait_until_alone(client);
    pid_t uploader = spawn(upload_and_loop, &daemons[_i], 0);
    await_stop(uploader);
    assert_ok(kiln_weights_attach(client, "ones", &weights));
    struct looper looper = looper_open(client, weights, 2);
    looper_queue(&looper);
    kill(uploader, SIGCONT);
    await_stop(uploader);
    kill(daemons[_i].pid, SIGCONT);
    kill(uploader, SIGKILL);
    ck_assert_int_eq(wait_for_exit(uploader), 128 + SIGKILL);
    looper_collect(&looper, 128);
    wait_until_alone(client);
    looper_queue(&looper);
    looper_collect(&looper, 128);
    ck_assert_int_eq(stat_of(client, "buffers"), 3);
    ck_assert_int_eq(stat_of(client, "weights_bytes"), (intmax_t)kiln_buffer_size(weights));
    kiln_client *newcomer = connect_to(&daemons[_i]);
    assert_served(newcomer);
    kiln_disconnect(newcomer);
    kiln_disconnect(client);
}
END_TEST

static int64_t pid_of(kiln_client *client) {
    json_t *health = query(client, "health");
    int64_t pid = json_integer_value(json_object_get(health, "pid"));
    json_decref(health);
    return pid;
}

static void multiply_five_groups_of_int4(kiln_client *client) {
    enum {
        DEPTH = 160,
        GROUPS = DEPTH / 32
    };
    uint8_t codes[DEPTH / 2];
    memset(codes, 0x99, sizeof codes);
    kiln_buffer *result = halves(client, SHARED, 1, NAN);
    kiln_tensor a = kiln_matrix(halves(client, SHARED, DEPTH, 1), 0, KILN_F16, 1, DEPTH),
                b = kiln_matrix(make_buffer(client, WEIGHTS, codes, sizeof codes), 0, KILN_U4, 1, DEPTH),
                scale = kiln_matrix(halves(client, WEIGHTS, GROUPS, 1), 0, KILN_F16, 1, GROUPS),
                zero = kiln_matrix(halves(client, WEIGHTS, GROUPS, 8), 0, KILN_F16, 1, GROUPS),
                out = kiln_matrix(result, 0, KILN_F16, 1, 1);
    issue(&(struct script){.client = client}, "gemm_quant", "b_block=1,32", {"a", &a}, {"b", &b},
          {"b_scale", &scale}, {"b_zero", &zero}, {"out", &out});
    ck_assert_float_eq(f16_to_f32(*(uint16_t *)kiln_buffer_data(result)), 160);
}

START_TEST(odd_descriptions_get_answers) {
    kiln_client *client = connect_to(&daemons[_i]);
    kiln_buffer *ones = halves(client, SHARED, SIDE, 1), *result = halves(client, SHARED, SIDE, NAN);
    const uint64_t id = kiln_buffer_id(ones);
    const kiln_tensor w = kiln_matrix(ones, 0, KILN_F16, 8, 8), out = kiln_matrix(result, 0, KILN_F16, 0, 8),
                      unknown = {id, 0, 200, 2, {0, 8}, {8, 1}},
                      huge = {id, 0, KILN_F16, 2, {1L << 32, 1L << 32}, {1L << 32, 1}},
                      empty = {id, 0, KILN_F16, 2, {0, 8}, {16, 1}};
    assert_status(kiln_linear(client, &unknown, &w, NULL, NULL, &out, NULL), KILN_BAD_DTYPE, "200");
    assert_status(kiln_linear(client, &huge, &w, NULL, NULL, &out, NULL), KILN_BAD_SHAPE, "4294967296");
    assert_ok(kiln_linear(client, &empty, &w, NULL, NULL, &out, NULL));
    for (int i = 0; i < SIDE; i++)
        ck_assert_float_nan(f16_to_f32(((uint16_t *)kiln_buffer_data(result))[i]));
    multiply_five_groups_of_int4(client);
    ck_assert_int_eq(pid_of(client), daemons[_i].pid);
    kiln_disconnect(client);
}
END_TEST

/* A mapping of the test's own shows the results once the library has unmapped the region. */
START_TEST(a_region_released_at_once_serves_its_64_jobs) {
    enum {
        REGION = 64 << 10,
        COPIES = 64,
        SPACING = REGION / COPIES
    };
    const float data[] = {1, 2, 3, 4, 5, 6, 7, 8, NAN, INFINITY, -INFINITY, NAN}, right[] = {17, 23, 39, 53};
    kiln_client *client = connect_to(&daemons[_i]);
    kiln_buffer *region = make_buffer(client, SHARED, NULL, REGION);
    char *kept = mremap(kiln_buffer_data(region), 0, REGION, MREMAP_MAYMOVE);
    ck_assert(kept != MAP_FAILED);
    for (size_t at = 0; at < REGION; at += SPACING) {
        struct product product = {client, region, kiln_matrix(region, at, KILN_F32, 2, 2),
                                  kiln_matrix(region, at + 16, KILN_F32, 2, 2),
                                  kiln_matrix(region, at + 32, KILN_F32, 2, 2)};
        memcpy(kept + at, data, sizeof data);
        assert_ok(product_submit(&product, 0, &(kiln_job){0}));
    }
    assert_ok(kiln_buffer_release(region));
    for (kiln_job job = 1; job <= COPIES; job++) {
        assert_ok(kiln_wait(client, job, -1));
        ck_assert_mem_eq(kept + (job - 1) * SPACING + 32, right, sizeof right);
    }
    assert_served(client);
    munmap(kept, REGION);
    kiln_disconnect(client);
}
END_TEST

TCase *field_tests(void) {
    TCase *tests = tcase_create("field");
    tcase_add_loop_test(tests, killing_the_uploader_of_shared_weights_harms_nobody, PLAIN, STAGED + 1);
    tcase_add_loop_test(tests, odd_descriptions_get_answers, PLAIN, STAGED + 1);
    tcase_add_loop_test(tests, a_region_released_at_once_serves_its_64_jobs, PLAIN, STAGED + 1);
    return tests;
}
