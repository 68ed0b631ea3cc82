/* Ops of several steps: which step a variant or a launch parameter reaches, and who is blamed for a wrong
 * one. */
#include "kernels/ops/family.h"
#include "tests/kernels/proxy.h"
#include "tests/unit/support.h"

/* A product, attention, and a product, both of 8 rows or fewer. */
#define MLA "mla_decode q=f16[1,1,2,16] c=f16[1,9,32] w_uk=f16[32,32] w_uv=f16[32,32] "

static const struct {
    const char *words;
    kiln_status status;
    const char *answer; /* the plan's variant, or part of the message */
} REQUESTS[] = {
    {MLA, KILN_OK, "flash_generic"},
    {MLA "launch.rows=16", KILN_OK, "flash_generic"},
    {MLA "variant=flash_generic", KILN_OK, "flash_generic"},
    {MLA "variant=stream_generic launch.nc=32", KILN_OK, "stream_generic"},
    {MLA "launch.nc=32", KILN_BAD_PARAMETER, "flash_generic has no launch parameter"},
    {MLA "variant=packed_generic", KILN_BAD_VARIANT, "does not fit: the row count is"},
    {MLA "variant=delta_generic", KILN_BAD_VARIANT, "variant delta_generic is not a"},
};

START_TEST(a_request_reaches_the_steps_that_it_fits) {
    struct engine_options options = {.device = "cpu",
                                     .device_options = {.cpu_threads = 1, .cpu_isa = "generic"}};
    struct engine *engine = NULL;
    struct error error;
    ck_assert_msg(engine_open(&options, &engine, &error), "%s", error.message);
    for (int i = 0; i < COUNT(REQUESTS); i++) {
        struct call call;
        struct plan plan = {0};
        ck_assert_msg(checked_call(REQUESTS[i].words, &call, &error), "%s", error.message);
        bool ok = engine_plan(engine, &call, &plan, &error);
        if (REQUESTS[i].status != KILN_OK) {
            assert_error(ok, &error, REQUESTS[i].status, REQUESTS[i].answer);
            ck_assert_uint_eq(plan.launch_count, 0);
            continue;
        }
        ck_assert_msg(ok, "%s", error.message);
        ck_assert_str_eq(plan.variant->name, REQUESTS[i].answer);
        ck_assert_uint_ge(plan.launch_count, 3);
        plan_clear(&plan);
    }
    engine_close(engine);
}
END_TEST

static struct device *cpu;

static bool fits_on_cpu(const struct variant *variant, const void *problem, const int *knobs,
                        struct error *why) {
    const struct variant *real = variant->detail;
    return real->fits(real, problem, knobs, why);
}

static bool plan_on_cpu(const struct variant *variant, struct device *device, const void *problem,
                        const int *knobs, struct plan *plan, struct error *error) {
    (void)device;
    const struct variant *real = variant->detail;
    return real->plan(real, cpu, problem, knobs, plan, error);
}

static bool plan_nothing(const struct variant *variant, struct device *device, const void *problem,
                         const int *knobs, struct plan *plan, struct error *error) {
    struct plan discarded = {.scratch = plan->scratch};
    bool ok = plan_on_cpu(variant, device, problem, knobs, &discarded, error);
    plan_clear(&discarded);
    return ok;
}

/* The probes of routing have a product among their steps, and the table's first choice for it is wrong. */
START_TEST(a_wrong_helper_is_not_held_against_a_variant) {
    static const char TABLE[] =
        "{\"format\": 1, \"arch\": \"any\", \"rows\": ["
        "{\"kernel\": \"routing\", \"variant\": \"routing_generic\", \"source\": \"derived\"},"
        "{\"kernel\": \"quant_gemm\", \"variant\": \"idle\", \"source\": \"derived\"},"
        "{\"kernel\": \"quant_gemm\", \"variant\": \"quant_generic\", \"source\": \"derived\"},"
        "{\"kernel\": \"elementwise\", \"variant\": \"elementwise_generic\", \"source\": \"derived\"},"
        "{\"kernel\": \"convert\", \"variant\": \"convert_generic\", \"source\": \"derived\"}]}";
    static const char *const NAMES[] = {"quant_generic", "quant_generic", "routing_generic",
                                        "convert_generic", "elementwise_generic"};
    struct variant variants[COUNT(NAMES)];
    const struct variant *list[COUNT(NAMES)];
    struct error error;
    ck_assert(cpu_device_open(&(struct device_options){.cpu_threads = 1}, &cpu, &error));
    for (int i = 0; i < COUNT(NAMES); i++) {
        const struct variant *real = cpu->variants[variant_find(cpu, NAMES[i])];
        variants[i] = *real;
        variants[i].name = i ? real->name : "idle";
        variants[i].detail = real;
        variants[i].fits = fits_on_cpu;
        variants[i].plan = i ? plan_on_cpu : plan_nothing;
        list[i] = &variants[i];
    }
    struct proxy proxy;
    struct engine *engine = NULL;
    ck_assert_msg(proxy_open_engine(&proxy, cpu, list, COUNT(NAMES), TABLE, (struct engine_options){0},
                                    &engine, &error),
                  "%s", error.message);
    for (size_t i = 0; i < COUNT(NAMES); i++) {
        const char *reason = NULL;
        enum variant_state state = engine_variant_state(engine, i, &reason);
        ck_assert_msg(state == (i ? VARIANT_VERIFIED : VARIANT_DISABLED), "%s: %s", variants[i].name,
                      reason ? reason : "it is enabled");
    }
    engine_close(engine);
    cpu->ops->close(cpu);
}
END_TEST

void add_step_tests(TCase *tests) {
    tcase_add_test(tests, a_request_reaches_the_steps_that_it_fits);
    tcase_add_test(tests, a_wrong_helper_is_not_held_against_a_variant);
}
