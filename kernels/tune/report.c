#include "kernels/tune/report.h"

#include <math.h>

#include "kernels/measure/cell.h"

struct report {
    FILE *stream;
    const struct evidence *evidence;
    const struct rules *rules;
    int cells, timed, faster, slower;
    double ratios;
};

/* A store is a file like any other, so its texts are not trusted on a terminal. */
static void print_text(FILE *stream, const char *before, const char *text, const char *after) {
    char clean[CELL_TEXT_SIZE];
    text_escape(clean, sizeof clean, text ? text : "");
    fprintf(stream, "%s%s%s", before, clean, after);
}

static void print_step(const struct report *report, const struct step *step) {
    const struct setting *settings = report->evidence->settings;
    int chosen = rules_setting(report->rules, step);
    if (step_has_failed(step)) {
        const struct trial *trial = step_trial(step, step->current);
        fprintf(report->stream, "%32s  no baseline: %s is %s", "",
                setting_text(&settings[step->current]).text, OUTCOME_NAMES[trial->outcome]);
        print_text(report->stream, ": ", trial->why, "\n");
    } else if (chosen != step->current) {
        fprintf(report->stream, "%32s  %s -> %s\n", "", setting_text(&settings[step->current]).text,
                setting_text(&settings[chosen]).text);
    }
}

/* Each step was timed with the whole call. The product of their ratios understates what they save together.
 */
static void print_cell(struct report *report, const struct step *const *steps, int count) {
    double before = 0, factor = 1;
    for (int i = 0; i < count; i++) {
        if (!step_has_baseline(steps[i]))
            continue;
        before = before > 0 ? before : step_trial(steps[i], steps[i]->current)->seconds;
        factor *= exp(step_trial(steps[i], rules_setting(report->rules, steps[i]))->ratio);
    }
    report->cells++;
    if (before > 0) {
        fprintf(report->stream, "%11.2f %11.2f %7.2fx", before * 1e6, before * factor * 1e6, 1 / factor);
        report->timed++;
        report->faster += factor < 0.99;
        report->slower += factor > 1.01;
        report->ratios += log(factor);
    } else {
        fprintf(report->stream, "%32s", "not timed");
    }
    print_text(report->stream, "  ", steps[0]->cell, "\n");
    for (int i = 0; i < count; i++)
        print_step(report, steps[i]);
}

static void print_cells(struct report *report, const struct tuning *tuning) {
    const struct evidence *evidence = report->evidence;
    const struct step **steps = NULL;
    int count = 0;
    for (int i = 0; i < evidence->step_count; i++)
        if (evidence->steps[i]->role == ROLE_GIVEN && tuning_has_family(tuning, evidence->steps[i]->family))
            APPEND(steps, count) = evidence->steps[i];
    for (int first = 0, end = 0; first < count; first = end) {
        /* Brings the cell's steps together. */
        for (int i = end; i < count; i++) {
            const struct step *step = steps[i];
            if (strcmp(step->cell, steps[first]->cell) != 0)
                continue;
            memmove(steps + end + 1, steps + end, (size_t)(i - end) * sizeof(struct step *));
            steps[end++] = step;
        }
        print_cell(report, steps + first, end - first);
    }
    free(steps);
}

/* Each with the first step on which it failed. */
static void print_failures(const struct report *report) {
    const struct evidence *evidence = report->evidence;
    for (int setting = 1; setting < evidence->setting_count; setting++) {
        for (int i = 0; i < evidence->step_count; i++) {
            const struct trial *trial = step_trial(evidence->steps[i], setting);
            if (trial->outcome < OUTCOME_WRONG)
                continue;
            fprintf(report->stream, "Left out as %s: %s", OUTCOME_NAMES[trial->outcome],
                    setting_text(&evidence->settings[setting]).text);
            print_text(report->stream, ", on ", evidence->steps[i]->cell, "");
            print_text(report->stream, ": ", trial->why, "\n");
            break;
        }
    }
}

void report_print(FILE *stream, const struct evidence *evidence, const struct tuning *tuning,
                  const struct rules *rules) {
    struct report report = {.stream = stream, .evidence = evidence, .rules = rules};
    int rows = 0;
    for (int i = 0; i < rules->count; i++)
        rows += rules->items[i].ladder.count;
    fprintf(stream, "%s (%s)\n\n%11s %11s %8s  cell\n", evidence->device.info.name,
            evidence->device.info.arch, "before, us", "after, us", "speed");
    print_cells(&report, tuning);
    fputc('\n', stream);
    print_failures(&report);
    if (evidence->damaged_lines)
        fprintf(stream, "Lines of the store that were passed over, as damaged or out of date: %d\n",
                evidence->damaged_lines);
    fprintf(stream, "Cells: %d, of which %d timed, %d faster and %d slower by over 1%%. New rows: %d.\n",
            report.cells, report.timed, report.faster, report.slower, rows);
    if (report.timed)
        fprintf(stream, "Geometric mean of the speeds: %.3fx\n", exp(-report.ratios / report.timed));
}
