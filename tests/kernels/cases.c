/* Single calls against their references, each worked out once, on all cores, and shared by the contenders. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "tests/kernels/rig.h"

enum {
    PENDING_BYTES = 128 << 20 /* of images; their references are up to eight times that */
};

static bool check_again(struct rig *rig, struct contender *contender, const struct sample *sample,
                        const char *first, struct error *error) {
    char *second = memory_copy(&rig->memory, COPY_SECOND, sample);
    bool ok = rig_run(rig, contender, sample, (struct schedule){0}, second, error) == RUN_DONE &&
              sample_check_same(sample, second, first, error);
    if (!ok)
        error_prefix(error, "on a second run");
    return ok;
}

static bool check_report(const struct sample *sample, enum run_outcome outcome, const char *result,
                         struct error *error) {
    if (outcome == RUN_DONE)
        return fail(error, KILN_DEVICE_ERROR, "it did not report that %s", sample->bad_index);
    if (error->status == KILN_BAD_INDEX && strcmp(error->message, sample->bad_index) == 0)
        return sample_check_same(sample, result, sample->image, error);
    error_prefix(error, "instead of \"%s\"", sample->bad_index);
    return false;
}

/* The report must also come through a yield. */
static void check_bad_index(struct rig *rig, struct contender *contender, const struct sample *sample,
                            char *result) {
    static const enum pacing PACINGS[] = {BACK_TO_BACK, YIELD_FIRST};
    for (size_t i = 0; i < sizeof PACINGS / sizeof *PACINGS; i++) {
        struct error error;
        enum run_outcome outcome =
            rig_run(rig, contender, sample, (struct schedule){.pacing = PACINGS[i]}, result, &error);
        if (outcome != RUN_UNFIT)
            rig_record(rig, contender, sample, check_report(sample, outcome, result, &error), &error);
    }
}

void rig_check_case(struct rig *rig, const struct sample *sample) {
    char *result = memory_copy(&rig->memory, COPY_FIRST, sample);
    for (struct contender *each = rig->contenders; each < rig->contenders + rig->contender_count; each++) {
        if (*sample->bad_index) {
            check_bad_index(rig, each, sample, result);
            continue;
        }
        struct error error;
        enum run_outcome outcome = rig_run(rig, each, sample, (struct schedule){0}, result, &error);
        if (outcome == RUN_UNFIT)
            continue;
        bool ok = outcome == RUN_DONE &&
                  memory_judge(&rig->memory, sample, result, sample_check_values, &error) &&
                  (!sample->run_twice || check_again(rig, each, sample, result, &error));
        rig_record(rig, each, sample, ok, &error);
    }
}

struct preparation {
    struct rig *rig;
    atomic_int next;
};

static void *prepare(void *argument) {
    struct preparation *work = argument;
    for (int i = work->next++; i < work->rig->pending_count; i = work->next++) {
        sample_fill(work->rig->pending[i]);
        sample_reference(work->rig->pending[i]);
    }
    return NULL;
}

void rig_finish_cases(struct rig *rig) {
    cpu_set_t cpus;
    int wanted = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) - 1 : 0, started = 0;
    struct preparation work = {.rig = rig};
    pthread_t threads[RIG_MAX_PENDING];
    while (started < wanted && started < rig->pending_count &&
           pthread_create(&threads[started], NULL, prepare, &work) == 0)
        started++;
    prepare(&work);
    while (started)
        pthread_join(threads[--started], NULL);
    for (int i = 0; i < rig->pending_count; i++) {
        rig_check_case(rig, rig->pending[i]);
        sample_destroy(rig->pending[i]);
    }
    rig->pending_count = 0;
}

void rig_add_case(struct rig *rig, struct sample *sample) {
    rig->pending[rig->pending_count++] = sample;
    size_t bytes = 0;
    for (int i = 0; i < rig->pending_count; i++)
        bytes += rig->pending[i]->size;
    if (rig->pending_count == RIG_MAX_PENDING || bytes > PENDING_BYTES)
        rig_finish_cases(rig);
}
