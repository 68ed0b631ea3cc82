/* The shuttle: one plan, there and back, with another list for each run. */
#include <stdlib.h>
#include <string.h>

#include "kernels/core/random.h"
#include "kernels/core/shuttle.h"
#include "kernels/table/verify.h"
#include "tests/kernels/suite.h"

enum {
    MOST_PIECES = 70, /* more than a GPU has workers for */
    SLOT = SHUTTLE_PIECE_BYTES + 32,
    AREA = MOST_PIECES * SLOT,
};

struct pinned {
    struct {
        struct shuttle_list head;
        struct shuttle_piece pieces[MOST_PIECES];
    } there, back;
    unsigned char source[AREA], result[AREA];
};

static void make_lists(struct pinned *pinned, uint64_t on_device, uint32_t count, unsigned char *expected) {
    static const int SIZES[] = {SHUTTLE_PIECE_BYTES, 4, 1, 4099, 0, 34, 16};
    uint64_t random = count;
    for (size_t i = 0; i < AREA; i++)
        pinned->source[i] = (unsigned char)random_between(&random, 0, 255);
    memset(pinned->result, GUARD_BYTE, AREA);
    memset(expected, GUARD_BYTE, AREA);
    pinned->there.head.count = pinned->back.head.count = count;
    for (size_t i = 0; i < MOST_PIECES; i++) {
        size_t size = (size_t)SIZES[i % (sizeof SIZES / sizeof *SIZES)];
        size_t from = i * SLOT + i % 3, to = (MOST_PIECES - 1 - i) * SLOT + i % 2 * 6;
        uint64_t between = on_device + i * SLOT;
        pinned->there.pieces[i] =
            (struct shuttle_piece){(uintptr_t)(pinned->source + from), between, size, 0};
        pinned->back.pieces[i] = (struct shuttle_piece){between, (uintptr_t)(pinned->result + to), size, 0};
        if (i < count)
            memcpy(expected + to, pinned->source + from, size);
    }
}

void check_shuttle(struct rig *rig) {
    static const uint32_t COUNTS[] = {MOST_PIECES, 9, 0, MOST_PIECES - 1};
    struct device *device = rig->device;
    struct error error;
    struct plan plan = {0};
    void *memory = NULL;
    uint64_t on_device = 0, ticket = 0;
    must(device->ops->reserve_pinned(device, sizeof(struct pinned), &memory, &error) &&
             device->ops->reserve(device, AREA + DEVICE_CURSORS_SIZE, &on_device, &error),
         &error);
    struct pinned *pinned = memory;
    unsigned char *expected = must_allocate(AREA);
    must(device->ops->plan_shuttle(device, (uintptr_t)&pinned->there, MOST_PIECES, &plan, &error) &&
             device->ops->plan_shuttle(device, (uintptr_t)&pinned->back, MOST_PIECES, &plan, &error) &&
             plan_end_segment(&plan, &error),
         &error);
    for (size_t i = 0; i < sizeof COUNTS / sizeof *COUNTS; i++) {
        struct queue_progress progress;
        make_lists(pinned, on_device + DEVICE_CURSORS_SIZE, COUNTS[i], expected);
        must(plan_launch_segment(&plan, 0, rig->queue, on_device, false, &ticket, &error) &&
                 queue_wait(rig->queue, ticket, rig->options.time_limit, &progress, &error),
             &error);
        rig_record(rig, rig->table, NULL, memcmp(pinned->result, expected, AREA) == 0,
                   &(struct error){KILN_DEVICE_ERROR, "the shuttle moved other bytes than its list names"});
    }
    plan_clear(&plan);
    free(expected);
    device->ops->release(device, on_device, AREA + DEVICE_CURSORS_SIZE);
    device->ops->release_pinned(device, memory, sizeof *pinned);
}
