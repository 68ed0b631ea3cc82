/* New tables arrive while jobs run, and the daemon counts the shapes that it has seen. */
#include <stdio.h>
#include <string.h>

#include "tests/system/llama.h"

static const struct llama_options TENANT = {.seed = 1, .history = 5, .pages = 3, .max_rows = 4};

/* Its own folder holds its site table. */
static void start_own(struct kilnd *daemon, const char *site) {
    char path[128];
    ck_assert(kilnd_prepare(daemon, ""));
    snprintf(path, sizeof path, "%s/kilnd.conf", daemon->root);
    FILE *file = fopen(path, "w");
    ck_assert(file && fprintf(file, "[device]\nsite_tables = %s\n", site ? site : daemon->root) > 0 &&
              fclose(file) == 0);
    ck_assert(kilnd_start(daemon, test_device()));
}

/* On the CPU, the variant sums in another order than the shipped choice for few rows. */
static void write_site_table(const struct kilnd *daemon, kiln_client *client) {
    char path[128];
    json_t *device = query(client, "device");
    const char *arch = json_string_value(json_object_get(device, "arch"));
    snprintf(path, sizeof path, "%s/%s.json", daemon->root, arch);
    json_t *table = json_pack("{si ss s[{ss ss ss}]}", "format", 1, "arch", arch, "rows", "kernel", "gemm",
                              "variant", testing_cpu() ? "stream_generic" : "dot_8", "source", "derived");
    ck_assert_int_eq(json_dump_file(table, path, 0), 0);
    json_decref(table);
    json_decref(device);
}

static struct llama_result first_step(const struct kilnd *daemon) {
    struct llama llama = llama_open(daemon, TENANT);
    struct llama_result result = llama_run(&llama, 1);
    kiln_disconnect(llama.client);
    return result;
}

START_TEST(plans_and_stages_follow_a_reload) {
    struct kilnd reloaded, fresh;
    start_own(&reloaded, NULL);
    struct llama resident = llama_open(&reloaded, TENANT); /* which keeps the stage alive */
    struct llama_result before = llama_run(&resident, 1);
    llama_run(&resident, 2);
    write_site_table(&reloaded, resident.client);
    assert_ok(kiln_reload(resident.client, NULL));
    start_own(&fresh, reloaded.root);
    struct llama_result after = first_step(&reloaded);
    assert_same_bits(after, first_step(&fresh));
    int differences = 0;
    for (int i = 0; i < LLAMA_VOCABULARY; i++)
        differences += before.logits[i] != after.logits[i];
    ck_assert(differences > 0 || !testing_cpu());

    int64_t misses = stat_of(resident.client, "plan_cache_misses");
    llama_run(&resident, 2);
    llama_run(&resident, 2);
    ck_assert_int_eq(stat_of(resident.client, "plan_cache_misses"), misses + 1);
    kiln_disconnect(resident.client);
    ck_assert(kilnd_finish(&reloaded) && kilnd_finish(&fresh));
}
END_TEST

START_TEST(a_reload_drops_no_job) {
    struct llama reloading = llama_open(&daemons[STAGED], TENANT),
                 quiet = llama_open(&daemons[PLAIN], TENANT);
    kiln_client *hog = connect_to(&daemons[STAGED]), *owner = connect_to(&daemons[STAGED]);
    submit_long_jobs(hog, DEVICE);
    int64_t failed = stat_of(owner, "jobs_failed");
    for (int step = 0; step < 8; step++) {
        llama_prepare(&reloading, 1 + step % 2);
        llama_submit(&reloading);
        assert_ok(kiln_reload(owner, NULL));
        assert_same_bits(llama_collect(&reloading), llama_run(&quiet, 1 + step % 2));
    }
    assert_ok(kiln_wait(hog, 1, -1));
    ck_assert_int_eq(stat_of(owner, "jobs_failed"), failed);
    kiln_disconnect(reloading.client);
    kiln_disconnect(quiet.client);
    kiln_disconnect(hog);
    kiln_disconnect(owner);
}
END_TEST

static int64_t calls_of(const json_t *shapes, const char *start) {
    int64_t calls = 0;
    for (size_t i = 0; i < json_array_size(shapes); i++) {
        const json_t *shape = json_array_get(shapes, i);
        if (strncmp(json_string_value(json_object_get(shape, "cell")), start, strlen(start)) == 0)
            calls += json_integer_value(json_object_get(shape, "calls"));
    }
    return calls;
}

START_TEST(shapes_are_counted_for_jobs_runs_and_passes) {
    struct kilnd daemon;
    start_own(&daemon, NULL);
    struct llama llama = llama_open(&daemon, TENANT);
    for (int step = 0; step < 5; step++)
        llama_run(&llama, step < 2 ? 3 : 1);
    kiln_disconnect(llama.client);
    kiln_client *client = connect_to(&daemon);
    for (int job = 0; job < 4; job++)
        assert_served(client);
    json_t *answer = query(client, "shapes"), *shapes = json_object_get(answer, "shapes");
    ck_assert_int_eq(calls_of(shapes, "embedding "), 5);
    ck_assert_int_eq(calls_of(shapes, "gemm a=2x2@f32"), 4);
    double last = 1e9;
    for (size_t i = 0; i < json_array_size(shapes); i++) {
        const json_t *shape = json_array_get(shapes, i);
        double seconds = json_number_value(json_object_get(shape, "seconds"));
        char *text;
        ck_assert(seconds > 0 && seconds <= last);
        last = seconds;
        assert_ok(kiln_explain(client, json_string_value(json_object_get(shape, "cell")), &text));
        free(text);
    }
    json_decref(answer);
    kiln_disconnect(client);
    ck_assert(kilnd_finish(&daemon));
}
END_TEST

TCase *reload_tests(void) {
    TCase *tests = tcase_create("reload");
    tcase_add_test(tests, plans_and_stages_follow_a_reload);
    tcase_add_test(tests, a_reload_drops_no_job);
    tcase_add_test(tests, shapes_are_counted_for_jobs_runs_and_passes);
    return tests;
}
