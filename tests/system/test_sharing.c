/* What tenants must not do to each other: hold the device, leave data behind, or leak when they die. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "kernels/core/random.h"
#include "protocol/half.h"
#include "tests/system/fixture.h"

START_TEST(recycled_memory_is_zero) {
    static unsigned char bytes[300000];
    kiln_client *first = connect_to(&daemons[PLAIN]), *second = connect_to(&daemons[PLAIN]);
    /* This keeps the block from going back to the system, which would zero it anyway. */
    make_buffer(second, DEVICE, NULL, 1);
    for (int kind = DEVICE; kind <= WEIGHTS; kind++) {
        memset(bytes, 0xa5, sizeof bytes);
        assert_ok(kiln_buffer_release(make_buffer(first, kind, bytes, sizeof bytes)));
        assert_ok(kiln_buffer_read(make_buffer(second, DEVICE, NULL, sizeof bytes), 0, bytes, sizeof bytes));
        ck_assert(bytes[0] == 0 && memcmp(bytes, bytes + 1, sizeof bytes - 1) == 0);
    }
    kiln_disconnect(first);
    kiln_disconnect(second);
}
END_TEST

struct hog {
    kiln_client *client;
    kiln_buffer *result;
    kiln_tensor a, out;
    uint16_t *start;
    size_t size;
};

/* The jobs add to their output, so a tile that is repeated shows as surely as one that is skipped. */
static void run_hog(const struct hog *hog, const struct product *rival, void *result) {
    kiln_gemm_options options = KILN_GEMM_OPTIONS_INIT;
    kiln_job job = 0;
    options.c = &hog->out;
    options.beta = 1;
    assert_ok(kiln_buffer_write(hog->result, 0, hog->start, hog->size));
    for (int i = 0; i < 3; i++)
        assert_ok(kiln_gemm(hog->client, &hog->a, &hog->a, &hog->out, &options, &job));
    while (rival && kiln_wait(hog->client, job, 0) == KILN_TIMEOUT)
        assert_ok(product_submit(rival, 0, NULL));
    assert_ok(kiln_finish(hog->client));
    assert_ok(kiln_buffer_read(hog->result, 0, result, hog->size));
}

START_TEST(a_job_that_yields_gives_the_same_bits) {
    const int64_t side = testing_cpu() ? 768 : 6144;
    const enum kind kind = _i == STAGED ? SHARED : DEVICE;
    struct hog hog = {.client = connect_to(&daemons[_i]), .size = (size_t)(side * side) * 2};
    uint64_t random = 1;
    char *alone = malloc(hog.size), *shared = malloc(hog.size);
    hog.start = malloc(hog.size);
    for (int64_t i = 0; i < side * side; i++)
        hog.start[i] = bf16_from_f32(random_value(&random));
    hog.a = kiln_matrix(make_buffer(hog.client, kind, hog.start, hog.size), 0, KILN_BF16, side, side);
    hog.result = make_buffer(hog.client, kind, NULL, hog.size);
    hog.out = kiln_matrix(hog.result, 0, KILN_BF16, side, side);
    wait_until_alone(hog.client);
    int64_t yields = stat_of(hog.client, "yields");
    run_hog(&hog, NULL, alone);
    ck_assert_int_eq(stat_of(hog.client, "yields"), yields);
    ck_assert(memcmp(alone, hog.start, hog.size) != 0);

    struct product rival = product_create(connect_to(&daemons[_i]), kind);
    for (int round = 0; stat_of(hog.client, "yields") < yields + 3; round++) {
        ck_assert_msg(round < 100, "the long jobs never yielded");
        run_hog(&hog, &rival, shared);
        ck_assert(memcmp(alone, shared, hog.size) == 0);
    }
    product_check(&rival);
    kiln_disconnect(rival.client);
    kiln_disconnect(hog.client);
    free(alone), free(shared), free(hog.start);
}
END_TEST

/* With nothing more of the hog's to queue, the rival's turn is queued behind the job that must yield. */
START_TEST(one_long_job_does_not_starve_a_rival) {
    /* A GPU cannot yield inside a tile, so its job is wide and not deep. */
    const int64_t side = testing_cpu() ? 4096 : 32768, depth = testing_cpu() ? 1 << 24 : 1 << 16;
    kiln_client *hog = connect_to(&daemons[PLAIN]), *rival = connect_to(&daemons[PLAIN]);
    kiln_buffer *one = make_buffer(hog, DEVICE, NULL, 2);
    kiln_tensor a = {kiln_buffer_id(one), 0, KILN_BF16, 2, {side, depth}, {0}},
                b = {kiln_buffer_id(one), 0, KILN_BF16, 2, {depth, side}, {0}},
                out = kiln_matrix(make_buffer(hog, DEVICE, NULL, (size_t)(side * side) * 2), 0, KILN_BF16,
                                  side, side);
    kiln_job job = 0;
    int64_t yields = stat_of(rival, "yields");
    assert_ok(kiln_gemm(hog, &a, &b, &out, NULL, &job));
    while (stat_of(rival, "yields") < yields + 3) {
        assert_served(rival);
        ck_assert_int_eq(kiln_wait(hog, job, 0), KILN_TIMEOUT);
    }
    kiln_disconnect(hog);
    kiln_disconnect(rival);
}
END_TEST

static int ready_pipe[2];

static void announce_and_wait(void) {
    ck_assert_int_eq(write(ready_pipe[1], "", 1), 1);
    pause();
}

static void work_until_killed(const struct kilnd *daemon, int index) {
    (void)index;
    kiln_client *client = connect_to(daemon);
    make_buffer(client, WEIGHTS, "weights", 7);
    submit_long_jobs(client, SHARED);
    announce_and_wait();
}

static pid_t spawn_and_await(void (*work)(const struct kilnd *, int), const struct kilnd *daemon) {
    char byte;
    ck_assert_int_eq(pipe(ready_pipe), 0);
    pid_t pid = spawn(work, daemon, 0);
    close(ready_pipe[1]);
    ck_assert_int_eq(read(ready_pipe[0], &byte, 1), 1);
    return pid;
}

START_TEST(a_tenant_killed_in_mid_job_harms_nobody_and_leaks_nothing) {
    static const char *const GAUGES[] = {"connections",  "buffers",       "shared_bytes",
                                         "device_bytes", "weights_bytes", "scratch_bytes"};
    const struct kilnd *daemon = &daemons[_i];
    kiln_client *client = connect_to(daemon);
    struct product product = product_create(client, SHARED);
    int64_t before[COUNT(GAUGES)];
    assert_ok(product_submit(&product, 0, NULL));
    wait_until_alone(client);
    for (int i = 0; i < COUNT(GAUGES); i++)
        before[i] = stat_of(client, GAUGES[i]);
    int descriptors = kilnd_descriptors(daemon);
    int64_t completed = stat_of(client, "jobs_completed");

    pid_t victim = spawn_and_await(work_until_killed, daemon);
    ck_assert_int_gt(kilnd_descriptors(daemon), descriptors);
    assert_served(client);
    kill(victim, SIGKILL);
    ck_assert_int_eq(wait_for_exit(victim), 128 + SIGKILL);
    assert_served(client);
    wait_until_alone(client);
    ck_assert_int_lt(stat_of(client, "jobs_completed") - completed, LONG_JOBS);
    for (int i = 0; i < COUNT(GAUGES); i++)
        ck_assert_msg(stat_of(client, GAUGES[i]) == before[i], "%s did not return", GAUGES[i]);
    assert_eventually(kilnd_descriptors(daemon) <= descriptors);
    assert_eventually(kilnd_memfd_mappings(daemon) == 2); /* this tenant's rings and its buffer */
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_departed_tenants_job_is_stopped_and_its_blocks_go_back) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    wait_until_alone(client);
    kiln_client *leaver = connect_to(&daemons[PLAIN]);
    int64_t yields = stat_of(client, "yields");
    submit_long_jobs(leaver, DEVICE);
    assert_status(kiln_wait(leaver, LONG_JOBS, 5), KILN_TIMEOUT, "job 150 has not completed");
    kiln_disconnect(leaver);
    wait_until_alone(client);
    ck_assert_int_eq(stat_of(client, "yields"), yields + 1);
    assert_eventually(stat_of(client, "reserved_bytes") == 0);
    kiln_disconnect(client);
}
END_TEST

static void leave_an_heir(const struct kilnd *daemon, int index) {
    (void)index;
    make_buffer(connect_to(daemon), DEVICE, NULL, 100);
    if (fork() == 0)
        announce_and_wait(); /* Check kills it with the test's process group */
}

START_TEST(a_child_that_holds_the_socket_does_not_keep_the_connection) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    ck_assert_int_eq(wait_for_exit(spawn_and_await(leave_an_heir, &daemons[PLAIN])), 0);
    wait_until_alone(client);
    ck_assert_int_eq(stat_of(client, "buffers"), 0);
    kiln_disconnect(client);
}
END_TEST

static void connect_forever(const struct kilnd *daemon, int index) {
    (void)index;
    for (kiln_client *client; try_connect(daemon, &client) == KILN_OK; kiln_disconnect(client))
        kiln_device_create(client, 1 << 16, &(kiln_buffer *){NULL});
}

START_TEST(clients_killed_while_connecting_leave_nothing) {
    const struct kilnd *daemon = &daemons[PLAIN];
    kiln_client *client = connect_to(daemon);
    uint64_t random = 1;
    wait_until_alone(client);
    int descriptors = kilnd_descriptors(daemon);
    for (int i = 0; i < 100; i++) {
        pid_t victim = spawn(connect_forever, daemon, 0);
        usleep((useconds_t)random_between(&random, 0, 3000));
        kill(victim, SIGKILL);
        ck_assert_int_eq(wait_for_exit(victim), 128 + SIGKILL);
    }
    assert_served(client);
    wait_until_alone(client);
    assert_eventually(kilnd_descriptors(daemon) <= descriptors && stat_of(client, "buffers") == 0);
    assert_eventually(count_files(daemon->dir) == 3); /* the lock and the two public sockets */
    kiln_disconnect(client);
}
END_TEST

static bool has_pidfds(void) {
    int fd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    return fd >= 0 && close(fd) == 0;
}

TCase *sharing_tests(void) {
    TCase *tests = tcase_create("sharing");
    tcase_add_test(tests, recycled_memory_is_zero);
    tcase_add_loop_test(tests, a_job_that_yields_gives_the_same_bits, PLAIN, STAGED + 1);
    tcase_add_test(tests, one_long_job_does_not_starve_a_rival);
    tcase_add_loop_test(tests, a_tenant_killed_in_mid_job_harms_nobody_and_leaks_nothing, PLAIN, STAGED + 1);
    tcase_add_test(tests, a_departed_tenants_job_is_stopped_and_its_blocks_go_back);
    tcase_add_test(tests, clients_killed_while_connecting_leave_nothing);
    if (has_pidfds())
        tcase_add_test(tests, a_child_that_holds_the_socket_does_not_keep_the_connection);
    else
        puts("SKIP: a child that outlives its connected parent: this kernel has no pidfd_open");
    return tests;
}
