/* Monotonic time, deadlines and spinning. */
#ifndef KILN_PROTOCOL_CLOCK_H
#define KILN_PROTOCOL_CLOCK_H

#include <sched.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)
#define NO_DEADLINE INT64_MAX

static inline int64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* A negative timeout never ends. */
static inline int64_t deadline_after(int64_t timeout_ms) {
    return timeout_ms < 0 ? NO_DEADLINE : clock_ns() + timeout_ms * NS_PER_MS;
}

static inline void spin_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* One turn of a spin that has lasted `spun_ns`. A long one offers its core, which the peer may need. */
static inline void spin_once(int64_t spun_ns) {
    if (spun_ns > 30 * NS_PER_US)
        sched_yield();
    spin_pause();
}

#endif
