/* Busy waiting that lets a preempted thread have the core. */
#ifndef KILN_KERNELS_CPU_SPIN_H
#define KILN_KERNELS_CPU_SPIN_H

#include <sched.h>
#include <stdint.h>
#include <time.h>

enum {
    SPINS_PER_YIELD = 512
};

static inline void spin_once(unsigned *spins) {
    if (++*spins % SPINS_PER_YIELD == 0)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline int64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#endif
