#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include "protocol/clock.h"
#include "protocol/ring.h"
#include "protocol/transport.h"
#include "tests/server/cases.h"

enum {
    LONGEST_BODY = 30000,
    STREAM_ENTRIES = 20000
};

static struct ring_segment segment;
static struct ring writer, reader;
static struct entry_header header;
static unsigned char body[LONGEST_BODY];
static int bell[2];

static void set_up(void) {
    struct ring unused;
    rings_attach(&segment, &writer, &unused);
    rings_attach(&segment, &reader, &unused);
}

static enum ring_result put(uint32_t size) {
    return ring_write(&writer, (struct entry_header){size, ENTRY_JOB, 0}, body);
}

static enum ring_result get(void) {
    return ring_read(&reader, &header, body, sizeof body);
}

START_TEST(the_layout_is_the_documented_one) {
    ck_assert_uint_eq(offsetof(struct ring_state, read), 64);
    ck_assert_uint_eq(offsetof(struct ring_state, reader_sleeping), 128);
    ck_assert_uint_eq(offsetof(struct ring_state, writer_sleeping), 132);
    ck_assert_uint_eq(offsetof(struct ring_segment, completions), 192);
    ck_assert_uint_eq(offsetof(struct ring_segment, farewell_status), 384);
    ck_assert_uint_eq(offsetof(struct ring_segment, farewell), 388);
    ck_assert_uint_eq(offsetof(struct ring_segment, opened_ns), 896);
    ck_assert_uint_eq(offsetof(struct ring_segment, spin_advice_us), 904);
    ck_assert_uint_eq(offsetof(struct ring_segment, cancellations.count), 960);
    ck_assert_uint_eq(offsetof(struct ring_segment, cancellations.bits), 968);
    ck_assert_uint_eq(offsetof(struct ring_segment, submission_data), 4096);
    ck_assert_uint_eq(offsetof(struct ring_segment, completion_data), 69632);
    ck_assert_uint_eq(sizeof(struct ring_segment), 135168);
    ck_assert_uint_eq(sizeof(struct entry_header), 8);
    ck_assert_uint_eq(offsetof(struct completion, message), 16);
}
END_TEST

START_TEST(it_fills_to_the_last_byte) {
    ck_assert_int_eq(get(), RING_BLOCKED);
    for (int i = 0; i < RING_BYTES / 64; i++)
        ck_assert_int_eq(put(49), RING_DONE);
    ck_assert_int_eq(put(0), RING_BLOCKED);
    ck_assert_int_eq(get(), RING_DONE);
    ck_assert_int_eq(put(57), RING_BLOCKED);
    ck_assert_int_eq(put(56), RING_DONE);
}
END_TEST

START_TEST(a_move_before_the_flag_forbids_sleep_and_one_after_wakes) {
    put(LONGEST_BODY);
    ck_assert(!ring_must_wake_reader(&writer));
    ck_assert(!ring_reader_may_sleep(&reader));
    get();
    ck_assert(ring_reader_may_sleep(&reader));
    while (put(LONGEST_BODY) == RING_DONE)
        continue;
    ck_assert(ring_must_wake_reader(&writer));
    ck_assert(!ring_must_wake_reader(&writer));
    ck_assert(ring_writer_may_sleep(&writer));
    get();
    ck_assert(ring_must_wake_writer(&reader));
    ck_assert(!ring_writer_may_sleep(&writer));
}
END_TEST

START_TEST(false_positions_and_sizes_are_corrupt) {
    static const uint64_t POSITIONS[] = {3, 100, RING_BYTES + 8, UINT64_MAX};
    put(100);
    ck_assert_int_eq(ring_read(&reader, &header, body, 99), RING_CORRUPT);
    for (int i = 0; i < COUNT(POSITIONS); i++) {
        segment.submissions.written = POSITIONS[i];
        ck_assert_int_eq(get(), RING_CORRUPT);
    }
    put(LONGEST_BODY);
    put(LONGEST_BODY);
    segment.submissions.read = writer.position + 8;
    ck_assert_int_eq(put(LONGEST_BODY), RING_CORRUPT);
}
END_TEST

/* Mostly short entries, with runs of long ones that fill the ring. */
static uint32_t size_of_entry(int number) {
    return (uint32_t)(number * 7919) % (number % 64 < 16 ? LONGEST_BODY : 100);
}

static void sleep_on(int fd) {
    socket_wait(fd, POLLIN, NO_DEADLINE, &(struct error){0});
    bell_clear(fd);
}

static void *produce(void *unused) {
    static unsigned char entry[LONGEST_BODY];
    for (int number = 0; number < STREAM_ENTRIES; number++) {
        for (uint32_t i = 0; i < size_of_entry(number); i++)
            entry[i] = (unsigned char)(number + i % 251);
        while (ring_write(&writer, (struct entry_header){size_of_entry(number), 1, 0}, entry) == RING_BLOCKED)
            if (ring_writer_may_sleep(&writer))
                sleep_on(bell[0]);
        if (ring_must_wake_reader(&writer))
            bell_ring(bell[0]);
    }
    return unused;
}

/* Neither side spins, so a lost wake-up would hang it. */
START_TEST(a_stream_arrives_whole_between_sleepers) {
    pthread_t producer;
    int wrong = 0;
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, bell), 0);
    ck_assert_int_eq(pthread_create(&producer, NULL, produce, NULL), 0);
    for (int number = 0; number < STREAM_ENTRIES; number++) {
        while (get() == RING_BLOCKED)
            if (ring_reader_may_sleep(&reader))
                sleep_on(bell[1]);
        if (ring_must_wake_writer(&reader))
            bell_ring(bell[1]);
        wrong += header.size != size_of_entry(number);
        for (uint32_t i = 0; i < header.size; i++)
            wrong += body[i] != (unsigned char)(number + i % 251);
    }
    pthread_join(producer, NULL);
    ck_assert_int_eq(wrong, 0);
}
END_TEST

TCase *ring_tests(void) {
    TCase *tests = tcase_create("ring");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, the_layout_is_the_documented_one);
    tcase_add_test(tests, it_fills_to_the_last_byte);
    tcase_add_test(tests, a_move_before_the_flag_forbids_sleep_and_one_after_wakes);
    tcase_add_test(tests, false_positions_and_sizes_are_corrupt);
    tcase_add_test(tests, a_stream_arrives_whole_between_sleepers);
    return tests;
}
