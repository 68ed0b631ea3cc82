/* A connection's whole conversation with a real daemon. Each request gets a well-formed reply, what is
 * written reads back, a new buffer is zero, and the promises of session.h hold. The steps are: G  a greeting,
 * if it comes first        F  a file to send ahead P  a request on control.sock            J  a job, and R  a
 * run of a program Any other letter is a request on the connection. */
#include <unistd.h>

#include "protocol/clock.h"
#include "tests/fuzz/promises.h"
#include "tests/fuzz/seeds.h"
#include "tests/fuzz/session.h"
#include "tests/fuzz/steps.h"

enum {
    PEEK_BYTES = 256
};

static size_t read_backs;

/* What the checks need of a request. Fields that it lacks are zero. */
struct asked {
    wire_name request, kind;
    uint64_t after, buffer, offset, size, memfd;
    const msgpack_object *data;
};

/* Weights cannot be read before they are whole. */
static void require_content(struct session *session, uint64_t buffer, uint64_t offset, const void *expected,
                            size_t size) {
    const msgpack_object *data = NULL;
    struct error error;
    struct writer *request = start_request("read", 3);
    put_uint(request, "buffer", buffer);
    put_uint(request, "offset", offset);
    put_uint(request, "size", size);
    const msgpack_object *result = session_call(session, request->data, request->size, &error);
    if (!result)
        return;
    require_success(message_read(result, &error, REQUIRED("data", FIELD_BYTES, &data)));
    require(data->via.bin.size == size && (size == 0 || memcmp(data->via.bin.ptr, expected, size) == 0),
            "a buffer holds what was written, and at first zeros");
    read_backs++;
}

static void check_effect(struct session *session, const struct asked *asked) {
    static const char ZEROS[PEEK_BYTES];
    if (strcmp(asked->request, "write") == 0 && asked->data && !asked->memfd)
        require_content(session, asked->buffer, asked->offset, asked->data->via.bin.ptr, asked->size);
    if (strcmp(asked->request, "create") == 0 && strcmp(asked->kind, "device") == 0 &&
        session->buffer_count < SESSION_BUFFERS)
        require_content(session, session->buffers[session->buffer_count - 1], 0, ZEROS,
                        asked->size < PEEK_BYTES ? asked->size : PEEK_BYTES);
}

/* One that waits for jobs that will never come gets no reply, so the connection then ends while it is open.
 */
static bool ask(struct session *session, const unsigned char *request, size_t size) {
    struct asked asked = {0};
    struct error error;
    msgpack_unpacked message;
    bool is_message = message_open(&message, request, size, &error);
    bool is_plain =
        is_message && message_read(&message.data, &error, OPTIONAL("after", FIELD_UINT, &asked.after)) &&
        message_read(&message.data, &error, REQUIRED("request", FIELD_NAME, asked.request),
                     OPTIONAL("kind", FIELD_NAME, asked.kind), OPTIONAL("buffer", FIELD_UINT, &asked.buffer),
                     OPTIONAL("offset", FIELD_UINT, &asked.offset), OPTIONAL("size", FIELD_UINT, &asked.size),
                     OPTIONAL("memfd", FIELD_UINT, &asked.memfd), OPTIONAL("data", FIELD_BYTES, &asked.data));
    bool gets_reply = asked.after <= session->submitted;
    if (gets_reply) {
        bool accepted = session_call(session, request, size, &error) != NULL;
        fuzz_count(accepted, &error);
        if (accepted && is_plain)
            check_effect(session, &asked);
    } else {
        static char reply[LIMIT_REPLY_BYTES];
        requester_call(&session->control, request, size, reply, &size, deadline_after(1), &error);
    }
    if (is_message)
        message_close(&message);
    return gets_reply;
}

/* This process is the administrator, and so could rightly end the bystander's connection. */
static bool may_evict(const struct steps *step) {
    return memmem(step->body, step->size, "evict", strlen("evict")) &&
           !memmem(step->body, step->size, "evict_", strlen("evict_"));
}

static void submit(struct session *session, enum entry_kind kind, const void *body, size_t size) {
    struct entry_header header = {size < LIMIT_JOB_BYTES ? (uint32_t)size : LIMIT_JOB_BYTES, (uint16_t)kind,
                                  0};
    require(ring_write(&session->submissions, header, body) == RING_DONE, "an empty ring has room");
    session->submitted++;
    require(session_settle(session), "a bad job does not end its connection");
}

static bool take_step(struct session *session, struct steps *step) {
    struct error error;
    session_resolve(session, step->body, step->size);
    if (step->letter == 'F') {
        int fd = file_holding(step->body, step->size);
        session_send_file(session, fd);
        close(fd);
    } else if (step->letter == 'P') {
        fuzz_count(session_call(NULL, step->body, step->size, &error) != NULL, &error);
    } else if (step->letter == 'J' || step->letter == 'R') {
        submit(session, step->letter == 'J' ? ENTRY_JOB : ENTRY_RUN, step->body, step->size);
    } else if (step->letter != 'G' && !may_evict(step)) {
        return ask(session, step->body, step->size);
    }
    return true;
}

static void check(const uint8_t *data, size_t size) {
    static struct steps steps;
    struct session session;
    struct error error;
    steps_start(&steps, data, size);
    if (!steps_next(&steps))
        return;
    bool greets = steps.letter == 'G' && steps.size > 0; /* an empty packet reads as a hang-up */
    if (!session_open(&session, greets ? steps.body : NULL, steps.size, &error)) {
        require_success(greets);
        fuzz_count(false, &error);
        return;
    }
    while (take_step(&session, &steps) && steps_next(&steps)) {
    }
    session_close(&session);
}

static bool was_thorough(void) {
    return read_backs > 0;
}

const struct fuzz_target control_target = {"control",
                                           check,
                                           write_conversation,
                                           CONVERSATIONS,
                                           .rounds = 250,
                                           .must_occur = {KILN_BAD_MESSAGE, KILN_BAD_HANDLE,
                                                          KILN_OUT_OF_BOUNDS, KILN_UNSUPPORTED,
                                                          KILN_QUOTA_EXCEEDED},
                                           .was_thorough = was_thorough};
