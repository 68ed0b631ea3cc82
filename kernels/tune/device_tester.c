/* The tester on a real device. */
#include "kernels/core/library.h"
#include "kernels/measure/workload.h"
#include "kernels/table/select.h"
#include "kernels/table/verify.h"
#include "kernels/tune/start.h"
#include "kernels/tune/tester.h"
#include "protocol/clock.h"

enum {
    MOST_ENTRANTS = 3 * TESTER_MOST_SETTINGS
};

/* Who serves the steps of a call: one setting the chosen step, and the table the others. */
struct casting {
    struct device_tester *tester;
    const struct family *family; /* NULL if no step is chosen */
    int ordinal;
    struct setting setting; /* with the real variant */
    struct entrant *entrant;
};

struct device_tester {
    struct tester tester;
    struct engine *engine;
    struct device *device;
    struct meter *meter;
    struct verifier *verifier;
    struct table table;
    bool is_lost;

    char *text; /* of the open cell */
    struct cell cell;
    struct workload *workload;
    bool is_checked; /* some result of it has been */
    struct casting castings[MOST_ENTRANTS];
    int casting_count;
};

struct cast_planner {
    struct planner planner;
    const struct casting *casting;
    int ordinal; /* of the family's next step */
    bool is_cast;
};

/* A variant that the daemon would pass over fits nothing. */
static bool is_available(struct device_tester *self, size_t index, struct error *why) {
    const char *reason;
    if (self->device->variants[index]->needs_blas && !library_wait(self->device->blas, why))
        return false;
    if (engine_verify(self->engine, index) != VARIANT_DISABLED)
        return true;
    engine_variant_state(self->engine, index, &reason);
    return fail(why, KILN_BAD_VARIANT, "it is disabled: %s", reason);
}

static const struct table_row *find_row(struct device_tester *self, const struct family *family,
                                        const void *problem) {
    bool *passed_over = zeroed(self->device->variant_count, sizeof *passed_over);
    const struct table_row *row;
    while ((row = select_row(&self->table, family, problem, passed_over)) &&
           !is_available(self, row->variant_index, &(struct error){0}))
        passed_over[row->variant_index] = true;
    free(passed_over);
    return row;
}

static bool solve(struct planner *planner, const struct family *family, const void *problem,
                  struct error *error) {
    struct cast_planner *self = (struct cast_planner *)planner;
    const struct casting *casting = self->casting;
    struct device *device = casting->tester->device;
    if (family == casting->family && self->ordinal++ == casting->ordinal && casting->setting.variant) {
        self->is_cast = true;
        return forced_solve(device, casting->setting.variant, &casting->setting.knobs, family, problem,
                            planner->plan, error);
    }
    const struct table_row *row = find_row(casting->tester, family, problem);
    return row ? row->variant->plan(row->variant, device, problem, row->knobs.values, planner->plan, error)
               : fail(error, KILN_UNSUPPORTED, "no row has a working %s kernel for this call", family->name);
}

static bool has_kernel(struct planner *planner, const struct family *family, const void *problem) {
    struct cast_planner *self = (struct cast_planner *)planner;
    const struct casting *casting = self->casting;
    bool is_chosen = family == casting->family && self->ordinal == casting->ordinal;
    bool has =
        is_chosen ? casting->setting.variant != NULL : find_row(casting->tester, family, problem) != NULL;
    self->ordinal += !has && family == casting->family;
    return has;
}

static bool plan_cast(void *context, const struct call *call, struct plan *plan, struct error *error) {
    struct cast_planner self = {{solve, plan, has_kernel}, context, 0, false};
    if (call->op->lower(call, &self.planner, error) &&
        (self.is_cast || !self.casting->setting.variant ||
         fail(error, KILN_BAD_VARIANT, "with these tables the cell has no such step")))
        return true;
    plan_clear(plan);
    return false;
}

static void close_entrants(struct device_tester *self) {
    while (self->casting_count > 0)
        entrant_close(self->castings[--self->casting_count].entrant);
}

static void close_cell(struct device_tester *self) {
    close_entrants(self);
    if (self->workload)
        workload_close(self->workload);
    free(self->text);
    self->workload = NULL;
    self->text = NULL;
    self->is_checked = false;
}

/* Leaves room for that many more entrants. */
static bool open_cell(struct device_tester *self, const char *text, int entrants, struct error *why) {
    if (self->text && strcmp(self->text, text) == 0) {
        if (self->casting_count + entrants > MOST_ENTRANTS)
            close_entrants(self);
        return true;
    }
    close_cell(self);
    if (!cell_parse(text, &self->cell, why) || !workload_open(self->meter, &self->cell, &self->workload, why))
        return false;
    self->text = must_have(strdup(text));
    return true;
}

static bool find_real(struct device_tester *self, struct setting *setting, struct error *why) {
    int index = setting->variant ? variant_find(self->device, setting->variant->name) : -1;
    if (index < 0)
        return !setting->variant || fail(why, KILN_BAD_VARIANT, "the device has no such variant");
    setting->variant = self->device->variants[index];
    return is_available(self, (size_t)index, why);
}

/* With a NULL step, the table serves all. */
static bool find_entrant(struct device_tester *self, const struct step *step, const struct setting *setting,
                         struct entrant **entrant, struct error *why) {
    struct casting wanted = {self, step ? step->family : NULL, step ? step->ordinal : 0, *setting, NULL};
    if (!find_real(self, &wanted.setting, why))
        return false;
    struct casting *casting = self->castings, *end = casting + self->casting_count;
    while (casting < end && (casting->family != wanted.family || casting->ordinal != wanted.ordinal ||
                             casting->setting.variant != wanted.setting.variant ||
                             memcmp(&casting->setting.knobs, &setting->knobs, sizeof setting->knobs) != 0))
        casting++;
    if (casting == end) {
        *casting = wanted;
        if (!entrant_open(self->workload, plan_cast, casting, &casting->entrant, why))
            return false;
        self->casting_count++;
    }
    *entrant = casting->entrant;
    return true;
}

/* `blame` is for a device's error that leaves it usable. */
static enum outcome outcome_of(struct device_tester *self, const struct error *why, enum outcome blame) {
    self->is_lost |= meter_is_lost(self->meter);
    if (self->is_lost)
        return OUTCOME_CRASHED;
    return why->status == KILN_BAD_VARIANT    ? OUTCOME_UNFIT
           : why->status == KILN_DEVICE_ERROR ? blame
                                              : OUTCOME_UNCHECKED;
}

static enum outcome check(struct tester *tester, const struct step *step, const struct setting *setting,
                          double *seconds, struct error *why) {
    struct device_tester *self = (struct device_tester *)tester;
    struct entrant *entrant, *tables;
    if (!open_cell(self, step->cell, 2, why) || !find_entrant(self, step, setting, &entrant, why))
        return outcome_of(self, why, OUTCOME_UNCHECKED);
    /* Beyond the reference's slices, results are held to the first, so that must be the table's own. */
    if (!self->is_checked && step->current != NO_SETTING &&
        (!find_entrant(self, NULL, &(struct setting){0}, &tables, why) || !entrant_check(tables, NULL, why)))
        return outcome_of(self, why, OUTCOME_UNCHECKED);
    if (!entrant_check(entrant, seconds, why))
        return outcome_of(self, why, OUTCOME_WRONG);
    self->is_checked = true;
    return OUTCOME_PASSED;
}

static enum outcome verify(struct tester *tester, const struct setting *setting, struct error *why) {
    struct device_tester *self = (struct device_tester *)tester;
    struct setting real = *setting;
    if (!find_real(self, &real, why) ||
        (!self->verifier && !verifier_create(self->device, &self->verifier, why)))
        return outcome_of(self, why, OUTCOME_UNCHECKED);
    /* The other variants' rows serve a probe's other steps. */
    struct table table = {.rows = zeroed(self->table.row_count + 1, sizeof *table.rows)};
    for (size_t i = 0; i < self->table.row_count; i++)
        if (self->table.rows[i].variant != real.variant &&
            engine_variant_state(self->engine, self->table.rows[i].variant_index, NULL) != VARIANT_DISABLED)
            table.rows[table.row_count++] = self->table.rows[i];
    table.rows[table.row_count++] = (struct table_row){.variant = real.variant, .knobs = real.knobs};
    enum verdict verdict = verify_variant(self->verifier, real.variant, &table, why);
    free(table.rows);
    self->is_lost |= verdict == VERDICT_FATAL;
    return (enum outcome[]){[VERDICT_RIGHT] = OUTCOME_PASSED,
                            [VERDICT_WRONG] = OUTCOME_WRONG,
                            [VERDICT_FATAL] = OUTCOME_CRASHED,
                            [VERDICT_UNKNOWN] = OUTCOME_UNCHECKED}[verdict];
}

static enum outcome fingerprint(struct tester *tester, const struct step *step, const struct setting *setting,
                                uint64_t *bits, struct error *why) {
    struct device_tester *self = (struct device_tester *)tester;
    struct entrant *entrant;
    return open_cell(self, step->cell, 1, why) && find_entrant(self, step, setting, &entrant, why) &&
                   entrant_fingerprint(entrant, bits, why)
               ? OUTCOME_PASSED
               : outcome_of(self, why, OUTCOME_UNCHECKED);
}

static enum outcome time_match(struct tester *tester, const struct step *step, const struct setting *settings,
                               const struct match *match, double lap_seconds, struct error *why) {
    struct device_tester *self = (struct device_tester *)tester;
    struct entrant *entrants[TESTER_MOST_SETTINGS];
    bool ok = open_cell(self, step->cell, match->count, why);
    for (int i = 0; ok && i < match->count; i++)
        ok = find_entrant(self, step, &settings[match->settings[i]], &entrants[i], why);
    return ok && entrants_time(entrants, match->count, match->rounds, lap_seconds, match->seconds, why)
               ? OUTCOME_PASSED
               : outcome_of(self, why, OUTCOME_UNCHECKED);
}

static bool begin(struct tester *tester, json_t *start, struct error *error) {
    struct device_tester *self = (struct device_tester *)tester;
    tester->table = &self->table;
    return start_parse(start, self->device, &self->table, error);
}

static double now(struct tester *tester) {
    (void)tester;
    return (double)clock_ns() / NS_PER_S;
}

/* A lost device may never answer again, so then nothing is released. */
static void close_tester(struct tester *tester) {
    struct device_tester *self = (struct device_tester *)tester;
    if (self->is_lost)
        return;
    close_cell(self);
    verifier_destroy(self->verifier);
    if (self->meter)
        meter_close(self->meter);
    table_free(&self->table);
    engine_close(self->engine);
    free(self);
}

bool device_tester_open(const void *options, struct tester **tester, struct error *error) {
    struct device_tester *self = zeroed(1, sizeof *self);
    if (!engine_open(options, &self->engine, error) ||
        !meter_open(self->engine, (struct meter_options){0}, &self->meter, error)) {
        close_tester(&self->tester);
        return false;
    }
    self->device = engine_device(self->engine);
    self->tester =
        (struct tester){self->device, NULL, begin, check, verify, fingerprint, time_match, now, close_tester};
    *tester = &self->tester;
    return true;
}
