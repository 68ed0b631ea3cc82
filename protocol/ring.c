#include "protocol/ring.h"

#include <stddef.h>
#include <string.h>

_Static_assert(offsetof(struct ring_segment, submission_data) == 4096, "older peers expect the rings there");

void rings_attach(struct ring_segment *segment, struct ring *submissions, struct ring *completions) {
    *submissions = (struct ring){.state = &segment->submissions, .data = segment->submission_data};
    *completions = (struct ring){.state = &segment->completions, .data = segment->completion_data};
}

static uint64_t entry_span(uint32_t body_size) {
    return (sizeof(struct entry_header) + body_size + RING_ALIGNMENT - 1) / RING_ALIGNMENT * RING_ALIGNMENT;
}

static size_t bytes_before_wrap(uint64_t position, size_t size) {
    size_t room = RING_BYTES - position % RING_BYTES;
    return size < room ? size : room;
}

static void copy_in(struct ring *ring, uint64_t position, const void *data, size_t size) {
    size_t first = bytes_before_wrap(position, size);
    memcpy(ring->data + position % RING_BYTES, data, first);
    memcpy(ring->data, (const char *)data + first, size - first);
}

static void copy_out(const struct ring *ring, uint64_t position, void *data, size_t size) {
    size_t first = bytes_before_wrap(position, size);
    memcpy(data, ring->data + position % RING_BYTES, first);
    memcpy((char *)data + first, ring->data, size - first);
    /* Keeps the compiler from reading the shared bytes again in place of the copy. */
    atomic_signal_fence(memory_order_seq_cst);
}

enum ring_result ring_write(struct ring *ring, struct entry_header header, const void *body) {
    uint64_t span = entry_span(header.size);
    if (ring->position - ring->seen_read + span > RING_BYTES) {
        uint64_t read = atomic_load_explicit(&ring->state->read, memory_order_acquire);
        if (ring->position - read > RING_BYTES)
            return RING_CORRUPT;
        ring->seen_read = read;
        if (ring->position - read + span > RING_BYTES)
            return RING_BLOCKED;
    }
    copy_in(ring, ring->position, &header, sizeof header);
    copy_in(ring, ring->position + sizeof header, body, header.size);
    ring->position += span;
    atomic_store_explicit(&ring->state->written, ring->position, memory_order_release);
    return RING_DONE;
}

enum ring_result ring_read(struct ring *ring, struct entry_header *header, void *body, size_t capacity) {
    uint64_t available = atomic_load_explicit(&ring->state->written, memory_order_acquire) - ring->position;
    if (available == 0)
        return RING_BLOCKED;
    if (available > RING_BYTES)
        return RING_CORRUPT;
    copy_out(ring, ring->position, header, sizeof *header);
    if (header->size > capacity || entry_span(header->size) > available)
        return RING_CORRUPT;
    copy_out(ring, ring->position + sizeof *header, body, header->size);
    ring->position += entry_span(header->size);
    atomic_store_explicit(&ring->state->read, ring->position, memory_order_release);
    return RING_DONE;
}

/* The sleeper sets its flag and then looks at the position; the waker moves the position and then looks at
 * the flag. With a full fence inside each pair, at least one of them sees the other. */
static bool may_sleep(_Atomic uint32_t *flag, _Atomic uint64_t *position, uint64_t seen) {
    atomic_store_explicit(flag, 1, memory_order_relaxed);
    atomic_thread_fence(memory_order_seq_cst);
    return atomic_load_explicit(position, memory_order_relaxed) == seen;
}

static bool must_wake(_Atomic uint32_t *flag) {
    atomic_thread_fence(memory_order_seq_cst);
    return atomic_load_explicit(flag, memory_order_relaxed) && atomic_exchange(flag, 0);
}

bool ring_reader_may_sleep(struct ring *ring) {
    return may_sleep(&ring->state->reader_sleeping, &ring->state->written, ring->position);
}

bool ring_writer_may_sleep(struct ring *ring) {
    return may_sleep(&ring->state->writer_sleeping, &ring->state->read, ring->seen_read);
}

bool ring_must_wake_reader(struct ring *ring) {
    return must_wake(&ring->state->reader_sleeping);
}

bool ring_must_wake_writer(struct ring *ring) {
    return must_wake(&ring->state->writer_sleeping);
}

static size_t word_of(uint64_t job) {
    return job / 64 % CANCELLATION_WORDS;
}

static uint64_t bit_of(uint64_t job) {
    return UINT64_C(1) << job % 64;
}

void cancellation_post(struct cancellations *cancellations, uint64_t job) {
    atomic_fetch_or(&cancellations->bits[word_of(job)], bit_of(job));
    atomic_fetch_add(&cancellations->count, 1);
}

void cancellation_clear(struct cancellations *cancellations, uint64_t job) {
    atomic_fetch_and(&cancellations->bits[word_of(job)], ~bit_of(job));
}

bool cancellation_posted(const struct cancellations *cancellations, uint64_t job) {
    return atomic_load(&cancellations->bits[word_of(job)]) & bit_of(job);
}
