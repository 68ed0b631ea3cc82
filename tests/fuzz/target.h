/* A fuzz target: some code that reads untrusted bytes, the promises that it must keep on any of them, and
 * valid inputs to start from. libfuzzer.c and properties.c drive the same targets. */
#ifndef KILN_TESTS_FUZZ_TARGET_H
#define KILN_TESTS_FUZZ_TARGET_H

#include "protocol/error.h"

enum {
    FUZZ_INPUT_BYTES = 1 << 14, /* holds any seed */
    FUZZ_STATUSES = 64
};

struct fuzz_target {
    const char *name;
    /* Aborts when a promise is broken. It gives each verdict to fuzz_count. */
    void (*check)(const uint8_t *data, size_t size);
    /* Writes a valid input, puts odd values into it, and returns its size. */
    size_t (*seed)(unsigned char *input, int number, int64_t distortions);
    int seed_count;
    bool seeds_may_fail; /* they are drawn at random */

    /* For the property test, which fails unless its inputs reach all of these. */
    int rounds;
    kiln_status must_occur[16]; /* besides KILN_OK, which ends the list */
    bool (*was_thorough)(void); /* optional */
};

extern const struct fuzz_target control_target, ring_target, job_target, program_target, table_target,
    npy_target, safetensors_target, gguf_target, cells_target, config_target;

/* Ends with NULL. */
extern const struct fuzz_target *const FUZZ_TARGETS[];

/* Exits with the list of names if there is no such target. */
const struct fuzz_target *fuzz_target_named(const char *name);

#endif
