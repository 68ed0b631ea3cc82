/* A connection's program, with references to the buffers that it names. It never changes once it is loaded.
 * A run's recipe holds a reference to it. */
#ifndef KILN_SERVER_PROGRAMS_LOADED_H
#define KILN_SERVER_PROGRAMS_LOADED_H

#include "kernels/program/program.h"
#include "server/memory/buffer_table.h"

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
    LIST_ENTRY(loaded_program) link;
};

/* A recording as docs/protocol.md lays it out. Its bytes may change while they are read. */
struct recording {
    const char *data;
    uint64_t size;
    uint64_t max_rows;
    uint64_t op_count, temporary_count;
    uint64_t first_temporary; /* the id of the first; the others follow */
};

/* Refuses one that is past a limit, without reading its data. */
bool recording_check_limits(const struct recording *recording, struct error *error);

/* Decodes, checks and fuses a recording that is within the limits, and gives one reference. Slow. No buffer
 * of the table may be marked as released meanwhile. */
bool loaded_create(const struct recording *recording, struct buffer_table *buffers,
                   struct loaded_program **loaded, struct error *error);

/* Any thread. Dropping accepts NULL. */
struct loaded_program *loaded_hold(struct loaded_program *loaded);
void loaded_drop(struct loaded_program *loaded);

#endif
