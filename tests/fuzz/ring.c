/* Any bytes in the submission ring of a real daemon, which runs the jobs that it accepts. Each whole entry
 * gets one completion, in order; the connection ends exactly when the ring is corrupt; weights never change;
 * and the promises of session.h hold. The steps are: B  bytes as they are, with no header     S  a signed
 * byte to add to the position C  a byte: which of the jobs to cancel   D  the first bytes of buffer 3, which
 * is shared and holds the indices Any other letter is an entry's kind, and the first byte of the body its
 * flags. */
#include <poll.h>
#include <stdio.h>

#include "protocol/clock.h"
#include "protocol/transport.h"
#include "tests/fuzz/mutation.h"
#include "tests/fuzz/promises.h"
#include "tests/fuzz/seeds.h"
#include "tests/fuzz/session.h"
#include "tests/fuzz/steps.h"

enum {
    WEIGHTS_BYTE = 0x3c,
    CHECK_EVERY = 16, /* inputs */
    PROGRAM_ROWS = 4
};

/* It lasts until its ring is corrupt, so that entries wrap and plans are found in the cache. */
static struct session session;
static unsigned char *shared, weights[LIMIT_INLINE_BYTES];
static size_t corruptions, inputs;

static void create(const char *kind, uint64_t memfd) {
    struct writer *request = start_request("create", 3);
    put_text(request, "kind", kind);
    put_uint(request, "size", FUZZ_BUFFER_BYTES);
    put_uint(request, "memfd", memfd);
    session_must(&session, request);
}

static struct writer *start_on_weights(const char *name, size_t offset, size_t pairs) {
    struct writer *request = start_request(name, 3 + pairs);
    put_uint(request, "buffer", session.buffers[FUZZ_BUFFERS - 1]);
    put_uint(request, "offset", offset);
    put_uint(request, "size", sizeof weights);
    return request;
}

/* One product of buffer 1 and the weights, into buffer 2. */
static void load_program(void) {
    char recording[512];
    struct writer body;
    struct error never;
    writer_init(&body, recording + sizeof(struct entry_header),
                sizeof recording - sizeof(struct entry_header));
    put_map(&body, NULL, 2);
    put_text(&body, "op", "linear");
    put_map(&body, "operands", 3);
    put_view(&body, "x", &(kiln_tensor){session.buffers[0], 0, KILN_F32, 2, {KILN_ROWS, 8}, {8, 1}}, &never);
    put_view(&body, "w", &(kiln_tensor){session.buffers[FUZZ_BUFFERS - 1], 0, KILN_F32, 2, {8, 8}, {8, 1}},
             &never);
    put_view(&body, "out", &(kiln_tensor){session.buffers[1], 0, KILN_F32, 2, {KILN_ROWS, 8}, {8, 1}},
             &never);
    memcpy(recording, &(struct entry_header){(uint32_t)body.size, ENTRY_JOB, 0}, sizeof(struct entry_header));
    int fd = file_holding(recording, sizeof(struct entry_header) + body.size);
    struct writer *request = start_request("load_program", 6);
    put_uint(request, "memfd", session_send_file(&session, fd));
    put_uint(request, "size", sizeof(struct entry_header) + body.size);
    put_uint(request, "max_rows", PROGRAM_ROWS);
    put_uint(request, "ops", 1);
    put_uint(request, "temporaries", 0);
    put_uint(request, "first_temporary", FIRST_TEMPORARY_ID);
    session_must(&session, request);
    close_fd(&fd);
}

static void open_session(void) {
    struct error error;
    int fd = -1;
    void *mapped;
    require_success(session_open(&session, NULL, 0, &error));
    require_success(memfd_make("kiln-fuzz", FUZZ_BUFFER_BYTES, &fd, &error) &&
                    memfd_map(fd, FUZZ_BUFFER_BYTES, &mapped, &error));
    shared = mapped;
    create("device", 0);
    create("device", 0);
    create("shared", session_send_file(&session, fd));
    close_fd(&fd);
    create("weights", 0);
    memset(weights, WEIGHTS_BYTE, sizeof weights);
    for (size_t offset = 0; offset < FUZZ_BUFFER_BYTES; offset += sizeof weights) {
        struct writer *request = start_on_weights("write", offset, 1);
        put_bytes(request, "data", weights, sizeof weights);
        session_must(&session, request);
    }
    load_program();
}

static void check_weights(void) {
    for (size_t offset = 0; offset < FUZZ_BUFFER_BYTES; offset += sizeof weights) {
        const msgpack_object *data = NULL;
        struct error error;
        require_success(message_read(session_must(&session, start_on_weights("read", offset, 0)), &error,
                                     REQUIRED("data", FIELD_BYTES, &data)));
        require(memcmp(data->via.bin.ptr, weights, sizeof weights) == 0, "weights never change");
    }
}

static uint64_t padded(uint64_t size) {
    return (size + RING_ALIGNMENT - 1) / RING_ALIGNMENT * RING_ALIGNMENT;
}

static void place(uint64_t position, const void *data, size_t size) {
    size_t at = position % RING_BYTES, first = size < RING_BYTES - at ? size : RING_BYTES - at;
    memcpy(session.segment->submission_data + at, data, first);
    memcpy(session.segment->submission_data, (const char *)data + first, size - first);
}

/* Returns the position after it. */
static uint64_t take_step(struct steps *step, uint64_t position) {
    session_resolve(&session, step->body, step->size);
    if (step->size == 0)
        return position;
    switch (step->letter) {
    case 'B':
        place(position, step->body, step->size);
        return position + padded(step->size);
    case 'S':
        return position + (uint64_t)(int8_t)step->body[0];
    case 'C':
        cancellation_post(&session.segment->cancellations, session.submitted + step->body[0]);
        return position;
    case 'D':
        memcpy(shared, step->body, step->size);
        return position;
    default:
        place(position, &(struct entry_header){(uint32_t)step->size - 1, step->letter, step->body[0]},
              sizeof(struct entry_header));
        place(position + sizeof(struct entry_header), step->body + 1, step->size - 1);
        return position + sizeof(struct entry_header) + padded(step->size - 1);
    }
}

/* Counts the entries up to `end` as docs/protocol.md describes them. False if they are followed by nonsense.
 */
static bool count_entries(uint64_t position, uint64_t end) {
    if (end - position > RING_BYTES)
        return false;
    while (position != end) {
        struct entry_header header;
        memcpy(&header, session.segment->submission_data + position % RING_BYTES, sizeof header);
        uint64_t span = sizeof header + padded(header.size),
                 most = LIMIT_JOB_BYTES + (header.flags & ENTRY_DEADLINE ? 8 : 0);
        if (header.size > most || span > end - position)
            return false;
        position += span;
        session.submitted++;
    }
    return true;
}

static void await_farewell(void) {
    struct error error;
    bell_ring(session.bell_fd);
    require_success(socket_wait(session.tenant_fd, POLLRDHUP, deadline_after(PATIENCE_MS), &error));
    require(session.segment->farewell_status == KILN_BAD_MESSAGE,
            "a corrupt ring ends its connection, which is told why");
    memfd_unmap(shared, FUZZ_BUFFER_BYTES);
    session_close(&session);
    corruptions++;
}

static void check(const uint8_t *data, size_t size) {
    static struct steps steps;
    if (!session.segment)
        open_session();
    memset(shared, 0, FUZZ_BUFFER_BYTES);
    uint64_t start = session.submissions.position, end = start;
    for (steps_start(&steps, data, size); steps_next(&steps);)
        end = take_step(&steps, end);
    bool is_whole = count_entries(start, end);
    session.segment->submissions.written = session.submissions.position = end;
    if (!is_whole) {
        await_farewell();
        return;
    }
    require(session_settle(&session), "whole entries do not end a connection");
    for (uint64_t job = 0; job <= UINT8_MAX + MOST_STEPS; job++)
        cancellation_clear(&session.segment->cancellations, session.submitted - MOST_STEPS + job);
    if (++inputs % CHECK_EVERY == 0) {
        check_weights();
        check_bystander();
    }
}

static void put_entry(struct writer *writer, enum entry_kind kind, unsigned char flags, int64_t deadline) {
    put_step(writer, (char)kind);
    put_raw(writer, &flags, 1);
    if (flags & ENTRY_DEADLINE)
        put_raw(writer, &deadline, sizeof deadline);
}

static void put_oddity(struct writer *writer) {
    int64_t number = odd_number();
    put_step(writer, PICK(((char[]){'B', 'S', 'C', 'C', 'D', 'D', 'D', ENTRY_RUN, ENTRY_COMPLETION})));
    put_raw(writer, &number, sizeof number);
}

static size_t seed(unsigned char *input, int number, int64_t distortions) {
    struct writer writer;
    writer_init(&writer, input, FUZZ_INPUT_BYTES);
    put_step(&writer, 'D');
    put_raw(&writer, (int32_t[]){0, 0, 2, 6}, sizeof(int32_t[4])); /* grouped_gemm's offsets */
    if (distortions && one_in(4))
        put_oddity(&writer);
    put_entry(&writer, ENTRY_JOB, 0, 0);
    put_job_seed(&writer, NULL, number, distortions, HANDLE);
    put_entry(&writer, ENTRY_RUN, number % 4, distortions ? odd_number() : INT64_MAX - 1);
    put_raw(&writer, &(struct run_entry){1, distortions > 1 ? odd_number() : PROGRAM_ROWS},
            sizeof(struct run_entry));
    return writer.size;
}

static bool was_thorough(void) {
    printf("%zu rings were corrupt\n", corruptions);
    return corruptions > 0;
}

const struct fuzz_target ring_target = {"ring",
                                        check,
                                        seed,
                                        JOB_SEEDS,
                                        .rounds = 1000,
                                        .must_occur = {KILN_BAD_MESSAGE, KILN_UNSUPPORTED, KILN_BAD_HANDLE,
                                                       KILN_OUT_OF_BOUNDS, KILN_CANCELLED,
                                                       KILN_DEADLINE_EXCEEDED},
                                        .was_thorough = was_thorough};
