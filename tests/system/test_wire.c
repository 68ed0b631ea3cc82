/* Clients that break the protocol harm only themselves. */
#include <sys/mman.h>

#include "kernels/core/random.h"
#include "protocol/transport.h"
#include "tests/system/raw.h"

static struct error error;

static bool greet(uint64_t oldest, uint64_t newest, size_t cut) {
    char reply[LIMIT_PACKET_BYTES];
    return raw_greet(&daemons[PLAIN], oldest, newest, cut,
                     &(struct packet){.data = reply, .size = sizeof reply}, &error);
}

START_TEST(refused_and_idle_clients_block_nobody) {
    const struct kilnd *daemon = &daemons[PLAIN];
    int silent = raw_dial(daemon);
    assert_fails(greet(7, 9, 0), KILN_VERSION_MISMATCH, "protocol 7 to 9");
    assert_fails(greet(1, 1, 14), KILN_BAD_MESSAGE, "ends after 15 bytes");
    assert_passes(greet(1, 9, 0));
    kiln_client *client = connect_to(daemon);
    assert_served(client);
    close(silent);
    kiln_disconnect(client);
}
END_TEST

START_TEST(bad_entries_fail_one_job) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    struct product product = product_create(client, SHARED);
    struct writer *body = raw_product(&product);
    ck_assert(raw_submit(client, 77, 0, body) && raw_submit(client, ENTRY_JOB, 0x40, body));
    body->size -= 3;
    ck_assert(raw_submit(client, ENTRY_JOB, 0, body));
    body->size = 0;
    ck_assert(raw_submit(client, ENTRY_JOB, 0, body));
    assert_status(kiln_wait(client, 1, -1), KILN_UNSUPPORTED, "kind 77");
    assert_status(kiln_wait(client, 2, -1), KILN_UNSUPPORTED, "flags 0x40");
    assert_status(kiln_wait(client, 3, -1), KILN_BAD_MESSAGE, "the message ends after");
    assert_status(kiln_wait(client, 4, -1), KILN_BAD_MESSAGE, "ends after 0 bytes");
    assert_served(client);
    kiln_disconnect(client);
}
END_TEST

static bool transfer(kiln_client *client, const char *request, uint64_t buffer, uint64_t offset,
                     uint64_t size, size_t data_size) {
    static const char DATA[LIMIT_REQUEST_BYTES];
    struct writer *writer = raw_request(request, 5);
    put_uint(writer, "after", client->submitted);
    put_uint(writer, "buffer", buffer);
    put_uint(writer, "offset", offset);
    put_uint(writer, "size", size);
    put_bytes(writer, "data", DATA, data_size);
    return raw_call(client, writer, NULL, &error);
}

START_TEST(bad_control_requests_get_replies) {
    kiln_client *client = connect_to(&daemons[PLAIN]), *other = connect_to(&daemons[PLAIN]);
    uint64_t id = kiln_buffer_id(make_buffer(client, DEVICE, NULL, 40000));
    assert_fails(raw_call(client, raw_map(3), NULL, &error), KILN_BAD_MESSAGE, "ends after 1 bytes");
    assert_fails(raw_call(client, raw_request("dance", 0), NULL, &error), KILN_UNSUPPORTED, "'dance'");
    assert_fails(raw_call(client, raw_request("create", 0), NULL, &error), KILN_BAD_MESSAGE,
                 "'kind' is missing");
    assert_fails(transfer(client, "read", id, 39999, 2, 0), KILN_OUT_OF_BOUNDS, "2 bytes at offset 39999");
    assert_fails(transfer(client, "write", id, UINT64_MAX, 2, 2), KILN_OUT_OF_BOUNDS, "which holds 40000");
    assert_fails(transfer(client, "write", id, 0, 9, 2), KILN_BAD_MESSAGE, "holds 2 bytes, but 'size' is 9");
    assert_fails(transfer(client, "read", id, 0, 40000, 0), KILN_LIMIT_EXCEEDED, "at most 32768 bytes");
    assert_fails(transfer(client, "write", id, 0, 1, LIMIT_REQUEST_BYTES), KILN_LIMIT_EXCEEDED,
                 "limit is 65536");
    assert_fails(transfer(other, "read", id, 0, 1, 0), KILN_BAD_HANDLE, "not a live buffer");
    assert_fails(transfer(other, "release", id, 0, 0, 0), KILN_BAD_HANDLE, "not a live buffer");
    assert_passes(transfer(client, "release", id, 0, 0, 0));
    assert_fails(transfer(client, "release", id, 0, 0, 0), KILN_BAD_HANDLE, "not a live buffer");
    assert_served(client);
    kiln_disconnect(client);
    kiln_disconnect(other);
}
END_TEST

START_TEST(weights_are_written_once_and_then_used) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    struct product product = product_create(client, SHARED);
    struct writer *writer = raw_request("create", 2);
    put_text(writer, "kind", "weights");
    put_uint(writer, "size", 32);
    assert_passes(raw_call(client, writer, &product.w.buffer, &error));
    assert_passes(transfer(client, "write", product.w.buffer, 0, 20, 20));
    assert_status(product_submit(&product, 0, NULL), KILN_BAD_HANDLE, "the last 12 bytes");
    assert_fails(transfer(client, "write", product.w.buffer, 0, 12, 12), KILN_READ_ONLY, "20 of 32");
    assert_passes(transfer(client, "write", product.w.buffer, 20, 12, 12));
    assert_ok(product_submit(&product, 0, NULL));
    assert_fails(transfer(client, "write", product.w.buffer, 0, 4, 4), KILN_READ_ONLY, "32 of 32");
    kiln_disconnect(client);
}
END_TEST

START_TEST(only_sealed_memfds_of_their_stated_size_are_shared) {
    kiln_client *client = connect_to(&daemons[_i]);
    struct product product = product_create(client, DEVICE);
    int unsealed = memfd_create("unsealed", MFD_ALLOW_SEALING), sealed = -1, pipe_ends[2];
    ck_assert(ftruncate(unsealed, 4096) == 0 && pipe(pipe_ends) == 0);
    assert_passes(memfd_make("sealed", 4096, &sealed, &error));
    assert_fails(raw_share(client, unsealed, 4096, NULL, &error), KILN_BAD_HANDLE, "F_SEAL_SHRINK");
    assert_fails(raw_share(client, pipe_ends[0], 4096, NULL, &error), KILN_BAD_HANDLE, "F_SEAL_SHRINK");
    assert_fails(raw_share(client, -1, 4096, NULL, &error), KILN_BAD_HANDLE, "no memfd labelled");
    assert_fails(raw_share(client, sealed, 8192, NULL, &error), KILN_OUT_OF_BOUNDS, "4096 bytes, not 8192");
    /* Under two ids its overlap cannot be seen, which spoils only this job's result. */
    assert_passes(raw_share(client, sealed, 4096, &product.a.buffer, &error));
    assert_passes(raw_share(client, sealed, 4096, &product.out.buffer, &error));
    product.out.offset = product.a.offset;
    ck_assert_int_ne(ftruncate(sealed, 0), 0);
    assert_ok(product_submit(&product, 0, NULL));
    assert_served(client);
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_read_waits_for_the_jobs_before_it) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    wait_until_alone(client);
    struct product product = product_create(client, DEVICE);
    int64_t completed = stat_of(client, "jobs_completed");
    struct writer *body = raw_product(&product);
    /* Without the bell, only the request can set these jobs going. */
    assert_eventually(client->segment->submissions.reader_sleeping);
    for (; client->submitted < 200; client->submitted++)
        ring_write(&client->submissions, (struct entry_header){(uint32_t)body->size, ENTRY_JOB, 0},
                   body->data);
    assert_passes(transfer(client, "read", product.out.buffer, 0, 48, 0));
    ck_assert_int_eq(stat_of(client, "jobs_completed"), completed + 200);
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_false_position_ends_that_connection) {
    kiln_client *client = connect_to(&daemons[PLAIN]), *other = connect_to(&daemons[PLAIN]);
    client->segment->submissions.written = UINT64_C(1) << 40;
    client->submitted++;
    bell_ring(client->bell_fd);
    assert_status(kiln_finish(client), KILN_BAD_MESSAGE, "the submission ring is corrupt");
    wait_until_alone(other);
    assert_served(other);
    kiln_disconnect(client);
    kiln_disconnect(other);
}
END_TEST

START_TEST(scribbled_rings_harm_nobody_else) {
    kiln_client *other = connect_to(&daemons[_i]);
    uint64_t random = 1;
    for (int round = 0; round < 24; round++) {
        kiln_client *client = connect_to(&daemons[_i]);
        struct product product = product_create(client, SHARED);
        struct writer *body = raw_product(&product);
        unsigned char *bytes = (unsigned char *)client->segment;
        size_t start = round % 2 ? offsetof(struct ring_segment, submission_data) : 0;
        size_t span = round % 2 ? 16384 : offsetof(struct ring_segment, farewell);
        for (int i = 0; i < 200; i++) {
            raw_submit(client, ENTRY_JOB, 0, body);
            bytes[start + random_bits(&random) % span] = (unsigned char)random_bits(&random);
        }
        bell_ring(client->bell_fd);
        assert_served(other);
        kiln_disconnect(client);
    }
    wait_until_alone(other);
    ck_assert_int_eq(stat_of(other, "buffers"), 0);
    kiln_disconnect(other);
}
END_TEST

/* Submits while there is room, and says whether the daemon has gone to sleep on the full completion ring. */
static bool fill_rings(kiln_client *client, const struct writer *body) {
    while (raw_submit(client, ENTRY_JOB, 0, body))
        continue;
    return client->segment->completions.writer_sleeping;
}

START_TEST(unread_completions_pause_only_their_connection) {
    kiln_client *client = connect_to(&daemons[PLAIN]), *other = connect_to(&daemons[PLAIN]);
    struct product product = product_create(client, DEVICE);
    const struct writer *body = raw_product(&product);
    assert_eventually(fill_rings(client, body));
    ck_assert_uint_gt(client->submitted, RING_BYTES / 24);
    assert_served(other);
    assert_ok(kiln_finish(client));
    product_check(&product);
    kiln_disconnect(client);
    kiln_disconnect(other);
}
END_TEST

TCase *wire_tests(void) {
    TCase *tests = tcase_create("wire");
    tcase_add_test(tests, refused_and_idle_clients_block_nobody);
    tcase_add_test(tests, bad_entries_fail_one_job);
    tcase_add_test(tests, bad_control_requests_get_replies);
    tcase_add_test(tests, weights_are_written_once_and_then_used);
    tcase_add_loop_test(tests, only_sealed_memfds_of_their_stated_size_are_shared, PLAIN, STAGED + 1);
    tcase_add_test(tests, a_read_waits_for_the_jobs_before_it);
    tcase_add_test(tests, a_false_position_ends_that_connection);
    tcase_add_loop_test(tests, scribbled_rings_harm_nobody_else, PLAIN, STAGED + 1);
    tcase_add_test(tests, unread_completions_pause_only_their_connection);
    return tests;
}
