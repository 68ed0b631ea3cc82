/* The census: which shapes the device's time goes to. Thread-safe unless marked. */
#ifndef KILN_SERVER_CENSUS_H
#define KILN_SERVER_CENSUS_H

#include <pthread.h>
#include <sys/queue.h>

#include "kernels/ops/call.h"

enum {
    CENSUS_SHAPES = 4096,
    CENSUS_LONGEST_CELL = 1024,
};

struct census {
    pthread_mutex_t lock;
    size_t count;
    TAILQ_HEAD(, shape) unused; /* by any tally: these make room for new ones */
    LIST_HEAD(census_bucket, shape) buckets[CENSUS_SHAPES];
};

/* The shapes of one plan. Zero it. It belongs to one thread at a time. */
struct tally {
    struct census *census;
    struct tally_entry *entries;
    size_t count;
    double seconds; /* estimated for all its calls, listed or not */
};

void census_open(struct census *census);
/* After every tally is cleared. */
void census_close(struct census *census);

/* Seconds, by which calls share the time that they took together. */
double census_estimate(struct op_cost cost);

/* Adds a checked call. It goes unlisted if its op is internal or there is no room. */
void tally_add(struct tally *tally, struct census *census, const struct call *call);

/* The plan had the device for that long, which its calls share by their estimated costs. The dispatcher's
 * thread only. */
void tally_spend(const struct tally *tally, double ns, bool ran_to_its_end);

void tally_clear(struct tally *tally);

struct census_line {
    const char *cell;
    uint64_t calls, ns;
};

/* Calls `read` once with the shapes that have run, the most time first. False when memory runs out. */
bool census_read(struct census *census,
                 void (*read)(void *context, const struct census_line *lines, size_t count), void *context);

#endif
