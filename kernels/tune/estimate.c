#include "kernels/tune/estimate.h"

#include <math.h>

#define LEAST_NOISE 0.001
#define DISTURBED 1.5 /* times a setting's least sample */
#define LEAST_CALM_ROUNDS 5
#define KNOB_HANDICAP 0.004
/* From the median deviation of normal samples to the standard error of their median, before the root. */
#define DEVIATION_TO_ERROR (1.4826 * 1.2533)

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double sort_for_median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static const double *samples_in(const struct match *match, int setting) {
    for (int i = 0; i < match->count; i++)
        if (match->settings[i] == setting)
            return match->seconds + (size_t)i * (size_t)match->rounds;
    return NULL;
}

static double least_of(const double *samples, int count) {
    double least = samples[0];
    for (int i = 1; i < count; i++)
        least = fmin(least, samples[i]);
    return least;
}

/* Disturbances only add time. So a screening counts its least samples, and a full match leaves out the rounds
 * in which something else ran: time slices can fall on the same setting in every round. */
static void estimate(const struct step *step, struct trial *trial) {
    double *ratios = NULL;
    trial->is_timed = false;
    trial->rounds = 0;
    for (int i = 0; i < step->match_count; i++) {
        const struct match *match = &step->matches[i];
        const double *own = samples_in(match, trial->setting);
        const double *current = own ? samples_in(match, step->current) : NULL;
        if (!current || (match->rounds < FULL_ROUNDS && trial->rounds))
            continue;
        double own_least = least_of(own, match->rounds), current_least = least_of(current, match->rounds);
        trial->is_timed = true;
        trial->seconds = own_least;
        trial->ratio = log(own_least / current_least);
        for (int round = 0; match->rounds >= FULL_ROUNDS && round < match->rounds; round++)
            if (own[round] <= DISTURBED * own_least && current[round] <= DISTURBED * current_least)
                APPEND(ratios, trial->rounds) = log(own[round] / current[round]);
    }
    if (trial->rounds < LEAST_CALM_ROUNDS) {
        trial->rounds = 0;
        free(ratios);
        return;
    }
    trial->ratio = sort_for_median(ratios, trial->rounds);
    for (int i = 0; i < trial->rounds; i++)
        ratios[i] = fabs(ratios[i] - trial->ratio);
    trial->noise =
        fmax(DEVIATION_TO_ERROR * sort_for_median(ratios, trial->rounds) / sqrt(trial->rounds), LEAST_NOISE);
    free(ratios);
}

static double ratio_in(const struct match *match, int setting, int other) {
    const double *own = samples_in(match, setting), *others = samples_in(match, other);
    if (match->rounds < FULL_ROUNDS)
        return log(least_of(own, match->rounds) / least_of(others, match->rounds));
    double *ratios = zeroed((size_t)match->rounds, sizeof *ratios);
    for (int round = 0; round < match->rounds; round++)
        ratios[round] = log(own[round] / others[round]);
    double median = sort_for_median(ratios, match->rounds);
    free(ratios);
    return median;
}

/* Gives each setting its ratio to the current row by way of the leader of its latest match. */
static void link_through_leaders(const struct step *step, double *links) {
    for (int i = 0; i < step->match_count; i++) {
        const struct match *match = &step->matches[i];
        int leader = step->current;
        if (!samples_in(match, leader))
            continue;
        for (int j = 0; j < match->count; j++)
            if (links[match->settings[j]] < fmin(links[leader], -FAR_AHEAD))
                leader = match->settings[j];
        for (int j = 0; j < match->count; j++)
            if (match->settings[j] != step->current)
                links[match->settings[j]] = links[leader] + ratio_in(match, match->settings[j], leader);
    }
}

/* Among equals the plainest setting should win, since it wins on other cells too. */
static double handicap(const struct setting *setting) {
    int count = 0;
    for (int i = 0; setting->variant && i < variant_knob_count(setting->variant); i++)
        count += setting->knobs.values[i] != setting->variant->knobs[i].fallback;
    return KNOB_HANDICAP * count;
}

void estimate_trials(const struct evidence *evidence, struct step *step) {
    double *links = zeroed((size_t)evidence->setting_count, sizeof *links);
    link_through_leaders(step, links);
    for (int i = 0; i < step->trial_count; i++) {
        struct trial *trial = &step->trials[i];
        estimate(step, trial);
        if (!trial->is_timed)
            continue;
        bool is_linked = fmax(trial->ratio, links[trial->setting]) < -FAR_AHEAD;
        double knobs =
            handicap(&evidence->settings[trial->setting]) - handicap(&evidence->settings[step->current]);
        trial->score = (is_linked ? links[trial->setting] : trial->ratio) + fmax(knobs, 0);
        trial->doubt = is_linked ? LEAST_NOISE : trial->noise;
    }
    free(links);
}
