/* Measuring cells as the daemon would run them, and the limits of the device that they are held against. */
#ifndef KILN_MEASURE_ROOFLINE_H
#define KILN_MEASURE_ROOFLINE_H

#include "kernels/measure/workload.h"

enum {
    MEASUREMENT_SAMPLES = 9,
    ROOFLINE_DTYPES = 32, /* as many as a set of dtypes holds */
};

struct measurement {
    const struct variant *variant; /* may be NULL */
    struct op_cost cost;
    bool is_cold;
    double seconds; /* the median of `samples` */
    double samples[MEASUREMENT_SAMPLES];
};

/* Checks the cell, then times it for about `seconds`. */
bool measure_cell(struct meter *meter, const struct cell *cell, double seconds,
                  struct measurement *measurement, struct error *error);

/* The dtype in which a call multiplies. */
kiln_dtype arithmetic_of(const struct call *call);

/* The best rate of some cells that grow until a call takes `call_seconds`. */
struct roof {
    double rate; /* bytes or FLOP a second; 0 if it was not measured */
    char cell[160];
};

struct roofline {
    struct roof memory, arithmetic[ROOFLINE_DTYPES];
};

/* `dtypes` is a set of those that arithmetic_of gives. Each cell is timed for `seconds`. */
bool roofline_measure(struct meter *meter, unsigned dtypes, double call_seconds, double seconds,
                      struct roofline *roofline, struct error *error);

struct roofline_place {
    bool is_memory_bound;
    double part; /* the least time that the roofs allow, over the time taken */
};

struct roofline_place roofline_locate(const struct roofline *roofline, kiln_dtype arithmetic,
                                      const struct measurement *measurement);

#endif
