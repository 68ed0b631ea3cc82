/* What every back end provides: memory, and queues of launches that can yield and resume. */
#ifndef KILN_KERNELS_DEVICE_H
#define KILN_KERNELS_DEVICE_H

#include "kernels/core/index_fault.h"
#include "protocol/error.h"

enum {
    DEVICE_ALIGNMENT = 256,      /* of buffers and scratch */
    DEVICE_CURSORS_SIZE = 16384, /* where a stopped launch keeps its place */
    DEVICE_MAX_TABLES = 3,
};

struct device_info {
    char spec[16];  /* "cpu", "cuda:0" */
    char name[128]; /* "NVIDIA H100 80GB HBM3" */
    char arch[32];  /* "sm_90", "cpu-avx2" */
    /* Tables to consult, most specific first; unused ones are empty. The last covers every valid request. */
    char tables[DEVICE_MAX_TABLES][32];
    char runtime[32]; /* "HIP 6.3.42134"; may be empty */
    char traits[160]; /* more about the hardware, for people; may be empty */
    int units;        /* multiprocessors, compute units or threads */
    uint64_t memory_size;
    uint64_t cache_size;    /* of its last level; 0 when unknown */
    bool reads_host_memory; /* host pointers are device addresses, so shared buffers need no staging */
    bool maps_host_memory;  /* it shares the host's memory, and map_host gives it an address there */
    bool poll_does_work;    /* queue_ops.poll computes on the caller's thread: never sleep between polls */
};

struct device_options {
    const char *objects_dir; /* GPU code objects */
    int cpu_threads;         /* 0: every CPU that this process may use */
    const char *cpu_isa;     /* the widest to use: "avx512", "avx2" or "generic"; NULL for the best */
};

/* One kernel with its arguments, in a form that only its back end reads. */
struct launch;
struct library;
struct plan;
struct variant;

/* Launches and copies get rising tickets, from 1, in the order in which they enter a queue. */
struct queue_progress {
    uint64_t finished; /* everything up to this ticket has run in full */
    /* The launch after `finished` stopped for a yield, later launches did nothing (later copies may have
     * run), and the queue has drained. Call reopen, then launch that one again with `resume` and the others
     * anew. */
    bool stopped;
    /* With `stopped`, any operand but INDEX_NONE says that the launch found a bad index, with or without a
     * yield. It must not be resumed; the rest is the same. */
    struct index_fault fault;
};

enum copy_direction {
    COPY_TO_DEVICE,
    COPY_TO_HOST
};

/* Work runs in order. A queue belongs to one thread at a time; no call waits for the device, except destroy.
 */
struct queue {
    const struct queue_ops *ops;
};

/* What a back end remembers of a run of launches. */
struct graph {
    void (*destroy)(struct graph *graph); /* before the device closes, and not while it is queued */
};

struct queue_ops {
    /* `launch` must outlive its run. `cursors` is DEVICE_CURSORS_SIZE bytes of device memory with any
     * content. Launches may share it, but between a stop and its resume it must be left to the stopped one.
     */
    bool (*launch)(struct queue *queue, const struct launch *launch, uint64_t cursors, bool resume,
                   uint64_t *ticket, struct error *error);
    /* Optional. Queues the launches at once, as `launch` would without `resume`, or else declines and queues
     * none. *graph starts NULL, and comes back with the same launches each time. */
    bool (*replay)(struct queue *queue, struct launch *const *launches, size_t count, uint64_t cursors,
                   struct graph **graph, uint64_t *last_ticket);
    /* `pinned` comes from reserve_pinned. */
    bool (*copy)(struct queue *queue, enum copy_direction direction, uint64_t address, void *pinned,
                 size_t size, uint64_t *ticket, struct error *error);
    /* Makes poll report on all that is queued. Launches with no flush between them overlap on the device. */
    bool (*flush)(struct queue *queue, struct error *error);
    /* Fails only when the device is lost. */
    bool (*poll)(struct queue *queue, struct queue_progress *progress, struct error *error);
    /* Asks launches to stop at their next tile boundary, until reopen. Each does some work before it stops,
     * and a short one simply ends. */
    bool (*request_yield)(struct queue *queue, struct error *error);
    /* Withdraws the request, once the queue has stopped or finished all. `finished` moves to the last ticket.
     */
    bool (*reopen)(struct queue *queue, struct error *error);
    void (*destroy)(struct queue *queue);
};

struct device {
    const struct device_ops *ops;
    struct device_info info;
    /* The kernels that this device can run. */
    const struct variant *const *variants;
    size_t variant_count;
    struct library *blas; /* OpenBLAS or the vendor's, for the variants that need it */
    /* If not 0, a GPU plans launches for at most this many workers, so that small checks take several rounds.
     */
    int worker_limit;
};

/* Any thread may call these. */
struct device_ops {
    /* Large blocks for an allocator to divide, with any content. Releasing may wait for running kernels. */
    bool (*reserve)(struct device *device, uint64_t size, uint64_t *address, struct error *error);
    void (*release)(struct device *device, uint64_t address, uint64_t size);
    bool (*reserve_pinned)(struct device *device, size_t size, void **pinned, struct error *error);
    void (*release_pinned)(struct device *device, void *pinned, size_t size);
    /* Only with maps_host_memory. `host` starts a page, and stays mapped until unmap_host has returned.
     * Mapping may be slow, and unmapping waits for running kernels. */
    bool (*map_host)(struct device *device, void *host, size_t size, uint64_t *address, struct error *error);
    void (*unmap_host)(struct device *device, void *host);
    /* These three return when done, take any host memory, and are not ordered with any queue. */
    bool (*zero)(struct device *device, uint64_t address, uint64_t size, struct error *error);
    bool (*write)(struct device *device, uint64_t address, const void *data, size_t size,
                  struct error *error);
    bool (*read)(struct device *device, uint64_t address, void *data, size_t size, struct error *error);
    bool (*create_queue)(struct device *device, struct queue **queue, struct error *error);
    /* Appends a launch that carries out the shuttle_list at `list`, as it stands when the launch runs. It
     * never stops for a yield. Only the thread that plans may call this. */
    bool (*plan_shuttle)(struct device *device, uint64_t list, uint32_t most_pieces, struct plan *plan,
                         struct error *error);
    /* After every queue is destroyed. */
    void (*close)(struct device *device);
};

/* `spec` is "auto", "cpu", "cuda:N" or "hip:N". With "auto", `skipped` says why no GPU was taken; its status
 * is KILN_OK otherwise. */
bool device_open(const char *spec, const struct device_options *options, struct device **device,
                 struct error *skipped, struct error *error);

/* The back ends, for device_open. `api` is "cuda" or "hip". Both fail with KILN_NO_DEVICE. */
bool cpu_device_open(const struct device_options *options, struct device **device, struct error *error);
bool gpu_device_open(const char *api, int index, const struct device_options *options, struct device **device,
                     struct error *error);

#endif
