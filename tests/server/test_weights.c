/* Uploads, piece by piece, to a device whose memory the host cannot address. */
#include <stdlib.h>

#include "kernels/core/random.h"
#include "server/weights/batch.h"
#include "server/weights/names.h"
#include "tests/server/cases.h"

#define FAR (UINT64_C(1) << 62)
#define PIECE ((uint64_t)PIECE_BYTES)
#define SIZE (2 * PIECE + 1024)

enum {
    VERSIONS = 4
};

static struct store store;
static struct catalog catalog;
static struct tenant tenant;
static struct error error;
static atomic_int blocks, most_blocks;
static char *versions[VERSIONS]; /* version v > 0 differs from version 0 in one byte, in piece v - 1 */

static void *near(uint64_t address) {
    return (void *)(uintptr_t)(address - FAR);
}

static bool reserve_pinned(struct device *device, size_t size, void **pinned, struct error *failure) {
    (void)device;
    *pinned = malloc(size);
    return *pinned || fail(failure, KILN_OUT_OF_MEMORY, "no memory");
}

static void release_pinned(struct device *device, void *pinned, size_t size) {
    (void)device;
    (void)size;
    free(pinned);
}

static bool reserve(struct device *device, uint64_t size, uint64_t *address, struct error *failure) {
    void *block;
    bool reserved = reserve_pinned(device, size, &block, failure);
    *address = (uintptr_t)block + FAR;
    int now = ++blocks;
    if (now > most_blocks)
        most_blocks = now;
    return reserved;
}

static void release(struct device *device, uint64_t address, uint64_t size) {
    release_pinned(device, near(address), size);
    blocks--;
}

static bool write_memory(struct device *device, uint64_t address, const void *data, size_t size,
                         struct error *failure) {
    (void)device;
    (void)failure;
    memcpy(near(address), data, size);
    return true;
}

static bool read_memory(struct device *device, uint64_t address, void *data, size_t size,
                        struct error *failure) {
    return write_memory(device, (uintptr_t)data + FAR, near(address), size, failure);
}

static void ignore(void *context) {
    (void)context;
}

static void open_store(uint64_t copies, uint64_t cached_copies) {
    static const struct device_ops OPS = {.reserve = reserve,
                                          .release = release,
                                          .reserve_pinned = reserve_pinned,
                                          .release_pinned = release_pinned,
                                          .write = write_memory,
                                          .read = read_memory};
    static struct device device = {.ops = &OPS};
    store = (struct store){
        .device = &device, .allocator = allocator_create(&device, copies * SIZE), .on_garbage = ignore};
    tenant = (struct tenant){"t", "t", .device_memory = {"t", "device_memory", CONFIG_UNLIMITED},
                             .connections = 2};
    catalog_open(&catalog, &store, cached_copies * SIZE);
}

static void set_up(void) {
    uint64_t random = 1;
    error.status = KILN_OK;
    for (int v = 0; v < VERSIONS; v++)
        versions[v] = malloc(SIZE);
    for (uint64_t at = 0; at < SIZE; at += sizeof random)
        memcpy(versions[0] + at, &(int64_t){random_between(&random, 1, INT64_MAX)}, sizeof random);
    for (int v = 1; v < VERSIONS; v++)
        ((char *)memcpy(versions[v], versions[0], SIZE))[(v - 1) * PIECE + 1023] ^= 1;
}

static void tear_down(void) {
    ck_assert_uint_eq(catalog_totals(&catalog).in_use + tenant.device_memory.used + tenant.partial_pieces, 0);
    catalog_close(&catalog);
    allocator_destroy(store.allocator);
    ck_assert_uint_eq(blocks + tenant.names + store.buffers, 0);
    for (int v = 0; v < VERSIONS; v++)
        free(versions[v]);
}

static struct buffer *begin(void) {
    struct buffer *buffer = NULL;
    assert_passes(binding_create(&catalog, &tenant, SIZE, &buffer, &error));
    return buffer;
}

static bool feed(struct buffer *buffer, int version, uint64_t size) {
    const char *bytes = versions[version] + (SIZE - buffer->unwritten);
    return batch_run(
        &(struct batch){buffer, size < buffer->unwritten ? size : buffer->unwritten, bytes, .fd = -1}, 1,
        &error);
}

static void assert_holds(const struct buffer *buffer, int version) {
    ck_assert_uint_eq(buffer->unwritten, 0);
    ck_assert(memcmp(near(buffer->address), versions[version], SIZE) == 0);
}

static struct buffer *upload(int version) {
    struct buffer *buffer = begin();
    assert_passes(feed(buffer, version, SIZE));
    assert_holds(buffer, version);
    return buffer;
}

static void cache(int version, const char *name) {
    struct buffer *buffer = upload(version);
    assert_passes(names_publish(buffer->binding->weights, &tenant, name, "", &error));
    buffer_drop(buffer);
}

static bool is_stored(const char *name) {
    struct buffer *buffer = NULL;
    bool found = binding_attach(&catalog, &tenant, name, &buffer, &error);
    buffer_drop(buffer);
    return found;
}

START_TEST(uploads_in_any_order_and_any_cuts_store_each_version_once) {
    struct buffer *buffers[2 * VERSIONS];
    uint64_t random = (uint64_t)_i + 1;
    open_store(VERSIONS, 0);
    for (int i = 0; i < COUNT(buffers); i++)
        buffers[i] = begin();
    for (int left = COUNT(buffers); left > 0;) {
        int64_t i = random_between(&random, 0, COUNT(buffers) - 1);
        if (buffers[i]->unwritten == 0)
            continue;
        assert_passes(
            feed(buffers[i], (int)i % VERSIONS, (uint64_t)random_between(&random, 1, PIECE * 3 / 2)));
        left -= buffers[i]->unwritten == 0;
    }
    ck_assert_uint_eq(catalog_totals(&catalog).saved, VERSIONS * SIZE);
    ck_assert_uint_eq(tenant.device_memory.used, VERSIONS * SIZE);
    for (int i = 0; i < COUNT(buffers); i++) {
        assert_holds(buffers[i], i % VERSIONS);
        for (int j = 0; j < i; j++)
            ck_assert_int_eq(buffers[i]->identity == buffers[j]->identity, i - j == VERSIONS);
    }
    for (int i = 0; i < COUNT(buffers); i++)
        buffer_drop(buffers[i]);
}
END_TEST

static void *upload_alone(void *buffer) {
    struct error failure;
    return batch_run(&(struct batch){buffer, SIZE, versions[0], .fd = -1}, 2, &failure) ? buffer : NULL;
}

START_TEST(eight_at_once_never_take_a_second_copy) {
    struct buffer *buffers[8];
    pthread_t threads[COUNT(buffers)];
    open_store(4, 0);
    for (int i = 0; i < COUNT(buffers); i++)
        buffers[i] = begin();
    for (int i = 0; i < COUNT(buffers); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, upload_alone, buffers[i]), 0);
    for (int i = 0; i < COUNT(buffers); i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_eq(most_blocks, 1);
    for (int i = 0; i < COUNT(buffers); i++) {
        assert_holds(buffers[i], 0);
        buffer_drop(buffers[i]);
    }
}
END_TEST

START_TEST(an_upload_that_stalls_or_leaves_holds_nobody_up) {
    open_store(1, 0);
    struct buffer *stalled = begin(), *leaving = begin();
    assert_passes(feed(leaving, 0, 2 * PIECE + 5) && feed(stalled, 0, PIECE));
    buffer_drop(leaving);
    struct buffer *whole = upload(0);
    assert_passes(feed(stalled, 0, SIZE));
    ck_assert_uint_eq(stalled->identity, whole->identity);
    buffer_drop(stalled);
    buffer_drop(whole);
}
END_TEST

START_TEST(equal_hashes_prove_nothing) {
    open_store(2, 0);
    struct buffer *honest = upload(0), *colliding = begin();
    for (uint64_t at = 0; at < SIZE; at += PIECE) {
        struct part part = {versions[0] + at, .size = part_size(at, SIZE - at)};
        part_hash(&part, &catalog);
        part.data = versions[_i] + at;
        assert_passes(binding_append(colliding, part, &error));
    }
    assert_holds(honest, 0);
    assert_holds(colliding, _i);
    buffer_drop(honest);
    buffer_drop(colliding);
}
END_TEST

START_TEST(a_cached_copy_that_begins_alike_gives_up_its_memory) {
    open_store(1, 1);
    cache(0, "base");
    struct buffer *tuned = upload(_i), *refused = begin();
    ck_assert(!is_stored("base"));
    assert_fails(feed(refused, 0, SIZE), KILN_OUT_OF_MEMORY, "no room for 4195328 bytes");
    assert_holds(tuned, _i);
    buffer_drop(tuned);
    buffer_drop(refused);
}
END_TEST

START_TEST(the_longest_unused_goes_first_even_while_the_device_is_busy) {
    struct buffer *scratch = NULL, *held;
    open_store(3, 3);
    versions[2][0] ^= 1; /* so that no upload passes through another's copy */
    held = upload(2);
    cache(0, "first");
    cache(1, "second");
    ck_assert(is_stored("first"));
    allocator_set_busy(store.allocator, true);
    assert_fails(buffer_allocate(&store, BUFFER_SCRATCH, 2 * SIZE + 1, &scratch, &error), KILN_OUT_OF_MEMORY,
                 "no room");
    ck_assert_uint_eq(store.cached_bytes, 2 * SIZE);
    assert_passes(buffer_allocate(&store, BUFFER_SCRATCH, 1, &scratch, &error));
    ck_assert(is_stored("first") && !is_stored("second"));
    buffer_drop(scratch);
    buffer_drop(held);
}
END_TEST

START_TEST(the_cache_keeps_its_bound_and_identities_are_not_reused) {
    open_store(4, 1);
    struct buffer *buffer = upload(0);
    uint64_t identity = buffer->identity;
    buffer_drop(buffer);
    buffer = upload(0);
    ck_assert_uint_eq(buffer->identity, identity);
    buffer_drop(buffer);
    cache(1, "other");
    ck_assert_uint_eq(store.bytes[BUFFER_WEIGHTS], SIZE);
    buffer = upload(0);
    ck_assert_uint_ne(buffer->identity, identity);
    buffer_drop(buffer);
}
END_TEST

START_TEST(the_cache_holds_only_so_many_tiny_weights) {
    open_store(8, 8);
    for (uint32_t i = 0; i <= CATALOG_MOST_CACHED; i++) {
        struct buffer *buffer = NULL;
        if (binding_create(&catalog, &tenant, sizeof i, &buffer, &error))
            binding_append(buffer, (struct part){(const char *)&i, .size = sizeof i}, &error);
        buffer_drop(buffer);
    }
    ck_assert_int_eq(error.status, KILN_OK);
    ck_assert_uint_eq(store.cached_bytes, CATALOG_MOST_CACHED * sizeof(uint32_t));
}
END_TEST

START_TEST(host_memory_for_unfinished_uploads_is_bounded) {
    struct buffer *buffers[9];
    open_store(1, 0);
    for (int i = 0; i < COUNT(buffers); i++) {
        buffers[i] = begin();
        ck_assert_int_eq(feed(buffers[i], 0, 1), i < 8);
    }
    ck_assert_int_eq(error.status, KILN_LIMIT_EXCEEDED);
    for (int i = 0; i < COUNT(buffers); i++)
        buffer_drop(buffers[i]);
}
END_TEST

START_TEST(names_are_bounded_and_may_still_move) {
    char name[16];
    int count = 0;
    open_store(1, 0);
    struct buffer *buffer = upload(0);
    do
        snprintf(name, sizeof name, "%d", count);
    while (names_publish(buffer->binding->weights, &tenant, name, "", &error) &&
           ++count <= LIMIT_PUBLISHED_NAMES);
    ck_assert_int_eq(count, LIMIT_PUBLISHED_NAMES);
    assert_passes(names_publish(buffer->binding->weights, &tenant, "7", "", &error));
    buffer_drop(buffer);
}
END_TEST

TCase *weights_tests(void) {
    TCase *tests = tcase_create("weights");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, uploads_in_any_order_and_any_cuts_store_each_version_once, 0, 6);
    tcase_add_test(tests, eight_at_once_never_take_a_second_copy);
    tcase_add_test(tests, an_upload_that_stalls_or_leaves_holds_nobody_up);
    tcase_add_loop_test(tests, equal_hashes_prove_nothing, 1, VERSIONS);
    tcase_add_loop_test(tests, a_cached_copy_that_begins_alike_gives_up_its_memory, 1, VERSIONS);
    tcase_add_test(tests, the_longest_unused_goes_first_even_while_the_device_is_busy);
    tcase_add_test(tests, the_cache_keeps_its_bound_and_identities_are_not_reused);
    tcase_add_test(tests, the_cache_holds_only_so_many_tiny_weights);
    tcase_add_test(tests, host_memory_for_unfinished_uploads_is_bounded);
    tcase_add_test(tests, names_are_bounded_and_may_still_move);
    return tests;
}
