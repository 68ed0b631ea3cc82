/* Counts bank conflicts in shared memory. The nth accesses of a wave's lanes since they last met are taken
 * for one instruction. */
#ifndef KILN_TESTS_SIM_BANKS_H
#define KILN_TESTS_SIM_BANKS_H

#include "tests/sim/sim.h"

enum {
    BANKS_MAX_LANES = 64,
    BANKS_MAX_ACCESSES = 256
};

struct access {
    uintptr_t address;
    size_t size;
    bool is_read;
};

/* Starts as zeros, but for `banking`. */
struct banks {
    enum sim_banking banking;
    struct sim_bank_counts counts;
    int noted[BANKS_MAX_LANES];
    struct access accesses[BANKS_MAX_ACCESSES][BANKS_MAX_LANES];
};

/* False when the lane has no room left. */
bool banks_note(struct banks *banks, int lane, struct access access);

/* Counts what was noted, and forgets it. */
void banks_count_wave(struct banks *banks);

#endif
