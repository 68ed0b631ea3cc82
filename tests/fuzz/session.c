#include "tests/fuzz/session.h"

#include <endian.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "protocol/clock.h"
#include "protocol/transport.h"
#include "tests/fuzz/mutation.h"
#include "tests/fuzz/promises.h"

enum {
    NAP_US = 300,
    MSGPACK_UINT32 = 0xce
};

static const char SETTINGS[] =
    "[daemon]\nrestart_limit = 0\nhang_ms = 0\nwatchdog_ms = 3600000\n"
    "[device]\ndevice = cpu\ncpu_threads = 1\ncpu_isa = generic\nsite_tables =\n"
    "[limits]\nscratch = 1M\njob_flops = 1e6\ncached_plans = 16\nweights_cache = 0\nshared_memory = 4M\n"
    "[dispatch]\nspin_us = 0\nmerge_wait_us = 0\n"
    "[tenants]\ndevice_memory = 4M\n";

/* What a connection holds, and the daemon must get back. */
static const char *const HELD[] = {"connections",  "buffers",       "shared_bytes",
                                   "device_bytes", "weights_bytes", "scratch_bytes"};

static char folder[] = "/tmp/kiln-fuzz-XXXXXX";
static pthread_t daemon_thread;
static struct session bystander;
static struct requester monitor;
static uint64_t secret[2], held_at_rest[COUNT(HELD)];

int kilnd_main(int count, char **words);

static void *serve(void *unused) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file_holding(SETTINGS, strlen(SETTINGS)));
    char *words[] = {"kilnd", "--socket", folder, "--config", path, NULL};
    stack_t signal_stack; /* the daemon sets its own, and ASan unmaps the one that a thread ends with */
    sigaltstack(NULL, &signal_stack);
    require(kilnd_main(COUNT(words) - 1, words) == 0, "the daemon serves until it is stopped");
    sigaltstack(&signal_stack, NULL);
    return unused;
}

static void stop_daemon(void) {
    close_fd(&monitor.fd);
    close_fd(&bystander.control.fd);
    // NOLINTNEXTLINE(bugprone-bad-signal-to-kill-thread,cert-pos44-c): the daemon takes it and drains
    pthread_kill(daemon_thread, SIGTERM);
    pthread_join(daemon_thread, NULL);
    rmdir(folder);
}

static bool take_welcome(struct session *session, struct packet *packet, struct error *refusal) {
    struct error error;
    msgpack_unpacked reply;
    const msgpack_object *result = NULL;
    wire_name endpoint;
    void *segment;
    require_success(message_open(&reply, packet->data, packet->size, &error));
    bool welcome = message_read_reply(&reply.data, &result, refusal);
    if (welcome) {
        require_success(message_read(result, &error, REQUIRED("endpoint", FIELD_NAME, endpoint)));
        require_success(memfd_map(packet->fds[0], sizeof *session->segment, &segment, &error));
        require_success(
            requester_open(&session->control, folder, endpoint, deadline_after(PATIENCE_MS), &error));
        session->segment = segment;
        rings_attach(segment, &session->submissions, &session->completions);
        session->bell_fd = packet->fds[1];
        packet->fds[1] = -1;
    }
    message_close(&reply);
    packet_close_fds(packet);
    return welcome;
}

static bool greet(struct session *session, const void *greeting, size_t size, struct error *refusal) {
    char text[LIMIT_PACKET_BYTES];
    struct error error;
    struct writer plain;
    int64_t deadline = deadline_after(PATIENCE_MS);
    writer_init(&plain, text, sizeof text);
    put_map(&plain, NULL, 2);
    put_uint(&plain, "min_protocol", PROTOCOL_VERSION);
    put_uint(&plain, "max_protocol", PROTOCOL_VERSION);
    *session = (struct session){.tenant_fd = -1};
    while (!socket_connect(folder, TENANT_SOCKET, SOCK_SEQPACKET, deadline, &session->tenant_fd, &error)) {
        require_success(clock_ns() < deadline);
        usleep(NAP_US);
    }
    struct packet sent = {greeting ? (void *)greeting : text, greeting ? size : plain.size, {-1, -1}};
    struct packet answer = {text, sizeof text, {-1, -1}};
    require_success(packet_send(session->tenant_fd, &sent, &error));
    require_success(socket_wait(session->tenant_fd, POLLIN, deadline, &error));
    require_success(packet_receive(session->tenant_fd, &answer, &error));
    if (take_welcome(session, &answer, refusal))
        return true;
    close_fd(&session->tenant_fd);
    return false;
}

static void count_held(uint64_t *held) {
    struct error error;
    struct writer *request = start_request("query", 1);
    put_text(request, "topic", "stats");
    const msgpack_object *stats = session_must(&bystander, request);
    for (int i = 0; i < COUNT(HELD); i++)
        require_success(message_read(stats, &error, REQUIRED(HELD[i], FIELD_UINT, &held[i])));
}

static struct writer *start_on_secret(const char *name, size_t pairs) {
    struct writer *request = start_request(name, 3 + pairs);
    put_uint(request, "buffer", bystander.buffers[0]);
    put_uint(request, "offset", 0);
    put_uint(request, "size", sizeof secret);
    return request;
}

static void start_daemon(void) {
    struct error error;
    require(mkdtemp(folder) && pthread_create(&daemon_thread, NULL, serve, NULL) == 0,
            "the daemon can start");
    require_success(greet(&bystander, NULL, 0, &error));
    require_success(requester_open(&monitor, folder, CONTROL_SOCKET, deadline_after(PATIENCE_MS), &error));
    atexit(stop_daemon);
    require(getentropy(secret, sizeof secret) == 0, "there is a secret");
    struct writer *request = start_request("create", 2);
    put_text(request, "kind", "device");
    put_uint(request, "size", sizeof secret);
    session_must(&bystander, request);
    request = start_on_secret("write", 1);
    put_bytes(request, "data", secret, sizeof secret);
    session_must(&bystander, request);
    count_held(held_at_rest);
}

bool session_open(struct session *session, const void *greeting, size_t size, struct error *error) {
    if (!bystander.segment)
        start_daemon();
    return greet(session, greeting, size, error);
}

/* libFuzzer would learn the secret from a plain comparison, and send it back. */
static bool is_secret(const char *bytes) {
    uint64_t words[COUNT(secret)];
    memcpy(words, bytes, sizeof words);
    return ((words[0] ^ secret[0]) | (words[1] ^ secret[1])) == 0;
}

void check_bystander(void) {
    const msgpack_object *data = NULL;
    struct error error;
    require_success(message_read(session_must(&bystander, start_on_secret("read", 0)), &error,
                                 REQUIRED("data", FIELD_BYTES, &data)));
    require(is_secret(data->via.bin.ptr), "another connection's buffer is never written");
}

void session_close(struct session *session) {
    close_fd(&session->control.fd);
    close_fd(&session->bell_fd);
    close_fd(&session->tenant_fd);
    memfd_unmap(session->segment, sizeof *session->segment);
    session->segment = NULL;
    uint64_t held[COUNT(HELD)];
    int64_t deadline = deadline_after(PATIENCE_MS);
    do {
        require(clock_ns() < deadline, "all that a connection held is given back");
        usleep(NAP_US);
        count_held(held);
    } while (memcmp(held, held_at_rest, sizeof held) != 0);
    check_bystander();
}

void session_resolve(const struct session *session, unsigned char *data, size_t size) {
    static const unsigned char MARK[] = {MSGPACK_UINT32, HANDLE >> 24, 0, 0};
    for (unsigned char *end = data + size;
         size > sizeof MARK && (data = memmem(data, size - 1, MARK, sizeof MARK));) {
        int n = data[sizeof MARK];
        uint32_t id = htobe32((uint32_t)(n >= 1 && n <= session->buffer_count ? session->buffers[n - 1]
                                                                              : bystander.buffers[0]));
        data = mempcpy(data + 1, &id, sizeof id);
        size = (size_t)(end - data);
    }
}

uint64_t session_send_file(struct session *session, int fd) {
    char text[32];
    struct writer label;
    struct error error;
    writer_init(&label, text, sizeof text);
    put_map(&label, NULL, 1);
    put_uint(&label, "memfd", ++session->files_sent);
    require_success(packet_send(session->tenant_fd, &(struct packet){text, label.size, {fd, -1}}, &error));
    return session->files_sent;
}

static void note_result(struct session *session, const msgpack_object *result) {
    struct error error;
    const msgpack_object *data = NULL;
    uint64_t buffer = 0;
    require_success(message_read(result, &error, OPTIONAL("buffer", FIELD_UINT, &buffer),
                                 OPTIONAL("data", FIELD_BYTES, &data)));
    for (size_t i = 0; session != &bystander && data && i + sizeof secret <= data->via.bin.size; i++)
        require(!is_secret(data->via.bin.ptr + i), "another connection's bytes are never read");
    for (int i = 0; i < session->buffer_count; i++)
        require(buffer != session->buffers[i], "an id is never reused");
    if (buffer && session->buffer_count < SESSION_BUFFERS)
        session->buffers[session->buffer_count++] = buffer;
}

/* message_read_reply would escape the message, and so hide that the daemon had not. */
static void take_refusal(const msgpack_object *reply, struct error *refusal) {
    struct error error;
    const msgpack_object *text = NULL;
    require_success(message_read(reply, &error, REQUIRED("message", FIELD_TEXT, &text)));
    require_success(
        message_copy_text(text, "the message", refusal->message, sizeof refusal->message, &error));
}

const msgpack_object *session_call(struct session *session, const void *request, size_t size,
                                   struct error *refusal) {
    static char bytes[LIMIT_REPLY_BYTES];
    static msgpack_unpacked reply;
    struct error error;
    const msgpack_object *result = NULL;
    if (reply.zone)
        message_close(&reply);
    require_success(requester_call(session ? &session->control : &monitor, request, size, bytes, &size,
                                   deadline_after(PATIENCE_MS), &error));
    require_success(message_open(&reply, bytes, size, &error));
    if (!message_read_reply(&reply.data, &result, refusal)) {
        take_refusal(&reply.data, refusal);
        return NULL;
    }
    if (session)
        note_result(session, result);
    return result;
}

struct writer *start_request(const char *name, size_t pairs) {
    static char text[LIMIT_REQUEST_BYTES];
    static struct writer writer;
    writer_init(&writer, text, sizeof text);
    put_map(&writer, NULL, 1 + pairs);
    put_text(&writer, "request", name);
    return &writer;
}

const msgpack_object *session_must(struct session *session, const struct writer *request) {
    struct error error;
    const msgpack_object *result = session_call(session, request->data, request->size, &error);
    require_success(result);
    return result;
}

static bool take_completion(struct session *session) {
    struct entry_header header;
    struct completion completion;
    enum ring_result result = ring_read(&session->completions, &header, &completion, sizeof completion);
    require(result != RING_CORRUPT, "the daemon keeps its ring whole");
    if (result != RING_DONE)
        return false;
    require(header.kind == ENTRY_COMPLETION && completion.message_size < ERROR_MESSAGE_SIZE &&
                header.size == offsetof(struct completion, message) + completion.message_size,
            "a completion is well formed");
    require(completion.job == ++session->completed, "each entry gets one completion, in order");
    struct error verdict = {.status = (kiln_status)completion.status};
    memcpy(verdict.message, completion.message, completion.message_size);
    fuzz_count(verdict.status == KILN_OK, &verdict);
    return true;
}

bool session_settle(struct session *session) {
    struct error error;
    while (session->completed < session->submitted) {
        if (take_completion(session))
            continue;
        if (ring_must_wake_reader(&session->submissions) || ring_must_wake_writer(&session->completions))
            bell_ring(session->bell_fd);
        bool is_open = bell_clear(session->bell_fd);
        if (!ring_reader_may_sleep(&session->completions))
            continue;
        if (!is_open)
            return false;
        require_success(socket_wait(session->bell_fd, POLLIN, deadline_after(PATIENCE_MS), &error));
    }
    return true;
}
