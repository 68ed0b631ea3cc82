#include "server/programs/program_table.h"

#include <inttypes.h>

#include "protocol/bounds.h"

bool program_table_has_room(struct program_table *table, uint64_t ops, struct error *error) {
    pthread_mutex_lock(&table->lock);
    size_t count = table->count, held_ops = table->recorded_ops;
    pthread_mutex_unlock(&table->lock);
    if (count >= LIMIT_CONNECTION_PROGRAMS)
        return fail(error, KILN_LIMIT_EXCEEDED, "the connection already has %d programs, its limit",
                    LIMIT_CONNECTION_PROGRAMS);
    if (ops > LIMIT_CONNECTION_OPS - held_ops)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "the connection's programs have %zu ops, and this one %" PRIu64
                    "; the limit is %d in all",
                    held_ops, ops, LIMIT_CONNECTION_OPS);
    return true;
}

uint64_t program_table_add(struct program_table *table, struct loaded_program *loaded) {
    pthread_mutex_lock(&table->lock);
    uint64_t id = loaded->id = ++table->last_id;
    loaded->last_job = NEXT_JOB;
    LIST_INSERT_HEAD(&table->programs, loaded, link);
    table->count++;
    table->recorded_ops += loaded->recorded_ops;
    pthread_mutex_unlock(&table->lock);
    return id;
}

static struct loaded_program *look_up(struct program_table *table, uint64_t id, uint64_t job) {
    struct loaded_program *loaded = LIST_FIRST(&table->programs);
    while (loaded && loaded->id != id)
        loaded = LIST_NEXT(loaded, link);
    if (!loaded || job > loaded->last_job)
        return NULL;
    LIST_REMOVE(loaded, link);
    LIST_INSERT_HEAD(&table->programs, loaded, link);
    return loaded;
}

static bool unknown(uint64_t id, struct error *error) {
    return fail(error, KILN_BAD_HANDLE, "this connection has no program %" PRIu64, id);
}

bool program_table_find(struct program_table *table, uint64_t id, uint64_t job,
                        struct loaded_program **loaded, struct error *error) {
    pthread_mutex_lock(&table->lock);
    *loaded = look_up(table, id, job);
    if (*loaded)
        loaded_hold(*loaded);
    pthread_mutex_unlock(&table->lock);
    return *loaded || unknown(id, error);
}

bool program_table_release(struct program_table *table, uint64_t id, uint64_t last_job, struct error *error) {
    pthread_mutex_lock(&table->lock);
    struct loaded_program *loaded = look_up(table, id, NEXT_JOB);
    if (loaded) {
        loaded->last_job = last_job < NEXT_JOB ? last_job : NEXT_JOB - 1;
        table->released++;
    }
    pthread_mutex_unlock(&table->lock);
    return loaded || unknown(id, error);
}

struct loaded_program *program_table_take_released(struct program_table *table, uint64_t admitted) {
    if (table->released == 0)
        return NULL;
    pthread_mutex_lock(&table->lock);
    struct loaded_program *loaded = LIST_FIRST(&table->programs);
    while (loaded && loaded->last_job > admitted)
        loaded = LIST_NEXT(loaded, link);
    if (loaded) {
        LIST_REMOVE(loaded, link);
        table->count--;
        table->released--;
        table->recorded_ops -= loaded->recorded_ops;
    }
    pthread_mutex_unlock(&table->lock);
    return loaded;
}

void program_table_clear(struct program_table *table) {
    for (struct loaded_program *loaded = LIST_FIRST(&table->programs), *next; loaded; loaded = next) {
        next = LIST_NEXT(loaded, link);
        loaded_drop(loaded);
    }
    *table = PROGRAM_TABLE_INIT;
}
