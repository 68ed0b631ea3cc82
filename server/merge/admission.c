/* pass_begin: who joins, on which stage, and in which rows. */
#include "server/merge/pass_state.h"

#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "protocol/clock.h"
#include "server/dispatch/workspace.h"
#include "server/merge/pool.h"

#define REDUCTION_NS (1000 * NS_PER_MS)

_Static_assert((int)PASS_MAX_ROWS == FORM_MAX_ROWS, "a form must serve the largest pass");

struct company {
    struct blueprint *blueprint;
    struct applicant *chosen[PASS_MAX_ROWS];
    int count;
    struct stage_size size;
    int64_t planning_ends; /* 0 until something is planned */
    struct stage *stage;
    struct pass *pass;
};

static int rows_allowed(struct blueprint *blueprint) {
    if (blueprint->reduced_rows && clock_ns() >= blueprint->reduced_until)
        blueprint->reduced_rows = 0;
    return blueprint->reduced_rows ? blueprint->reduced_rows : blueprint->most_rows;
}

static void choose(struct company *company, struct applicant *applicants, int count) {
    int room = rows_allowed(company->blueprint);
    for (struct applicant *each = applicants; each < applicants + count; each++) {
        int keys = member_keys(each->offer->role), rows = each->offer->rows;
        each->admission = keys < 0 || rows > room ? ADMISSION_SOLO : ADMISSION_LATER;
        if (each->admission == ADMISSION_SOLO || company->size.rows + rows > room)
            continue;
        company->chosen[company->count++] = each;
        company->size.rows += rows;
        company->size.keys = (int)larger(company->size.keys, keys);
    }
    if (company->count == 1 && !company->chosen[0]->offer->needs_pass)
        company->chosen[--company->count]->admission = ADMISSION_SOLO;
}

/* Nobody fails for the size of the company: that is halved, down to one. */
static void give_up(struct company *company, const struct error *cause) {
    if (cause->status == KILN_OUT_OF_MEMORY && pool_make_room(company->blueprint->merger))
        return;
    if (company->count > 1) {
        int rows = 1;
        while (2 * rows < company->size.rows)
            rows *= 2;
        company->blueprint->reduced_rows = rows;
        company->blueprint->reduced_until = clock_ns() + REDUCTION_NS;
        return;
    }
    company->chosen[0]->admission = ADMISSION_FAILED;
    *company->chosen[0]->error = *cause;
    error_prefix(company->chosen[0]->error, "the run's stage");
}

static bool may_plan(struct company *company) {
    int64_t now = clock_ns();
    if (!company->planning_ends)
        company->planning_ends = now + PLANNING_SLICE_NS;
    return now < company->planning_ends;
}

/* Leaves a stage in company->stage, which may be only partly planned. */
static bool find_stage(struct company *company, struct error *error) {
    struct stage_size size = stage_size_for(company->blueprint->merger, company->size);
    company->stage = pool_take(company->blueprint, size);
    if (company->stage && company->stage->is_planned)
        return true;
    may_plan(company);
    if (!company->stage && !(company->stage = stage_create(company->blueprint, size, error)))
        return false;
    if (stage_plan(company->stage, company->planning_ends, error))
        return true;
    stage_destroy(company->stage);
    company->stage = NULL;
    return false;
}

static int by_serial(const void *one, const void *other) {
    uint64_t first = (*(struct applicant *const *)one)->offer->role->serial;
    uint64_t second = (*(struct applicant *const *)other)->offer->role->serial;
    return (first > second) - (first < second);
}

/* Leaves the member without a script when the time for planning has run out. */
static bool find_script(struct company *company, struct member *member, struct error *error) {
    struct script *script = role_script(member->role, company->stage, member->first_row, member->rows);
    if (!script->is_planned && may_plan(company) &&
        !role_plan_script(member->role, company->stage, script, company->planning_ends, error))
        return false;
    member->script = script->is_planned ? script : NULL;
    return true;
}

/* Sets company->pass, unless nobody can join yet. Scripts are planned for a place, so the same company always
 * takes the same places. */
static bool seat(struct company *company, struct error *error) {
    bool has_scripts = company->blueprint->form.member_op_count > 0;
    struct stage *stage = company->stage;
    struct member members[PASS_MAX_ROWS];
    int count = 0, rows = 0;
    size_t pages = 0;
    if (has_scripts)
        qsort(company->chosen, (size_t)company->count, sizeof(struct applicant *), by_serial);
    for (int i = 0; i < company->count; i++) {
        struct applicant *each = company->chosen[i];
        members[count] = (struct member){
            .role = each->offer->role, .error = each->error, .first_row = rows, .rows = each->offer->rows};
        if (has_scripts && !find_script(company, &members[count], error))
            return false;
        if (has_scripts && !members[count].script)
            return true;
        if (member_pack(stage, &members[count], &pages))
            rows += members[count++].rows;
        else
            each->admission = ADMISSION_SOLO;
    }
    if (count == 0)
        return true;
    members_list_gather(stage, members, count, pages);
    members_list_scatter(stage, members, count);
    company->pass = pass_assemble(stage, members, count, error);
    return company->pass != NULL;
}

struct pass *pass_begin(struct applicant *applicants, int count) {
    struct company company = {.blueprint = applicants->offer->blueprint};
    struct error error;
    choose(&company, applicants, count);
    if (company.count == 0)
        return NULL;
    bool succeeded = find_stage(&company, &error) && (!company.stage->is_planned || seat(&company, &error));
    for (int i = 0; company.pass && i < company.count; i++)
        if (company.chosen[i]->admission == ADMISSION_LATER)
            company.chosen[i]->admission = ADMISSION_JOINED;
    if (company.stage && !company.pass)
        pool_return(company.stage);
    if (!succeeded)
        give_up(&company, &error);
    return company.pass;
}
