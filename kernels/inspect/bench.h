/* What `kiln bench` finds out about cells, and the forms in which it says so. */
#ifndef KILN_INSPECT_BENCH_H
#define KILN_INSPECT_BENCH_H

#include <stdio.h>

#include "kernels/measure/cell_set.h"
#include "kernels/measure/roofline.h"

struct bench_options {
    struct cell_set cells;
    const char *device, *tables, *site_tables, *variant, *svg;
    double seconds; /* 0 when not given */
    bool json;
};

/* Free `cells` after a failure too. */
bool bench_read_options(int argc, char **argv, struct bench_options *options, struct error *error);

struct bench_result {
    const char *cell;
    kiln_dtype arithmetic;
    struct error failure; /* KILN_OK when the rest is valid */
    struct measurement measured;
    struct roofline_place place;
};

struct bench_report {
    const struct device_info *device;
    struct roofline roofline;
    struct bench_result *results;
    size_t count;
};

static inline const char *bench_variant_name(const struct bench_result *result) {
    return result->measured.variant ? result->measured.variant->name : "-";
}

/* The table, a part at a time. */
void bench_print_head(const struct bench_report *report);
void bench_print_row(const struct bench_report *report, size_t index);
void bench_print_summary(const struct bench_report *report);

bool bench_print_json(const struct bench_report *report, struct error *error);
void bench_plot(const struct bench_report *report, FILE *file);

#endif
