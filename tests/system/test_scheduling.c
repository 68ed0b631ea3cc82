/* Cancellation, deadlines, classes and the queue depth. A job that would take minutes stands in for timing.
 */
#include <signal.h>
#include <stdio.h>

#include "client/client.h"
#include "tests/system/fixture.h"

/* Within a class, nothing here ever yields to a rival. */
static struct kilnd patient;

static void start_patient(void) {
    char config[256];
    snprintf(config, sizeof config,
             "[dispatch]\nslice_us = 60000000\n[tenant shallow]\nusers = %u\nqueue_depth = 3\n", getuid());
    ck_assert(kilnd_prepare(&patient, config) && kilnd_start(&patient, test_device()));
}

static void finish_patient(void) {
    ck_assert(kilnd_finish(&patient));
}

static kiln_client *connect_as(const struct kilnd *daemon, const char *tenant, const char *service_class) {
    kiln_client *client = NULL;
    assert_ok(kiln_connect(&(kiln_connect_options){sizeof(kiln_connect_options), 60000, daemon->dir, tenant,
                                                   .service_class = service_class},
                           &client));
    return client;
}

static kiln_request gemm_of(kiln_operand operands[3], const kiln_tensor *a, const kiln_tensor *b,
                            const kiln_tensor *out) {
    operands[0] = (kiln_operand){"a", a};
    operands[1] = (kiln_operand){"b", b};
    operands[2] = (kiln_operand){"out", out};
    return (kiln_request){
        .struct_size = sizeof(kiln_request), .op = "gemm", .operands = operands, .operand_count = 3};
}

/* A GPU cannot yield inside a tile, so its job is wide and not deep. There it lasts seconds. */
static kiln_job submit_endless(kiln_client *client, uint64_t deadline_us) {
    const int64_t side = testing_cpu() ? 4096 : 40960, depth = testing_cpu() ? 1 << 24 : 1 << 18;
    kiln_buffer *one = make_buffer(client, DEVICE, NULL, 2);
    const kiln_tensor a = {kiln_buffer_id(one), 0, KILN_BF16, 2, {side, depth}, {0}},
                      b = {kiln_buffer_id(one), 0, KILN_BF16, 2, {depth, side}, {0}},
                      out = kiln_matrix(make_buffer(client, DEVICE, NULL, (size_t)(side * side) * 2), 0,
                                        KILN_BF16, side, side);
    kiln_operand operands[3];
    kiln_request request = gemm_of(operands, &a, &b, &out);
    kiln_job job = 0;
    request.deadline_us = deadline_us;
    assert_ok(kiln_submit(client, &request, &job));
    return job;
}

static int64_t tenant_stat(kiln_client *client, const char *name) {
    json_t *tenant = query(client, "tenant"), *value = json_object_get(tenant, name);
    value = json_is_object(value) ? json_object_get(value, "used") : value;
    ck_assert_msg(json_is_integer(value), "the tenant has no integer %s", name);
    int64_t number = json_integer_value(value);
    json_decref(tenant);
    return number;
}

/* No other connection of its tenant may be working. */
static kiln_job start_endless(kiln_client *client) {
    int64_t before = tenant_stat(client, "device_ns");
    kiln_job job = submit_endless(client, 0);
    assert_eventually(tenant_stat(client, "device_ns") > before);
    return job;
}

static void assert_untouched(const struct product *product) {
    float first = 0;
    assert_ok(kiln_buffer_read(product->buffer, product->out.offset, &first, sizeof first));
    ck_assert_float_nan(first);
}

START_TEST(a_running_job_is_cancelled_with_its_chain) {
    kiln_client *client = connect_to(&daemons[_i]);
    struct product chained = product_create(client, SHARED), free_standing = product_create(client, SHARED);
    wait_until_alone(client);
    kiln_job endless = start_endless(client), follower = 0, last = 0;
    assert_ok(product_submit(&chained, KILN_CHAIN, &follower));
    assert_ok(product_submit(&free_standing, 0, &last));
    assert_ok(kiln_cancel(client, endless));
    assert_status(kiln_wait(client, endless, -1), KILN_CANCELLED, "job 1 was cancelled");
    assert_status(kiln_wait(client, follower, -1), KILN_CANCELLED, "chained to job 1");
    assert_ok(kiln_wait(client, last, -1));
    assert_untouched(&chained);
    product_check(&free_standing);
    assert_ok(kiln_cancel(client, last));
    assert_ok(kiln_wait(client, last, -1));
    assert_status(kiln_cancel(client, last + 1), KILN_INVALID_ARGUMENT, "there is no job 4");
    kiln_disconnect(client);
}
END_TEST

static uint64_t ring_room(const kiln_client *client) {
    return RING_BYTES - (client->submissions.position - client->submissions.state->read);
}

START_TEST(cancelling_needs_no_room_in_the_ring) {
    kiln_client *client = connect_to(&patient);
    struct product filler = product_create(client, SHARED), spared = product_create(client, SHARED);
    wait_until_alone(client);
    kiln_job endless = start_endless(client), admitted = 0, in_ring = 0, job = 0;
    uint64_t before = client->submissions.position;
    assert_ok(product_submit(&spared, 0, &admitted));
    uint64_t entry_size = client->submissions.position - before;
    while (ring_room(client) >= 2 * entry_size)
        assert_ok(product_submit(&filler, 0, &job));
    assert_ok(product_submit(&spared, 0, &in_ring));
    assert_ok(kiln_cancel(client, in_ring));
    assert_ok(kiln_cancel(client, admitted));
    assert_ok(kiln_cancel(client, endless));
    assert_status(kiln_wait(client, in_ring, -1), KILN_CANCELLED, "was cancelled");
    assert_status(kiln_wait(client, admitted, -1), KILN_CANCELLED, "job 2 was cancelled");
    assert_status(kiln_wait(client, endless, -1), KILN_CANCELLED, "job 1 was cancelled");
    /* Later jobs come to use the same bits. */
    while (job <= in_ring + (kiln_job)CANCELLATION_WORDS * 64)
        if (product_submit(&filler, 0, &job) != KILN_OK)
            ck_abort_msg("%s", kiln_last_error());
    assert_ok(kiln_finish(client));
    assert_untouched(&spared);
    product_check(&filler);
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_deadline_ends_a_running_job_and_one_that_waits_for_the_device) {
    kiln_client *client = connect_to(&patient), *hog = connect_as(&patient, "shallow", "interactive");
    struct product chained = product_create(client, SHARED);
    kiln_job job = submit_endless(client, 20000), follower = 0;
    assert_ok(product_submit(&chained, KILN_CHAIN, &follower));
    assert_status(kiln_wait(client, job, -1), KILN_DEADLINE_EXCEEDED,
                  "job 1 did not complete by its deadline");
    assert_status(kiln_wait(client, follower, -1), KILN_CANCELLED, "deadline_exceeded");
    start_endless(hog);
    kiln_operand operands[3];
    kiln_request request = gemm_of(operands, &chained.a, &chained.w, &chained.out);
    request.deadline_us = 20000;
    assert_status(kiln_run(client, &request), KILN_DEADLINE_EXCEEDED, "job 3");
    assert_untouched(&chained);
    kiln_disconnect(hog);
    kiln_disconnect(client);
}
END_TEST

START_TEST(deadlines_share_one_cached_plan) {
    kiln_client *client = connect_to(&patient);
    struct product product = product_create(client, SHARED);
    kiln_operand operands[3];
    kiln_request request = gemm_of(operands, &product.a, &product.w, &product.out);
    const uint64_t deadlines[] = {0, 600000000, 700000000, UINT64_MAX};
    wait_until_alone(client);
    int64_t misses = stat_of(client, "plan_cache_misses");
    request.flags = KILN_CHAIN;
    for (int i = 0; i < COUNT(deadlines); i++) {
        request.deadline_us = deadlines[i];
        assert_ok(kiln_submit(client, &request, NULL));
    }
    /* From the header before deadlines, where those bytes are not the request's. */
    request.struct_size = offsetof(kiln_request, deadline_us);
    request.deadline_us = 1;
    assert_ok(kiln_submit(client, &request, NULL));
    assert_ok(kiln_finish(client));
    ck_assert_int_eq(stat_of(client, "plan_cache_misses"), misses + 1);
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_deadline_counts_the_time_in_the_ring) {
    struct kilnd own; /* only its parent can tell when it has paused */
    ck_assert(kilnd_prepare(&own, "") && kilnd_start(&own, test_device()));
    kiln_client *client = connect_to(&own);
    struct product product = product_create(client, SHARED);
    kiln_operand operands[3];
    kiln_request request = gemm_of(operands, &product.a, &product.w, &product.out);
    kiln_job job = 0;
    request.deadline_us = 1000;
    kilnd_pause(&own);
    assert_ok(kiln_submit(client, &request, &job));
    usleep(2000);
    kill(own.pid, SIGCONT);
    assert_status(kiln_wait(client, job, -1), KILN_DEADLINE_EXCEEDED, "deadline");
    assert_untouched(&product);
    kiln_disconnect(client);
    ck_assert(kilnd_finish(&own));
}
END_TEST

START_TEST(a_higher_class_preempts_without_a_slice) {
    kiln_client *hog = connect_as(&patient, NULL, _i ? "batch" : "normal");
    kiln_client *urgent = connect_as(&patient, NULL, _i ? "normal" : "interactive");
    kiln_job job = start_endless(hog);
    assert_served(urgent);
    assert_status(kiln_wait(hog, job, 0), KILN_TIMEOUT, "");
    kiln_disconnect(hog);
    kiln_disconnect(urgent);
}
END_TEST

START_TEST(the_lowest_class_does_not_starve) {
    kiln_client *hog = connect_as(&daemons[PLAIN], NULL, "interactive"),
                *meek = connect_as(&daemons[PLAIN], NULL, "batch");
    kiln_job job = start_endless(hog);
    assert_served(meek);
    assert_status(kiln_wait(hog, job, 0), KILN_TIMEOUT, "");
    kiln_disconnect(hog);
    kiln_disconnect(meek);
}
END_TEST

START_TEST(the_queue_depth_spans_a_tenants_connections) {
    kiln_client *first = connect_as(&patient, "shallow", NULL),
                *second = connect_as(&patient, "shallow", NULL);
    kiln_client *other = connect_as(&patient, NULL, "interactive");
    struct product queued = product_create(first, SHARED), refused = product_create(second, SHARED);
    kiln_job job = 0;
    assert_eventually(stat_of(first, "connections") == 3);
    start_endless(first);
    assert_ok(product_submit(&queued, 0, &job));
    assert_ok(product_submit(&queued, 0, &job));
    assert_eventually(tenant_stat(first, "queue_depth") == 3);
    assert_status(product_submit(&refused, 0, NULL), KILN_QUOTA_EXCEEDED,
                  "tenant shallow already has 3 jobs");
    assert_served(other);
    kiln_disconnect(first);
    assert_eventually(tenant_stat(second, "queue_depth") == 0);
    for (int i = 0; i < 5; i++)
        assert_ok(product_submit(&refused, 0, NULL));
    kiln_disconnect(second);
    kiln_disconnect(other);
}
END_TEST

START_TEST(a_tenant_is_charged_for_its_own_jobs) {
    kiln_client *worker = connect_to(&patient), *idler = connect_as(&patient, "shallow", NULL);
    assert_eventually(stat_of(worker, "connections") == 2);
    int64_t ns = tenant_stat(worker, "device_ns"), jobs = tenant_stat(worker, "jobs");
    int64_t idlers_ns = tenant_stat(idler, "device_ns"), start = clock_ns();
    assert_served(worker);
    assert_eventually(tenant_stat(worker, "device_ns") > ns);
    int64_t charged = tenant_stat(worker, "device_ns") - ns;
    ck_assert(charged < clock_ns() - start);
    ck_assert_int_eq(tenant_stat(worker, "jobs"), jobs + 1);
    ck_assert_int_eq(tenant_stat(idler, "device_ns"), idlers_ns);
    kiln_disconnect(worker);
    kiln_disconnect(idler);
}
END_TEST

TCase *scheduling_tests(void) {
    TCase *tests = tcase_create("scheduling");
    tcase_add_unchecked_fixture(tests, start_patient, finish_patient);
    tcase_add_loop_test(tests, a_running_job_is_cancelled_with_its_chain, PLAIN, STAGED + 1);
    tcase_add_test(tests, cancelling_needs_no_room_in_the_ring);
    tcase_add_test(tests, a_deadline_ends_a_running_job_and_one_that_waits_for_the_device);
    tcase_add_test(tests, deadlines_share_one_cached_plan);
    tcase_add_test(tests, a_deadline_counts_the_time_in_the_ring);
    tcase_add_loop_test(tests, a_higher_class_preempts_without_a_slice, 0, 2);
    tcase_add_test(tests, the_lowest_class_does_not_starve);
    tcase_add_test(tests, the_queue_depth_spans_a_tenants_connections);
    tcase_add_test(tests, a_tenant_is_charged_for_its_own_jobs);
    return tests;
}
