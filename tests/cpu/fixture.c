#include "tests/cpu/fixture.h"

#include <stdlib.h>
#include <string.h>

#include "tests/kernels/rig.h"

const char *const ISA_NAMES[ISA_COUNT] = {"generic", "avx2", "avx512"};

struct device *open_cpu(int isa, int threads) {
    struct device_options options = {.cpu_threads = threads, .cpu_isa = ISA_NAMES[isa]};
    struct device *device = NULL;
    struct error error = {0};
    ck_assert_msg(cpu_device_open(&options, &device, &error), "%s", error.message);
    return device;
}

struct rig *open_rig(int isa, int threads) {
    struct engine *engine = NULL;
    struct error error = {0};
    ck_assert_msg(engine_adopt(open_cpu(isa, threads), &(struct engine_options){0}, &engine, &error), "%s",
                  error.message);
    return rig_create(engine, &(struct rig_options){.time_limit = 200});
}

void close_rig(struct rig *rig) {
    struct engine *engine = rig->engine;
    rig_destroy(rig);
    engine_close(engine);
}

struct queue *open_queue(struct device *device) {
    struct queue *queue = NULL;
    struct error error = {0};
    ck_assert_msg(device->ops->create_queue(device, &queue, &error), "%s", error.message);
    return queue;
}

struct queue_progress wait_for(struct queue *queue, uint64_t ticket) {
    struct queue_progress progress = {0};
    struct error error = {0};
    bool ok = queue->ops->flush(queue, &error);
    while (ok && progress.finished < ticket && !progress.stopped)
        ok = queue->ops->poll(queue, &progress, &error);
    ck_assert_msg(ok, "%s", error.message);
    return progress;
}

static int run_launch(struct queue *queue, const struct launch *launch, bool yielding) {
    int64_t cursors[DEVICE_CURSORS_SIZE / sizeof(int64_t)];
    struct error error;
    for (int stops = 0;; stops++) {
        uint64_t ticket = 0;
        ck_assert(!yielding || queue->ops->request_yield(queue, &error));
        ck_assert(queue->ops->launch(queue, launch, (uintptr_t)cursors, stops > 0, &ticket, &error));
        if (!wait_for(queue, ticket).stopped)
            return stops;
        ck_assert(queue->ops->reopen(queue, &error));
    }
}

int run_gemm(struct device *device, const char *kind, const int *knobs, const struct gemm_problem *problem,
             bool yielding) {
    const struct variant *const *found = device->variants;
    while (strncmp((*found)->name, kind, strlen(kind)) != 0)
        found++;
    const struct variant *variant = *found;
    int defaults[VARIANT_MAX_KNOBS];
    for (int i = 0; i < VARIANT_MAX_KNOBS; i++)
        defaults[i] = variant->knobs[i].fallback;
    knobs = knobs ? knobs : defaults;

    struct plan plan = {0};
    struct error error = {0};
    ck_assert_msg(variant->fits(variant, problem, knobs, &error), "%s", error.message);
    ck_assert(variant->plan(variant, device, problem, knobs, &plan, &error));
    size_t size = plan.scratch_size + DEVICE_ALIGNMENT;
    void *scratch = aligned_alloc(DEVICE_ALIGNMENT, size);
    ck_assert_ptr_nonnull(scratch);
    memset(scratch, 0xff, size);
    plan_clear(&plan);
    plan.scratch = (uintptr_t)scratch;
    ck_assert(variant->plan(variant, device, problem, knobs, &plan, &error));

    struct queue *queue = open_queue(device);
    int stops = 0;
    for (size_t i = 0; i < plan.launch_count; i++)
        stops += run_launch(queue, plan.launches[i], yielding);
    queue->ops->destroy(queue);
    plan_clear(&plan);
    free(scratch);
    return stops;
}
