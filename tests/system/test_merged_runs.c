/* A tenant's runs give the same bits alone and in any company. */
#include <math.h>
#include <signal.h>

#include "tests/system/llama.h"
#include "tests/system/merging.h"

/* A tenant among others, and its twin that runs alone on another daemon. */
struct twins {
    struct llama merged, alone;
};

static const struct llama_options TENANTS[] = {
    {.seed = 1, .history = 0, .pages = 3, .max_rows = 24},
    {.seed = 2, .history = 13, .pages = 4, .max_rows = 5, .shift = 3, .output = DEVICE},
    {.seed = 3, .history = 40, .pages = 5, .max_rows = 17, .shift = 100, .has_nan = true},
    {.seed = 4, .history = 506, .pages = 40, .max_rows = 2, .shift = 1},
    {.seed = 5, .history = 7, .pages = 2, .max_rows = 1, .output = DEVICE},
};

static struct twins twins_open(int daemon, struct llama_options options) {
    return (struct twins){llama_open(&daemons[daemon], options), llama_open(&daemons[PLAIN], options)};
}

static void twins_close(struct twins *twins, int count) {
    for (int i = 0; i < count; i++) {
        kiln_disconnect(twins[i].merged.client);
        kiln_disconnect(twins[i].alone.client);
    }
}

static void start(struct twins *twins, int rows) {
    llama_prepare(&twins->merged, rows);
    llama_submit(&twins->merged);
}

static void compare(struct twins *twins) {
    struct llama_result merged = llama_collect(&twins->merged),
                        alone = llama_run(&twins->alone, twins->merged.rows);
    if (twins->alone.options.has_nan) {
        ck_assert(isnan(merged.logits[0]) && isnan(alone.logits[0]));
        return;
    }
    ck_assert(isfinite(alone.logits[0]) && alone.logits[0] != alone.logits[1] && alone.chosen >= 0);
    assert_same_bits(merged, alone);
}

/* The three from `first` on, in a circle of `count`, take one pass. `rows` is NULL for a decode step. */
static void run_together(struct twins *twins, int count, int first, const int *rows) {
    struct merging_counts before = merging_counts(twins->merged.client);
    for (int i = 0; i < MERGING_QUORUM; i++)
        start(&twins[(first + i) % count], rows ? rows[i] : 1);
    for (int i = 0; i < MERGING_QUORUM; i++)
        compare(&twins[(first + i) % count]);
    assert_passes_since(twins->merged.client, before, 1, MERGING_QUORUM);
}

/* Pages fill up on the way, and one sequence outgrows the short stages. */
START_TEST(bits_do_not_depend_on_who_comes_and_goes) {
    struct twins twins[COUNT(TENANTS)];
    for (int i = 0; i < COUNT(TENANTS); i++)
        twins[i] = twins_open(_i, TENANTS[i]);
    run_together(twins, COUNT(TENANTS), 0, (const int[]){24, 3, 17});
    run_together(twins, COUNT(TENANTS), 1, (const int[]){5, 2, 2});
    for (int step = 0; step < 15; step++) {
        if (step == 6) {
            twins_close(twins, 1);
            twins[0] =
                twins_open(_i, (struct llama_options){.seed = 9, .history = 31, .pages = 6, .max_rows = 3});
        }
        run_together(twins, COUNT(TENANTS), step * 2, NULL);
    }
    ck_assert_int_gt(twins[3].merged.length, 512);
    twins_close(twins, COUNT(TENANTS));
}
END_TEST

static void assert_close(struct llama_result one, struct llama_result other) {
    float largest = 0, worst = 0;
    for (int i = 0; i < LLAMA_VOCABULARY; i++) {
        ck_assert(isfinite(one.logits[i]) && isfinite(other.logits[i]));
        largest = fmaxf(largest, fabsf(other.logits[i]));
        worst = fmaxf(worst, fabsf(one.logits[i] - other.logits[i]));
    }
    ck_assert_msg(worst < largest * 0.04F, "logits of up to %g differ by %g", largest, worst);
}

/* With its length on the device, a lone run is its ops one by one. The second case has a window, before
 * which the table may hold anything. */
START_TEST(a_lone_decode_step_takes_a_pass_and_agrees_with_its_ops) {
    struct llama_options options = {.seed = 6, .history = 45, .pages = 4, .max_rows = 4, .window = _i * 20};
    struct llama step = llama_open(&daemons[PLAIN], options);
    options.lengths_on_device = true;
    struct llama ops = llama_open(&daemons[PLAIN], options);
    struct merging_counts before = merging_counts(step.client);
    for (int i = 0; i < 5; i++) {
        llama_prepare(&step, 1);
        if (options.window)
            step.inputs->table[0] = -1;
        llama_submit(&step);
        assert_close(llama_collect(&step), llama_run(&ops, 1));
    }
    assert_passes_since(step.client, before, 5, 1);
    kiln_disconnect(step.client);
    kiln_disconnect(ops.client);
}
END_TEST

enum spoiling {
    BAD_TOKEN,
    BAD_PAGE,
    BAD_SLOT,
    BAD_LENGTH,
    BAD_OFFSETS,
    SKIPPED_SLOT,
    REPEATED_PAGE,
    SPOILINGS
};

/* Part of the message that the run fails with, or NULL if it is only irregular. */
static const char *spoil(struct llama_inputs *inputs, enum spoiling spoiling) {
    switch (spoiling) {
    case BAD_TOKEN:
        inputs->tokens[0] = LLAMA_VOCABULARY;
        return "op 0: embedding: ids[0] is 50 but must be from 0 to 49";
    case BAD_PAGE:
        inputs->table[0] = 4;
        return "paged_attention: block_table[0, 0] is 4 but must be from 0 to 3";
    case BAD_SLOT:
        inputs->slots[0] = INT64_C(1) << 32;
        return "kv_append: slots[0] is 4294967296";
    case BAD_LENGTH:
        inputs->kv_len = 65;
        return "paged_attention: kv_lens[0] is 65";
    case BAD_OFFSETS:
        inputs->q_offsets[1] = 2;
        return "paged_attention: q_offsets[1] is 2";
    case SKIPPED_SLOT:
        inputs->slots[0] = -1;
        return NULL;
    default:
        inputs->table[0] = inputs->table[1];
        return NULL;
    }
}

static void open_three(struct twins *twins, int daemon, struct llama_options common) {
    for (int i = 0; i < MERGING_QUORUM; i++) {
        common.seed = i;
        common.history = 17 + i;
        common.pages = 3 + i;
        common.max_rows = 1 + i;
        twins[i] = twins_open(daemon, common);
    }
}

/* The middle one is spoilt. It ends as it does alone, and the others as if it had not been there. */
static void run_with_spoilt(struct twins *twins, enum spoiling spoiling, int members) {
    struct merging_counts before = merging_counts(twins->merged.client);
    struct llama *const spoilt[] = {&twins[1].merged, &twins[1].alone};
    const char *message = NULL;
    start(&twins[0], 1);
    for (int i = 0; i < COUNT(spoilt); i++) {
        llama_prepare(spoilt[i], 1);
        message = spoil(spoilt[i]->inputs, spoiling);
        llama_submit(spoilt[i]);
    }
    start(&twins[2], 1);
    for (int i = 0; message && i < COUNT(spoilt); i++)
        assert_status(kiln_wait(spoilt[i]->client, spoilt[i]->job, -1), KILN_BAD_INDEX, message);
    if (!message)
        assert_same_bits(llama_collect(spoilt[0]), llama_collect(spoilt[1]));
    compare(&twins[0]);
    compare(&twins[2]);
    assert_passes_since(twins->merged.client, before, 1, members);
}

START_TEST(a_bad_or_irregular_run_leaves_the_pass) {
    struct twins twins[MERGING_QUORUM];
    open_three(twins, _i, (struct llama_options){0});
    int64_t refused = metric_total(twins->merged.client, "kiln_fallbacks_total", "pass_refused", NULL);
    for (enum spoiling spoiling = 0; spoiling < SPOILINGS; spoiling++)
        run_with_spoilt(twins, spoiling, MERGING_QUORUM - 1);
    ck_assert_int_eq(metric_total(twins->merged.client, "kiln_fallbacks_total", "pass_refused", NULL),
                     refused + SPOILINGS);
    run_together(twins, MERGING_QUORUM, 0, NULL);
    twins_close(twins, MERGING_QUORUM);
}
END_TEST

/* After the fault the member's row holds what the pass before left there, which must reach none of its
 * memory. */
START_TEST(a_pass_goes_on_without_a_member_that_faults) {
    struct twins twins[MERGING_QUORUM];
    open_three(twins, _i, (struct llama_options){.tokens_on_device = true});
    run_together(twins, MERGING_QUORUM, 0, NULL);
    uint32_t cache = llama_digest(twins[1].merged.cache), logits = llama_digest(twins[1].merged.logits);
    run_with_spoilt(twins, BAD_TOKEN, MERGING_QUORUM);
    ck_assert_uint_eq(llama_digest(twins[1].merged.cache), cache);
    ck_assert_uint_eq(llama_digest(twins[1].merged.logits), logits);
    ck_assert_int_eq(twins[1].merged.inputs->chosen[0], -1);
    run_together(twins, MERGING_QUORUM, 0, NULL);
    twins_close(twins, MERGING_QUORUM);
}
END_TEST

START_TEST(programs_that_differ_in_a_parameter_take_passes_of_their_own) {
    struct twins twins[2 * MERGING_QUORUM];
    open_three(twins, MERGING, (struct llama_options){.window = 9});
    open_three(twins + MERGING_QUORUM, MERGING, (struct llama_options){.window = 10});
    struct merging_counts before = merging_counts(twins->merged.client);
    for (int i = 0; i < COUNT(twins); i++)
        start(&twins[i / 2 + i % 2 * MERGING_QUORUM], 1);
    for (int i = 0; i < COUNT(twins); i++)
        compare(&twins[i]);
    assert_passes_since(twins->merged.client, before, 2, MERGING_QUORUM);
    twins_close(twins, COUNT(twins));
}
END_TEST

static int64_t ballast;

static void step_until_killed(const struct kilnd *daemon, int index) {
    struct llama llama = llama_open(
        daemon, (struct llama_options){.seed = index, .pages = 2, .max_rows = 1, .ballast = ballast});
    llama_run(&llama, 1);
    pause();
}

/* Whether the pass was still open when its member was gone. Meanwhile a rival makes it yield. */
static bool kill_a_member(int daemon, kiln_client *observer) {
    struct merging_counts before = merging_counts(observer);
    pid_t victim = spawn(step_until_killed, &daemons[daemon], 8);
    struct twins twins[MERGING_QUORUM - 1];
    for (int i = 0; i < COUNT(twins); i++)
        twins[i] = twins_open(
            daemon,
            (struct llama_options){.seed = i, .history = 20, .pages = 2, .max_rows = 1, .ballast = ballast});
    for (int i = 0; i < COUNT(twins); i++)
        start(&twins[i], 1);
    assert_eventually(merging_counts(observer).passes > before.passes);
    kill(victim, SIGKILL);
    ck_assert_int_eq(wait_for_exit(victim), 128 + SIGKILL);
    assert_served(observer);
    bool inside = kiln_wait(twins->merged.client, twins->merged.job, 0) == KILN_TIMEOUT;
    for (int i = 0; i < COUNT(twins); i++)
        compare(&twins[i]);
    assert_passes_since(observer, before, 1, MERGING_QUORUM);
    twins_close(twins, COUNT(twins));
    return inside;
}

START_TEST(a_member_killed_inside_a_step_disturbs_nobody_and_leaks_nothing) {
    static const char *const HELD[] = {"buffers", "shared_bytes", "device_bytes", "scratch_bytes"};
    kiln_client *observer = connect_to(&daemons[_i]);
    wait_until_alone(observer);
    for (ballast = 1 << 13; !kill_a_member(_i, observer); ballast *= 4)
        ck_assert_msg(ballast < 1 << 25, "no step outlasted the kill");
    kiln_disconnect(observer);
    observer = connect_to(&daemons[_i]);
    for (int i = 0; i < COUNT(HELD); i++)
        assert_eventually(stat_of(observer, HELD[i]) == 0);
    kiln_disconnect(observer);
}
END_TEST

static void step_and_exit_with_status(const struct kilnd *daemon, int index) {
    struct llama llama = llama_open(
        daemon, (struct llama_options){.seed = index, .pages = 2, .max_rows = 1, .ballast = ballast});
    llama_prepare(&llama, 1);
    llama_submit(&llama);
    kiln_status status = kiln_wait(llama.client, llama.job, -1);
    assert_eventually(kiln_query(llama.client, "none", &(char *){0}) == KILN_EVICTED);
    _exit((int)status);
}

/* Whether the pass was still open when its member was evicted. */
static bool evict_a_member(kiln_client *observer) {
    struct merging_counts before = merging_counts(observer);
    pid_t victim = spawn(step_and_exit_with_status, &daemons[MERGING], 8);
    struct twins twins[MERGING_QUORUM - 1];
    for (int i = 0; i < COUNT(twins); i++) {
        twins[i] = twins_open(
            MERGING, (struct llama_options){.seed = i, .pages = 2, .max_rows = 1, .ballast = ballast});
        start(&twins[i], 1);
    }
    assert_eventually(merging_counts(observer).passes > before.passes);
    evict_process(observer, victim);
    int status = wait_for_exit(victim);
    ck_assert_msg(status == KILN_OK || status == KILN_EVICTED, "its run ended with %d", status);
    for (int i = 0; i < COUNT(twins); i++)
        compare(&twins[i]);
    assert_passes_since(observer, before, 1, MERGING_QUORUM);
    twins_close(twins, COUNT(twins));
    return status == KILN_EVICTED;
}

START_TEST(a_pass_goes_on_without_a_member_that_is_evicted) {
    kiln_client *observer = connect_to(&daemons[MERGING]);
    for (ballast = 1 << 13; !evict_a_member(observer); ballast *= 4)
        ck_assert_msg(ballast < 1 << 25, "no step outlasted the eviction");
    kiln_disconnect(observer);
}
END_TEST

/* Whether the first `quitters` were all still in the pass when they cancelled. Each has a chain behind it. */
static bool cancel_members(struct twins *twins, int quitters) {
    const kiln_run_options chained = {.struct_size = sizeof chained, .flags = KILN_CHAIN};
    struct merging_counts before = merging_counts(twins->merged.client);
    kiln_job followers[MERGING_QUORUM] = {0};
    bool inside = true;
    for (int i = 0; i < MERGING_QUORUM; i++) {
        start(&twins[i], 1);
        for (int link = 0; link < 2; link++)
            assert_ok(kiln_program_run(twins[i].merged.program, 0, &chained, &followers[i]));
    }
    assert_eventually(merging_counts(twins->merged.client).passes > before.passes);
    for (int i = 0; i < quitters; i++)
        assert_ok(kiln_cancel(twins[i].merged.client, twins[i].merged.job));
    for (int i = 0; i < MERGING_QUORUM; i++) {
        kiln_status status = kiln_wait(twins[i].merged.client, twins[i].merged.job, -1);
        ck_assert_int_eq(kiln_wait(twins[i].merged.client, followers[i], -1), status);
        inside &= i >= quitters || status == KILN_CANCELLED;
        if (i >= quitters || status != KILN_CANCELLED)
            compare(&twins[i]);
    }
    return inside;
}

/* The next pass takes the same stage, which an abandoned one leaves at any point. */
START_TEST(members_cancel_inside_a_pass) {
    bool inside = false;
    for (int64_t depth = 1 << 13; !inside; depth *= 4) {
        ck_assert_msg(depth < 1 << 25, "no step outlasted the cancellation");
        struct twins twins[MERGING_QUORUM];
        for (int i = 0; i < COUNT(twins); i++)
            twins[i] = twins_open(MERGING,
                                  (struct llama_options){
                                      .seed = i, .history = 20, .pages = 2, .max_rows = 1, .ballast = depth});
        inside = cancel_members(twins, _i ? MERGING_QUORUM : 1);
        run_together(twins, COUNT(twins), 0, NULL);
        twins_close(twins, COUNT(twins));
    }
}
END_TEST

START_TEST(a_run_gives_up_while_it_waits_for_company) {
    struct llama llama = llama_open(&daemons[MERGING], TENANTS[1]);
    uint32_t cache = llama_digest(llama.cache);
    llama_prepare(&llama, 1);
    assert_status(
        kiln_program_run(llama.program, 1, &(kiln_run_options){sizeof(kiln_run_options), 0, 50000}, NULL),
        KILN_DEADLINE_EXCEEDED, "deadline");
    llama_submit(&llama);
    assert_status(kiln_wait(llama.client, llama.job, 20), KILN_TIMEOUT, "");
    assert_ok(kiln_cancel(llama.client, llama.job));
    assert_status(kiln_wait(llama.client, llama.job, -1), KILN_CANCELLED, "was cancelled");
    ck_assert_uint_eq(llama_digest(llama.cache), cache);
    kiln_disconnect(llama.client);
}
END_TEST

TCase *merged_run_tests(void) {
    TCase *tests = tcase_create("merged_runs");
    tcase_add_loop_test(tests, bits_do_not_depend_on_who_comes_and_goes, MERGING, MERGING_STAGED + 1);
    tcase_add_loop_test(tests, a_lone_decode_step_takes_a_pass_and_agrees_with_its_ops, 0, 2);
    tcase_add_loop_test(tests, a_bad_or_irregular_run_leaves_the_pass, MERGING, MERGING_STAGED + 1);
    tcase_add_loop_test(tests, a_pass_goes_on_without_a_member_that_faults, MERGING, MERGING_STAGED + 1);
    tcase_add_test(tests, programs_that_differ_in_a_parameter_take_passes_of_their_own);
    tcase_add_loop_test(tests, a_member_killed_inside_a_step_disturbs_nobody_and_leaks_nothing, MERGING,
                        MERGING_STAGED + 1);
    tcase_add_test(tests, a_pass_goes_on_without_a_member_that_is_evicted);
    tcase_add_loop_test(tests, members_cancel_inside_a_pass, 0, 2);
    tcase_add_test(tests, a_run_gives_up_while_it_waits_for_company);
    return tests;
}
