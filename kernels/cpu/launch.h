/* A launch on the CPU: a count of tiles and a function. Each op family puts this first in its own struct. */
#ifndef KILN_KERNELS_CPU_LAUNCH_H
#define KILN_KERNELS_CPU_LAUNCH_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/core/index_fault.h"

enum {
    CPU_WORKSPACE_SIZE = 12 << 20 /* address space: only what tiles touch becomes resident */
};

struct cpu_launch {
    int64_t tiles; /* at least 1 */
    /* Runs once per tile, on any thread, and should end within a few milliseconds. `workspace` is
     * CPU_WORKSPACE_SIZE page-aligned bytes that are the tile's own while it runs. */
    void (*run_tile)(const struct cpu_launch *launch, int64_t tile, void *workspace);
    /* Optional. Cuts the tiles into stages, each starting when the one before has ended: gives the first
     * tile after the stage that holds `tile`. */
    int64_t (*stage_end)(const struct cpu_launch *launch, int64_t tile);
    /* Optional. Where an earlier launch leaves how many of the tiles to run: at least 1. */
    const int64_t *live_tiles;
    int32_t grain; /* how many tiles a thread claims at once; 0 means 1 */
    bool is_tiny;  /* over before a sleeping worker could help, so none is woken */
};

/* For run_tile, which should then return. Tiles of its stage that have started still end; no later stage or
 * launch starts. Of several reports, the lowest tile's first one counts. */
void cpu_report_bad_index(struct index_fault fault);

#endif
