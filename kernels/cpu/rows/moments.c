/* The norms, softmax and sums. A part of a row is widened once, and every later pass finds it in the cache.
 */
#include <float.h>
#include <math.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/rows/line.h"
#include "kernels/cpu/simd/activation.h"

struct part {
    const struct row_work *work;
    const struct rows_problem *problem;
    int64_t vectors;
    vec *values, *spare;
};

static bool is_softmax(enum rows_kind kind) {
    return kind == ROWS_SOFTMAX || kind == ROWS_LOG_SOFTMAX;
}

/* False if the view is absent. */
static bool fetch(const struct part *part, int view, vec *line) {
    if (!part->problem->views[view].dtype)
        return false;
    ISA_SYMBOL(line_load)(&part->problem->views[view], part->work->starts[view], part->work->columns, line);
    return true;
}

static void put(const struct part *part, int view, int64_t count, const vec *line) {
    if (part->problem->views[view].dtype)
        ISA_SYMBOL(line_store)(&part->problem->views[view], part->work->starts[view], count, line);
}

INLINE void round_values(kiln_dtype dtype, vec *values, int64_t vectors) {
    for (int64_t i = 0; i < vectors; i++) {
        vec rounded;
        vec_store(dtype, &rounded, values[i]);
        values[i] = vec_load(dtype, &rounded);
    }
}

static void load_values(struct part part) {
    fetch(&part, ROW_X, part.values);
    if (part.problem->kind == ROWS_SUM && fetch(&part, ROW_FACTOR, part.spare))
        for (int64_t i = 0; i < part.vectors; i++)
            part.values[i] *= part.spare[i];
    else if (fetch(&part, ROW_RESIDUAL, part.spare))
        for (int64_t i = 0; i < part.vectors; i++)
            part.values[i] += part.spare[i];
    if (part.problem->sum_dtype)
        WITH_DTYPE(part.problem->sum_dtype, round_values, part.values, part.vectors);
    if (!is_softmax(part.problem->kind))
        return;
    for (int64_t i = 0; i < part.vectors; i++)
        part.values[i] *= part.problem->scale;
    line_pad(part.values, part.work->columns, -INFINITY);
}

/* Of the values, or of their squared distances from `centre`. */
INLINE float sum_of(const vec *values, int64_t vectors, bool squares, float centre) {
    vec sums[4] = {0};
    for (int64_t i = 0; i < vectors; i += 4) {
        UNROLL
        for (int j = 0; j < 4; j++) {
            if (i + j >= vectors)
                continue;
            vec value = values[i + j];
            sums[j] = squares ? vec_fma(value - centre, value - centre, sums[j]) : sums[j] + value;
        }
    }
    quad totals = vec_sums(sums[0], sums[1], sums[2], sums[3]);
    return (totals[0] + totals[1]) + (totals[2] + totals[3]);
}

static float greatest(struct part part) {
    vec lanes = vec_splat(-FLT_MAX);
    for (int64_t i = 0; i < part.vectors; i++)
        lanes = vec_max(part.values[i], lanes);
    float most = lanes[0];
    for (int i = 1; i < LANES; i++)
        most = lanes[i] > most ? lanes[i] : most;
    return most;
}

/* Into `spare`. */
static void exponentiate(struct part part, float centre) {
    for (int64_t i = 0; i < part.vectors; i++)
        part.spare[i] = vec_exp_negated(centre - part.values[i]);
}

static struct row_moments measure(struct part part) {
    enum rows_kind kind = part.problem->kind;
    float centre = 0;
    if (is_softmax(kind)) {
        centre = greatest(part);
        exponentiate(part, centre);
        return (struct row_moments){centre, sum_of(part.spare, part.vectors, false, 0)};
    }
    if (kind != ROWS_RMS_NORM)
        centre = sum_of(part.values, part.vectors, false, 0);
    if (kind >= ROWS_SUM)
        return (struct row_moments){centre, 0};
    centre /= (float)part.work->columns;
    line_pad(part.values, part.work->columns, centre);
    return (struct row_moments){centre, sum_of(part.values, part.vectors, true, centre)};
}

static double columns_in(const struct row_work *work, int64_t part) {
    return (double)smaller(work->part_columns, work->problem->columns - part * work->part_columns);
}

static struct row_moments fold(const struct row_work *work) {
    enum rows_kind kind = work->problem->kind;
    double centre = is_softmax(kind) ? -FLT_MAX : 0, spread = 0;
    for (int64_t i = 0; i < work->parts; i++) {
        double own = work->partials[i].moments.centre;
        if (is_softmax(kind))
            centre = fmax(centre, own);
        else
            centre += kind == ROWS_LAYER_NORM ? own * columns_in(work, i) / work->problem->columns : own;
    }
    for (int64_t i = 0; kind < ROWS_SUM && i < work->parts; i++) {
        struct row_moments own = work->partials[i].moments;
        double distance = own.centre - centre;
        spread += is_softmax(kind) ? own.spread * exp(distance)
                                   : own.spread + columns_in(work, i) * distance * distance;
    }
    return (struct row_moments){(float)centre, (float)spread};
}

static void normalise(struct part part, struct row_moments moments) {
    float factor = 1 / sqrtf(moments.spread / (float)part.problem->columns + part.problem->eps);
    put(&part, ROW_SUM, part.work->columns, part.values);
    bool has_weight = fetch(&part, ROW_WEIGHT, part.spare);
    for (int64_t i = 0; i < part.vectors; i++)
        part.values[i] =
            (part.values[i] - moments.centre) * factor * (has_weight ? part.spare[i] : vec_splat(1));
    if (fetch(&part, ROW_BIAS, part.spare))
        for (int64_t i = 0; i < part.vectors; i++)
            part.values[i] += part.spare[i];
}

static void apply(struct part part, struct row_moments moments) {
    if (part.problem->kind == ROWS_SOFTMAX) {
        if (part.work->step != STEP_WHOLE)
            exponentiate(part, moments.centre);
        float factor = 1 / moments.spread;
        for (int64_t i = 0; i < part.vectors; i++)
            part.values[i] = part.spare[i] * factor;
    } else if (part.problem->kind == ROWS_LOG_SOFTMAX) {
        float logarithm = logf(moments.spread);
        for (int64_t i = 0; i < part.vectors; i++)
            part.values[i] = part.values[i] - moments.centre - logarithm;
    } else {
        normalise(part, moments);
    }
    put(&part, ROW_OUT, part.work->columns, part.values);
}

void ISA_SYMBOL(rows_work)(const struct row_work *work, void *workspace) {
    const struct rows_problem *problem = work->problem;
    int64_t vectors = vectors_in(work->columns);
    struct part part = {work, problem, vectors, workspace, (vec *)workspace + vectors};
    if (work->step != STEP_FOLD)
        load_values(part);
    struct row_moments moments = work->step == STEP_FOLD    ? fold(work)
                                 : work->step == STEP_APPLY ? work->partials[0].moments
                                                            : measure(part);
    if (work->step == STEP_MEASURE || (work->step == STEP_FOLD && problem->kind < ROWS_SUM)) {
        work->partials[work->part].moments = moments;
    } else if (problem->kind < ROWS_SUM) {
        apply(part, moments);
    } else {
        vec result = vec_splat(moments.centre / (problem->kind == ROWS_MEAN ? (float)problem->columns : 1));
        put(&part, ROW_OUT, 1, &result);
    }
}
