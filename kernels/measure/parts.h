/* Meters, workloads and entrants, as the files behind workload.h see them. */
#ifndef KILN_MEASURE_PARTS_H
#define KILN_MEASURE_PARTS_H

#include "kernels/core/shuttle.h"
#include "kernels/measure/pattern.h"
#include "kernels/measure/workload.h"

enum {
    MOST_FINGERPRINT_RUNS = 64,
    FINGERPRINT_SHIFT = 256, /* bytes by which the first row moves along its pattern in each */
};

/* Device memory that is kept between uses. */
struct area {
    uint64_t address, size;
};

struct meter {
    struct engine *engine;
    struct device *device;
    struct meter_options options;
    struct queue *queue;
    uint64_t last_ticket;
    bool is_lost, has_workload;
    struct area fixed; /* the cursors, a piece of poison and the shuttle's list */
    struct area operands, scratch, sums;
    struct plan shuttle;
    struct shuttle_list *copies; /* that meter_settle will carry out */
    struct pattern *patterns;
    char *pinned;
    size_t pinned_size;
};

/* What an operand holds, in host memory: a pattern, or indices of its own. */
struct content {
    const char *bytes; /* from its lowest element on; NULL for an output that is not read */
    uint64_t period;
    char *owned;
};

struct workload {
    struct meter *meter;
    struct cell cell;
    struct call host; /* the call on `contents` */
    struct content contents[OP_MAX_OPERANDS];
    struct op_cost cost;
    int copies, next_copy;     /* of all the operands */
    struct standard *standard; /* what results are held against; NULL until the first check */
};

struct entrant {
    struct workload *workload;
    plan_fn *plan;
    void *context;
    struct area scratch; /* its own, if the meter's is too small */
    struct plan *plans;  /* one for each copy */
    int planned;
    double estimate; /* seconds a call; 0 until it has run */
    /* The launches of a lap that is a graph. */
    struct launch **lap;
    size_t lap_size;
    struct graph *graph;
    int lap_calls, graphs_recorded;
};

/* The content is lost when it grows. */
bool area_ensure(struct meter *meter, struct area *area, uint64_t size, struct error *error);
void area_release(struct meter *meter, struct area *area);
/* The same for `pinned`. */
bool meter_ensure_pinned(struct meter *meter, size_t size, struct error *error);

uint64_t meter_cursors(const struct meter *meter);
bool meter_launch(struct meter *meter, struct launch *const *launches, size_t count, struct error *error);

/* When a ticket was seen to have finished, and how much earlier it may have. */
struct sighting {
    int64_t ns, doubt_ns;
};

/* The ticket must have been flushed. */
bool meter_await(struct meter *meter, uint64_t ticket, struct sighting *sighting, struct error *error);
/* Waits for all that is queued. With `ok` false it only drains, and keeps the error. */
bool meter_finish(struct meter *meter, bool ok, struct error *error);
bool meter_read(struct meter *meter, uint64_t address, void *data, size_t size, struct error *error);

/* Copies on the device, which may wait until meter_settle. None may write what another reads. */
bool meter_copy(struct meter *meter, uint64_t from, uint64_t to, uint64_t size, struct error *error);
bool meter_poison(struct meter *meter, uint64_t address, uint64_t size, struct error *error);
bool meter_settle(struct meter *meter, struct error *error);

struct call workload_call(const struct workload *workload, int copy);
/* Poisons the outputs of the first copy, or gives those in place their old content. Settle afterwards. */
bool workload_reset(struct workload *workload, struct error *error);

bool entrant_plan_copies(struct entrant *entrant, int count, struct error *error);
/* Runs the first copy once, and keeps the least time so far as the estimate. */
bool entrant_run(struct entrant *entrant, struct error *error);
/* Runs it until the estimate is credible. */
bool entrant_estimate(struct entrant *entrant, struct error *error);

void standard_free(struct standard *standard);

static inline struct extent extent_of(const struct tensor *tensor) {
    struct extent extent = {0};
    if (tensor_present(tensor))
        tensor_extent(tensor, &extent);
    return extent;
}

static inline uint64_t extent_size(const struct tensor *tensor) {
    struct extent extent = extent_of(tensor);
    return (uint64_t)(extent.high - extent.low);
}

static inline uint64_t lowest_address(const struct tensor *tensor) {
    return tensor->address + (uint64_t)extent_of(tensor).low;
}

/* The same view of memory whose lowest element is at `bytes`. */
static inline struct tensor tensor_over(struct tensor tensor, const void *bytes) {
    tensor.address = (uintptr_t)bytes - (uint64_t)extent_of(&tensor).low;
    return tensor;
}

#endif
