/* A blueprint: a form that candidates share, with the stages on which its passes run. It holds no buffer,
 * since each of its candidates holds the same weights. Thread-safe unless marked. */
#ifndef KILN_SERVER_MERGE_BLUEPRINT_H
#define KILN_SERVER_MERGE_BLUEPRINT_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "kernels/program/form.h"
#include "server/merge/crew.h"
#include "server/merge/merger.h"

enum {
    MERGER_BUCKETS = 1024
};

struct stage;

struct blueprint {
    struct merger *merger;
    struct form form;
    int most_rows; /* that a stage of tolerable size holds */

    /* After a stage could not be made, passes stay smaller for a while. The dispatcher's fields. */
    int reduced_rows;
    int64_t reduced_until;

    unsigned references; /* with the link, under the merger's blueprint_lock */
    LIST_ENTRY(blueprint) link;
    LIST_HEAD(, stage) idle; /* under its pool_lock */
};

struct spare_block;

struct merger {
    struct resources *resources;
    _Atomic uint64_t last_serial;

    pthread_mutex_t blueprint_lock;
    LIST_HEAD(blueprint_bucket, blueprint) buckets[MERGER_BUCKETS];

    pthread_mutex_t pool_lock;
    TAILQ_HEAD(, stage) idle; /* the one unused for longest is first */
    size_t idle_count;
    uint64_t idle_bytes, most_idle_bytes;
    struct spare_block *spares; /* of pinned memory */

    struct crew crew; /* the dispatcher's */
};

/* Gives a reference to the blueprint with an equal form. A new one takes the form and leaves it empty. */
struct blueprint *blueprint_find(struct merger *merger, struct form *form, struct error *error);

/* Accepts NULL. */
void blueprint_drop(struct blueprint *blueprint);

#endif
