/* Variants that are wrong on purpose: the harness must catch each, and an engine must not let one serve. They
 * change the problem, then hand it to the real table's choice, so they run on any device. */
#include <stdlib.h>
#include <string.h>

#include "kernels/ops/gemm_problem.h"
#include "kernels/table/select.h"
#include "tests/kernels/gemm_case.h"
#include "tests/kernels/proxy.h"
#include "tests/kernels/suite.h"

enum fault {
    DROPS_LAST_TERM,
    GIVES_ZEROS,
    SKIPS_LAST_COLUMN,
    SOUND,
    READS_PAST_K,
    WRITES_PAST_N,
    CONFUSES_GELUS,
    WRITES_BEFORE_SCRATCH,
    FAULT_COUNT
};

static const char *const NAMES[FAULT_COUNT] = {"drops_last_term", "gives_zeros",          "skips_last_column",
                                               "sound",           "reads_past_k",         "writes_past_n",
                                               "confuses_gelus",  "writes_before_scratch"};

static const char TABLE[] =
    "{\"format\": 1, \"arch\": \"any\", \"rows\": ["
    "{\"kernel\": \"gemm\", \"variant\": \"drops_last_term\", \"source\": \"derived\"},"
    "{\"kernel\": \"gemm\", \"variant\": \"gives_zeros\", \"source\": \"derived\"},"
    "{\"kernel\": \"gemm\", \"variant\": \"skips_last_column\", \"source\": \"derived\"},"
    "{\"kernel\": \"gemm\", \"variant\": \"sound\", \"source\": \"derived\"}]}";

struct faulty {
    struct variant variant;
    enum fault fault;
    struct engine *real;
};

static bool fits_all(const struct variant *variant, const void *problem, const int *knobs,
                     struct error *why) {
    (void)variant, (void)problem, (void)knobs, (void)why;
    return true;
}

static bool plan_really(struct engine *real, const struct gemm_problem *problem, struct plan *plan,
                        struct error *error) {
    struct device *device = engine_device(real);
    bool *disabled = must_allocate(device->variant_count * sizeof *disabled);
    for (size_t i = 0; i < device->variant_count; i++)
        disabled[i] = engine_variant_state(real, i, NULL) == VARIANT_DISABLED;
    const struct table_row *row = select_row(engine_table(real), &gemm_family, problem, disabled);
    free(disabled);
    if (!row)
        return fail(error, KILN_UNSUPPORTED, "the real table has no kernel for this");
    return row->variant->plan(row->variant, device, problem, row->knobs.values, plan, error);
}

static bool plan_faulty(const struct variant *variant, struct device *device, const void *given,
                        const int *knobs, struct plan *plan, struct error *error) {
    (void)device, (void)knobs;
    const struct faulty *faulty = (const struct faulty *)variant;
    struct gemm_problem problem = *(const struct gemm_problem *)given;
    problem.k += (faulty->fault == READS_PAST_K) - (faulty->fault == DROPS_LAST_TERM);
    problem.n += (faulty->fault == WRITES_PAST_N) - (faulty->fault == SKIPS_LAST_COLUMN);
    problem.alpha = faulty->fault == GIVES_ZEROS ? 0 : problem.alpha;
    problem.act = faulty->fault == CONFUSES_GELUS ? ACT_GELU_TANH : problem.act;

    if (!plan_really(faulty->real, &problem, plan, error))
        return false;
    problem.m = problem.n = 1;
    problem.out.address = plan->scratch - sizeof(float);
    return faulty->fault != WRITES_BEFORE_SCRATCH || plan_really(faulty->real, &problem, plan, error);
}

static void check_start_up(struct rig *rig, const struct engine *engine) {
    for (size_t fault = 0; fault <= SOUND; fault++) {
        const char *reason;
        enum variant_state state = engine_variant_state(engine, fault, &reason);
        bool ok = fault == SOUND ? state == VARIANT_VERIFIED
                                 : state == VARIANT_DISABLED && strstr(reason, "elements are wrong") != NULL;
        struct error error;
        error_set(&error, KILN_DEVICE_ERROR, "self-test: start-up misjudged %s: %s", NAMES[fault],
                  reason ? reason : "");
        rig_record(rig, rig->table, NULL, ok, &error);
    }
}

/* The inner table passes only if the sound row serves in place of those above it. */
static void check_catches(struct rig *rig, struct engine *engine) {
    struct rig *inner = rig_create(engine, &(struct rig_options){.silent = true});
    for (int i = 0; i < COUNT(GEMM_DTYPES); i++) {
        struct gemm_case spec = {GEMM_DTYPES[i],       "nt", 5 + 40 * i, 37, 67, .act = "gelu",
                                 .out_dtype = KILN_F32};
        rig_add_case(inner, gemm_sample("self-test", 1, &spec));
    }
    rig_finish_cases(inner);
    for (int i = 0; i < inner->contender_count; i++) {
        const struct contender *each = &inner->contenders[i];
        bool sound = i == SOUND || each == inner->table;
        struct error error;
        error_set(&error, KILN_DEVICE_ERROR, "self-test: %s passed %d cases and failed %d", each->label.text,
                  each->passed, each->failed);
        rig_record(rig, rig->table, NULL, (sound ? each->passed : each->failed) == COUNT(GEMM_DTYPES),
                   &error);
    }
    rig_destroy(inner);
}

void check_harness_itself(struct rig *rig) {
    struct faulty faulty[FAULT_COUNT];
    const struct variant *variants[FAULT_COUNT];
    for (enum fault fault = 0; fault < FAULT_COUNT; fault++) {
        faulty[fault] = (struct faulty){
            {.name = NAMES[fault], .family = &gemm_family, .fits = fits_all, .plan = plan_faulty},
            fault,
            rig->engine};
        variants[fault] = &faulty[fault].variant;
    }
    struct proxy proxy;
    struct engine *engine;
    struct error error;
    must(proxy_open_engine(&proxy, rig->device, variants, FAULT_COUNT, TABLE, (struct engine_options){0},
                           &engine, &error),
         &error);
    check_start_up(rig, engine);
    check_catches(rig, engine);
    engine_close(engine);
}
