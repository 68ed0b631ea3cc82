/* A made-up device for the tuner, whose times, bits and failures are functions of a problem's keys. Its clock
 * moves only when it works. */
#ifndef KILN_TESTS_TUNE_WORLD_H
#define KILN_TESTS_TUNE_WORLD_H

#include "kernels/tune/tuning.h"

/* A setting on a problem. */
struct run {
    const struct family *family;
    const int64_t *keys;
    const struct setting *setting;
};

int64_t key_of(struct run run, const char *name);
int knob_of(struct run run, const char *name);
bool is_variant(struct run run, const char *name);

/* Shared with the process that measures. */
struct tally {
    double clock;
    int checks, matches;
    int unchecked_runs; /* timings of what would not pass */
};

/* All but `seconds` and `tally` are optional. */
struct world {
    const char *name;
    double (*seconds)(struct run run);
    enum outcome (*outcome)(struct run run);
    uint64_t (*order)(struct run run);
    double noise; /* the largest error of a sample, as a fraction */
    double pace;  /* multiplies all times */
    const struct variant *const
        *variants; /* by default gemm's `old`, `tall` and `flat`, and attention's `flash` */
    size_t variant_count;
    struct tally *tally;
};

/* `world` is a struct world. Its chain is "toy" and "plain". */
bool world_open(const void *world, struct tester **tester, struct error *error);

#endif
