/* The queue's contract, with launches that only record their tiles. */
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/cpu/launch.h"
#include "tests/cpu/fixture.h"

enum {
    THREADS = 4,
    MAX_TILES = 300,
    STAGE_TILES = 7,
    SLOW_TILE_MICROSECONDS = 20000,
};

struct probe {
    struct cpu_launch base;
    int runs[MAX_TILES]; /* not atomic, so that TSan checks the queue's ordering */
    atomic_int ended, too_early;
    const struct probe *after;
    int64_t cursors[DEVICE_CURSORS_SIZE / sizeof(int64_t)];
};

static struct device *device;
static struct queue *queue;
static struct error error;

static void set_up(void) {
    device = open_cpu(ISA_GENERIC, THREADS);
    queue = open_queue(device);
}

static void tear_down(void) {
    queue->ops->destroy(queue);
    device->ops->close(device);
}

static void record_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    struct probe *probe = (struct probe *)launch;
    *(int64_t *)workspace = tile;
    bool early = probe->after && probe->after->ended < probe->after->base.tiles;
    if (early || (launch->stage_end && probe->ended < tile / STAGE_TILES * STAGE_TILES))
        probe->too_early++;
    sched_yield();
    probe->runs[tile] += *(int64_t *)workspace == tile;
    probe->ended++;
}

/* Outlasts a poll's time slice. */
static void record_slow_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    usleep(SLOW_TILE_MICROSECONDS);
    record_tile(launch, tile, workspace);
}

static int64_t end_of_stage(const struct cpu_launch *launch, int64_t tile) {
    int64_t end = (tile / STAGE_TILES + 1) * STAGE_TILES;
    return end < launch->tiles ? end : launch->tiles;
}

static void init_probe(struct probe *probe, int tiles, const struct probe *after) {
    *probe = (struct probe){.base = {.tiles = tiles, .run_tile = record_tile}, .after = after};
    memset(probe->cursors, 0x5a, sizeof probe->cursors);
}

static uint64_t submit(struct queue *to, struct probe *probe, bool resume) {
    uint64_t ticket = 0;
    ck_assert(to->ops->launch(to, (const struct launch *)probe, (uintptr_t)probe->cursors, resume, &ticket,
                              &error));
    return ticket;
}

static void expect_each_tile_once(const struct probe *probe) {
    ck_assert_int_eq(probe->too_early, 0);
    for (int i = 0; i < MAX_TILES; i++)
        ck_assert_int_eq(probe->runs[i], i < probe->base.tiles);
}

START_TEST(launches_and_stages_run_in_order) {
    static struct probe probes[4];
    const int tiles[] = {100, 1, MAX_TILES, 3};
    for (int i = 0; i < COUNT(probes); i++)
        init_probe(&probes[i], tiles[i], i ? &probes[i - 1] : NULL);
    probes[0].base.grain = 8;
    probes[2].base.grain = 2;
    probes[2].base.stage_end = end_of_stage;
    for (int i = 0; i < COUNT(probes); i++)
        ck_assert_uint_eq(submit(queue, &probes[i], false), i + 1);
    ck_assert(!wait_for(queue, COUNT(probes)).stopped);
    for (int i = 0; i < COUNT(probes); i++)
        expect_each_tile_once(&probes[i]);
}
END_TEST

START_TEST(only_live_tiles_run) {
    static struct probe probe;
    const int64_t live = STAGE_TILES + 2;
    init_probe(&probe, MAX_TILES, NULL);
    probe.base.stage_end = end_of_stage;
    probe.base.live_tiles = &live;
    ck_assert(!wait_for(queue, submit(queue, &probe, false)).stopped);
    probe.base.tiles = live;
    expect_each_tile_once(&probe);
}
END_TEST

START_TEST(copies_run_in_order) {
    const size_t size = (3 << 20) + 5;
    uint64_t address = 0, ticket = 0;
    void *pinned = NULL;
    ck_assert(device->ops->reserve(device, size, &address, &error));
    ck_assert(device->ops->reserve_pinned(device, 2 * size, &pinned, &error));
    unsigned char *bytes = pinned;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)(i % 251 + 1);
    ck_assert(queue->ops->request_yield(queue, &error));
    ck_assert(queue->ops->copy(queue, COPY_TO_DEVICE, address, bytes, size, &ticket, &error));
    ck_assert(queue->ops->copy(queue, COPY_TO_HOST, address, bytes + size, size, &ticket, &error));
    ck_assert_uint_eq(wait_for(queue, ticket).finished, 2);
    ck_assert_int_eq(memcmp(bytes, bytes + size, size), 0);
    device->ops->release_pinned(device, pinned, 2 * size);
    device->ops->release(device, address, size);
}
END_TEST

START_TEST(a_yield_stops_a_long_launch_and_those_behind_it) {
    static struct probe brief, lengthy, behind, late;
    init_probe(&brief, THREADS, NULL);
    init_probe(&lengthy, THREADS + 1, &brief);
    init_probe(&behind, 1, &lengthy);
    init_probe(&late, 1, &behind);
    lengthy.base.grain = 100;
    ck_assert(queue->ops->request_yield(queue, &error));
    submit(queue, &brief, false);
    submit(queue, &lengthy, false);
    struct queue_progress progress = wait_for(queue, submit(queue, &behind, false));
    ck_assert(progress.stopped);
    ck_assert_uint_eq(progress.finished, 1);
    ck_assert(wait_for(queue, submit(queue, &late, false)).stopped);
    ck_assert_int_eq(lengthy.ended, THREADS);
    ck_assert_int_eq(behind.ended + late.ended, 0);

    ck_assert(queue->ops->reopen(queue, &error));
    ck_assert(queue->ops->poll(queue, &progress, &error));
    ck_assert(!progress.stopped);
    ck_assert_uint_eq(progress.finished, 4);
    submit(queue, &lengthy, true);
    ck_assert_uint_eq(wait_for(queue, submit(queue, &behind, false)).finished, 6);
    expect_each_tile_once(&brief);
    expect_each_tile_once(&lengthy);
    expect_each_tile_once(&behind);
}
END_TEST

START_TEST(yields_in_mid_run_lose_no_tile) {
    static struct probe probe, urgent;
    init_probe(&probe, MAX_TILES, NULL);
    probe.base.stage_end = _i ? end_of_stage : NULL;
    struct queue_progress progress = {0};
    do {
        int before = probe.ended;
        uint64_t ticket = submit(queue, &probe, progress.stopped);
        ck_assert(queue->ops->poll(queue, &progress, &error));
        ck_assert(queue->ops->request_yield(queue, &error));
        progress = wait_for(queue, ticket);
        ck_assert_int_gt(probe.ended, before);
        ck_assert(queue->ops->reopen(queue, &error));

        init_probe(&urgent, 2 * THREADS, NULL);
        ck_assert(!wait_for(queue, submit(queue, &urgent, false)).stopped);
        expect_each_tile_once(&urgent);
    } while (progress.stopped);
    expect_each_tile_once(&probe);
}
END_TEST

START_TEST(reopening_a_busy_queue_is_refused) {
    static struct probe probe;
    init_probe(&probe, 1, NULL);
    struct device *single = open_cpu(ISA_GENERIC, 1);
    struct queue *busy = open_queue(single);
    submit(busy, &probe, false);
    ck_assert(!busy->ops->reopen(busy, &error));
    ck_assert_int_eq(error.status, KILN_INVALID_ARGUMENT);
    busy->ops->destroy(busy);
    single->ops->close(single);
}
END_TEST

START_TEST(two_queues_are_independent) {
    static struct probe first, second;
    init_probe(&first, MAX_TILES, NULL);
    init_probe(&second, MAX_TILES, NULL);
    struct queue *other = open_queue(device);
    struct queue_progress progress;
    uint64_t ticket = submit(queue, &first, false);
    ck_assert(queue->ops->poll(queue, &progress, &error));
    ck_assert(other->ops->request_yield(other, &error));
    ck_assert(wait_for(other, submit(other, &second, false)).stopped);
    ck_assert(other->ops->reopen(other, &error));
    ck_assert_uint_eq(wait_for(other, submit(other, &second, true)).finished, 2);
    other->ops->destroy(other);
    ck_assert(!wait_for(queue, ticket).stopped);
    expect_each_tile_once(&first);
    expect_each_tile_once(&second);
}
END_TEST

START_TEST(workers_carry_on_after_one_poll) {
    static struct probe first, second;
    init_probe(&first, 1, NULL);
    init_probe(&second, MAX_TILES, &first);
    first.base.run_tile = record_slow_tile;
    usleep(SLOW_TILE_MICROSECONDS); /* the workers fall asleep */
    struct queue_progress progress;
    submit(queue, &first, false);
    uint64_t ticket = submit(queue, &second, false);
    ck_assert(queue->ops->poll(queue, &progress, &error));
    while (second.ended < MAX_TILES)
        sched_yield();
    ck_assert_uint_eq(wait_for(queue, ticket).finished, 2);
    expect_each_tile_once(&second);
}
END_TEST

START_TEST(destroying_a_queue_waits_for_its_running_tiles) {
    struct probe *probe = malloc(sizeof *probe);
    ck_assert_ptr_nonnull(probe);
    init_probe(probe, MAX_TILES, NULL);
    struct queue *other = open_queue(device);
    struct queue_progress progress;
    submit(other, probe, false);
    ck_assert(other->ops->poll(other, &progress, &error));
    other->ops->destroy(other);
    for (int i = 0; i < MAX_TILES; i++)
        ck_assert_int_eq(probe->runs[i], i < probe->ended);
    free(probe);
}
END_TEST

/* Every tile from the second stage's third on finds a bad index. */
static void report_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    record_tile(launch, tile, workspace);
    if (tile >= STAGE_TILES + 2)
        cpu_report_bad_index((struct index_fault){.operand = INDEX_SLOTS, .value = tile});
}

START_TEST(a_bad_index_stops_later_stages_and_launches) {
    static struct probe faulty, behind;
    init_probe(&faulty, _i ? MAX_TILES : STAGE_TILES + 3, NULL);
    init_probe(&behind, 5, NULL);
    faulty.base.run_tile = report_tile;
    faulty.base.stage_end = end_of_stage;
    submit(queue, &faulty, false);
    struct queue_progress progress = wait_for(queue, submit(queue, &behind, false));
    ck_assert(progress.stopped && progress.finished == 0 && progress.fault.operand == INDEX_SLOTS);
    ck_assert_int_eq(progress.fault.value, STAGE_TILES + 2);
    ck_assert(faulty.ended <= 2 * STAGE_TILES && behind.ended == 0);
    ck_assert(queue->ops->reopen(queue, &error));
    progress = wait_for(queue, submit(queue, &behind, false));
    ck_assert(!progress.stopped && progress.fault.operand == INDEX_NONE);
    expect_each_tile_once(&behind);
}
END_TEST

/* With one thread, only polls run tiles. */
START_TEST(a_poll_reports_a_flush_before_it_works_on) {
    static struct probe first, second;
    struct device *single = open_cpu(ISA_GENERIC, 1);
    struct queue *own = open_queue(single);
    struct queue_progress progress;
    init_probe(&first, 1, NULL);
    init_probe(&second, 1, &first);
    uint64_t ticket = submit(own, &first, false);
    ck_assert(own->ops->flush(own, &error));
    submit(own, &second, false);
    ck_assert(own->ops->flush(own, &error) && own->ops->poll(own, &progress, &error));
    ck_assert_uint_eq(progress.finished, ticket);
    ck_assert_int_eq(second.ended, 0);
    ck_assert(own->ops->poll(own, &progress, &error));
    expect_each_tile_once(&second);
    own->ops->destroy(own);
    single->ops->close(single);
}
END_TEST

TCase *queue_tests(void) {
    TCase *tests = tcase_create("queue");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, launches_and_stages_run_in_order);
    tcase_add_test(tests, only_live_tiles_run);
    tcase_add_test(tests, a_poll_reports_a_flush_before_it_works_on);
    tcase_add_test(tests, copies_run_in_order);
    tcase_add_test(tests, a_yield_stops_a_long_launch_and_those_behind_it);
    tcase_add_loop_test(tests, yields_in_mid_run_lose_no_tile, 0, 2);
    tcase_add_loop_test(tests, a_bad_index_stops_later_stages_and_launches, 0, 2);
    tcase_add_test(tests, reopening_a_busy_queue_is_refused);
    tcase_add_test(tests, two_queues_are_independent);
    tcase_add_test(tests, workers_carry_on_after_one_poll);
    tcase_add_test(tests, destroying_a_queue_waits_for_its_running_tiles);
    return tests;
}
