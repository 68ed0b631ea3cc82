/* The memory that passes run in is bounded, and its lack is survived. */
#include "tests/system/llama.h"
#include "tests/system/merging.h"

enum {
    DEVICE_MEMORY = 4 << 20,
    MOST_IDLE_BYTES = DEVICE_MEMORY / 32,
    MODELS = 8
};

static struct kilnd small;

static void start_with(const char *config) {
    ck_assert(kilnd_prepare(&small, config) && kilnd_start(&small, test_device()));
}

static void start_small(void) {
    start_with("[daemon]\nwatchdog_ms = 3600000\n[limits]\ndevice_memory = 4 MiB\n");
}

static void finish_small(void) {
    ck_assert(kilnd_finish(&small));
}

static struct llama_options model(int index) {
    return (struct llama_options){.seed = 1, .history = 20, .pages = 2, .max_rows = 2, .window = 5 + index};
}

START_TEST(a_stage_that_the_pool_gave_up_is_made_again) {
    struct llama models[MODELS], twin = llama_open(&daemons[PLAIN], model(0));
    int64_t one_stage = 0;
    for (int i = 0; i < MODELS; i++) {
        models[i] = llama_open(&small, model(i));
        llama_run(&models[i], 1);
        int64_t idle = merging_counts(models[i].client).idle_stage_bytes;
        one_stage = i ? one_stage : idle;
        ck_assert(idle <= MOST_IDLE_BYTES || idle == one_stage);
    }
    ck_assert_int_gt(one_stage * MODELS, MOST_IDLE_BYTES);
    llama_run(&twin, 1);
    assert_same_bits(llama_run(&models[0], 1), llama_run(&twin, 1));
    for (int i = 0; i < MODELS; i++)
        kiln_disconnect(models[i].client);
    kiln_disconnect(twin.client);
}
END_TEST

static void fill_device(kiln_client *hog) {
    kiln_buffer *buffer;
    for (size_t size = DEVICE_MEMORY; size >= 4096;)
        if (kiln_device_create(hog, size, &buffer) != KILN_OK)
            size /= 2;
}

/* A step fails rather than run solo with other bits. */
START_TEST(without_memory_a_step_takes_an_idle_stages_or_fails_by_name) {
    struct llama first = llama_open(&small, model(0)), second = llama_open(&small, model(1));
    struct llama twin = llama_open(&daemons[PLAIN], model(0));
    kiln_client *hog = connect_to(&small);
    llama_run(&first, 2);
    llama_run(&second, 2);
    llama_run(&twin, 2);
    fill_device(hog);
    llama_prepare(&first, 1);
    assert_status(kiln_program_run(first.program, 1, NULL, NULL), KILN_OUT_OF_MEMORY, "the run's stage");
    kiln_disconnect(hog);
    assert_eventually(stat_of(first.client, "device_bytes") < DEVICE_MEMORY / 8);
    llama_run(&second, 1);
    hog = connect_to(&small);
    fill_device(hog);
    assert_same_bits(llama_run(&first, 1), llama_run(&twin, 1));
    kiln_disconnect(hog);
    kiln_disconnect(first.client);
    kiln_disconnect(second.client);
    kiln_disconnect(twin.client);
}
END_TEST

START_TEST(an_idle_stage_gives_way_to_a_buffer) {
    struct script scripts[2];
    finish_small();
    start_with("[limits]\ndevice_memory = 4 MiB\n[dispatch]\nmerge_quorum = 2\nmerge_wait_us = 60000000\n");
    for (int i = 0; i < COUNT(scripts); i++) {
        struct script *script = &scripts[i];
        *script = script_open(connect_to(&small), SHARED, 1);
        kiln_tensor x = in_data(script, 0, KILN_ROWS, 1);
        issue_linear(script, x, temporary(script, KILN_ROWS, AREA));
        assert_ok(kiln_program_finish(script->program));
        assert_ok(kiln_program_run(script->program, 1, NULL, &(kiln_job){0}));
    }
    kiln_client *hog = connect_to(&small);
    for (int i = 0; i < COUNT(scripts); i++)
        assert_ok(kiln_finish(scripts[i].client));
    ck_assert_int_gt(merging_counts(hog).idle_stage_bytes, 0);
    for (int tries = 0; merging_counts(hog).idle_stage_bytes > 0; usleep(100000)) {
        ck_assert_msg(tries++ < 50, "the stage never gave way");
        fill_device(hog);
    }
    for (int i = 0; i < COUNT(scripts); i++)
        kiln_disconnect(scripts[i].client);
    kiln_disconnect(hog);
}
END_TEST

START_TEST(a_length_past_the_table_gets_no_stage) {
    struct llama llama = llama_open(&small, model(0));
    llama_prepare(&llama, 1);
    llama.inputs->kv_len = 1 << 20;
    assert_status(kiln_program_run(llama.program, 1, NULL, NULL), KILN_BAD_INDEX, "kv_lens[0] is 1048576");
    ck_assert_int_eq(merging_counts(llama.client).idle_stage_bytes, 0);
    kiln_disconnect(llama.client);
}
END_TEST

TCase *stage_tests(void) {
    TCase *tests = tcase_create("stages");
    tcase_add_checked_fixture(tests, start_small, finish_small);
    tcase_add_test(tests, a_stage_that_the_pool_gave_up_is_made_again);
    tcase_add_test(tests, without_memory_a_step_takes_an_idle_stages_or_fails_by_name);
    tcase_add_test(tests, an_idle_stage_gives_way_to_a_buffer);
    tcase_add_test(tests, a_length_past_the_table_gets_no_stage);
    return tests;
}
