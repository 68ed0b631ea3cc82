/* Ops of several steps: which step a variant or a launch parameter reaches. */
#include "kernels/table/engine.h"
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
    {MLA "variant=packed_generic", KILN_BAD_VARIANT, "does not fit: the row count is 2"},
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

void add_step_tests(TCase *tests) {
    tcase_add_test(tests, a_request_reaches_the_steps_that_it_fits);
}
