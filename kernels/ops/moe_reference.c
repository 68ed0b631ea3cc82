/* moe worked out one expert at a time, with a bound on a kernel's error. */
#include <math.h>
#include <stdlib.h>

#include "kernels/ops/moe.h"

static const double WEIGHT_ERROR = 1e-5; /* relative: the fast exp, the softmax's sum and the weighted sum */
static const double SMALLEST_WEIGHT = 0x1p-126;
/* The hidden values err independently, so their errors add as squares. This many times that root covers the
 * worst case of 16 of them, and seven standard deviations of more. */
static const double SPREAD = 4;
static const double NOT_CHOSEN = -1;

/* Fills `weights` with one token's weight for each expert. */
static void route(const struct moe *moe, int64_t token, double *weights) {
    double logits[MOE_MAX_EXPERTS] = {0}, largest = -INFINITY, all = 0, chosen = 0;
    for (int expert = 0; expert < moe->experts; expert++) {
        logits[expert] = host_nth(moe->logits, token * moe->experts + expert);
        largest = fmax(largest, logits[expert]);
        weights[expert] = NOT_CHOSEN;
    }
    for (int expert = 0; expert < moe->experts; expert++)
        all += exp(logits[expert] - largest);
    for (int choice = 0; choice < moe->top_k; choice++) {
        int best = 0;
        for (int expert = 1; expert < moe->experts; expert++)
            if (weights[expert] == NOT_CHOSEN &&
                (weights[best] != NOT_CHOSEN || logits[expert] > logits[best]))
                best = expert;
        weights[best] = exp(logits[best] - largest);
        chosen += weights[best];
    }
    for (int expert = 0; expert < moe->experts; expert++)
        if (weights[expert] != NOT_CHOSEN)
            weights[expert] /= moe->renormalize && !isnan(all) ? chosen : all;
}

int moe_experts_used(const struct moe *moe) {
    bool is_used[MOE_MAX_EXPERTS] = {0};
    int used = 0;
    for (int64_t token = 0; token < moe->tokens && used < moe->experts; token++) {
        double weights[MOE_MAX_EXPERTS] = {0};
        route(moe, token, weights);
        for (int expert = 0; expert < moe->experts; expert++) {
            used += !is_used[expert] && weights[expert] != NOT_CHOSEN;
            is_used[expert] |= weights[expert] != NOT_CHOSEN;
        }
    }
    return used;
}

struct work {
    struct dense_rows x, gate_up, down;
    double *weights;         /* [tokens, experts] */
    double *hidden, *errors; /* of one token in one expert */
};

static void find_hidden(const struct moe *moe, const struct work *work, int64_t token) {
    const double *x = work->x.values + token * moe->k, *rows = work->gate_up.values;
    for (int64_t i = 0; i < moe->inner; i++) {
        struct estimate gate =
            estimate_activated(ACT_SILU, quant_dot(&moe->x, &moe->gate_up, x, rows + i * moe->k, moe->k));
        struct estimate up = quant_dot(&moe->x, &moe->gate_up, x, rows + (moe->inner + i) * moe->k, moe->k);
        double inherited = gate.bound * (fabs(up.value) + up.bound) + up.bound * fabs(gate.value);
        work->hidden[i] = gate.value * up.value;
        /* What it inherits is already a bound far out in the tail. */
        work->errors[i] =
            hypot(inherited / 3, rounding_error(moe->hidden_dtype, fabs(work->hidden[i]) + inherited));
    }
}

static void add_expert(const struct moe *moe, const struct work *work, int64_t token, double weight,
                       struct expected *out) {
    struct tensor values = {.dtype = moe->hidden_dtype};
    struct scaled hidden = unscaled("the hidden layer", &values);
    for (int64_t column = 0; column < moe->k; column++) {
        const double *row = work->down.values + column * moe->inner;
        struct estimate sum = quant_dot(&hidden, &moe->down, work->hidden, row, moe->inner);
        double squares = 0;
        for (int64_t i = 0; i < moe->inner; i++)
            squares += work->errors[i] * row[i] * work->errors[i] * row[i];
        out->values[token * moe->k + column] += weight * sum.value;
        out->bounds[token * moe->k + column] += weight * (sum.bound + SPREAD * sqrt(squares)) +
                                                (WEIGHT_ERROR * weight + SMALLEST_WEIGHT) * fabs(sum.value);
    }
}

static bool load_expert(const struct moe *moe, struct work *work, int64_t expert, struct error *error) {
    int64_t rows = 2 * (int64_t)moe->inner;
    return dense_rows_load(&work->gate_up, &moe->gate_up, moe->gate_up.values->dtype, expert * rows, rows,
                           error) &&
           dense_rows_load(&work->down, &moe->down, moe->down.values->dtype, expert * moe->k, moe->k, error);
}

static bool run_expert(const struct moe *moe, struct work *work, int64_t expert, struct expected *out,
                       struct error *error) {
    bool ok = true;
    for (int64_t token = 0; ok && token < moe->tokens; token++) {
        double weight = work->weights[token * moe->experts + expert];
        if (weight == NOT_CHOSEN)
            continue;
        ok = work->down.values || load_expert(moe, work, expert, error);
        if (ok) {
            find_hidden(moe, work, token);
            add_expert(moe, work, token, weight, out);
        }
    }
    free(work->gate_up.values);
    free(work->down.values);
    work->gate_up = work->down = (struct dense_rows){0};
    return ok;
}

bool moe_reference(const struct moe *moe, struct expected *out, struct error *error) {
    int64_t count = tensor_elements(moe->out), pairs = (int64_t)moe->tokens * moe->experts;
    struct work work = {.weights = calloc((size_t)pairs + 2 * (size_t)moe->inner + 1, sizeof(double))};
    if (!work.weights)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for the routing of a reference");
    work.hidden = work.weights + pairs;
    work.errors = work.hidden + moe->inner;
    for (int64_t token = 0; token < moe->tokens; token++)
        route(moe, token, work.weights + token * moe->experts);
    kiln_dtype precision = quant_precision(moe->x.values->dtype, moe->gate_up.values->dtype);
    bool ok = expected_allocate(out, count, error) &&
              dense_rows_load(&work.x, &moe->x, precision, 0, moe->tokens, error);
    for (int64_t expert = 0; ok && expert < moe->experts; expert++)
        ok = run_expert(moe, &work, expert, out, error);
    for (int64_t i = 0; ok && i < count; i++)
        out->bounds[i] =
            estimate_rounded((struct estimate){out->values[i], out->bounds[i]}, moe->out->dtype).bound;
    free(work.x.values);
    free(work.weights);
    return ok;
}
