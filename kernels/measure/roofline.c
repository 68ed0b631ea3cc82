#include "kernels/measure/roofline.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/measure/grid.h"
#include "kernels/ops/specimen.h"

/* Grids in a size N and a dtype T. */
struct ladder {
    const char *grid;
    int first, factor, last; /* of N */
};

static const struct ladder MEMORY[] = {
    {"linear x=1x4096@bf16 w=Nx4096", 256, 4, 1 << 18},
    {"sum x=Nx4096@f32", 128, 4, 1 << 17},
    {"copy x=Nx4096@bf16", 128, 4, 1 << 17},
};

/* A long K keeps the epilogue out of the figure. */
static const struct ladder PLAIN_PRODUCT = {"gemm a=NxN*4@T b=NxN*4 trans_b=t", 128, 2, 4096};
static const struct ladder SCALED_PRODUCT = {
    "gemm_quant a=NxN*4@T a_scale=Nx1@f32 a_block=1,0 b=NxN*4 b_scale=Nx1@f32 b_block=1,0", 128, 2, 4096};

bool measure_cell(struct meter *meter, const struct cell *cell, double seconds,
                  struct measurement *measurement, struct error *error) {
    struct workload *workload = NULL;
    struct entrant *entrant = NULL;
    bool ok = workload_open(meter, cell, &workload, error) &&
              entrant_open(workload, NULL, NULL, &entrant, error) && entrant_check(entrant, NULL, error) &&
              entrants_time(&entrant, 1, MEASUREMENT_SAMPLES, seconds / MEASUREMENT_SAMPLES,
                            measurement->samples, error);
    if (ok) {
        measurement->variant = entrant_variant(entrant);
        measurement->cost = workload_cost(workload);
        measurement->is_cold = workload_is_cold(workload);
        measurement->seconds = samples_median(measurement->samples, MEASUREMENT_SAMPLES);
    }
    entrant_close(entrant);
    workload_close(workload);
    return ok;
}

kiln_dtype arithmetic_of(const struct call *call) {
    uint32_t weights = specimen_weights(call->op);
    kiln_dtype a = call->operands[0].dtype, b = KILN_DTYPE_NONE;
    if (call->op->is_product)
        b = call->operands[weights ? __builtin_ctz(weights) : 1].dtype;
    if (a == KILN_F32 && b && b != KILN_F32)
        return b == KILN_F16 ? b : KILN_BF16;
    if (dtype_in(a, DTYPES_FP8) && dtype_in(b, DTYPES_FP8 | DTYPES_PACKED))
        return a;
    if (dtype_in(a, DTYPES_INT8) && dtype_in(b, DTYPES_INT8))
        return KILN_I8;
    return dtype_in(a, DTYPES_PLAIN | DTYPES_COMPLEX | DTYPE_BIT(KILN_F64)) ? a : KILN_BF16;
}

struct climb {
    struct meter *meter;
    double call_seconds, seconds;
    struct roof *roof;
    bool is_memory;
    double last_seconds;
};

static bool try_rung(void *context, const char *text, struct error *error) {
    struct climb *climb = context;
    struct cell cell;
    struct measurement measured;
    if (!cell_parse(text, &cell, error) ||
        !measure_cell(climb->meter, &cell, climb->seconds, &measured, error)) {
        error_prefix(error, "measuring the roofline with `%s`", text);
        return false;
    }
    double work = !climb->is_memory ? measured.cost.flops : measured.is_cold ? measured.cost.bytes : 0;
    if (work / measured.seconds > climb->roof->rate) {
        climb->roof->rate = work / measured.seconds;
        snprintf(climb->roof->cell, sizeof climb->roof->cell, "%s", text);
    }
    climb->last_seconds = work > 0 ? measured.seconds : 0;
    return true;
}

static bool climb_ladder(struct climb climb, const struct ladder *ladder, kiln_dtype dtype,
                         struct error *error) {
    for (int size = ladder->first; size <= ladder->last && climb.last_seconds < climb.call_seconds;
         size *= ladder->factor) {
        char names[64];
        snprintf(names, sizeof names, "N=%d T=%s", size, dtype_name(dtype));
        if (!grid_expand(ladder->grid, names, try_rung, &climb, error))
            return error->status == KILN_OUT_OF_MEMORY && climb.roof->rate > 0;
    }
    return true;
}

bool roofline_measure(struct meter *meter, unsigned dtypes, double call_seconds, double seconds,
                      struct roofline *roofline, struct error *error) {
    memset(roofline, 0, sizeof *roofline);
    struct climb climb = {meter, call_seconds, seconds, &roofline->memory, .is_memory = true};
    for (size_t i = 0; i < sizeof MEMORY / sizeof *MEMORY; i++)
        if (!climb_ladder(climb, &MEMORY[i], KILN_BF16, error))
            return false;
    climb.is_memory = false;
    for (; dtypes; dtypes &= dtypes - 1) {
        kiln_dtype dtype = (kiln_dtype)__builtin_ctz(dtypes);
        climb.roof = &roofline->arithmetic[dtype];
        if (!climb_ladder(climb, dtype_in(dtype, DTYPES_QUANTIZED) ? &SCALED_PRODUCT : &PLAIN_PRODUCT, dtype,
                          error))
            return false;
    }
    return true;
}

static double least_seconds(double work, const struct roof *roof) {
    return roof->rate > 0 ? work / roof->rate : 0;
}

struct roofline_place roofline_locate(const struct roofline *roofline, kiln_dtype arithmetic,
                                      const struct measurement *measurement) {
    double moving = least_seconds(measurement->cost.bytes, &roofline->memory);
    double computing = least_seconds(measurement->cost.flops, &roofline->arithmetic[arithmetic]);
    return (struct roofline_place){moving >= computing, fmax(moving, computing) / measurement->seconds};
}
