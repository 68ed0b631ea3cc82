#include "kernels/tune/search.h"

#include <math.h>

#include "kernels/tune/candidates.h"
#include "kernels/tune/choose.h"
#include "kernels/tune/ladder.h"
#include "kernels/tune/progress.h"

#define LEAST_GAIN 0.005 /* that earns a full match */
#define OVERRUN 1.5      /* of its share, for a pass that has not reached every unit */
#define RUNG_LAG 0.3     /* behind a step's best, for a setting that its group may still want */

enum {
    BATCH = 8, /* of settings that are screened together */
    FINALISTS = 3,
    RUNG_CONTENDERS = 8,
    MOST_RETRIES = 6, /* of hoping, measuring and being disappointed */
};

typedef struct index_set candidates_fn(struct evidence *evidence, const struct step *step);

static const struct pass {
    const char *name;
    candidates_fn *candidates; /* NULL: it times the best rows so far on all that they would cover */
    double share;              /* of the time that is left */
    double weight;             /* roughly its part of the work, when time does not run out */
} PASSES[] = {
    {"surveying", candidates_known, 0.35, 0.34},
    {"confirming rows", NULL, 0.2, 0.06},
    {"refining", candidates_near, 0.5, 0.36},
    {"confirming rows", NULL, 0.4, 0.06},
    {"surveying again", candidates_known, 0.25, 0.06},
    {"refining again", candidates_near, 0.4, 0.07},
    {"confirming rows", NULL, 1, 0.05},
};

struct search {
    struct lab *lab;
    struct progress progress;
    const struct pass *pass;
    double weight_done;
};

static struct judge hopeful_judge(const struct lab *lab, struct wants *wants) {
    return (struct judge){lab->evidence, lab->tuning->loss_limit, true, wants};
}

static void show(struct search *search, int done, int total) {
    progress_show(&search->progress, lab_now(search->lab),
                  search->weight_done + search->pass->weight * done / total, search->pass->name, done, total);
}

/* One batch, and then more until the time `end`. Each batch starts from the best so far. */
static void explore(struct lab *lab, struct step *step, candidates_fn *find, double end) {
    for (bool goes_on = lab_baseline(lab, step); goes_on;) {
        struct index_set settings = find(lab->evidence, step);
        int before = lab->measurements;
        lab_screen(lab, step, settings.items, settings.count < BATCH ? settings.count : BATCH);
        free(settings.items);
        goes_on = lab->measurements > before && lab_now(lab) < end;
    }
}

static void settle_step(struct lab *lab, struct step *step) {
    for (int retry = 0, count = 1; count && retry < 2; retry++) {
        struct ranked *ranking;
        int ranked = step_ranking(lab->evidence, step, &ranking), finalists[FINALISTS];
        count = 0;
        for (int i = 0; i < ranked && i < FINALISTS; i++)
            if (ranking[i].score < fmin(-LEAST_GAIN, ranking[0].score + SCREENING_ERROR) &&
                !step_trial(step, ranking[i].index)->rounds)
                finalists[count++] = ranking[i].index;
        free(ranking);
        lab_match(lab, step, finalists, count);
    }
}

/* Finds the orders of summation of the settings that might be rungs, if any of them gains. */
static void fingerprint_contenders(struct lab *lab, const struct unit *group) {
    struct index_set contenders = {0};
    double gain = 0;
    for (int member = 0; member < group->member_count; member++) {
        struct ranked *ranking;
        int ranked = step_ranking(lab->evidence, group->members[member], &ranking);
        gain -= ranked ? ranking[0].score : 0;
        for (int i = 0; i < ranked; i++)
            if (ranking[i].index == group->members[member]->current ||
                (i < RUNG_CONTENDERS && ranking[i].score < fmin(ranking[0].score + RUNG_LAG,
                                                                lab->tuning->loss_limit + SCREENING_ERROR)))
                index_set_add(&contenders, ranking[i].index);
        free(ranking);
    }
    for (int member = 0; gain > ROW_COST && member < group->member_count; member++)
        for (int i = 0; group->members[member]->anchor == group->members[member]->id && i < contenders.count;
             i++)
            lab_fingerprint(lab, group->members[member], contenders.items[i]);
    free(contenders.items);
}

/* What the group's most promising ladder still lacks. */
static struct wants wants_of_best_ladder(const struct lab *lab, const struct unit *group) {
    struct judge judge = hopeful_judge(lab, NULL);
    struct ladders ladders = {0};
    struct wants wants = {0};
    const struct ladder *best = NULL;
    double best_worth = 0;
    ladders_propose(&judge, group, &ladders);
    for (int i = 0; i < ladders.count; i++) {
        double worth = judge_unit(&judge, group, &ladders.items[i]).gain - ladder_cost(&ladders.items[i]);
        best = worth > best_worth ? &ladders.items[i] : best;
        best_worth = fmax(worth, best_worth);
    }
    judge.wants = &wants;
    if (best)
        judge_unit(&judge, group, best);
    free(ladders.items);
    return wants;
}

static void settle_group(struct lab *lab, const struct unit *group) {
    fingerprint_contenders(lab, group);
    for (int retry = 0, before = -1; retry < MOST_RETRIES && lab->measurements > before; retry++) {
        struct wants wants = wants_of_best_ladder(lab, group);
        before = lab->measurements;
        lab_fulfil(lab, &wants, INFINITY);
    }
}

/* Part of its time is kept for the full matches. */
static void visit(struct lab *lab, const struct unit *unit, candidates_fn *find, double seconds_a_step) {
    for (int i = 0; i < unit->member_count; i++)
        explore(lab, unit->members[i], find, lab_now(lab) + 0.6 * seconds_a_step);
    if (unit->is_group)
        settle_group(lab, unit);
    else
        settle_step(lab, unit->members[0]);
}

/* Those that have not been reached come first, then those on which most time is spent. The rest is shuffled,
 * so that a pass which is cut short has seen all kinds. */
static int compare_units(const void *left, const void *right) {
    const struct unit *a = left, *b = right;
    uint64_t a_id = hash_text(a->members[0]->id, "shuffle"), b_id = hash_text(b->members[0]->id, "shuffle");
    if (!a->members[0]->trial_count != !b->members[0]->trial_count)
        return a->members[0]->trial_count ? 1 : -1;
    return a->priority != b->priority ? (a->priority > b->priority ? -1 : 1) : (a_id > b_id) - (a_id < b_id);
}

static struct units all_units(const struct lab *lab, int *steps) {
    struct units all = {0};
    for (const struct family *const *family = FAMILIES; *family; family++) {
        struct units units =
            tuning_has_family(lab->tuning, *family) ? units_of(lab->evidence, *family) : (struct units){0};
        for (int i = 0; i < units.count; i++) {
            APPEND(all.items, all.count) = units.items[i];
            *steps += units.items[i].member_count;
        }
        free(units.items);
    }
    if (all.count)
        qsort(all.items, (size_t)all.count, sizeof *all.items, compare_units);
    return all;
}

static void visit_all(struct search *search, double seconds) {
    struct lab *lab = search->lab;
    int steps = 0, done = 0;
    struct units units = all_units(lab, &steps);
    double start = lab_now(lab);
    for (int i = 0; i < units.count && lab_is_open(lab) && lab_now(lab) < start + OVERRUN * seconds; i++) {
        show(search, done, steps);
        visit(lab, &units.items[i], search->pass->candidates,
              (start + seconds - lab_now(lab)) / (steps - done));
        done += units.items[i].member_count;
    }
    units_free(&units);
}

static void confirm_rows(struct search *search, double seconds) {
    struct lab *lab = search->lab;
    double end = lab_now(lab) + seconds;
    for (int retry = 0, before = -1; retry < MOST_RETRIES && lab->measurements > before && lab_is_open(lab);
         retry++) {
        struct wants wants = {0};
        struct rules rules = {0};
        struct judge judge = hopeful_judge(lab, &wants);
        show(search, retry, MOST_RETRIES);
        for (const struct family *const *family = FAMILIES; *family; family++)
            if (tuning_has_family(lab->tuning, *family))
                choose_rules(&judge, *family, &rules);
        free(rules.items);
        before = lab->measurements;
        lab_fulfil(lab, &wants, end);
    }
}

void search_run(struct lab *lab) {
    struct search search = {
        lab, {.stream = lab->tuning->progress, .start = lab_now(lab), .deadline = lab->deadline}, PASSES, 0};
    for (; search.pass < PASSES + sizeof PASSES / sizeof *PASSES && lab_is_open(lab); search.pass++) {
        double seconds = (lab->deadline - lab_now(lab)) * search.pass->share;
        if (search.pass->candidates)
            visit_all(&search, seconds);
        else
            confirm_rows(&search, seconds);
        search.weight_done += search.pass->weight;
    }
    progress_clear(&search.progress);
}
