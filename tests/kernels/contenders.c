/* Who takes part, and their scores. */
#include <fnmatch.h>
#include <stdio.h>

#include "kernels/core/library.h"
#include "kernels/table/select.h"
#include "tests/kernels/rig.h"

static bool is_wanted(const struct rig *rig, const char *name) {
    return !rig->options.variants || fnmatch(rig->options.variants, name, FNM_EXTMATCH) == 0;
}

/* One whose library is broken takes part, and fails. */
static bool is_absent(const struct rig *rig, const struct variant *variant) {
    struct error why;
    if (!variant->needs_blas || library_wait(rig->device->blas, &why) ||
        rig->device->blas->state != LIBRARY_ABSENT)
        return false;
    printf("SKIP: %s: %s\n", variant->name, why.message);
    return true;
}

void rig_add_contenders(struct rig *rig) {
    const struct table *table = engine_table(rig->engine);
    rig->contenders =
        must_allocate((rig->device->variant_count + table->row_count + 1) * sizeof *rig->contenders);
    for (size_t i = 0; i < rig->device->variant_count; i++) {
        const struct variant *variant = rig->device->variants[i];
        struct knob_values knobs;
        if (!is_wanted(rig, variant->name) || is_absent(rig, variant))
            continue;
        for (size_t cursor = 0; !(cursor && rig->options.only_fallbacks) &&
                                select_next_setting(table, variant, &cursor, &knobs);)
            rig->contenders[rig->contender_count++] = (struct contender){
                .variant = variant, .knobs = knobs, .label = variant_text(variant, &knobs)};
    }
    if (is_wanted(rig, "table")) {
        rig->table = &rig->contenders[rig->contender_count++];
        rig->table->label = (struct variant_text){"table"};
    }
}

void rig_record(struct rig *rig, struct contender *contender, const struct sample *sample, bool ok,
                const struct error *error) {
    contender->passed += ok;
    contender->failed += !ok;
    if (ok || rig->options.silent)
        return;
    printf("FAIL %s: %s%s%s\n", contender->label.text, sample ? sample->title : "", sample ? ": " : "",
           error->message);
    if (sample)
        sample_print(sample);
}

bool rig_report(const struct rig *rig) {
    int passed = 0, failed = 0;
    for (const struct contender *each = rig->contenders; each < rig->contenders + rig->contender_count;
         each++) {
        printf("%-4s %5d right %5d wrong %5d stops  %s\n", each->failed ? "FAIL" : "ok", each->passed,
               each->failed, each->stops, each->label.text);
        passed += each->passed;
        failed += each->failed;
    }
    if (rig->runs_left_out)
        printf("SKIP: %d runs of calls with over %d rows\n", rig->runs_left_out, rig->options.most_rows);
    printf("%d passed, %d failed\n", passed, failed);
    return passed > 0 && failed == 0;
}
