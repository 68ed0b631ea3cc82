/* `kiln bench` on cells: each is checked, timed and held against the device's roofline. */
#include "kernels/inspect/bench.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/inspect/inspect.h"
#include "protocol/dtype.h"

static const double GPU_SECONDS = 0.02, CPU_SECONDS = 0.2;
/* A roof's cells grow until a call takes this part of the time for a cell. */
static const double GPU_ROOF_PART = 0.015, CPU_ROOF_PART = 0.05;

static void print_notice(const char *message) {
    fprintf(stderr, "kiln: %s\n", message);
}

static bool list_cells(const struct cell_set *cells, struct bench_report *report, unsigned *dtypes,
                       struct error *error) {
    report->results = calloc(cells->count, sizeof *report->results);
    if (!report->results)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for the results");
    for (; report->count < cells->count; report->count++) {
        struct cell cell;
        struct bench_result *result = &report->results[report->count];
        result->cell = cells->texts[report->count];
        if (!cell_parse(result->cell, &cell, error))
            return false;
        result->arithmetic = arithmetic_of(&cell.call);
        *dtypes |= DTYPE_BIT(result->arithmetic);
    }
    return true;
}

static bool measure(struct meter *meter, const char *variant, double seconds, struct bench_result *result) {
    struct cell cell;
    struct error error;
    if (meter_is_lost(meter))
        return fail(&result->failure, KILN_DEVICE_ERROR, "not run, since the device was lost");
    bool ok = cell_parse(result->cell, &cell, &error) &&
              (!variant || cell.call.variant[0] || call_set_text(&cell.call, "variant", variant, &error)) &&
              measure_cell(meter, &cell, seconds, &result->measured, &error);
    if (!ok)
        result->failure = error;
    return ok;
}

static bool save_plot(const struct bench_report *report, const char *path, struct error *error) {
    FILE *file = fopen(path, "we");
    if (file)
        bench_plot(report, file);
    bool written = file && !ferror(file);
    return (file && fclose(file) == 0 && written) ||
           fail(error, KILN_BAD_FILE, "cannot write %s: %s", path, strerror(errno));
}

static bool run(struct meter *meter, const struct bench_options *options, struct bench_report *report,
                struct error *error) {
    bool is_cpu = report->device->poll_does_work;
    double usual = is_cpu ? CPU_SECONDS : GPU_SECONDS,
           seconds = options->seconds > 0 ? options->seconds : usual;
    double of_roofs = seconds < usual ? seconds : usual;
    unsigned dtypes = 0;
    if (!list_cells(&options->cells, report, &dtypes, error) ||
        !roofline_measure(meter, dtypes, of_roofs * (is_cpu ? CPU_ROOF_PART : GPU_ROOF_PART), of_roofs,
                          &report->roofline, error))
        return false;
    if (!options->json)
        bench_print_head(report);
    size_t failures = 0;
    const struct bench_result *first_failed = NULL;
    for (size_t i = 0; i < report->count; i++) {
        struct bench_result *result = &report->results[i];
        if (measure(meter, options->variant, seconds, result))
            result->place = roofline_locate(&report->roofline, result->arithmetic, &result->measured);
        else if (failures++ == 0)
            first_failed = result;
        if (!options->json)
            bench_print_row(report, i);
    }
    if (!options->json)
        bench_print_summary(report);
    return (!options->json || bench_print_json(report, error)) &&
           (!options->svg || save_plot(report, options->svg, error)) &&
           (!first_failed ||
            fail(error, first_failed->failure.status, "%zu of %zu cells failed; the first: %s", failures,
                 report->count, first_failed->failure.message));
}

bool inspect_bench(int argc, char **argv, struct error *error) {
    struct bench_options options = {0};
    struct bench_report report = {0};
    struct engine *engine = NULL;
    struct meter *meter = NULL;
    bool ok = bench_read_options(argc, argv, &options, error) &&
              engine_open(&(struct engine_options){.device = options.device,
                                                   .tables_dir = options.tables,
                                                   .site_dir = options.site_tables,
                                                   .notice = print_notice},
                          &engine, error) &&
              meter_open(engine, (struct meter_options){0}, &meter, error);
    if (ok) {
        report.device = &engine_device(engine)->info;
        ok = run(meter, &options, &report, error);
    }
    bool is_lost = meter && meter_is_lost(meter);
    meter_close(meter);
    if (!is_lost) /* closing would wait for a launch that hangs */
        engine_close(engine);
    free(report.results);
    cell_set_free(&options.cells);
    return ok;
}
