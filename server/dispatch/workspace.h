/* What one connection's requests are planned against: its buffers, its scratch arena and its cached plans. */
#ifndef KILN_SERVER_DISPATCH_WORKSPACE_H
#define KILN_SERVER_DISPATCH_WORKSPACE_H

#include "kernels/table/engine.h"
#include "protocol/clock.h"
#include "server/config.h"
#include "server/dispatch/plan_cache.h"
#include "server/log.h"
#include "server/memory/buffer_table.h"
#include "server/programs/program_table.h"
#include "server/stats.h"
#include "server/watch/tracer.h"

/* How long the dispatcher plans a program before it serves the others. */
#define PLANNING_SLICE_NS (200 * NS_PER_US)

/* What all connections share. */
struct resources {
    /* Only for the control thread and the dispatcher: a reload frees it once both have the next. */
    const struct config *_Atomic config;
    struct engine *engine;
    struct merger *merger;
    struct errands *errands; /* the dispatcher's; NULL until the first */
    struct store store;
    struct stats stats;
    struct census census;
    struct tracer tracer;
    struct log_ration corrupt_rings; /* the dispatcher's */
    uint64_t reloads; /* of the tables: plans from before the last are made again. The dispatcher's field. */
    bool stages;      /* shared operands are copied to the device, unless attached */
    bool device_suspect; /* something failed with KILN_DEVICE_ERROR; the dispatcher's field */
};

/* Any thread may use `buffers` and `programs`. The rest is the dispatcher's. */
struct workspace {
    struct resources *resources;
    struct quota *quota; /* the tenant's device memory, which scratch counts against; may be NULL */
    struct buffer_table buffers;
    struct program_table programs;
    struct buffer *arena;
    struct plan_cache cache, runs; /* of single ops, and of programs */
    uint64_t reloads;
};

void workspace_init(struct workspace *workspace, struct resources *resources);
void workspace_clear(struct workspace *workspace);

/* Validates and plans a job's body, or finds that already done. Gives the caller a reference. */
bool workspace_prepare(struct workspace *workspace, const void *body, size_t size, struct recipe **recipe,
                       struct error *error);

/* Gives the caller a reference to the cached recipe for a key, or NULL. */
struct recipe *workspace_find(struct workspace *workspace, struct plan_cache *cache, const void *key,
                              size_t size);

/* Makes sure of an arena with that much scratch. Replacing it empties the caches. */
bool workspace_reserve(struct workspace *workspace, uint64_t scratch, struct error *error);

/* Whether the buffer's operands must be staged, and where it lies. `buffer` may be NULL for the first. */
bool workspace_stages(const struct workspace *workspace, const struct buffer *buffer);
uint64_t workspace_address(const struct buffer *buffer);

/* From now on no request can name the buffer. Jobs that were prepared keep it alive. */
void workspace_forget(struct workspace *workspace, struct buffer *buffer);

/* Likewise for the released programs that no job after `admitted` can name. */
void workspace_forget_programs(struct workspace *workspace, uint64_t admitted);

/* Replaces a job's recipe that awaited the BLAS library. After a failure it is NULL. */
bool workspace_continue(struct workspace *workspace, struct recipe **recipe, struct error *error);

#endif
