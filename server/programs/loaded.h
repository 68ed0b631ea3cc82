/* A connection's program, with references to the buffers that it names. It never changes once it is loaded.
 * A run's recipe holds a reference to it. */
#ifndef KILN_SERVER_PROGRAMS_LOADED_H
#define KILN_SERVER_PROGRAMS_LOADED_H

#include "kernels/program/program.h"
#include "server/memory/buffer.h"

struct loaded_program {
    atomic_uint references;
    struct program program;
    struct buffer **buffers; /* by region; NULL for a temporary */
    size_t recorded_ops;
    uint64_t temporary_size;     /* with max_rows rows */
    struct candidate *candidate; /* NULL when its runs cannot merge */
    struct error solo_reason;    /* why they cannot */

    /* The program table's */
    uint64_t id, last_job;
    bool released;
    LIST_ENTRY(loaded_program) link;
};

/* Any thread. Dropping accepts NULL. */
struct loaded_program *loaded_hold(struct loaded_program *loaded);
void loaded_drop(struct loaded_program *loaded);

#endif
