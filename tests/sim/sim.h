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
#define SIM_SIZES_SYMBOL "kiln_sim_argument_sizes"

/* Which lanes shared memory serves together in a 16-byte read. Other accesses go by neighbours, on 32 banks.
 */
enum sim_banking {
    SIM_BANKS_UNCOUNTED,
    SIM_BANKS_32,         /* 8 neighbours */
    SIM_BANKS_32_CROSSED, /* lanes 0-3 with 20-23, 4-7 with 16-19, and so on */
    SIM_BANKS_64,         /* 16 neighbours */
    SIM_BANKS_64_CROSSED, /* lanes 0-3, 12-15 and 20-27, then the other 16 */
};

struct sim_bank_counts {
    uint64_t passes;    /* that the accesses need at the least */
    uint64_t conflicts; /* further passes */
};

struct sim_launch {
    const char *kernel;
    uint32_t blocks, threads;
    void **arguments; /* the gate, then the kernel's own struct */
    char fault[256];  /* set when the run fails */
    enum sim_banking banking;
    struct sim_bank_counts banks; /* added to */
};

/* Returns when the whole grid has ended. Any thread may call it, several at once. It fails for an unknown
 * kernel and for what hardware leaves undefined, such as a matrix instruction in a diverged wave. */
typedef bool sim_run_function(struct sim_launch *launch);

/* The sizes of a kernel's two arguments. False for an unknown kernel. */
typedef bool sim_sizes_function(const char *kernel, size_t sizes[2]);

/* Targets whose device source is the same share a library. */
static inline const char *sim_model_of(const char *arch) {
    if (strncmp(arch, "gfx11", strlen("gfx11")) == 0)
        return "gfx11";
    return strncmp(arch, "gfx120", strlen("gfx120")) == 0 ? "gfx12" : arch;
}

#endif
