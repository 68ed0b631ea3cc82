/* The results of `kiln bench` as a table, and as JSON. */
#include <jansson.h>
#include <math.h>

#include "kernels/inspect/bench.h"
#include "protocol/dtype.h"

enum {
    JSON_FORMAT = 1
};

static const char *bound_name(const struct bench_result *result) {
    return result->place.is_memory_bound ? "memory" : dtype_name(result->arithmetic);
}

/* With at least three digits that count. */
static void print_figure(int width, double value) {
    int decimals = value > 0 ? (int)fmax(0, fmin(6, 2 - floor(log10(value)))) : 0;
    printf(" %*.*f", width, decimals, value);
}

static void print_roof(const char *name, const struct roof *roof, const char *unit) {
    if (roof->rate == 0)
        return;
    printf("  %-8s", name);
    print_figure(8, roof->rate * 1e-12);
    printf(" %-8s %s\n", unit, roof->cell);
}

void bench_print_head(const struct bench_report *report) {
    char name[4 * sizeof report->device->name];
    text_escape(name, sizeof name, report->device->name);
    printf("Roofline of %s (%s), as measured now\n", name, report->device->arch);
    print_roof("memory", &report->roofline.memory, "TB/s");
    for (int dtype = 0; dtype < ROOFLINE_DTYPES; dtype++)
        print_roof(dtype_name((kiln_dtype)dtype), &report->roofline.arithmetic[dtype], "TFLOP/s");
    printf("\n%4s %10s %8s %8s  %-7s %5s  %-26s %s\n", "", "µs", "TFLOP/s", "TB/s", "bound", "roof",
           "variant", "cell");
}

void bench_print_row(const struct bench_report *report, size_t index) {
    const struct bench_result *result = &report->results[index];
    const struct measurement *measured = &result->measured;
    char cell[CELL_TEXT_SIZE];
    text_escape(cell, sizeof cell, result->cell);
    printf("%4zu", index + 1);
    if (result->failure.status != KILN_OK) {
        printf(" FAILED %s: %s: %s\n", cell, status_name(result->failure.status), result->failure.message);
        return;
    }
    print_figure(9, measured->seconds * 1e6);
    print_figure(8, measured->cost.flops / measured->seconds * 1e-12);
    print_figure(8, measured->cost.bytes / measured->seconds * 1e-12);
    printf("  %-6s%c %4.0f%%  %-26s %s\n", bound_name(result), measured->is_cold ? ' ' : '*',
           result->place.part * 100, bench_variant_name(result), cell);
}

void bench_print_summary(const struct bench_report *report) {
    size_t count = 0, worst = 0;
    double logs = 0;
    bool any_cached = false;
    for (size_t i = 0; i < report->count; i++) {
        const struct bench_result *result = &report->results[i];
        if (result->failure.status != KILN_OK)
            continue;
        if (count++ == 0 || result->place.part < report->results[worst].place.part)
            worst = i;
        logs += log(result->place.part);
        any_cached |= !result->measured.is_cold;
    }
    if (count > 1)
        printf("\n%zu cells checked: %.0f%% of the roofline in geometric mean; the worst is number %zu, at "
               "%.0f%%.\n",
               count, exp(logs / (double)count) * 100, worst + 1, report->results[worst].place.part * 100);
    if (any_cached)
        puts("* It touches too little memory to leave the cache.");
}

/* JSON takes only valid UTF-8. */
static json_t *text_json(const char *text) {
    char escaped[CELL_TEXT_SIZE];
    text_escape(escaped, sizeof escaped, text);
    return json_string(escaped);
}

static json_t *result_json(const struct bench_result *result) {
    const struct measurement *measured = &result->measured;
    if (result->failure.status != KILN_OK)
        return json_pack("{so ss ss}", "cell", text_json(result->cell), "status",
                         status_name(result->failure.status), "error", result->failure.message);
    json_t *samples = json_array();
    for (int i = 0; i < MEASUREMENT_SAMPLES; i++)
        json_array_append_new(samples, json_real(measured->samples[i]));
    return json_pack("{so ss ss sf sf sf ss ss sf sb so}", "cell", text_json(result->cell), "status", "ok",
                     "variant", bench_variant_name(result), "seconds", measured->seconds, "flops",
                     measured->cost.flops, "bytes", measured->cost.bytes, "arithmetic",
                     dtype_name(result->arithmetic), "bound", bound_name(result), "of_roofline",
                     result->place.part, "cached", !measured->is_cold, "samples", samples);
}

static void add_roof(json_t *roofs, const char *name, const struct roof *roof) {
    if (roof->rate > 0)
        json_object_set_new(roofs, name, json_pack("{sf ss}", "per_second", roof->rate, "cell", roof->cell));
}

bool bench_print_json(const struct bench_report *report, struct error *error) {
    const struct device_info *device = report->device;
    json_t *roofs = json_object(), *cells = json_array();
    add_roof(roofs, "memory", &report->roofline.memory);
    for (int dtype = 0; dtype < ROOFLINE_DTYPES; dtype++)
        add_roof(roofs, dtype_name((kiln_dtype)dtype), &report->roofline.arithmetic[dtype]);
    for (size_t i = 0; i < report->count; i++)
        json_array_append_new(cells, result_json(&report->results[i]));
    bool is_whole = json_array_size(cells) == report->count;
    json_t *root =
        json_pack("{si ss s{ss so ss ss si} so so}", "format", JSON_FORMAT, "kiln", KILN_VERSION, "device",
                  "spec", device->spec, "name", text_json(device->name), "arch", device->arch, "runtime",
                  device->runtime, "units", device->units, "roofline", roofs, "cells", cells);
    bool ok = root && is_whole;
    if (ok && json_dumpf(root, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12)) == 0)
        putchar('\n');
    json_decref(root);
    return ok || fail(error, KILN_OUT_OF_MEMORY, "no host memory for the report");
}
