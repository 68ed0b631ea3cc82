#include "kernels/table/engine_state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/library.h"
#include "kernels/core/name_list.h"
#include "kernels/table/forced.h"
#include "kernels/table/locate.h"
#include "kernels/table/select.h"
#include "kernels/table/trial.h"

static void notify(notice_fn *notice, const char *context, const char *name, const struct error *cause) {
    struct error message;
    error_set(&message, KILN_OK, "%s%s: %s", context, name, cause->message);
    if (notice)
        notice(message.message);
}

static void disable(struct engine *engine, size_t index, const struct error *reason) {
    engine->standings[index].reason = *reason;
    engine->standings[index].state = VARIANT_DISABLED;
    engine->disabled[index] = true;
    notify(engine->notice, "disabled variant ", engine->device->variants[index]->name, reason);
}

/* Puts a variant out of use if its library cannot serve. */
static void await_library(struct engine *engine, size_t index) {
    struct standing *standing = &engine->standings[index];
    struct error why;
    if (library_wait(engine->device->blas, &why))
        return;
    if (engine->device->blas->state == LIBRARY_BROKEN) {
        disable(engine, index, &why);
        return;
    }
    standing->reason = why;
    standing->state = VARIANT_ABSENT;
    engine->disabled[index] = true;
}

static bool check_not_loading(struct engine *engine, const struct variant *variant, struct error *error) {
    return !variant->needs_blas || library_start(engine->device->blas) != LIBRARY_LOADING ||
           fail(error, ENGINE_LOADING, "the library of %s is still loading", variant->name);
}

enum verdict engine_try(struct engine *engine, size_t index, const struct knob_values *knobs,
                        struct error *error) {
    const struct variant *variant = engine->device->variants[index];
    off_t mark;
    if (engine->make_room)
        engine->make_room(engine->room_context);
    if (!trial_begin(engine->trial_path, variant->name, &mark, error))
        notify(engine->notice, "a crash will not be remembered", "", error);
    engine->standings[index].on_trial = true;
    enum verdict verdict = knobs ? verify_setting(engine->verifier, variant, knobs, &engine->table, error)
                                 : verify_variant(engine->verifier, variant, &engine->table, error);
    engine->standings[index].on_trial = false;
    if (verdict == VERDICT_FATAL)
        error->status = KILN_DEVICE_ERROR;
    else
        trial_end(engine->trial_path, mark);
    return verdict;
}

/* Verifies or disables an untried variant. Fails when the device gives no answer. */
static bool settle(struct engine *engine, size_t index, struct error *error) {
    if (engine->standings[index].state == VARIANT_UNTRIED && engine->device->variants[index]->needs_blas)
        await_library(engine, index);
    if (engine->standings[index].state != VARIANT_UNTRIED || engine->standings[index].on_trial)
        return true;
    enum verdict verdict = engine_try(engine, index, NULL, error);
    if (verdict == VERDICT_RIGHT)
        engine->standings[index].state = VARIANT_VERIFIED;
    else if (verdict != VERDICT_UNKNOWN)
        disable(engine, index, error);
    return verdict == VERDICT_RIGHT || verdict == VERDICT_WRONG;
}

static bool find_row(struct engine *engine, const struct family *family, const void *problem, bool promptly,
                     const struct table_row **row, struct error *error) {
    do {
        *row = select_row(&engine->table, family, problem, engine->disabled);
        if (!*row)
            return fail(error, KILN_UNSUPPORTED,
                        "no row of the tables for %s has a working %s kernel for this call",
                        engine->device->info.arch, family->name);
        if ((promptly && !check_not_loading(engine, (*row)->variant, error)) ||
            !settle(engine, (*row)->variant_index, error))
            return false;
    } while (engine->disabled[(*row)->variant_index]);
    return true;
}

/* Helpers are verified first, so that a wrong one is not held against the variant that it helps. */
static const struct table_row *choose_helper(void *engine, const struct family *family, const void *problem) {
    const struct table_row *row;
    return find_row(engine, family, problem, false, &row, &(struct error){0}) ? row : NULL;
}

static void disable_crashed(struct engine *engine) {
    for (size_t i = 0; i < engine->device->variant_count; i++) {
        if (!trial_lists(engine->trial_path, engine->device->variants[i]->name))
            continue;
        struct error reason;
        error_set(&reason, KILN_DEVICE_ERROR,
                  "an earlier process ended while checking it; delete %s to try again", engine->trial_path);
        disable(engine, i, &reason);
    }
}

static bool start(struct engine *engine, const struct engine_options *options, struct error *error) {
    struct device *device = engine->device;
    engine->notice = options->notice;
    engine->standings = calloc(device->variant_count + 1, sizeof *engine->standings);
    engine->disabled = calloc(device->variant_count + 1, sizeof *engine->disabled);
    engine->trial_path = options->trial_path ? strdup(options->trial_path) : NULL;
    if (!engine->standings || !engine->disabled || (options->trial_path && !engine->trial_path))
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for the engine");
    struct data_dirs dirs;
    if (!options->tables_dir && !locate_data(&dirs, error))
        return false;
    snprintf(engine->tables_dir, PATH_MAX, "%s", options->tables_dir ? options->tables_dir : dirs.tables);
    snprintf(engine->site_dir, PATH_MAX, "%s", options->site_dir ? options->site_dir : "");
    if (!engine_read_first_tables(engine, options->skips_bad_site, error) ||
        !verifier_create(device, &engine->verifier, error))
        return false;
    verifier_set_helpers(engine->verifier, (struct helpers){.choose = choose_helper, .context = engine});
    disable_crashed(engine);
    for (size_t i = 0; i < engine->table.row_count; i++)
        if (engine->table.rows[i].is_default && !engine->table.rows[i].variant->needs_blas &&
            !settle(engine, engine->table.rows[i].variant_index, error))
            return false;
    return true;
}

bool engine_adopt(struct device *device, const struct engine_options *options, struct engine **engine,
                  struct error *error) {
    struct engine *made = calloc(1, sizeof *made);
    if (!made) {
        device->ops->close(device);
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for the engine");
    }
    made->device = device;
    made->table_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (!start(made, options, error)) {
        engine_close(made);
        return false;
    }
    *engine = made;
    return true;
}

bool engine_open(const struct engine_options *options, struct engine **engine, struct error *error) {
    struct device_options device_options = options->device_options;
    struct data_dirs dirs;
    if (!device_options
             .objects_dir) /* with no tree of its own, an executable can still run the CPU's kernels */
        device_options.objects_dir = locate_data(&dirs, error) ? dirs.objects : options->tables_dir;
    if (!device_options.objects_dir)
        return false;
    struct device *device;
    struct error skipped;
    if (!device_open(options->device ? options->device : "auto", &device_options, &device, &skipped, error))
        return false;
    if (skipped.status != KILN_OK)
        notify(options->notice, "no usable GPU, so the CPU serves", "", &skipped);
    return engine_adopt(device, options, engine, error);
}

void engine_close(struct engine *engine) {
    if (!engine)
        return;
    verifier_destroy(engine->verifier);
    engine->device->ops->close(engine->device);
    table_free(&engine->table);
    free(engine->standings);
    free(engine->disabled);
    free(engine->trial_path);
    free(engine);
}

struct device *engine_device(const struct engine *engine) {
    return engine->device;
}

const struct table *engine_table(const struct engine *engine) {
    return &engine->table;
}

void engine_before_trials(struct engine *engine, void (*make_room)(void *context), void *context) {
    engine->make_room = make_room;
    engine->room_context = context;
}

enum variant_state engine_variant_state(const struct engine *engine, size_t index, const char **reason) {
    enum variant_state state = engine->standings[index].state;
    if (reason)
        *reason = state >= VARIANT_DISABLED ? engine->standings[index].reason.message : NULL;
    return state;
}

uint64_t engine_fallbacks(const struct engine *engine, enum variant_state state) {
    return engine->fallbacks[state];
}

enum variant_state engine_verify(struct engine *engine, size_t index) {
    struct error error;
    if (!settle(engine, index, &error))
        notify(engine->notice, "cannot verify ", engine->device->variants[index]->name, &error);
    return engine->standings[index].state;
}

struct request {
    struct planner planner;
    struct engine *engine;
    const struct call *call;
    const struct variant *named; /* by the call's `variant`, or NULL */
    struct forcing forcing;
    bool promptly;
};

static bool find_named(struct engine *engine, const char *name, bool promptly, const struct variant **variant,
                       struct error *error) {
    const struct device *device = engine->device;
    int index = variant_find(device, name);
    if (index < 0) {
        struct name_list known = {0};
        for (size_t i = 0; i < device->variant_count; i++)
            name_list_add(&known, device->variants[i]->name);
        return fail(error, KILN_BAD_VARIANT, "unknown variant \"%s\"; %s has %s", name, device->info.arch,
                    known.text);
    }
    if ((promptly && !check_not_loading(engine, device->variants[index], error)) ||
        !settle(engine, (size_t)index, error))
        return false;
    if (engine->disabled[index])
        return fail(error, KILN_BAD_VARIANT, "variant %s is disabled: %s", name,
                    engine->standings[index].reason.message);
    *variant = device->variants[index];
    return true;
}

static bool apply_launch_params(const struct call *call, const struct variant *variant,
                                struct knob_values *knobs, struct error *error) {
    for (int i = 0; i < call->knob_count; i++)
        if (!variant_set_knob(variant, knobs, call->knobs[i].name, call->knobs[i].value, error))
            return false;
    return true;
}

static void count_fallback(struct engine *engine, const struct family *family, const void *problem,
                           const struct table_row *chosen) {
    if (!memchr(engine->disabled, true, engine->device->variant_count))
        return;
    const struct table_row *first = select_row(&engine->table, family, problem, NULL);
    if (first != chosen)
        engine->fallbacks[engine->standings[first->variant_index].state]++;
}

static bool solve_by_table(struct request *request, const struct family *family, const void *problem,
                           struct error *error) {
    struct engine *engine = request->engine;
    struct plan *plan = request->planner.plan;
    const struct family *main_family = request->call->op->main_family;
    const struct table_row *row;
    if (!find_row(engine, family, problem, request->promptly, &row, error))
        return false;
    count_fallback(engine, family, problem, row);
    struct knob_values knobs = row->knobs;
    if (request->named || (main_family && family != main_family && family->stands_for != main_family))
        return row->variant->plan(row->variant, engine->device, problem, knobs.values, plan, error);
    return apply_launch_params(request->call, row->variant, &knobs, error) &&
           forced_solve(engine->device, row->variant, &knobs, family, problem, plan, error);
}

static bool solve(struct planner *planner, const struct family *family, const void *problem,
                  struct error *error) {
    struct request *request = (struct request *)planner;
    const struct variant *named = request->named;
    struct knob_values knobs = {0};
    if (named && named->family == family) {
        knobs = select_knobs(&request->engine->table, named, problem);
        if (!apply_launch_params(request->call, named, &knobs, error))
            return false;
    }
    if (named && forcing_takes(&request->forcing, named, &knobs, family, problem))
        return forced_solve(request->engine->device, named, &knobs, family, problem, planner->plan, error);
    return solve_by_table(request, family, problem, error);
}

/* A named variant gets the step or leaves it out, so that the table never takes work from it. */
static bool has_kernel(struct planner *planner, const struct family *family, const void *problem) {
    struct request *request = (struct request *)planner;
    const struct variant *named = request->named;
    if (!named)
        return choose_helper(request->engine, family, problem) != NULL;
    if (named->family != family)
        return false;
    struct knob_values knobs = select_knobs(&request->engine->table, named, problem);
    /* `solve` reports a bad launch parameter. */
    return !apply_launch_params(request->call, named, &knobs, &(struct error){0}) ||
           forcing_takes(&request->forcing, named, &knobs, family, problem);
}

static bool plan_call(struct engine *engine, const struct call *call, bool promptly, struct plan *plan,
                      struct error *error) {
    struct request request = {
        .planner = {solve, plan, has_kernel}, .engine = engine, .call = call, .promptly = promptly};
    struct error cause; /* choosing and verifying write it on their way to success too */
    if ((!call->variant[0] || find_named(engine, call->variant, promptly, &request.named, &cause)) &&
        call->op->lower(call, &request.planner, &cause) && forcing_succeeded(&request.forcing, &cause))
        return true;
    plan_clear(plan);
    *error = cause;
    error_prefix(error, "%s", call->op->name);
    return false;
}

bool engine_plan(struct engine *engine, const struct call *call, struct plan *plan, struct error *error) {
    return plan_call(engine, call, false, plan, error);
}

bool engine_plan_promptly(struct engine *engine, const struct call *call, struct plan *plan,
                          struct error *error) {
    return plan_call(engine, call, true, plan, error);
}

bool engine_is_loading(const struct engine *engine) {
    return engine->device->blas->state == LIBRARY_LOADING;
}
