/* A plan: the launches that carry out one call, with every address fixed. */
#ifndef KILN_KERNELS_PLAN_H
#define KILN_KERNELS_PLAN_H

#include "kernels/core/device.h"

enum {
    PLAN_SEGMENT_LAUNCHES = 160
};

/* Launches that are queued together. A GPU replays them as a graph once it has seen them before. */
struct segment {
    size_t end;          /* the index after its last launch */
    struct graph *graph; /* the back end's */
};

/* Work that the host does between two launches: see host_step.h. */
struct host_step;

/* Zero it, set `scratch`, and hand it to engine_plan. */
struct plan {
    uint64_t scratch;      /* the device address of its temporary memory, which may hold anything at first */
    uint64_t scratch_size; /* how much of that it uses: the owner must have this much there before it runs */
    struct launch **launches;
    size_t launch_count;           /* 0 when the outputs are empty */
    const struct variant *variant; /* of its main kernel, or NULL */
    struct segment *segments;      /* launches after the last one stand alone */
    size_t segment_count;
    double open_seconds;         /* that the launches after the last segment are expected to take */
    bool takes_host_step;        /* set by an owner that will run one; plan_clear keeps it */
    struct host_step *host_step; /* or NULL */
};

/* Claims temporary memory, aligned to DEVICE_ALIGNMENT. Absurd sizes saturate scratch_size. */
uint64_t plan_claim_scratch(struct plan *plan, uint64_t size);

/* Appends a zeroed launch of `size` bytes, aligned to 64, that the plan owns. NULL when memory runs out. */
struct launch *plan_add_launch(struct plan *plan, size_t size, struct error *error);

/* Makes a segment of the launches since the last one, if there are any. It is the least that a turn queues,
 * and after a yield the rest of it must still drain, so keep it to PLAN_SEGMENT_LAUNCHES and about 1 ms. */
bool plan_end_segment(struct plan *plan, struct error *error);

/* On a large GPU. */
double plan_estimate_seconds(double flops, double bytes);

/* Comes before the launches of an op that costs this much. Ends the segment if they would make it too long.
 */
bool plan_expect(struct plan *plan, double flops, double bytes, struct error *error);

/* Moves the launches of `part`, which has no segments and the same scratch, to the end of `plan`, where they
 * reuse that scratch. Ends a segment whenever one is full. `part` is left empty, even after a failure. */
bool plan_absorb(struct plan *plan, struct plan *part, struct error *error);

/* The index after the launches that are queued together with launch `index`. */
size_t plan_segment_end(const struct plan *plan, size_t index);

/* Queues the launches from `first` to plan_segment_end, which take consecutive tickets up to *last_ticket.
 * `resume` applies to the first. After a failure some of them may still run, and *last_ticket covers those.
 */
bool plan_launch_segment(struct plan *plan, size_t first, struct queue *queue, uint64_t cursors, bool resume,
                         uint64_t *last_ticket, struct error *error);

/* Frees the launches and leaves an empty plan on the same scratch. */
void plan_clear(struct plan *plan);

#endif
