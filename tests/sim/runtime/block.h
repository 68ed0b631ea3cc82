/* One block at a time on one thread. A wave runs alone from one barrier to the next, which is as far apart as
 * hardware may let waves drift, so a missing barrier shows. */
#ifndef KILN_TESTS_SIM_BLOCK_H
#define KILN_TESTS_SIM_BLOCK_H

#include "tests/sim/runtime/banks.h"
#include "tests/sim/runtime/fiber.h"
#include "tests/sim/runtime/runtime.h"

enum {
    MAX_THREADS = 1024,
    MAX_WAVE = 64,
    MAX_OPERAND = 1024, /* elements in all of a wave's lanes */
    MATRIX_SIZE = 16,
};

/* What a wave does once all its lanes have arrived. */
struct block;
struct meeting {
    const char *name;
    void (*complete)(struct block *block);
};

struct block {
    const struct sim_kernel *kernel;
    void **arguments;
    struct banks *banks; /* NULL unless they are counted */
    bool has_wrong_layout;
    char fault[192];

    uint32_t index;
    int thread, lane; /* that runs */
    int waves_done;   /* since the last barrier */
    const struct meeting *wave_meeting, *block_meeting;
    struct fiber home, fibers[MAX_THREADS];

    /* Lanes fill the inputs on their way to a meeting, and read its results on their way out. */
    _Alignas(64) float a[MAX_OPERAND], b[MAX_OPERAND], product[MATRIX_SIZE][MATRIX_SIZE];
    uint32_t given[MAX_WAVE], exchanged[MAX_WAVE];
    struct block *next_spare;
};

/* With stacks for its fibers. NULL when there is no memory. */
struct block *block_acquire(void);
void block_release(struct block *block);

/* Runs block `index` of block->kernel. On failure, block->fault says why. */
bool block_run(struct block *block, uint32_t index);

/* For lanes. */
struct block *block_current(void);
void block_meet(struct block *block, const struct meeting *meeting);

#endif
