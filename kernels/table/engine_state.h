/* What the engine's own files share. */
#ifndef KILN_KERNELS_ENGINE_STATE_H
#define KILN_KERNELS_ENGINE_STATE_H

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>

#include "kernels/table/engine.h"
#include "kernels/table/verify.h"

struct standing {
    _Atomic enum variant_state state;
    struct error reason; /* written once, before it is disabled or absent */
    bool on_trial;       /* two variants may each be the other's helper */
};

struct engine {
    struct device *device;
    struct table table;
    pthread_mutex_t table_lock; /* the planning thread takes it only to replace the table */
    char tables_dir[PATH_MAX], site_dir[PATH_MAX];
    struct verifier *verifier;
    struct standing *standings;
    bool *disabled; /* the planning thread's view of `standings`, for the selector */
    _Atomic uint64_t fallbacks[VARIANT_ABSENT + 1];
    char *trial_path;
    notice_fn *notice;
    void (*make_room)(void *context);
    void *room_context;
};

/* Fills the engine's own table. */
bool engine_read_first_tables(struct engine *engine, bool skips_bad_site, struct error *error);

/* Checks device->variants[index] with one setting, or with all of the table's if `knobs` is NULL. Other work
 * makes room for it, and a crash is remembered. */
enum verdict engine_try(struct engine *engine, size_t index, const struct knob_values *knobs,
                        struct error *error);

#endif
