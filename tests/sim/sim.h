/* The wave simulator, as its users see it. Each library holds every portable kernel, compiled for the host
 * with one AMD tile header. Device addresses are host addresses. */
#ifndef KILN_TESTS_SIM_H
#define KILN_TESTS_SIM_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* In the build tree's tests/sim, with sim_model_of's answer for %s. */
#define SIM_LIBRARY_FORMAT "libkiln-sim.%s.so"
#define SIM_RUN_SYMBOL "kiln_sim_run"

struct sim_launch {
    const char *kernel;
    uint32_t blocks, threads;
    void **arguments; /* the gate, then the kernel's own struct */
    char fault[256];  /* set when the run fails */
};

/* Returns when the whole grid has ended. Any thread may call it, several at once. It fails for an unknown
 * kernel and for what hardware leaves undefined, such as a matrix instruction in a diverged wave. */
typedef bool sim_run_function(struct sim_launch *launch);

/* Targets whose device source is the same share a library. */
static inline const char *sim_model_of(const char *arch) {
    if (strncmp(arch, "gfx11", strlen("gfx11")) == 0)
        return "gfx11";
    return strncmp(arch, "gfx120", strlen("gfx120")) == 0 ? "gfx12" : arch;
}

#endif
