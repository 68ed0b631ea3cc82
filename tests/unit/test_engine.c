/* The engine, on variants that pass their work to the CPU back end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels/table/table.h"
#include "tests/kernels/proxy.h"
#include "tests/unit/support.h"

enum {
    TUNED,
    BROKEN,
    PLAIN,
    PICKY,
    VARIANT_COUNT,
    CRASH_STATUS = 42,
    WRONG_DEPTH = 7, /* a setting with which a variant gives wrong results */
};

static struct device *cpu;
static struct proxy proxy;
static struct engine *engine;
static const struct variant *crashing;
static int planned_depth, notices;

static bool fits(const struct variant *variant, const void *problem, const int *knobs, struct error *why) {
    (void)knobs;
    int k = ((const struct gemm_problem *)problem)->k;
    return !variant->detail || k == 3 || fail(why, KILN_BAD_VARIANT, "K is %d, not 3", k);
}

static bool plan_on_cpu(const struct variant *variant, struct device *device, const void *given,
                        const int *knobs, struct plan *plan, struct error *error) {
    (void)device;
    if (variant == crashing)
        _exit(CRASH_STATUS);
    planned_depth = knobs[0];
    struct gemm_problem problem = *(const struct gemm_problem *)given;
    problem.alpha *= knobs[0] == WRONG_DEPTH ? 1.02F : 1;
    for (size_t i = 0; i < cpu->variant_count; i++) {
        struct knob_values fallbacks = variant_fallbacks(cpu->variants[i]);
        if (cpu->variants[i]->fits(cpu->variants[i], &problem, fallbacks.values, error))
            return cpu->variants[i]->plan(cpu->variants[i], cpu, &problem, fallbacks.values, plan, error);
    }
    return false;
}

#define VARIANT(name, needs)                                                                                 \
    &(const struct variant) {                                                                                \
        name, &gemm_family, .knobs = {{"depth", 1, 1, 8}}, .detail = (needs), .fits = fits,                  \
                            .plan = plan_on_cpu                                                              \
    }

static const struct variant *const VARIANTS[VARIANT_COUNT] = {
    VARIANT("tuned", NULL), VARIANT("broken", NULL), VARIANT("plain", NULL), VARIANT("picky", "K = 3")};

static const char TABLE[] = "{\"format\": 1, \"arch\": \"any\", \"rows\": ["
                            "{\"kernel\": \"gemm\", \"when\": {\"m\": [1, 1]}, \"variant\": \"broken\", "
                            "\"launch\": {\"depth\": 7}, \"source\": \"derived\"},"
                            "{\"kernel\": \"gemm\", \"when\": {\"m\": [1, 4]}, \"variant\": \"tuned\", "
                            "\"launch\": {\"depth\": 4}, \"source\": \"derived\"},"
                            "{\"kernel\": \"gemm\", \"when\": {\"dtype\": [\"f16\"]}, \"variant\": "
                            "\"plain\", \"source\": \"derived\"}]}";

static void count_notice(const char *message) {
    notices += strstr(message, "disabled variant") != NULL;
}

static void start(const char *trial_path) {
    struct error error = {0};
    struct engine_options options = {.trial_path = trial_path, .notice = count_notice};
    bool ok = cpu_device_open(&(struct device_options){.cpu_threads = 1}, &cpu, &error) &&
              proxy_open_engine(&proxy, cpu, VARIANTS, VARIANT_COUNT, TABLE, options, &engine, &error);
    ck_assert_msg(ok, "%s", error.message);
}

static void stop(void) {
    engine_close(engine);
    cpu->ops->close(cpu);
}

/* The variant that serves, or NULL. */
static const struct variant *serve(const char *words, struct error *error) {
    struct call call;
    struct plan plan = {0};
    ck_assert(checked_call(words, &call, error));
    bool ok = engine_plan(engine, &call, &plan, error);
    ck_assert_int_eq(plan.launch_count > 0, ok);
    const struct variant *variant = plan.variant;
    plan_clear(&plan);
    return variant;
}

#define ROWS(m) "gemm a=f16[" #m ",8] b=f16[8,8] "

START_TEST(variants_are_verified_before_their_first_use) {
    start(NULL);
    struct error error;
    const char *reason;
    for (size_t i = 0; i < VARIANT_COUNT; i++)
        ck_assert_int_eq(engine_variant_state(engine, i, &reason),
                         i == PLAIN ? VARIANT_VERIFIED : VARIANT_UNTRIED);
    ck_assert_ptr_eq(serve(ROWS(1), &error), VARIANTS[TUNED]);
    ck_assert_int_eq(engine_variant_state(engine, TUNED, &reason), VARIANT_VERIFIED);
    ck_assert_int_eq(engine_variant_state(engine, BROKEN, &reason), VARIANT_DISABLED);
    ck_assert_ptr_nonnull(strstr(reason, "checking broken depth=7"));
    ck_assert_int_eq(notices, 1);
    ck_assert_int_eq(engine_verify(engine, PICKY), VARIANT_DISABLED);
    engine_variant_state(engine, PICKY, &reason);
    ck_assert_ptr_nonnull(strstr(reason, "it fits no probe"));
    stop();
}
END_TEST

static const struct {
    const char *words;
    int variant, depth;
} SERVED[] = {
    {ROWS(2), TUNED, 4},
    {ROWS(5), PLAIN, 1},
    {ROWS(2) "launch.depth=2", TUNED, 2},
    {ROWS(2) "variant=plain", PLAIN, 1},
    {ROWS(2) "variant=tuned", TUNED, 4},
    {ROWS(5) "variant=tuned", TUNED, 1},
    {ROWS(2) "variant=tuned launch.depth=8", TUNED, 8},
};

START_TEST(requests_override_rows_and_rows_override_fallbacks) {
    start(NULL);
    struct error error;
    ck_assert_ptr_eq(serve(SERVED[_i].words, &error), VARIANTS[SERVED[_i].variant]);
    ck_assert_int_eq(planned_depth, SERVED[_i].depth);
    stop();
}
END_TEST

static const struct {
    const char *words;
    kiln_status status;
    const char *message;
} REFUSED[] = {
    {ROWS(2) "variant=best", KILN_BAD_VARIANT, "has tuned, broken, plain, picky"},
    {ROWS(0) "variant=best", KILN_BAD_VARIANT, "gemm: unknown variant \"best\""},
    {ROWS(2) "variant=broken", KILN_BAD_VARIANT, "variant broken is disabled: checking"},
    {ROWS(2) "launch.depth=9", KILN_BAD_PARAMETER, "depth of tuned is 9 but must be from 1 to 8"},
    {ROWS(2) "launch.width=1", KILN_BAD_PARAMETER, "tuned has no launch parameter \"width\"; it has depth"},
    {"gemm a=f32[5,8] b=f32[8,8]", KILN_UNSUPPORTED, "no row"},
};

START_TEST(bad_overrides_are_refused) {
    start(NULL);
    struct error error;
    assert_error(serve(REFUSED[_i].words, &error) != NULL, &error, REFUSED[_i].status, REFUSED[_i].message);
    stop();
}
END_TEST

START_TEST(an_unfit_variant_is_refused) {
    struct error error;
    ck_assert(engine_open(&(struct engine_options){.device = "cpu"}, &engine, &error));
    assert_error(serve(ROWS(65) "variant=stream_generic", &error) != NULL, &error, KILN_BAD_VARIANT,
                 "gemm: variant stream_generic");
    ck_assert_ptr_nonnull(strstr(error.message, "does not fit: M is 65"));
    engine_close(engine);
}
END_TEST

START_TEST(restarts_skip_a_variant_that_crashed) {
    char path[] = "/tmp/kiln-trial-XXXXXX";
    close(mkstemp(path));
    struct error error;
    pid_t child = fork();
    if (child == 0) {
        crashing = VARIANTS[TUNED];
        start(path);
        serve(ROWS(2), &error);
        _exit(EXIT_SUCCESS);
    }
    int status = 0;
    ck_assert(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == CRASH_STATUS);
    for (int restart = 0; restart < 2; restart++) {
        start(path);
        const char *reason;
        ck_assert_int_eq(engine_variant_state(engine, TUNED, &reason), VARIANT_DISABLED);
        ck_assert_ptr_nonnull(strstr(reason, path));
        ck_assert_ptr_eq(serve(ROWS(2), &error), VARIANTS[PLAIN]);
        stop();
    }
    unlink(path);
    start(path);
    ck_assert_ptr_eq(serve(ROWS(2), &error), VARIANTS[TUNED]);
    ck_assert_int_eq(access(path, F_OK), -1);
    stop();
}
END_TEST

/* One row for any gemm, with that depth. */
static bool offer(int depth, struct error *error) {
    char text[256];
    struct table table = {0};
    int size = snprintf(
        text, sizeof text,
        "{\"format\": 1, \"arch\": \"any\", \"rows\": [{\"kernel\": \"gemm\", \"variant\": \"plain\", "
        "\"launch\": {\"depth\": %d}, \"source\": \"derived\"}]}",
        depth);
    bool taken = false,
         ok = table_parse(&table, "new.json", text, (size_t)size, engine_device(engine), NULL, error);
    while (ok && !taken)
        ok = engine_offer_table(engine, &table, &taken, error);
    table_free(&table);
    return ok;
}

START_TEST(a_new_table_is_verified_before_it_serves) {
    start(NULL);
    struct error error;
    assert_error(offer(WRONG_DEPTH, &error), &error, KILN_BAD_FILE,
                 "new.json: row 1: checking plain depth=7");
    ck_assert_ptr_eq(serve(ROWS(9), &error), VARIANTS[PLAIN]);
    ck_assert_int_eq(planned_depth, 1);
    ck_assert_msg(offer(3, &error), "%s", error.message);
    ck_assert_ptr_eq(serve(ROWS(2), &error), VARIANTS[PLAIN]);
    ck_assert_int_eq(planned_depth, 3);
    stop();
}
END_TEST

static const char *const BAD_SPECS[] = {"",        "gpu",     "cuda",    "cuda:",          "cuda:-1",
                                        "cuda:+0", "cuda: 0", "cuda:0x", "hip:4294967296", "cpu:0"};

START_TEST(device_specs_are_read_strictly) {
    struct error skipped, error;
    assert_error(device_open(BAD_SPECS[_i], &(struct device_options){0}, &cpu, &skipped, &error), &error,
                 KILN_INVALID_ARGUMENT, "is not one of auto, cpu, cuda:N and hip:N");
}
END_TEST

void add_engine_tests(TCase *tests) {
    tcase_add_test(tests, variants_are_verified_before_their_first_use);
    tcase_add_loop_test(tests, requests_override_rows_and_rows_override_fallbacks, 0, COUNT(SERVED));
    tcase_add_loop_test(tests, bad_overrides_are_refused, 0, COUNT(REFUSED));
    tcase_add_test(tests, a_new_table_is_verified_before_it_serves);
    tcase_add_test(tests, an_unfit_variant_is_refused);
    tcase_add_test(tests, restarts_skip_a_variant_that_crashed);
    tcase_add_loop_test(tests, device_specs_are_read_strictly, 0, COUNT(BAD_SPECS));
}
