#include "tests/server/simulation.h"

#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "protocol/clock.h"
#include "tests/server/checks.h"

struct simulation *simulation_create(void) {
    struct simulation *simulation = calloc(1, sizeof *simulation);
    ck_assert(simulation);
    scheduler_init(&simulation->scheduler,
                   &(struct scheduler_options){.slice_ns = SIMULATED_SLICE * NS_PER_US,
                                               .merge_wait_ns = 10 * NS_PER_MS,
                                               .floor_percent = 5,
                                               .merge_quorum = 1});
    simulation->random = 1;
    return simulation;
}

static int64_t now_ns(const struct simulation *simulation) {
    return simulation->now * NS_PER_US;
}

void simulation_destroy(struct simulation *simulation) {
    struct scheduler *scheduler = &simulation->scheduler;
    if (simulation->queued)
        scheduler_turn_stopped(scheduler, now_ns(simulation));
    for (int i = 0; i < simulation->client_count; i++)
        scheduler_forget(scheduler, &simulation->clients[i].contender);
    for (int i = 0; i < CLASS_COUNT; i++)
        ck_assert(LIST_EMPTY(&scheduler->shares.classes[i].active));
    for (int i = 0; i < COUNT(scheduler->gatherings.buckets); i++)
        if (!LIST_EMPTY(&scheduler->gatherings.buckets[i]))
            ck_abort_msg("a gathering outlived its contenders");
    free(simulation);
}

struct client *simulation_add(struct simulation *simulation, struct behaviour behaviour) {
    ck_assert_int_lt(simulation->client_count, SIMULATED_CLIENTS);
    struct client *client = &simulation->clients[simulation->client_count++];
    client->does = behaviour;
    client->does.rows = behaviour.rows ? behaviour.rows : 1;
    client->contender.account = behaviour.tenant ? &behaviour.tenant->account : &client->account;
    client->contender.weight = behaviour.weight ? behaviour.weight : 1;
    client->contender.service_class = behaviour.service_class;
    client->contender.owner = client;
    client->submitted_at = simulation->now;
    return client;
}

static uintptr_t key_of(const struct client *client) {
    if (client->leader)
        return 0;
    return client->does.other_key && client->jobs_ever % 2 ? client->does.other_key : client->does.key;
}

static void offer(struct simulation *simulation, struct client *client) {
    bool rides = client->leader && client->leader != client;
    bool has_more = client->issued < client->does.job || (client->does.pipelined && !client->does.key);
    if (simulation->now >= client->submitted_at && has_more && !rides)
        scheduler_offer(&simulation->scheduler, &client->contender, key_of(client), client->does.rows,
                        now_ns(simulation));
    else
        scheduler_withdraw(&client->contender);
}

static struct client *begin_step(struct simulation *simulation, struct client *chosen) {
    struct contender *company[GATHERING_MAX_ROWS];
    int count = gathering_list(&chosen->contender, company), rows = 0;
    for (int i = 0; i < count; i++) {
        struct client *member = company[i]->owner;
        if (rows + member->does.rows > GATHERING_MAX_ROWS)
            continue;
        rows += member->does.rows;
        member->leader = company[0]->owner;
        scheduler_board(&simulation->scheduler, company[0], company[i]);
    }
    simulation->steps++;
    return company[0]->owner;
}

static void take_turn(struct simulation *simulation, struct client *client) {
    if (key_of(client))
        client = begin_step(simulation, client);
    const struct behaviour *does = &client->does;
    int64_t left = does->job - client->issued % does->job;
    int64_t length = does->segment ? smaller(does->segment, left) : left;
    client->issued += length;
    simulation->queue[simulation->queued++] = (struct queued_work){client, length, 0};
    scheduler_turn_queued(&simulation->scheduler, &client->contender,
                          &(struct turn){.is_step = does->segment || does->key, .unfinished = length < left});
}

static void complete(struct simulation *simulation, struct client *client) {
    const struct behaviour *does = &client->does;
    bool late = random_between(&simulation->random, 0, 99) < does->late_percent;
    client->jobs++;
    client->jobs_ever++;
    client->longest_latency = larger(client->longest_latency, simulation->now - client->submitted_at);
    client->submitted_at =
        simulation->now + (late ? 2 * does->job : 0) +
        random_between(&simulation->random, does->least_pause, larger(does->least_pause, does->most_pause));
    client->leader = NULL;
    scheduler_end_step(&simulation->scheduler, &client->contender, now_ns(simulation));
}

static void end_turn(struct simulation *simulation) {
    struct client *client = simulation->queue[0].client;
    scheduler_turn_ended(&simulation->scheduler, now_ns(simulation));
    simulation->queue[0] = simulation->queue[1];
    simulation->yielding &= --simulation->queued > 0;
    if (client->done < client->does.job)
        return;
    client->done = 0;
    client->issued -= client->does.job;
    for (struct contender *member = &client->contender; member; member = member->next_rider)
        complete(simulation, member->owner);
    scheduler_disband(&client->contender);
}

static void stop(struct simulation *simulation) {
    scheduler_turn_stopped(&simulation->scheduler, now_ns(simulation));
    simulation->queue[0].client->yields++;
    simulation->yields++;
    simulation->yielding = false;
    while (simulation->queued) {
        struct client *client = simulation->queue[--simulation->queued].client;
        client->issued = client->done;
    }
}

static void run_device(struct simulation *simulation) {
    struct queued_work *work = &simulation->queue[0];
    simulation->now += SIMULATED_TICK;
    if (simulation->queued == 0) {
        simulation->idle += SIMULATED_TICK;
        return;
    }
    work->done += SIMULATED_TICK;
    work->client->done += SIMULATED_TICK;
    work->client->device_time += SIMULATED_TICK;
    if (work->done >= work->length)
        end_turn(simulation);
    else if (simulation->yielding && !work->client->does.never_yields && work->done % SIMULATED_TILE == 0)
        stop(simulation);
}

void simulation_run(struct simulation *simulation, int64_t length) {
    struct scheduler *scheduler = &simulation->scheduler;
    struct client *const end = simulation->clients + simulation->client_count;
    simulation->idle = simulation->yields = simulation->steps = 0;
    for (struct client *client = simulation->clients; client < end; client++)
        client->jobs = client->device_time = client->longest_latency = client->yields = 0;
    for (int64_t until = simulation->now + length; simulation->now < until; run_device(simulation)) {
        for (struct client *client = simulation->clients; client < end; client++)
            offer(simulation, client);
        scheduler_tick(scheduler, now_ns(simulation));
        simulation->yielding |= scheduler_should_yield(scheduler);
        struct contender *next = simulation->yielding ? NULL : scheduler_next(scheduler);
        if (next)
            take_turn(simulation, next->owner);
    }
}
