/* The GPU back end, as its own files and its variants see it. */
#ifndef KILN_GPU_GPU_H
#define KILN_GPU_GPU_H

#include "kernels/core/variant.h"
#include "kernels/gpu/driver.h"

enum {
    GPU_MAX_WORKERS = DEVICE_CURSORS_SIZE / sizeof(uint32_t)
};

struct gpu {
    struct device device;
    const struct gpu_driver *driver;
    struct gpu_facts facts;
    struct gpu_stream *transfers;
    struct code_cache *code;
    const struct variant **variants;
};

struct launch {
    struct gpu_geometry geometry;
    bool is_barrier;   /* the next launch starts only once this one has ended */
    bool calls_vendor; /* it is no kernel, and `args` is a vendor_product */
    _Alignas(struct tensor_map) unsigned char args[];
};

static inline struct gpu *gpu_of(struct device *device) {
    return (struct gpu *)device;
}

/* Turns a driver's code into "cuda:0: DOING: cause". */
bool gpu_check(const struct gpu *gpu, int code, const char *doing, struct error *error);

/* Comes before a thread's driver calls. */
bool gpu_enter(const struct gpu *gpu, struct error *error);

/* Appends a launch whose second argument is a copy of `args`. */
bool gpu_add_launch(struct plan *plan, const struct gpu_geometry *geometry, const void *args, size_t size,
                    struct error *error);

/* The fewest workers that do `tiles` in as few rounds as `available` would. */
uint32_t gpu_balance_workers(int64_t tiles, int64_t available);

/* Sets the function and the blocks of a geometry without clusters, for a kernel that works through `tiles`.
 */
bool gpu_find_workers(struct gpu *gpu, const char *source, const char *name, int64_t tiles,
                      struct gpu_geometry *geometry, struct error *error);

bool gpu_plan_shuttle(struct device *device, uint64_t list, uint32_t most_pieces, struct plan *plan,
                      struct error *error);
bool gpu_create_queue(struct device *device, struct queue **queue, struct error *error);

/* For capturing a queue's launches in a graph. From then on the queue holds no call to the vendor's BLAS
 * back, so it must never stop. */
struct gpu_stream *gpu_queue_stream(struct queue *queue);

#endif
