/* The programs that one connection may run. Thread-safe. */
#ifndef KILN_SERVER_PROGRAMS_PROGRAM_TABLE_H
#define KILN_SERVER_PROGRAMS_PROGRAM_TABLE_H

#include "server/programs/loaded.h"

struct program_table {
    pthread_mutex_t lock;
    LIST_HEAD(, loaded_program) programs; /* the latest used first */
    uint64_t last_id;
    size_t count, recorded_ops;
    atomic_size_t released; /* of them, which wait for their last job */
};

#define PROGRAM_TABLE_INIT ((struct program_table){.lock = PTHREAD_MUTEX_INITIALIZER})

/* Fails if another program of that many ops would put the connection past a limit. */
bool program_table_has_room(struct program_table *table, uint64_t ops, struct error *error);

/* Takes over the caller's reference, and returns the program's id. */
uint64_t program_table_add(struct program_table *table, struct loaded_program *loaded);

/* Gives the caller a reference. `job` is the number of the job that asks, or NEXT_JOB for a control request.
 */
#define NEXT_JOB UINT64_MAX
bool program_table_find(struct program_table *table, uint64_t id, uint64_t job,
                        struct loaded_program **loaded, struct error *error);

/* Jobs after `last_job` cannot name the program. */
bool program_table_release(struct program_table *table, uint64_t id, uint64_t last_job, struct error *error);

/* Takes out a released program that no job after `admitted` can name, with the table's reference, or NULL. */
struct loaded_program *program_table_take_released(struct program_table *table, uint64_t admitted);

/* Once no other thread uses it. */
void program_table_clear(struct program_table *table);

#endif
