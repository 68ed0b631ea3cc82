/* Weights from files, stored once, by name, and preloaded. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/core/random.h"
#include "tests/system/raw.h"
#include "tests/system/tenancy.h"

static char *random_bytes(size_t size, uint64_t seed) {
    char *bytes = malloc(size + sizeof seed);
    for (size_t at = 0; at < size; at += sizeof seed)
        memcpy(bytes + at, &(int64_t){random_between(&seed, 1, INT64_MAX)}, sizeof seed);
    return bytes;
}

static int file_of(const void *bytes, size_t size) {
    int fd = memfd_create("weights", 0);
    ck_assert_int_eq(write(fd, bytes, size), size);
    return fd;
}

static kiln_status upload(kiln_client *client, uint64_t size, const kiln_extent *extents, size_t count,
                          kiln_buffer **buffer) {
    return kiln_weights_upload(
        client, &(kiln_upload){sizeof(kiln_upload), 0, size, extents, .extent_count = count}, buffer);
}

static void assert_holds(kiln_buffer *buffer, const void *bytes, size_t size) {
    char *stored = malloc(size + 1);
    ck_assert_uint_eq(kiln_buffer_size(buffer), size);
    assert_ok(kiln_buffer_read(buffer, 0, stored, size));
    ck_assert(memcmp(stored, bytes, size) == 0);
    free(stored);
}

static void assert_named(kiln_client *client, const char *name, const char *text) {
    kiln_buffer *buffer;
    assert_ok(kiln_weights_attach(client, name, &buffer));
    assert_holds(buffer, text, strlen(text));
    assert_ok(kiln_buffer_release(buffer));
}

static kiln_status publish(kiln_client *client, const char *text, const char *name, const char *group) {
    return kiln_weights_publish(make_buffer(client, WEIGHTS, text, strlen(text)), name, group);
}

static bool lists(kiln_client *client, const char *part) {
    char *text = NULL;
    assert_ok(kiln_query(client, "weights", &text));
    bool found = strstr(text, part) != NULL;
    free(text);
    return found;
}

static kiln_client *connect_alone(const char *tenant) {
    kiln_client *client = connect_as(tenant);
    wait_until_alone(client);
    return client;
}

START_TEST(extents_of_many_files_equal_the_same_bytes_from_memory) {
    static kiln_extent extents[1500];
    const size_t size = 9 * MIB + 3, file_size = 5 * MIB;
    char *contents[] = {random_bytes(file_size, 1), random_bytes(file_size, 2)}, *wanted = calloc(size, 1);
    int files[] = {file_of(contents[0], file_size), file_of(contents[1], file_size)};
    uint64_t random = 3, at = 0;
    for (int i = 0; i < COUNT(extents); i++) {
        int file = i > 1100 && i / 100 % 2;
        uint64_t length = i == 1200 ? 4 * MIB + 1 : (uint64_t)random_between(&random, 0, 3000);
        at += i % 3 ? 0 : (uint64_t)random_between(&random, 0, 5000);
        extents[i] = (kiln_extent){files[file], (uint64_t)random_between(&random, 0, MIB - 1), at, length};
        memcpy(wanted + at, contents[file] + extents[i].file_offset, length);
        at += length;
    }
    kiln_client *client = connect_alone("ann");
    kiln_buffer *buffer;
    int64_t before = stat_of(client, "weights_bytes");
    assert_ok(upload(client, size, extents, COUNT(extents), &buffer));
    assert_holds(buffer, wanted, size);
    make_buffer(client, WEIGHTS, wanted, size);
    ck_assert_int_eq(stat_of(client, "weights_bytes") - before, size);
    ck_assert_int_eq(stat_of(client, "weights_saved_bytes"), size);
    assert_ok(upload(client, 0, NULL, 0, &buffer));
    assert_holds(buffer, "", 0);
    kiln_disconnect(client);
    free(contents[0]);
    free(contents[1]);
    free(wanted);
}
END_TEST

START_TEST(bad_files_and_extents_are_refused_and_leave_nothing) {
    kiln_client *client = connect_alone("ann");
    kiln_buffer *buffer;
    int file = file_of("12345678", 8), ends[2];
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    ck_assert_int_eq(pipe(ends), 0);
    assert_status(upload(client, 8, &(kiln_extent){ends[0], 0, 0, 8}, 1, &buffer), KILN_BAD_FILE,
                  "only from regular files");
    assert_status(upload(client, 8, &(kiln_extent){open(path, O_WRONLY), 0, 0, 8}, 1, &buffer), KILN_BAD_FILE,
                  "not open for reading");
    assert_status(upload(client, 8, &(kiln_extent){-1, 0, 0, 8}, 1, &buffer), KILN_BAD_FILE,
                  "-1 is not open");
    assert_status(upload(client, 8, &(kiln_extent){file, 1, 0, 8}, 1, &buffer), KILN_BAD_FILE,
                  "8 bytes at offset 1 leave the file, which holds 8");
    assert_status(upload(client, 8, &(kiln_extent){file, 0, 1, UINT64_MAX}, 1, &buffer), KILN_OUT_OF_BOUNDS,
                  "extent 0");
    assert_status(upload(client, 8, (kiln_extent[]){{file, 0, 0, 5}, {file, 0, 4, 4}}, 2, &buffer),
                  KILN_OUT_OF_BOUNDS, "must lie from 5 to 8");
    assert_status(upload(client, UINT64_MAX, NULL, 0, &buffer), KILN_OUT_OF_MEMORY, "device_memory allows");
    ck_assert_ptr_null(buffer);
    ck_assert_int_eq(stat_of(client, "buffers") + used_of(client, "device_memory"), 0);
    kiln_disconnect(client);
}
END_TEST

START_TEST(unfinished_weights_show_nothing_and_wild_extents_are_refused) {
    struct error error;
    kiln_client *client = connect_as("ann");
    kiln_buffer unfinished = {.client = client, .size = 8};
    char bytes[8];
    struct writer *writer = raw_request("create", 2);
    put_text(writer, "kind", "weights");
    put_uint(writer, "size", 8);
    assert_passes(raw_call(client, writer, &unfinished.id, &error));
    assert_status(kiln_buffer_read(&unfinished, 0, bytes, 8), KILN_BAD_HANDLE, "not written yet");
    assert_status(kiln_weights_publish(&unfinished, "early", NULL), KILN_BAD_HANDLE, "not written yet");
    uint64_t label = raw_send_file(client, file_of("12345678", 8));
    writer = raw_request("upload", 5);
    put_uint(writer, "buffer", unfinished.id);
    put_uint(writer, "offset", 0);
    put_uint(writer, "size", 8);
    put_ints(writer, "extents", (int64_t[]){0, 4, 5}, 3);
    put_uint(writer, "memfd", label);
    assert_fails(raw_call(client, writer, NULL, &error), KILN_OUT_OF_BOUNDS, "5 bytes at offset 4");
    kiln_disconnect(client);
}
END_TEST

struct watcher {
    int fd, calls;
    bool cancels;
};

static int shrink_or_cancel(void *context, uint64_t done, uint64_t total) {
    struct watcher *watcher = context;
    watcher->calls++;
    ck_assert(done == 3 * MIB && total == 3 * MIB + 8);
    return watcher->cancels || ftruncate(watcher->fd, 2) != 0;
}

START_TEST(an_upload_ends_cleanly_when_cancelled_or_when_its_file_shrinks) {
    kiln_client *client = connect_alone("ann");
    kiln_buffer *buffer;
    struct watcher watcher = {file_of("12345678", 8), 0, _i};
    const kiln_extent extents[] = {{file_of("abcd", 4), 0, 0, 4}, {watcher.fd, 0, 3 * MIB, 8}};
    const kiln_upload wanted = {sizeof wanted, 0, 3 * MIB + 8, extents, 2, shrink_or_cancel, &watcher};
    int64_t stored = stat_of(client, "weights_stored_bytes");
    assert_status(kiln_weights_upload(client, &wanted, &buffer), _i ? KILN_CANCELLED : KILN_BAD_FILE,
                  _i ? "after 3145728 of 3145736 bytes" : "which holds 2");
    ck_assert_int_eq(watcher.calls, 1);
    ck_assert_int_eq(stat_of(client, "weights_stored_bytes"), stored);
    ck_assert_int_eq(used_of(client, "device_memory"), 0);
    kiln_disconnect(client);
}
END_TEST

static const size_t LARGE = 65 * MIB; /* two requests; and two copies would not fit */
static int large_file;

static void upload_large(const struct kilnd *daemon, int index) {
    (void)daemon;
    kiln_buffer *buffer;
    char end[4];
    assert_ok(upload(connect_as(index % 2 ? "ann" : "bob"), LARGE, &(kiln_extent){large_file, 0, 0, LARGE}, 1,
                     &buffer));
    assert_ok(kiln_buffer_read(buffer, LARGE - 4, end, 4));
    ck_assert_mem_eq(end, "last", 4);
}

START_TEST(processes_that_upload_together_need_room_for_one_copy) {
    pid_t workers[4];
    large_file = file_of("first", 5);
    ck_assert_int_eq(pwrite(large_file, "last", 4, (off_t)LARGE - 4), 4);
    for (int i = 0; i < COUNT(workers); i++)
        workers[i] = spawn(upload_large, &tenancy, i);
    for (int i = 0; i < COUNT(workers); i++)
        ck_assert_int_eq(wait_for_exit(workers[i]), 0);
}
END_TEST

START_TEST(only_a_sharing_group_shares_bytes_and_names) {
    kiln_client *ann = connect_alone("ann"), *bob = connect_as("bob"), *outsider = connect_as("lab");
    kiln_buffer *buffer;
    assert_ok(publish(ann, "ann's", "common", "LAB"));
    assert_ok(publish(ann, "hidden", "private", NULL));
    assert_named(bob, "common", "ann's");
    assert_status(kiln_weights_attach(bob, "private", &buffer), KILN_NOT_FOUND, "no weights named 'private'");
    assert_status(kiln_weights_attach(outsider, "common", &buffer), KILN_NOT_FOUND, "common");
    ck_assert(lists(bob, "common") && !lists(bob, "private") && !lists(outsider, "bytes"));
    assert_status(publish(outsider, "ann's", "common", "lab"), KILN_PERMISSION_DENIED, "is not 'lab'");
    ck_assert_int_eq(stat_of(ann, "weights_saved_bytes"), 0);
    assert_status(publish(bob, "ann's", "common", "lab"), KILN_PERMISSION_DENIED, "publish_to_group is no");
    ck_assert_int_eq(stat_of(ann, "weights_saved_bytes"), 5);
    ck_assert_int_eq(used_of(bob, "device_memory"), 5);
    assert_ok(kiln_weights_attach(bob, "common", &buffer));
    assert_ok(publish(ann, "newer", "common", "lab"));
    assert_named(bob, "common", "newer");
    assert_holds(buffer, "ann's", 5);
    assert_ok(publish(bob, "bob's", "common", NULL));
    assert_named(bob, "common", "bob's");
    assert_named(ann, "common", "newer");
    assert_status(publish(ann, "x", "", NULL), KILN_INVALID_ARGUMENT, "the name is empty");
    assert_status(kiln_weights_publish(make_buffer(ann, DEVICE, NULL, 4), "x", NULL), KILN_BAD_HANDLE,
                  "does not hold weights");
    kiln_disconnect(ann);
    kiln_disconnect(bob);
    kiln_disconnect(outsider);
}
END_TEST

START_TEST(weights_outlive_their_process_until_the_memory_is_needed) {
    kiln_client *client = connect_as("ann");
    kiln_buffer *buffer;
    assert_ok(upload(client, 40 * MIB, NULL, 0, &buffer));
    assert_ok(kiln_weights_publish(buffer, "kept", NULL));
    kiln_disconnect(client);
    client = connect_alone("ann");
    ck_assert_int_ge(stat_of(client, "weights_cached_bytes"), 40 * MIB);
    assert_ok(kiln_weights_attach(client, "kept", &buffer));
    assert_status(kiln_device_create(client, 60 * MIB, &(kiln_buffer *){NULL}), KILN_OUT_OF_MEMORY,
                  "no room");
    assert_ok(kiln_buffer_release(buffer));
    make_buffer(client, DEVICE, NULL, 60 * MIB);
    assert_status(kiln_weights_attach(client, "kept", &buffer), KILN_NOT_FOUND, "kept");
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_preloaded_safetensors_file_has_aligned_tensors) {
    kiln_client *bob = connect_as("bob"), *ann = connect_as("ann");
    struct {
        uint64_t length;
        char json[248];
        float values[4];
    } wanted = {248, "", {5, 6, 7, 8}};
    memset(wanted.json, ' ', sizeof wanted.json);
    memcpy(wanted.json, MODEL_HEADER, sizeof MODEL_HEADER - 1);
    kiln_buffer *model;
    assert_status(kiln_weights_attach(ann, "model", &model), KILN_NOT_FOUND, "model");
    assert_ok(publish(ann, "an impostor", "model", "lab"));
    assert_ok(kiln_weights_attach(bob, "model", &model));
    assert_holds(model, &wanted, sizeof wanted);
    ck_assert(lists(bob, "preloaded") && !lists(ann, "preloaded"));
    make_buffer(bob, WEIGHTS, &wanted, sizeof wanted);
    ck_assert_int_eq(used_of(bob, "device_memory"), sizeof wanted);
    struct product product = product_create(bob, SHARED);
    product.w = kiln_matrix(model, 256, KILN_F32, 2, 2);
    assert_ok(product_submit(&product, 0, NULL));
    product_check(&product);
    kiln_disconnect(bob);
    kiln_disconnect(ann);
}
END_TEST

START_TEST(a_file_that_cannot_be_preloaded_stops_the_start) {
    struct kilnd daemon;
    ck_assert(kilnd_prepare(
        &daemon, "[limits]\ndevice_memory = 1 MiB\n[weights big]\nfile = /proc/self/fd/99\ntenants = *\n"));
    ck_assert(dup2(file_of("", 0), 99) == 99 && ftruncate(99, 2 * MIB) == 0);
    kilnd_spawn(&daemon, test_device());
    ck_assert_int_eq(kilnd_end(&daemon, 0), 1);
    ck_assert_ptr_nonnull(
        strstr(kilnd_log(&daemon), "cannot preload big from /proc/self/fd/99: 2097152 bytes are more"));
    ck_assert(kilnd_finish(&daemon));
}
END_TEST

START_TEST(more_weights_than_a_reply_holds_are_counted) {
    char name[LIMIT_TEXT_BYTES + 1];
    kiln_client *client = connect_as("meek");
    for (int i = 0; i < 700; i++) {
        snprintf(name, sizeof name, "%0255d", i);
        assert_ok(publish(client, name, name, NULL));
    }
    json_t *answer = query(client, "weights");
    ck_assert_int_eq(json_array_size(json_object_get(answer, "weights")), 640);
    ck_assert_int_eq(json_integer_value(json_object_get(answer, "left_out")), 60);
    json_decref(answer);
    kiln_disconnect(client);
}
END_TEST

TCase *weights_tests(void) {
    TCase *tests = tcase_create("weights");
    tcase_add_test(tests, extents_of_many_files_equal_the_same_bytes_from_memory);
    tcase_add_test(tests, bad_files_and_extents_are_refused_and_leave_nothing);
    tcase_add_test(tests, unfinished_weights_show_nothing_and_wild_extents_are_refused);
    tcase_add_loop_test(tests, an_upload_ends_cleanly_when_cancelled_or_when_its_file_shrinks, 0, 2);
    tcase_add_test(tests, processes_that_upload_together_need_room_for_one_copy);
    tcase_add_test(tests, only_a_sharing_group_shares_bytes_and_names);
    tcase_add_test(tests, weights_outlive_their_process_until_the_memory_is_needed);
    tcase_add_test(tests, a_preloaded_safetensors_file_has_aligned_tensors);
    tcase_add_test(tests, a_file_that_cannot_be_preloaded_stops_the_start);
    tcase_add_test(tests, more_weights_than_a_reply_holds_are_counted);
    return tests;
}
