/* The library's entry points. A grid's blocks are spread over the host's cores. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/runtime/block.h"

enum {
    MAX_HELPERS = 15
};

__attribute__((visibility("default"))) sim_run_function kiln_sim_run;
__attribute__((visibility("default"))) sim_sizes_function kiln_sim_argument_sizes;

int sim_bank_counters;
static struct sim_kernel *kernels;

void sim_register(struct sim_kernel *kernel) {
    kernel->next = kernels;
    kernels = kernel;
}

static const struct sim_kernel *find_kernel(const char *name) {
    const struct sim_kernel *kernel = kernels;
    while (kernel && strcmp(kernel->name, name) != 0)
        kernel = kernel->next;
    return kernel;
}

bool kiln_sim_argument_sizes(const char *kernel, size_t sizes[2]) {
    const struct sim_kernel *found = find_kernel(kernel);
    if (found)
        memcpy(sizes, found->argument_sizes, sizeof found->argument_sizes);
    return found != NULL;
}

struct grid {
    struct sim_launch *launch;
    const struct sim_kernel *kernel;
    struct banks *banks; /* with these, one thread does it all */
    atomic_uint next_block;
    atomic_bool failed;
};

static void fail_grid(struct grid *grid, const char *reason) {
    if (!atomic_exchange(&grid->failed, true))
        snprintf(grid->launch->fault, sizeof grid->launch->fault, "%s: %s", grid->launch->kernel, reason);
}

static void *run_blocks(void *argument) {
    struct grid *grid = argument;
    struct block *block = block_acquire();
    if (!block) {
        fail_grid(grid, "no memory for the lanes' stacks");
        return NULL;
    }
    block->kernel = grid->kernel;
    block->arguments = grid->launch->arguments;
    block->banks = grid->banks;
    block->has_wrong_layout = getenv("KILN_SIM_WRONG_LAYOUT") != NULL;
    for (uint32_t index = grid->next_block++; index < grid->launch->blocks && !grid->failed;
         index = grid->next_block++)
        if (!block_run(block, index))
            fail_grid(grid, block->fault);
    block_release(block);
    return NULL;
}

static void run_on_all_cores(struct grid *grid) {
    cpu_set_t cpus;
    uint32_t cores = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (uint32_t)CPU_COUNT(&cpus) : 1,
             started = 0;
    pthread_t helpers[MAX_HELPERS];
    while (started < MAX_HELPERS && started + 1 < cores && started + 1 < grid->launch->blocks &&
           pthread_create(&helpers[started], NULL, run_blocks, grid) == 0)
        started++;
    run_blocks(grid);
    while (started)
        pthread_join(helpers[--started], NULL);
}

static void run_counting_banks(struct grid *grid) {
    grid->banks = calloc(1, sizeof *grid->banks);
    if (!grid->banks) {
        fail_grid(grid, "no memory for counting bank conflicts");
        return;
    }
    grid->banks->banking = grid->launch->banking;
    grid->banks->counts = grid->launch->banks;
    __atomic_add_fetch(&sim_bank_counters, 1, __ATOMIC_RELAXED);
    run_blocks(grid);
    __atomic_sub_fetch(&sim_bank_counters, 1, __ATOMIC_RELAXED);
    grid->launch->banks = grid->banks->counts;
    free(grid->banks);
}

bool kiln_sim_run(struct sim_launch *launch) {
    struct grid grid = {.launch = launch, .kernel = find_kernel(launch->kernel)};
    if (!grid.kernel)
        fail_grid(&grid, "the simulator has no such kernel");
    else if (launch->threads != (uint32_t)grid.kernel->threads)
        fail_grid(&grid, "it was compiled for another number of threads");
    else if (launch->banking == SIM_BANKS_UNCOUNTED)
        run_on_all_cores(&grid);
    else
        run_counting_banks(&grid);
    return !grid.failed;
}
