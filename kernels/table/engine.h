/* The engine: a device with its tables, turning checked calls into plans of verified kernels. */
#ifndef KILN_KERNELS_ENGINE_H
#define KILN_KERNELS_ENGINE_H

#include "kernels/ops/call.h"

struct engine;
struct table;

struct engine_options {
    const char *device;     /* as for device_open */
    const char *tables_dir; /* NULL: the ones installed or built with this executable */
    const char *site_dir;   /* its ARCH.json, if there is one, comes before those; may be NULL */
    /* A variant's name stands in this file while it is first tried, so that a restart skips one that crashed
     * the process. NULL keeps no record. */
    const char *trial_path;
    struct device_options device_options; /* a NULL objects_dir is found as tables_dir is */
    /* Gets notices for the log: a GPU passed over, a variant disabled. May be NULL. */
    void (*notice)(const char *message);
    bool skips_bad_site; /* with a notice, where opening would otherwise fail */
};

/* Opens the device, loads its tables and verifies the variants of their default rows. */
bool engine_open(const struct engine_options *options, struct engine **engine, struct error *error);
/* The same on a device that is already open. The engine owns it from here on, even when this fails. */
bool engine_adopt(struct device *device, const struct engine_options *options, struct engine **engine,
                  struct error *error);
void engine_close(struct engine *engine);

struct device *engine_device(const struct engine *engine);
/* For the thread that plans. Any other holds the table while it reads, which delays only its replacement. */
const struct table *engine_table(const struct engine *engine);
const struct table *engine_hold_table(struct engine *engine);
void engine_release_table(struct engine *engine);

/* Empty when there is none. */
const char *engine_site_dir(const struct engine *engine);

/* Reads the files again, into a zeroed table that the caller frees whatever comes of it. Any thread. */
bool engine_read_tables(const struct engine *engine, struct table *table, struct error *error);

/* Each call verifies one new setting of that table, until the last exchanges it with the engine's and sets
 * *taken. Plans that exist stay valid. A failure names the row, and changes nothing. Same thread as
 * engine_plan. */
bool engine_offer_table(struct engine *engine, struct table *table, bool *taken, struct error *error);

/* Fills an empty plan for a call that passed call_check; leaves it empty on failure. A variant's first use
 * verifies it on a queue of the engine's own, which blocks for a moment. One thread at a time. */
bool engine_plan(struct engine *engine, const struct call *call, struct plan *plan, struct error *error);

/* The same, but it never waits for the device's BLAS to load. It fails with ENGINE_LOADING instead, and
 * should be tried again once engine_is_loading says no. */
#define ENGINE_LOADING KILN_TIMEOUT
bool engine_plan_promptly(struct engine *engine, const struct call *call, struct plan *plan,
                          struct error *error);
bool engine_is_loading(const struct engine *engine);

/* `make_room` is called before each later verification, which would otherwise wait behind the caller's own
 * queue. It may be NULL. Same thread as engine_plan. */
void engine_before_trials(struct engine *engine, void (*make_room)(void *context), void *context);

enum variant_state {
    VARIANT_UNTRIED,
    VARIANT_VERIFIED,
    VARIANT_DISABLED,
    VARIANT_ABSENT /* it needs a library that this machine lacks */
};

/* The state of device->variants[index]; `reason` is set for a disabled or absent one. Any thread. */
enum variant_state engine_variant_state(const struct engine *engine, size_t index, const char **reason);

/* How many steps were planned with a later row because the first was of a variant in that state. Any thread.
 */
uint64_t engine_fallbacks(const struct engine *engine, enum variant_state state);

/* Verifies that variant now if it is untried. It stays so when the device is lost or out of memory. Same
 * thread as engine_plan. */
enum variant_state engine_verify(struct engine *engine, size_t index);

#endif
