#include "tests/kernels/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/random.h"
#include "kernels/table/forced.h"

enum {
    GARBAGE_SIZE = 4 << 20,
    TIME_LIMIT_SECONDS = 300,
    MOST_STOPS_PER_LAUNCH = 64, /* then it runs to its end, which bounds the time that tiny tiles take */
};

/* The plans of a sample's calls, which share their scratch as a tenant's jobs may. */
struct run {
    struct plan plans[SAMPLE_MAX_CALLS];
    uint64_t scratch_size;
    const struct launch **launches;
    size_t launch_count;
};

static void release(struct rig *rig, struct block *block) {
    if (block->size)
        rig->device->ops->release(rig->device, block->address, block->size);
}

static void ensure_room(struct rig *rig, struct block *block, uint64_t size) {
    if (size <= block->size)
        return;
    struct error error;
    release(rig, block);
    block->size = size + size / 2;
    must(rig->device->ops->reserve(rig->device, block->size, &block->address, &error), &error);
}

struct rig *rig_create(struct engine *engine, const struct rig_options *options) {
    struct rig *rig = must_allocate(sizeof *rig);
    *rig = (struct rig){.options = *options, .engine = engine, .device = engine_device(engine)};
    struct error error;
    must(rig->device->ops->create_queue(rig->device, &rig->queue, &error), &error);
    ensure_room(rig, &rig->cursors, DEVICE_CURSORS_SIZE + 2 * GUARD_SIZE);
    ensure_room(rig, &rig->scratch, GARBAGE_SIZE);
    /* NaN as a float of any width, and a different large number in each counter. */
    rig->garbage = must_allocate(GARBAGE_SIZE);
    for (uint64_t offset = 0, random_state = 1; offset < GARBAGE_SIZE; offset += sizeof(uint64_t)) {
        uint64_t word = random_bits(&random_state) | UINT64_C(0x7fc07fc07fc07fc0);
        memcpy(rig->garbage + offset, &word, sizeof word);
    }
    rig_add_contenders(rig);
    return rig;
}

void rig_destroy(struct rig *rig) {
    rig->queue->ops->destroy(rig->queue);
    release(rig, &rig->image);
    release(rig, &rig->scratch);
    release(rig, &rig->cursors);
    free(rig->garbage);
    free(rig->contenders);
    free(rig);
}

static void clear_run(struct run *run) {
    for (int i = 0; i < SAMPLE_MAX_CALLS; i++)
        plan_clear(&run->plans[i]);
    free((void *)run->launches);
    *run = (struct run){0};
}

static enum run_outcome plan_calls(struct rig *rig, const struct contender *contender,
                                   const struct sample *sample, struct run *run, struct error *error) {
    for (int i = 0; i < sample->call_count; i++) {
        struct call call = sample_call_at(sample, i, rig->image.address);
        struct plan *plan = &run->plans[i];
        plan->scratch = rig->scratch.address + GUARD_SIZE;
        bool planned = contender->variant &&
                       forced_plan(rig->device, contender->variant, &contender->knobs, &call, plan, error);
        if (contender->variant && !planned && error->status != KILN_BAD_VARIANT)
            return RUN_FAILED;
        if (contender->variant && i == 0 && !plan->variant)
            return RUN_UNFIT;
        if (!planned && !engine_plan(rig->engine, &call, plan, error))
            return RUN_FAILED;
        run->scratch_size = plan->scratch_size > run->scratch_size ? plan->scratch_size : run->scratch_size;
    }
    return RUN_DONE;
}

static void list_launches(struct run *run, int repeats) {
    size_t per_pass = 0;
    for (int i = 0; i < SAMPLE_MAX_CALLS; i++)
        per_pass += run->plans[i].launch_count;
    run->launches = must_allocate(per_pass * (size_t)(repeats + 1) * sizeof(struct launch *));
    for (int pass = 0; pass <= repeats; pass++)
        for (int i = 0; i < SAMPLE_MAX_CALLS; i++)
            for (size_t j = 0; j < run->plans[i].launch_count; j++)
                run->launches[run->launch_count++] = run->plans[i].launches[j];
}

/* Fills `size` bytes, and a guard on each side of them. */
static bool write_garbage(struct rig *rig, const struct block *block, uint64_t size, struct error *error) {
    uint64_t total = size + 2 * (uint64_t)GUARD_SIZE;
    for (uint64_t done = 0; done < total; done += GARBAGE_SIZE)
        if (!rig->device->ops->write(rig->device, block->address + done, rig->garbage,
                                     total - done < GARBAGE_SIZE ? total - done : GARBAGE_SIZE, error))
            return false;
    return true;
}

static bool check_guards(struct rig *rig, const struct block *block, uint64_t size, const char *name,
                         struct error *error) {
    unsigned char guard[GUARD_SIZE];
    for (int after = 0; after < 2; after++) {
        uint64_t offset = after ? GUARD_SIZE + size : 0;
        must(rig->device->ops->read(rig->device, block->address + offset, guard, sizeof guard, error), error);
        for (size_t i = 0; i < sizeof guard; i++)
            if (guard[i] != (unsigned char)rig->garbage[(offset + i) % GARBAGE_SIZE])
                return fail(error, KILN_DEVICE_ERROR,
                            "byte %zu of the guard %s the %llu bytes of %s was written", i,
                            after ? "after" : "before", (unsigned long long)size, name);
    }
    return true;
}

/* Where a run stands between rounds. */
struct position {
    size_t next; /* the first launch that has not finished */
    int stops;   /* of that launch */
};

/* Queues launches from `at` up to `end`, and waits until they finish or stop. Fails if the device does. */
static bool run_round(struct rig *rig, const struct run *run, struct position *at, size_t end,
                      enum pacing pacing, struct error *error) {
    struct queue *queue = rig->queue;
    struct queue_progress progress;
    uint64_t ticket = 0;
    if (pacing == YIELD_FIRST && !queue->ops->request_yield(queue, error))
        return false;
    for (size_t i = at->next; i < end; i++)
        if (!queue->ops->launch(queue, run->launches[i], rig->cursors.address + GUARD_SIZE,
                                i == at->next && at->stops, &ticket, error))
            return false;
    if (pacing == YIELD_LATE &&
        !(queue->ops->flush(queue, error) && queue->ops->poll(queue, &progress, error) &&
          queue->ops->request_yield(queue, error)))
        return false;
    if (!queue_wait(queue, ticket, TIME_LIMIT_SECONDS, &progress, error))
        return false;
    bool yielding = pacing == YIELD_FIRST || pacing == YIELD_LATE;
    if (progress.stopped &&
        (!yielding || progress.finished >= ticket || ticket - progress.finished > end - at->next))
        return fail(error, KILN_DEVICE_ERROR,
                    "the queue reports a stop after ticket %llu of %llu, which cannot be",
                    (unsigned long long)progress.finished, (unsigned long long)ticket);
    size_t next = progress.stopped ? end - (size_t)(ticket - progress.finished) : end;
    *at = (struct position){next, (next == at->next ? at->stops : 0) + progress.stopped};
    return !yielding || queue->ops->reopen(queue, error);
}

static bool execute(struct rig *rig, struct contender *contender, const struct run *run, enum pacing pacing,
                    struct error *error) {
    for (struct position at = {0}; at.next < run->launch_count;) {
        bool alone = pacing == ONE_BY_ONE || at.stops == MOST_STOPS_PER_LAUNCH;
        if (!run_round(rig, run, &at, alone ? at.next + 1 : run->launch_count, alone ? ONE_BY_ONE : pacing,
                       error))
            return false;
        contender->stops += at.stops > 0;
    }
    return true;
}

static bool carry_out(struct rig *rig, struct contender *contender, const struct sample *sample,
                      const struct run *run, enum pacing pacing, char *result, struct error *error) {
    struct device *device = rig->device;
    if (rig->options.verbose) {
        printf("running %s: %s\n", contender->label.text, sample->title);
        sample_print(sample);
    }
    bool ran = device->ops->write(device, rig->image.address, sample->image, sample->size, error) &&
               write_garbage(rig, &rig->scratch, run->scratch_size, error) &&
               write_garbage(rig, &rig->cursors, DEVICE_CURSORS_SIZE, error) &&
               execute(rig, contender, run, pacing, error);
    /* After a refused launch, a new queue is free of what was left in the old one. */
    struct error loss = {KILN_TIMEOUT, "the device hangs"};
    bool alive = ran || error->status != KILN_TIMEOUT;
    if (!ran && alive) {
        rig->queue->ops->destroy(rig->queue);
        alive = device->ops->create_queue(device, &rig->queue, &loss);
    }
    if (!alive || !device->ops->read(device, rig->image.address, result, sample->size, &loss)) {
        rig_record(rig, contender, sample, false, ran ? &loss : error);
        rig_report(rig);
        must(false, &loss);
    }
    return ran && check_guards(rig, &rig->scratch, run->scratch_size, "scratch", error) &&
           check_guards(rig, &rig->cursors, DEVICE_CURSORS_SIZE, "cursors", error);
}

enum run_outcome rig_run(struct rig *rig, struct contender *contender, const struct sample *sample,
                         struct schedule schedule, char *result, struct error *error) {
    struct run run = {0};
    ensure_room(rig, &rig->image, sample->size);
    enum run_outcome outcome = plan_calls(rig, contender, sample, &run, error);
    uint64_t scratch_needed = run.scratch_size + 2 * (uint64_t)GUARD_SIZE;
    if (outcome == RUN_DONE && scratch_needed > rig->scratch.size) {
        clear_run(&run);
        ensure_room(rig, &rig->scratch, scratch_needed);
        outcome = plan_calls(rig, contender, sample, &run, error);
    }
    if (outcome == RUN_DONE) {
        list_launches(&run, schedule.repeats);
        outcome =
            carry_out(rig, contender, sample, &run, schedule.pacing, result, error) ? RUN_DONE : RUN_FAILED;
    }
    clear_run(&run);
    return outcome;
}
