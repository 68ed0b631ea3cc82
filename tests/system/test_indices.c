/* A bad index fails its own job and chain, and nothing else. Each test runs on the plain and then on the
 * staging daemon, with shared and with device buffers. */
#include <signal.h>
#include <string.h>

#include "tests/system/fixture.h"

enum {
    TOKENS = 2,
    SLOTS = 4,
    ROUNDS = 6
};

struct cache_data {
    float rows[TOKENS], k_cache[SLOTS], v_cache[SLOTS];
    int32_t slots[TOKENS];
};

/* Its first slot is good, and its second is not. */
static const struct cache_data SPOILED = {{8, 9}, {1, 2, 3, 4}, {5, 6, 7, 0}, {1, 99}};

static kiln_job submit_append(kiln_client *client, const kiln_buffer *buffer) {
    const int64_t rows[] = {TOKENS, 1, 1}, pages[] = {2, SLOTS / 2, 1, 1};
    kiln_tensor source = kiln_dense(buffer, offsetof(struct cache_data, rows), KILN_F32, 3, rows);
    kiln_tensor slots = kiln_dense(buffer, offsetof(struct cache_data, slots), KILN_I32, 1, rows);
    kiln_tensor k_cache = kiln_dense(buffer, offsetof(struct cache_data, k_cache), KILN_F32, 4, pages);
    kiln_tensor v_cache = kiln_dense(buffer, offsetof(struct cache_data, v_cache), KILN_F32, 4, pages);
    const kiln_operand operands[] = {
        {"k", &source}, {"v", &source}, {"slots", &slots}, {"k_cache", &k_cache}, {"v_cache", &v_cache}};
    kiln_job job = 0;
    assert_ok(kiln_submit(
        client, &(kiln_request){sizeof(kiln_request), 0, "kv_append", operands, 5, NULL, .param_count = 0},
        &job));
    return job;
}

static void check_cache(kiln_buffer *buffer, const struct cache_data *wanted) {
    unsigned char got[sizeof *wanted] = {0};
    assert_ok(kiln_buffer_read(buffer, 0, got, sizeof got));
    ck_assert(memcmp(got, (const unsigned char *)wanted, sizeof got) == 0);
}

/* A number that each job adds 1 to, so that a lost or repeated one shows. */
static kiln_buffer *make_counter(kiln_client *client, enum kind kind) {
    const float one_and_count[] = {1, 0};
    return make_buffer(client, kind, one_and_count, sizeof one_and_count);
}

static kiln_job submit_count(kiln_client *client, const kiln_buffer *counter, uint32_t flags) {
    kiln_tensor one = kiln_matrix(counter, 0, KILN_F32, 1, 1),
                count = kiln_matrix(counter, sizeof(float), KILN_F32, 1, 1);
    kiln_gemm_options options = KILN_GEMM_OPTIONS_INIT;
    options.flags = flags;
    options.c = &count;
    options.beta = 1;
    kiln_job job = 0;
    assert_ok(kiln_gemm(client, &one, &one, &count, &options, &job));
    return job;
}

static int count_of(kiln_buffer *counter) {
    float count = -1;
    assert_ok(kiln_buffer_read(counter, sizeof(float), &count, sizeof count));
    return (int)count;
}

/* The daemon is paused while both submit, so their jobs meet on the device's queue. */
START_TEST(other_jobs_run_exactly_once) {
    const struct kilnd *daemon = &daemons[_i % 2];
    enum kind kind = _i / 2 ? DEVICE : SHARED;
    kiln_client *culprit = connect_to(daemon), *neighbour = connect_to(daemon);
    kiln_buffer *cache = make_buffer(culprit, kind, &SPOILED, sizeof SPOILED);
    kiln_buffer *own = make_counter(culprit, kind), *theirs = make_counter(neighbour, DEVICE);
    kiln_job bad[ROUNDS], chained[ROUNDS], unchained[ROUNDS];
    kilnd_pause(daemon);
    for (int i = 0; i < ROUNDS; i++) {
        bad[i] = submit_append(culprit, cache);
        submit_count(culprit, own, KILN_CHAIN);
        chained[i] = submit_count(culprit, own, KILN_CHAIN);
        unchained[i] = submit_count(culprit, own, 0);
    }
    for (int i = 0; i < 30 * ROUNDS; i++)
        submit_count(neighbour, theirs, KILN_CHAIN);
    ck_assert_int_eq(kill(daemon->pid, SIGCONT), 0);
    for (int i = 0; i < ROUNDS; i++) {
        assert_status(kiln_wait(culprit, bad[i], -1), KILN_BAD_INDEX,
                      "kv_append: slots[1] is 99 but must be from -1 to 3");
        assert_status(kiln_wait(culprit, chained[i], -1), KILN_CANCELLED, "was chained to job");
        assert_ok(kiln_wait(culprit, unchained[i], -1));
    }
    assert_ok(kiln_finish(neighbour));
    ck_assert_int_eq(count_of(own), ROUNDS);
    ck_assert_int_eq(count_of(theirs), (int64_t)30 * ROUNDS);
    check_cache(cache, &SPOILED);
    kiln_disconnect(culprit);
    kiln_disconnect(neighbour);
}
END_TEST

START_TEST(a_cached_plan_reads_the_indices_anew) {
    const struct cache_data appended = {{8, 9}, {1, 8, 3, 9}, {5, 8, 7, 9}, {1, 3}};
    kiln_client *client = connect_to(&daemons[_i % 2]);
    kiln_buffer *cache = make_buffer(client, _i / 2 ? DEVICE : SHARED, &SPOILED, sizeof SPOILED);
    assert_status(kiln_wait(client, submit_append(client, cache), -1), KILN_BAD_INDEX, "slots[1] is 99");
    assert_ok(
        kiln_buffer_write(cache, offsetof(struct cache_data, slots), appended.slots, sizeof appended.slots));
    assert_ok(kiln_wait(client, submit_append(client, cache), -1));
    check_cache(cache, &appended);
    assert_ok(kiln_buffer_write(cache, offsetof(struct cache_data, slots), &(int32_t){-2}, sizeof(int32_t)));
    assert_status(kiln_wait(client, submit_append(client, cache), -1), KILN_BAD_INDEX, "slots[0] is -2");
    kiln_disconnect(client);
}
END_TEST

TCase *index_tests(void) {
    TCase *tests = tcase_create("indices");
    tcase_add_loop_test(tests, other_jobs_run_exactly_once, 0, 4);
    tcase_add_loop_test(tests, a_cached_plan_reads_the_indices_anew, 0, 4);
    return tests;
}
