#include "kernels/tune/lab.h"

#include "kernels/tune/estimate.h"

/* A sample's length. Full matches are long enough for the device to reach its sustained clock. */
#define SCREENING_LAP 0.0002
#define FULL_LAP 0.001
#define LONG_CALL 0.002 /* seconds: one sample of it says enough */
#define HOPELESS 4.0    /* times the baseline, for a long call */

enum {
    SCREENING_ROUNDS = 2,
    MOST_FINALISTS = 5
};

double lab_now(const struct lab *lab) {
    return lab->tester->now(lab->tester);
}

bool lab_is_open(const struct lab *lab) {
    return !lab->is_lost && lab->error.status == KILN_OK && !*lab->is_interrupted &&
           lab_now(lab) < lab->deadline;
}

void lab_record(struct lab *lab, json_t *record) {
    if (lab->error.status == KILN_OK)
        store_append(lab->store, record, lab->evidence, &lab->error);
    else
        json_decref(record);
}

static bool attempt(struct lab *lab, const struct step *step, const int *settings, int count) {
    if (!lab_is_open(lab))
        return false;
    lab_record(lab, record_attempt(lab->evidence, step, settings, count));
    lab->measurements++;
    return lab->error.status == KILN_OK;
}

static void conclude(struct lab *lab, struct step *step, int setting, enum outcome outcome,
                     const struct error *why) {
    bool needs_reason = outcome > OUTCOME_UNFIT;
    lab->is_lost |= outcome == OUTCOME_CRASHED;
    lab_record(lab,
               record_outcome(lab->evidence, step, setting, outcome, needs_reason ? why->message : NULL));
}

/* `seconds` gets a rough time if it ran. */
static bool check(struct lab *lab, struct step *step, int setting, double *seconds) {
    struct error why = {0};
    *seconds = 0;
    if (step_trial(step, setting)->outcome == OUTCOME_UNTRIED && attempt(lab, step, &setting, 1))
        conclude(lab, step, setting,
                 lab->tester->check(lab->tester, step, &lab->evidence->settings[setting], seconds, &why),
                 &why);
    return step_trial(step, setting)->outcome == OUTCOME_PASSED;
}

static bool verify(struct lab *lab, struct step *step, int setting) {
    struct error why = {0};
    if (index_set_find(&lab->verified, setting) >= 0)
        return true;
    if (!attempt(lab, step, &setting, 1))
        return false;
    enum outcome outcome = lab->tester->verify(lab->tester, &lab->evidence->settings[setting], &why);
    conclude(lab, step, setting, outcome, &why);
    if (outcome == OUTCOME_PASSED)
        index_set_add(&lab->verified, setting);
    return outcome == OUTCOME_PASSED;
}

/* The settings before `first` have run here before, and are not blamed. */
static void time_match(struct lab *lab, struct step *step, int *settings, int first, int count, int rounds) {
    double seconds[TESTER_MOST_SETTINGS * FULL_ROUNDS];
    struct match match = {count, rounds, settings, seconds};
    struct error why = {0};
    if (!attempt(lab, step, settings + first, count - first))
        return;
    enum outcome outcome = lab->tester->time(lab->tester, step, lab->evidence->settings, &match,
                                             rounds < FULL_ROUNDS ? SCREENING_LAP : FULL_LAP, &why);
    lab->is_lost |= outcome == OUTCOME_CRASHED;
    if (outcome == OUTCOME_PASSED)
        lab_record(lab, record_match(lab->evidence, step, &match));
    else if (outcome == OUTCOME_CRASHED)
        lab_record(lab, record_crash(why.message));
    else
        for (int i = first; i < count; i++)
            conclude(lab, step, settings[i], OUTCOME_UNCHECKED, &why);
}

bool lab_baseline(struct lab *lab, struct step *step) {
    double seconds;
    while (step->current == NO_SETTING && (step->row >= 0 || step->is_optional) && lab_is_open(lab))
        check(lab, step, step->row >= 0 ? lab->evidence->row_settings[step->row] : NO_KERNEL, &seconds);
    int current = step->current;
    if (step_trial(step, current)->outcome == OUTCOME_PASSED && !step_has_baseline(step))
        time_match(lab, step, &current, 0, 1, SCREENING_ROUNDS);
    return step_has_baseline(step);
}

/* A call that was very slow when it was checked is not run again: that time is its sample. */
static bool is_worth_timing(struct lab *lab, struct step *step, int setting) {
    double seconds[2] = {step_trial(step, step->current)->seconds};
    if (setting == step->current || !check(lab, step, setting, &seconds[1]))
        return false;
    if (seconds[1] < HOPELESS * (seconds[0] + LONG_CALL))
        return true;
    lab_record(lab, record_match(lab->evidence, step,
                                 &(struct match){2, 1, (int[]){step->current, setting}, seconds}));
    return false;
}

/* The setting that is furthest ahead, if it is far ahead; or else the current one. */
static int leader_of(const struct lab *lab, const struct step *step) {
    int leader = step->current;
    double score = -FAR_AHEAD;
    for (int i = 0; i < step->trial_count; i++) {
        const struct trial *trial = &step->trials[i];
        if (trial->is_timed && trial->outcome == OUTCOME_PASSED && trial->score < score &&
            setting_is_usable(lab->evidence, trial->setting)) {
            leader = trial->setting;
            score = trial->score;
        }
    }
    return leader;
}

static void play(struct lab *lab, struct step *step, const struct index_set *contenders, bool is_full) {
    int settings[TESTER_MOST_SETTINGS] = {step->current}, first = 1, leader = leader_of(lab, step);
    bool is_long = step_trial(step, step->current)->seconds > LONG_CALL;
    /* A full match counts for the leader too, which must therefore have been verified. */
    if (leader != step->current && index_set_find(contenders, leader) < 0 &&
        (!is_full || verify(lab, step, leader)))
        settings[first++] = leader;
    memcpy(settings + first, contenders->items, (size_t)contenders->count * sizeof *settings);
    time_match(lab, step, settings, first, first + contenders->count,
               is_full   ? FULL_ROUNDS
               : is_long ? 1
                         : SCREENING_ROUNDS);
}

static void run_matches(struct lab *lab, struct step *step, const int *settings, int count, bool is_full) {
    if (count == 0 || !lab_baseline(lab, step))
        return;
    int chosen[TESTER_MOST_SETTINGS];
    struct index_set contenders = {chosen, 0};
    for (int i = 0; i < count; i++) {
        if ((is_full || !step_trial(step, settings[i])->is_timed) &&
            is_worth_timing(lab, step, settings[i]) && (!is_full || verify(lab, step, settings[i])))
            chosen[contenders.count++] = settings[i];
        if (contenders.count &&
            (i == count - 1 || contenders.count == (is_full ? MOST_FINALISTS : TESTER_MOST_SETTINGS - 2))) {
            play(lab, step, &contenders, is_full);
            contenders.count = 0;
        }
    }
}

void lab_screen(struct lab *lab, struct step *step, const int *settings, int count) {
    run_matches(lab, step, settings, count, false);
}

void lab_match(struct lab *lab, struct step *step, const int *settings, int count) {
    run_matches(lab, step, settings, count, true);
}

void lab_fingerprint(struct lab *lab, struct step *step, int setting) {
    const struct trial *trial = step_trial(step, setting);
    struct error why = {0};
    uint64_t bits;
    if (trial->bits || trial->outcome > OUTCOME_PASSED || !attempt(lab, step, &setting, 1))
        return;
    enum outcome outcome =
        lab->tester->fingerprint(lab->tester, step, &lab->evidence->settings[setting], &bits, &why);
    if (outcome == OUTCOME_PASSED)
        lab_record(lab, record_bits(lab->evidence, step, setting, bits));
    else
        conclude(lab, step, setting, outcome, &why);
}

/* Does all that is wanted of one step together, since opening its cell takes time. */
static void fulfil_step(struct lab *lab, struct wants *wants, int first) {
    struct step *step = wants->items[first].step;
    struct index_set matched = {0};
    for (int i = first; i < wants->count; i++)
        if (wants->items[i].step == step && !wants->items[i].is_bits)
            index_set_add(&matched, wants->items[i].setting);
    lab_match(lab, step, matched.items, matched.count);
    free(matched.items);
    for (int i = first; i < wants->count; i++) {
        if (wants->items[i].step != step)
            continue;
        if (wants->items[i].is_bits)
            lab_fingerprint(lab, step, wants->items[i].setting);
        wants->items[i].step = NULL;
    }
}

void lab_fulfil(struct lab *lab, struct wants *wants, double end) {
    for (int i = 0; i < wants->count && lab_now(lab) < end; i++)
        if (wants->items[i].step)
            fulfil_step(lab, wants, i);
    free(wants->items);
    *wants = (struct wants){0};
}
