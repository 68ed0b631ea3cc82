#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "kernels/core/random.h"
#include "server/memory/allocator.h"
#include "tests/server/cases.h"

#define KIB UINT64_C(1024)
#define LIMIT (8192 * KIB)
#define BLOCK (LIMIT / 8)

static atomic_int blocks;
static bool device_is_full;
static struct allocator *allocator;

static bool reserve(struct device *device, uint64_t size, uint64_t *address, struct error *error) {
    (void)device;
    if (device_is_full)
        return fail(error, KILN_OUT_OF_MEMORY, "the device is full");
    *address = (uintptr_t)aligned_alloc(DEVICE_ALIGNMENT, size);
    blocks++;
    return true;
}

static void release(struct device *device, uint64_t address, uint64_t size) {
    (void)device;
    (void)size;
    free((void *)(uintptr_t)address);
    blocks--;
}

static void set_up(void) {
    static const struct device_ops OPS = {.reserve = reserve, .release = release};
    static struct device device = {.ops = &OPS};
    allocator = allocator_create(&device, LIMIT);
}

static void tear_down(void) {
    allocator_destroy(allocator);
    ck_assert_int_eq(blocks, 0);
}

struct held {
    struct chunk *chunk;
    uint64_t address, size;
};

static struct held take(uint64_t size) {
    struct error error;
    struct held held = {.size = size};
    assert_passes(allocator_take(allocator, size, &held.chunk, &held.address, &error));
    ck_assert_uint_eq(held.address % DEVICE_ALIGNMENT, 0);
    return held;
}

START_TEST(neighbours_coalesce_in_any_order) {
    static const int ORDERS[][3] = {{0, 1, 2}, {2, 1, 0}, {0, 2, 1}, {1, 0, 2}};
    struct held parts[] = {take(BLOCK / 4), take(BLOCK / 4), take(BLOCK / 4), take(BLOCK / 4)};
    for (int i = 0; i < 3; i++)
        allocator_free(allocator, parts[ORDERS[_i][i]].chunk);
    struct held joined = take(BLOCK / 4 * 3);
    ck_assert_uint_eq(joined.address, parts[0].address);
    ck_assert_int_eq(blocks, 1);
    allocator_free(allocator, joined.chunk);
    allocator_free(allocator, parts[3].chunk);
}
END_TEST

START_TEST(blocks_go_back_only_when_empty_and_idle) {
    struct held kept = take(1), large = take(2 * BLOCK);
    allocator_set_busy(allocator, true);
    allocator_free(allocator, large.chunk);
    ck_assert(!allocator_trim(allocator));
    ck_assert_int_eq(blocks, 2);
    allocator_set_busy(allocator, false);
    ck_assert(allocator_trim(allocator));
    ck_assert_uint_eq(allocator_reserved(allocator), BLOCK);
    allocator_free(allocator, kept.chunk);
}
END_TEST

START_TEST(a_small_chunk_does_not_pin_an_outsize_block) {
    allocator_free(allocator, take(4 * BLOCK).chunk);
    struct held small = take(0);
    allocator_trim(allocator);
    ck_assert_uint_eq(allocator_reserved(allocator), BLOCK);
    allocator_free(allocator, small.chunk);
}
END_TEST

START_TEST(the_rest_of_an_outsize_block_is_a_last_resort) {
    allocator_free(allocator, take(LIMIT).chunk);
    struct held most = take(5 * BLOCK), small = take(BLOCK);
    ck_assert_uint_eq(small.address, most.address + 5 * BLOCK);
    allocator_free(allocator, most.chunk);
    allocator_free(allocator, small.chunk);
}
END_TEST

START_TEST(refusals_give_the_numbers_and_lose_nothing) {
    struct error error;
    struct held most = take(6 * BLOCK), more;
    assert_fails(allocator_take(allocator, 3 * BLOCK, &more.chunk, &more.address, &error), KILN_OUT_OF_MEMORY,
                 "3145728 bytes on the device: 6291456 are in use");
    assert_fails(allocator_take(allocator, UINT64_MAX, &more.chunk, &more.address, &error),
                 KILN_OUT_OF_MEMORY, "18446744073709551615");
    device_is_full = true;
    assert_fails(allocator_take(allocator, 1, &more.chunk, &more.address, &error), KILN_OUT_OF_MEMORY,
                 "is full");
    device_is_full = false;
    allocator_free(allocator, most.chunk);
    allocator_free(allocator, take(LIMIT).chunk);
}
END_TEST

/* Returns non-NULL if a request failed, or if another owner wrote into one of this thread's chunks. */
static void *churn(void *seed) {
    uint64_t random = (uintptr_t)seed;
    struct held held[16] = {0};
    bool wrong = false;
    for (int round = 0; round < 4000 + COUNT(held) && !wrong; round++) {
        struct held *slot = &held[round < 4000 ? random_between(&random, 0, COUNT(held) - 1) : round - 4000];
        unsigned char mark = (unsigned char)((uintptr_t)seed * COUNT(held) + (slot - held));
        for (uint64_t at = 0; slot->chunk && at < slot->size; at += 64)
            wrong |= ((unsigned char *)(uintptr_t)slot->address)[at] != mark;
        if (slot->chunk)
            allocator_free(allocator, slot->chunk);
        if (round >= 4000)
            continue;
        slot->size = (uint64_t)random_between(&random, 1, 40000);
        if (allocator_take(allocator, slot->size, &slot->chunk, &slot->address, &(struct error){0}))
            memset((void *)(uintptr_t)slot->address, mark, slot->size);
        else
            wrong = true;
        if (round % 64 == 0)
            allocator_trim(allocator);
    }
    return wrong ? seed : NULL;
}

START_TEST(threads_never_share_a_byte) {
    pthread_t threads[4];
    for (int i = 0; i < COUNT(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, churn, (void *)(uintptr_t)(i + 1)), 0);
    for (int i = 0; i < COUNT(threads); i++) {
        void *wrong;
        pthread_join(threads[i], &wrong);
        ck_assert_ptr_null(wrong);
    }
}
END_TEST

TCase *allocator_tests(void) {
    TCase *tests = tcase_create("allocator");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, neighbours_coalesce_in_any_order, 0, 4);
    tcase_add_test(tests, blocks_go_back_only_when_empty_and_idle);
    tcase_add_test(tests, a_small_chunk_does_not_pin_an_outsize_block);
    tcase_add_test(tests, the_rest_of_an_outsize_block_is_a_last_resort);
    tcase_add_test(tests, refusals_give_the_numbers_and_lose_nothing);
    tcase_add_test(tests, threads_never_share_a_byte);
    return tests;
}
