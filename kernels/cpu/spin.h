/* Busy waiting that lets a preempted thread have the core. */
#ifndef KILN_KERNELS_CPU_SPIN_H
#define KILN_KERNELS_CPU_SPIN_H

#include "protocol/clock.h"

enum {
    SPINS_PER_YIELD = 512
};

/* For a wait that reads no clock. */
static inline void spin_counted(unsigned *spins) {
    if (++*spins % SPINS_PER_YIELD == 0)
        sched_yield();
    spin_pause();
}

#endif
