/* The data plane: two rings of variable-length entries in one shared segment, each with one writer and one
 * reader. Either side keeps its own position privately and checks everything that the other wrote. */
#ifndef KILN_PROTOCOL_RING_H
#define KILN_PROTOCOL_RING_H

#include <stdalign.h>
#include <stdatomic.h>

#include "protocol/error.h"

enum {
    RING_BYTES = 64 << 10,
    RING_ALIGNMENT = 8, /* of entries, which may wrap round the end */
    CANCELLATION_WORDS = 256,
};

enum entry_kind {
    ENTRY_JOB = 1,        /* the body is a msgpack map */
    ENTRY_COMPLETION = 2, /* the body is a struct completion, cut off after its message's text */
    ENTRY_RUN = 3,        /* the body is a struct run_entry */
    ENTRY_TEMPORARY = 4,  /* only in a program's recording: the body is a view's map */
};

enum {
    ENTRY_CHAIN = 1,
    ENTRY_DEADLINE = 2, /* the body starts with an int64_t: nanoseconds on the daemon's monotonic clock */
};

struct entry_header {
    uint32_t size; /* of the body */
    uint16_t kind;
    uint16_t flags;
};

struct run_entry {
    uint64_t program;
    int64_t rows;
};

struct completion {
    uint64_t job;
    uint32_t status;
    uint32_t message_size;
    char message[ERROR_MESSAGE_SIZE];
};

/* Both positions count bytes from the start of the connection. */
struct ring_state {
    alignas(64) _Atomic uint64_t written;
    alignas(64) _Atomic uint64_t read;
    alignas(64) _Atomic uint32_t reader_sleeping;
    _Atomic uint32_t writer_sleeping;
};

/* Cancellations go beside the ring, which may be full. The client sets a job's bit and then raises `count`,
 * and clears the bit when the job completes. Far fewer jobs than there are bits can be open at once. */
struct cancellations {
    alignas(64) _Atomic uint32_t count;
    _Atomic uint64_t bits[CANCELLATION_WORDS];
};

struct ring_segment {
    struct ring_state submissions, completions;
    /* Why the daemon ended the connection: the outcome of every job that has no completion. */
    alignas(64) _Atomic uint32_t farewell_status;
    char farewell[ERROR_MESSAGE_SIZE];
    alignas(64) int64_t opened_ns;   /* the daemon's clock when it made the segment */
    _Atomic uint32_t spin_advice_us; /* unless 0, it replaces the welcome's spin_us */
    struct cancellations cancellations;
    alignas(4096) unsigned char submission_data[RING_BYTES];
    unsigned char completion_data[RING_BYTES];
};

/* One side's end of one ring. */
struct ring {
    struct ring_state *state;
    unsigned char *data;
    uint64_t position;
    uint64_t seen_read; /* the writer's latest look at the reader's position */
};

enum ring_result {
    RING_DONE,
    RING_BLOCKED, /* full, or empty */
    RING_CORRUPT
};

void rings_attach(struct ring_segment *segment, struct ring *submissions, struct ring *completions);

enum ring_result ring_write(struct ring *ring, struct entry_header header, const void *body);

/* Copies the next entry out. One with a body over `capacity` is corrupt. */
enum ring_result ring_read(struct ring *ring, struct entry_header *header, void *body, size_t capacity);

/* After RING_BLOCKED, asks to be woken. If false, the other side has moved meanwhile: do not sleep. */
bool ring_reader_may_sleep(struct ring *ring);
bool ring_writer_may_sleep(struct ring *ring);

/* After writing, or reading: whether the other side asked to be woken. True once for each request. */
bool ring_must_wake_reader(struct ring *ring);
bool ring_must_wake_writer(struct ring *ring);

void cancellation_post(struct cancellations *cancellations, uint64_t job);
void cancellation_clear(struct cancellations *cancellations, uint64_t job);
bool cancellation_posted(const struct cancellations *cancellations, uint64_t job);

#endif
