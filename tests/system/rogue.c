#include "tests/system/rogue.h"

#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/cpu/launch.h"
#include "kernels/gpu/gpu.h"
#include "kernels/table/engine.h"
#include "server/log.h"

enum {
    SLOW_TILES = 500,
    SLOW_TILE_US = 2000
};

static struct device *served;
static const struct device_ops *real_device;
static const struct queue_ops *real_queue;
static atomic_int armed;
static enum rogue running;

static void run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    (void)launch, (void)tile, (void)workspace;
    if (running == ROGUE_FAULT)
        *(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
    if (running == ROGUE_EXIT)
        exit(EXIT_FAILURE);
    for (volatile bool hangs = running == ROGUE_HANG; hangs;)
        continue;
    usleep(SLOW_TILE_US);
}

static bool find_kernel(const struct launch **found, struct error *error) {
    static struct launch kernel = {.geometry = {.blocks = 1, .threads = 32, .cluster = 1}};
    const struct gpu *gpu = gpu_of(served);
    const char *name = running == ROGUE_FAULT ? "rogue_fault" : "rogue_hang";
    char self[PATH_MAX] = "", path[PATH_MAX + 64];
    struct gpu_module *module = NULL;
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return fail(error, KILN_SYSTEM_ERROR, "cannot find this executable");
    snprintf(path, sizeof path, "%s/rogue.%s", dirname(self), gpu->facts.object_suffix);
    *found = &kernel;
    return gpu_enter(gpu, error) && gpu_check(gpu, gpu->driver->load_module(&module, path), path, error) &&
           gpu_check(gpu, gpu->driver->find_function(&kernel.geometry.function, module, name), name, error);
}

static bool launch(struct queue *queue, const struct launch *what, uint64_t cursors, bool resume,
                   uint64_t *ticket, struct error *error) {
    static const struct cpu_launch TILES = {.tiles = SLOW_TILES, .run_tile = run_tile};
    int wanted = atomic_exchange(&armed, 0);
    if (wanted)
        running = (enum rogue)wanted;
    if (wanted == ROGUE_STUCK)
        for (log_line(ROGUE_STUCK_LINE);;)
            pause();
    bool is_rogue = wanted || (resume && running);
    if (is_rogue && served->info.poll_does_work)
        what = (const struct launch *)&TILES;
    else if (is_rogue && !find_kernel(&what, error))
        return false;
    return real_queue->launch(queue, what, cursors, resume, ticket, error);
}

static bool create_queue(struct device *device, struct queue **queue, struct error *error) {
    static struct queue_ops ops;
    if (!real_device->create_queue(device, queue, error))
        return false;
    real_queue = (*queue)->ops;
    ops = *real_queue;
    ops.launch = launch;
    ops.replay = NULL;
    (*queue)->ops = &ops;
    return true;
}

static bool zero(struct device *device, uint64_t address, uint64_t size, struct error *error) {
    if (size >= ROGUE_FAULT && size <= ROGUE_STUCK)
        armed = (int)size;
    return real_device->zero(device, address, size, error);
}

/* The linker's --wrap sends the daemon's call here. */
bool __real_engine_open(const struct engine_options *options, struct engine **engine, struct error *error);
bool __wrap_engine_open(const struct engine_options *options, struct engine **engine, struct error *error);

bool __wrap_engine_open(const struct engine_options *options, struct engine **engine, struct error *error) {
    static struct device_ops ops;
    if (!__real_engine_open(options, engine, error))
        return false;
    served = engine_device(*engine);
    real_device = served->ops;
    ops = *real_device;
    ops.create_queue = create_queue;
    ops.zero = zero;
    served->ops = &ops;
    return true;
}
