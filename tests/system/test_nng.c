/* The control plane, as NNG's own client sees it. */
#include <nng/nng.h>
#include <nng/protocol/reqrep0/req.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "protocol/transport.h"
#include "tests/system/raw.h"

static struct error error;
static char reply[LIMIT_REPLY_BYTES];
static size_t reply_size;

/* False if no reply came; otherwise the reply is in `reply`. */
static bool ask(const struct kilnd *daemon, const char *name, const struct writer *request, int timeout_ms) {
    char url[300];
    nng_socket socket;
    snprintf(url, sizeof url, "ipc://%s/%s", daemon->dir, name);
    reply_size = sizeof reply;
    ck_assert_int_eq(nng_req0_open(&socket), 0);
    nng_socket_set_ms(socket, NNG_OPT_SENDTIMEO, timeout_ms);
    nng_socket_set_ms(socket, NNG_OPT_RECVTIMEO, timeout_ms);
    bool answered = nng_dial(socket, url, NULL, NNG_FLAG_NONBLOCK) == 0 &&
                    nng_send(socket, request->data, request->size, 0) == 0 &&
                    nng_recv(socket, reply, &reply_size, 0) == 0;
    nng_close(socket);
    return answered;
}

static struct writer *health_query(void) {
    struct writer *writer = raw_request("query", 1);
    put_text(writer, "topic", "health");
    return writer;
}

static struct writer *create_request(void) {
    struct writer *writer = raw_request("create", 2);
    put_text(writer, "kind", "device");
    put_uint(writer, "size", 100);
    return writer;
}

START_TEST(the_public_endpoint_answers_queries_only) {
    ck_assert(ask(&daemons[PLAIN], CONTROL_SOCKET, health_query(), 60000));
    assert_passes(raw_verdict(reply, reply_size, NULL, &error));
    ck_assert_ptr_nonnull(memmem(reply, reply_size, "\246status\245ready", 13));
    ck_assert(ask(&daemons[PLAIN], CONTROL_SOCKET, create_request(), 60000));
    assert_fails(raw_verdict(reply, reply_size, NULL, &error), KILN_PERMISSION_DENIED, "needs a connection");
    ck_assert(ask(&daemons[PLAIN], CONTROL_SOCKET, raw_map(5), 60000));
    assert_fails(raw_verdict(reply, reply_size, NULL, &error), KILN_BAD_MESSAGE, "ends after 1 bytes");
}
END_TEST

static wire_name endpoint;

static void try_anothers_endpoint(const struct kilnd *daemon, int index) {
    (void)index;
    struct requester requester;
    const struct writer *request = create_request();
    assert_fails(
        requester_open(&requester, daemon->dir, endpoint, deadline_after(60000), &error) &&
            requester_call(&requester, request->data, request->size, reply, &reply_size, NO_DEADLINE, &error),
        KILN_DISCONNECTED, "");
}

START_TEST(a_private_endpoint_serves_only_its_own_process) {
    struct packet welcome = {.data = reply, .size = sizeof reply};
    msgpack_unpacked message;
    const msgpack_object *result = NULL;
    uint64_t buffer = 0;
    assert_passes(raw_greet(&daemons[PLAIN], PROTOCOL_VERSION, PROTOCOL_VERSION, 0, &welcome, &error));
    assert_passes(message_open(&message, reply, welcome.size, &error));
    assert_passes(message_read_reply(&message.data, &result, &error) &&
                  message_read(result, &error, REQUIRED("endpoint", FIELD_NAME, endpoint)));
    message_close(&message);
    ck_assert_int_eq(wait_for_exit(spawn(try_anothers_endpoint, &daemons[PLAIN], 0)), 0);
    ck_assert(ask(&daemons[PLAIN], endpoint, create_request(), 60000));
    assert_passes(raw_verdict(reply, reply_size, &buffer, &error));
    ck_assert_uint_gt(buffer, 0);
}
END_TEST

START_TEST(the_public_endpoint_recovers_from_a_bare_connect_and_close) {
    struct kilnd daemon;
    int fd = -1;
    /* NNG 1.5 never frees the pipes that were waiting on a stalled listener. */
    setenv("LSAN_OPTIONS", "detect_leaks=0", 1);
    ck_assert(kilnd_prepare(&daemon, "[daemon]\nwatchdog_ms = 100\n") && kilnd_start(&daemon, "cpu"));
    /* Pausing the daemon makes sure that the peer is gone before NNG greets it. */
    kilnd_pause(&daemon);
    assert_passes(
        socket_connect(daemon.dir, CONTROL_SOCKET, SOCK_STREAM, deadline_after(60000), &fd, &error));
    close(fd);
    kill(daemon.pid, SIGCONT);
    kiln_client *client = connect_to(&daemon);
    assert_served(client);
    assert_eventually(ask(&daemon, CONTROL_SOCKET, health_query(), 250));
    assert_passes(raw_verdict(reply, reply_size, NULL, &error));
    assert_served(client);
    kiln_disconnect(client);
    ck_assert(kilnd_finish(&daemon));
}
END_TEST

/* Closing it sooner could hang NNG. Load only lengthens the wait. */
START_TEST(a_private_endpoint_goes_quiet_before_it_closes) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    assert_served(client);
    int64_t start = clock_ns();
    shutdown(client->tenant_fd, SHUT_RDWR);
    assert_passes(socket_wait(client->control.fd, POLLIN, deadline_after(60000), &error));
    ck_assert_int_ge(clock_ns() - start, 200 * NS_PER_MS);
    kiln_disconnect(client);
}
END_TEST

TCase *nng_tests(void) {
    TCase *tests = tcase_create("nng");
    tcase_add_checked_fixture(tests, NULL, nng_fini);
    tcase_add_test(tests, the_public_endpoint_answers_queries_only);
    tcase_add_test(tests, a_private_endpoint_serves_only_its_own_process);
    tcase_add_test(tests, the_public_endpoint_recovers_from_a_bare_connect_and_close);
    tcase_add_test(tests, a_private_endpoint_goes_quiet_before_it_closes);
    return tests;
}
