/* How long clients should poll their rings. One with a core to itself polls through a whole step, and sees
 * its end at once. Those without one leave the cores to the daemon, unless their jobs are shorter than a
 * sleep. */
#ifndef KILN_SERVER_DISPATCH_SPIN_ADVICE_H
#define KILN_SERVER_DISPATCH_SPIN_ADVICE_H

#include "kernels/core/device.h"
#include "protocol/clock.h"
#include "server/config.h"

enum {
    CROWDED_SPIN_US = 30 /* enough for a tiny job, and little of a core that others need */
};

/* Spinning on every core would leave none for other work, and run a cgroup into its quota. */
static inline int spare_cores(const struct device_info *info, int cores) {
    return cores - cores / 4 - (info->poll_does_work ? info->units : 1);
}

/* `job_ns` is the device time of the client's last job. */
static inline uint32_t spin_advice_us(const struct config *config, int active_clients, bool has_core,
                                      int64_t job_ns) {
    uint64_t us = config->spin_us;
    if (us && has_core)
        return (uint32_t)(us > config->device_spin_us ? us : config->device_spin_us);
    bool is_futile = active_clients > 1 && active_clients * job_ns > (int64_t)us * NS_PER_US;
    return (uint32_t)(is_futile && us > CROWDED_SPIN_US ? CROWDED_SPIN_US : us);
}

/* For a client whose step has run for `ran_ns` and last took `last_ns`: how long it should poll if it is
 * woken now, or 0 while the end is not near. */
static inline uint32_t rousing_spin_us(const struct config *config, int64_t ran_ns, int64_t last_ns) {
    int64_t notice_ns = (int64_t)config->spin_us * NS_PER_US * 3 / 2;
    return ran_ns > last_ns / 2 && ran_ns + notice_ns >= last_ns ? (uint32_t)(2 * notice_ns / NS_PER_US) : 0;
}

#endif
