#include "tests/kernels/rig.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/core/host_step.h"
#include "kernels/table/forced.h"

enum {
    DEFAULT_TIME_LIMIT = 30,
    FEWEST_STOPS = 6,           /* of one launch, before it is left to run to its end */
    TILES_WHILE_STOPPING = 128, /* a device with few units stops more, to get past the tiles that only pack */
};

/* The plans of a sample's calls, which share their scratch as a tenant's jobs may. */
struct run {
    struct plan plans[SAMPLE_MAX_CALLS];
    uint64_t scratch_size;
    struct launch **launches;
    size_t launch_count, per_pass;
    struct graph *graph; /* of one pass */
};

struct rig *rig_create(struct engine *engine, const struct rig_options *options) {
    struct rig *rig = must_allocate(sizeof *rig);
    *rig = (struct rig){.options = *options, .engine = engine, .device = engine_device(engine)};
    struct error error;
    must(rig->device->ops->create_queue(rig->device, &rig->queue, &error), &error);
    if (!options->time_limit)
        rig->options.time_limit = DEFAULT_TIME_LIMIT;
    memory_open(&rig->memory, rig->device);
    rig_add_contenders(rig);
    return rig;
}

void rig_destroy(struct rig *rig) {
    rig->queue->ops->destroy(rig->queue);
    memory_close(&rig->memory);
    free(rig->contenders);
    free(rig);
}

static void clear_run(struct run *run) {
    if (run->graph)
        run->graph->destroy(run->graph);
    for (int i = 0; i < SAMPLE_MAX_CALLS; i++)
        plan_clear(&run->plans[i]);
    free((void *)run->launches);
    *run = (struct run){0};
}

static enum run_outcome plan_calls(struct rig *rig, const struct contender *contender,
                                   const struct sample *sample, struct run *run, struct error *error) {
    for (int i = 0; i < sample->call_count; i++) {
        struct call call = sample_call_at(sample, i, rig->memory.image.address);
        struct plan *plan = &run->plans[i];
        plan->scratch = memory_scratch(&rig->memory);
        plan->takes_host_step = i == 0;
        bool planned = contender->variant &&
                       forced_plan_helped(rig->device, (struct helpers){.table = engine_table(rig->engine)},
                                          contender->variant, &contender->knobs, &call, plan, error);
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

    for (int i = 0; i < SAMPLE_MAX_CALLS; i++)
        run->per_pass += run->plans[i].launch_count;
    run->launches = must_allocate(run->per_pass * (size_t)(repeats + 1) * sizeof(struct launch *));
    for (int pass = 0; pass <= repeats; pass++)
        for (int i = 0; i < SAMPLE_MAX_CALLS; i++)
            for (size_t j = 0; j < run->plans[i].launch_count; j++)
                run->launches[run->launch_count++] = run->plans[i].launches[j];
}

/* Where a run stands between rounds. */
struct position {
    size_t next; /* the first launch that has not finished */
    int stops;   /* of that launch */
};

/* Queues as many passes as the queue takes as graphs, and returns the first launch that is left. A first
 * replay only makes the graph. */
static size_t replay_passes(struct rig *rig, struct run *run, uint64_t *ticket) {
    size_t next = 0;
    for (int declined = 0; declined < 2 && next < run->launch_count;) {
        if (rig->queue->ops->replay(rig->queue, run->launches, run->per_pass, memory_cursors(&rig->memory),
                                    &run->graph, ticket))
            next += run->per_pass;
        else
            declined++;
    }
    return next;
}

static bool calls_blas(const struct run *run) {
    for (int i = 0; i < SAMPLE_MAX_CALLS; i++)
        if (run->plans[i].variant && run->plans[i].variant->needs_blas)
            return true;
    return false;
}

/* Queues launches from `at` up to `end`, and waits until they finish or stop. Fails if the device does. */
static bool run_round(struct rig *rig, struct run *run, struct position *at, size_t end, enum pacing pacing,
                      struct error *error) {
    struct queue *queue = rig->queue;
    struct queue_progress progress;
    uint64_t ticket = 0;
    if ((pacing == YIELD_FIRST || pacing == REPLAYED_YIELD) && !queue->ops->request_yield(queue, error))
        return false;
    size_t first = at->next;
    if (pacing >= REPLAYED && first == 0 && !at->stops && !(first = replay_passes(rig, run, &ticket)) &&
        !calls_blas(run))
        return fail(error, KILN_DEVICE_ERROR, "the queue took no graph");
    for (size_t i = first; i < end; i++)
        if (!queue->ops->launch(queue, run->launches[i], memory_cursors(&rig->memory),
                                i == at->next && at->stops, &ticket, error))
            return false;
    if (pacing == YIELD_LATE &&
        !(queue->ops->flush(queue, error) && queue->ops->poll(queue, &progress, error) &&
          queue->ops->request_yield(queue, error)))
        return false;
    if (!queue_wait(queue, ticket, rig->options.time_limit, &progress, error))
        return false;
    if (progress.stopped && progress.fault.operand != INDEX_NONE) {
        if (queue->ops->reopen(queue, error))
            index_fault_explain(&progress.fault, error);
        return false;
    }
    bool yielding = pacing == YIELD_FIRST || pacing == YIELD_LATE || pacing == REPLAYED_YIELD;
    if (progress.stopped &&
        (!yielding || progress.finished >= ticket || ticket - progress.finished > end - at->next))
        return fail(error, KILN_DEVICE_ERROR,
                    "the queue reports a stop after ticket %llu of %llu, which cannot be",
                    (unsigned long long)progress.finished, (unsigned long long)ticket);
    size_t next = progress.stopped ? end - (size_t)(ticket - progress.finished) : end;
    *at = (struct position){next, (next == at->next ? at->stops : 0) + progress.stopped};
    return !yielding || queue->ops->reopen(queue, error);
}

static bool run_host_step(struct device *device, const struct host_step *step, struct error *error) {
    char *memory;
    bool ok = host_step_fetch(step, device, &memory, error) && host_step_compute(step, memory, error) &&
              host_step_deliver(step, device, memory, error);
    free(memory);
    return ok;
}

static bool execute(struct rig *rig, struct contender *contender, struct run *run, enum pacing pacing,
                    struct error *error) {
    int most_stops = FEWEST_STOPS + TILES_WHILE_STOPPING / rig->device->info.units;
    const struct host_step *step = run->plans[0].host_step;
    for (struct position at = {0}; at.next < run->launch_count;) {
        bool alone = pacing == ONE_BY_ONE || at.stops == most_stops;
        size_t end = step && at.next < step->launch ? step->launch : run->launch_count;
        if (!run_round(rig, run, &at, alone ? at.next + 1 : end, alone ? ONE_BY_ONE : pacing, error) ||
            (step && at.next == step->launch && !at.stops && !run_host_step(rig->device, step, error)))
            return false;
        contender->stops += at.stops > 0;
    }
    return true;
}

static bool carry_out(struct rig *rig, struct contender *contender, const struct sample *sample,
                      struct run *run, enum pacing pacing, char *result, struct error *error) {
    struct device *device = rig->device;
    if (rig->options.verbose) {
        printf("running %s: %s\n", contender->label.text, sample->title);
        sample_print(sample);
    }
    bool ran = memory_upload(&rig->memory, sample, run->scratch_size, error) &&
               execute(rig, contender, run, pacing, error);
    bool reported = !ran && error->status == KILN_BAD_INDEX;
    /* After a refused launch, a new queue is free of what was left in the old one. */
    struct error loss = {KILN_TIMEOUT, "the device hangs"};
    bool alive = ran || error->status != KILN_TIMEOUT;
    if (!ran && !reported && alive) {
        rig->queue->ops->destroy(rig->queue);
        alive = device->ops->create_queue(device, &rig->queue, &loss);
    }
    if (!alive || !memory_download(&rig->memory, sample, result, &loss)) {
        rig_record(rig, contender, sample, false, ran ? &loss : error);
        rig_report(rig);
        must(false, &loss);
    }
    return (ran || reported) && memory_check_guards(&rig->memory, run->scratch_size, error) && ran;
}

static bool has_too_many_rows(const struct rig *rig, const struct sample *sample) {
    if (op_operand_index(sample->calls[0].op, "out") < 0)
        return false;
    struct tensor out = sample_operand(sample, "out", sample->image);
    return rig->options.most_rows && out.rank > 1 &&
           tensor_elements(&out) > rig->options.most_rows * out.shape[out.rank - 1];
}

enum run_outcome rig_run(struct rig *rig, struct contender *contender, const struct sample *sample,
                         struct schedule schedule, char *result, struct error *error) {
    if (contender->variant && sample->family && contender->variant->family != sample->family)
        return RUN_UNFIT;
    struct run run = {0};
    memory_make_room(&rig->memory, sample, 0);
    enum run_outcome outcome = plan_calls(rig, contender, sample, &run, error);
    if (outcome == RUN_DONE && contender->variant && has_too_many_rows(rig, sample)) {
        rig->runs_left_out++;
        outcome = RUN_UNFIT;
    }
    if (outcome == RUN_DONE && memory_make_room(&rig->memory, sample, run.scratch_size)) {
        clear_run(&run);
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
