#include "server/merge/role.h"

#include <stdlib.h>

#include "protocol/clock.h"

static bool join_blueprint(struct role *role, struct merger *merger, struct form *form,
                           struct error *reason) {
    if (form->member_op_count && !(role->scripts = calloc(ROLE_SCRIPTS, sizeof *role->scripts)))
        return fail(reason, KILN_OUT_OF_MEMORY, "no host memory to work out how it merges");
    role->serial = ++merger->last_serial;
    role->blueprint = blueprint_find(merger, form, reason);
    return role->blueprint != NULL;
}

bool role_make(struct role *role, struct merger *merger, const struct program *program,
               const uint64_t *addresses, int64_t most_rows, struct error *reason) {
    struct form form = {0};
    role->binding = (struct binding){.program = program, .addresses = addresses, .most_rows = most_rows};
    bool made = form_make(&form, &role->binding, reason) && join_blueprint(role, merger, &form, reason);
    form_clear(&form);
    if (!made)
        role_clear(role);
    return made;
}

static void clear_script(struct script *script) {
    plan_clear(&script->plan);
    free(script->op_ends);
    *script = (struct script){0};
}

void role_clear(struct role *role) {
    for (int i = 0; role->scripts && i < ROLE_SCRIPTS; i++)
        clear_script(&role->scripts[i]);
    free(role->scripts);
    blueprint_drop(role->blueprint);
    binding_clear(&role->binding);
    *role = (struct role){0};
}

struct script *role_script(struct role *role, const struct stage *stage, int first_row, int rows) {
    struct script *oldest = role->scripts;
    for (struct script *script = role->scripts; script < role->scripts + ROLE_SCRIPTS; script++) {
        if (script->stage == stage->serial && script->first_row == first_row && script->rows == rows) {
            script->last_use = ++role->uses;
            return script;
        }
        if (script->last_use < oldest->last_use)
            oldest = script;
    }
    clear_script(oldest);
    *oldest = (struct script){
        .stage = stage->serial, .first_row = first_row, .rows = rows, .last_use = ++role->uses};
    return oldest;
}

static const struct program_op *source_of(const struct role *role, size_t op) {
    return &role->binding.program->ops[role->binding.sources[op]];
}

static bool plan_ops(struct role *role, struct stage *stage, struct script *script, int64_t until,
                     struct error *error) {
    const struct form *form = &role->blueprint->form;
    uint64_t luggage =
        stage->image + stage->layout.luggage + (uint64_t)script->first_row * FORM_LUGGAGE_BYTES;
    struct seat seat = {stage->addresses, luggage, script->first_row, script->rows};
    if (!script->op_ends)
        script->op_ends = calloc(form->program.op_count, sizeof *script->op_ends);
    if (!script->op_ends)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a plan");
    do {
        size_t i = script->planned_ops++;
        if (form->ways[i] == WAY_BY_MEMBER) {
            struct call call;
            form_bind_member(form, &role->binding, i, seat, &call);
            if (!call_check(&call, error) ||
                !stage_plan_call(stage, &call, &script->plan, &script->cost, error))
                return program_blame(source_of(role, i)->number, error);
        }
        script->op_ends[i] = script->plan.launch_count;
        script->is_planned = script->planned_ops == form->program.op_count;
    } while (!script->is_planned && clock_ns() < until);
    return true;
}

bool role_plan_script(struct role *role, struct stage *stage, struct script *script, int64_t until,
                      struct error *error) {
    if (plan_ops(role, stage, script, until, error))
        return true;
    clear_script(script);
    return false;
}

void role_blame(const struct role *role, size_t op, struct error *error) {
    const struct program_op *source = source_of(role, op);
    error_prefix(error, "%s", source->call.op->name);
    program_blame(source->number, error);
}
