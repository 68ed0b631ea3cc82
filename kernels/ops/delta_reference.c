/* The delta rule token by token, in double precision.
 *
 * A kernel may round S, u and the coefficients within a chunk to q's dtype, each relative to its own size.
 * The recurrence contracts, so those errors fade as the terms that made them do. The bounds therefore follow
 * the largest size that each element of S has had or been given, decayed since. Where q is like the recent
 * keys, the errors in their u add up over the rows, which is counted apart. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/ops/call.h"
#include "kernels/ops/delta_problem.h"
#include "kernels/ops/softmax_reference.h"
#include "protocol/dtype.h"

static const double ROUNDINGS = 4;          /* that an error may be worth */
static const double STATE_MARGIN = 1.5;     /* one element does not average its errors as an output does */
static const double F32_ROUNDOFF = 0x1p-18; /* of a whole step in f32, with its sums and its exponential */

enum {
    RECENT_TOKENS = 32
};

struct recent {
    double k[ATTENTION_MAX_SIZE];
    double change_sizes[ATTENTION_MAX_SIZE]; /* of u */
    double decay;                            /* since */
    double score;                            /* that, times the present q . k */
};

struct head {
    const struct tensor *operands;
    int64_t sequence, number, tokens, heads, key_size, value_size;
    double scale;
    double relative, absolute; /* errors, of a size and of what underflows */
    double *state, *sizes;     /* [value_size, key_size] */
    double q[ATTENTION_MAX_SIZE];
    struct recent *recent, *present; /* a ring, and the latest in it */
};

/* By its index in row-major order. */
static double element(const struct head *head, int operand, int64_t index) {
    const struct tensor *tensor = &head->operands[operand];
    return tensor_present(tensor) ? host_nth(tensor, index) : 0;
}

static void expect(struct expected *expected, int64_t index, double value, double bound, kiln_dtype dtype) {
    expected->values[index] = value;
    expected->bounds[index] = bound + rounding_error(dtype, fabs(value) + bound);
}

/* Moves a column of S past one token. */
static void update_column(struct head *head, int64_t column, double decay, double beta, double value) {
    double *state = head->state + column * head->key_size, *sizes = head->sizes + column * head->key_size;
    double recalled = 0, squares = 0;
    for (int64_t row = 0; row < head->key_size; row++) {
        state[row] *= decay;
        double term = state[row] * head->present->k[row];
        recalled += term;
        squares += term * term;
    }
    double change = beta * (value - recalled);
    double change_size = fabs(beta) * sqrt(value * value + recalled * recalled + squares);
    head->present->change_sizes[column] = change_size;
    for (int64_t row = 0; row < head->key_size; row++) {
        state[row] += head->present->k[row] * change;
        double held = fabs(state[row]), given = fabs(head->present->k[row]) * change_size;
        double newer = held > given ? held : given, older = decay * sizes[row];
        sizes[row] = newer > older ? newer : older;
    }
}

static void expect_output(const struct head *head, int64_t column, struct expected *out, int64_t index) {
    const double *state = head->state + column * head->key_size,
                 *sizes = head->sizes + column * head->key_size;
    double sum = 0, squares = 0;
    for (int64_t row = 0; row < head->key_size; row++) {
        sum += state[row] * head->q[row];
        squares += sizes[row] * head->q[row] * sizes[row] * head->q[row];
    }
    for (const struct recent *each = head->recent; each < head->recent + RECENT_TOKENS; each++)
        squares += each->score * each->change_sizes[column] * each->score * each->change_sizes[column];
    double bound = head->relative * sqrt(squares + sum * sum) + head->absolute;
    expect(out, index, head->scale * sum, fabs(head->scale) * bound, head->operands[DELTA_OUT].dtype);
}

static void run_token(struct head *head, int64_t token, struct expected *out) {
    int64_t line = (head->sequence * head->tokens + token) * head->heads + head->number;
    head->present = &head->recent[token % RECENT_TOKENS];
    for (int64_t row = 0; row < head->key_size; row++) {
        head->q[row] = element(head, DELTA_Q, line * head->key_size + row);
        head->present->k[row] = element(head, DELTA_K, line * head->key_size + row);
    }
    double decay = exp(element(head, DELTA_G, line)), beta = element(head, DELTA_BETA, line);
    for (struct recent *each = head->recent; each < head->recent + RECENT_TOKENS; each++) {
        each->decay = each == head->present ? 1 : each->decay * decay;
        each->score = each->decay * reference_dot(head->q, each->k, head->key_size);
    }
    for (int64_t column = 0; column < head->value_size; column++) {
        int64_t index = line * head->value_size + column;
        update_column(head, column, decay, beta, element(head, DELTA_V, index));
        expect_output(head, column, out, index);
    }
}

static void run_head(struct head *head, struct expected *outputs) {
    int64_t count = head->key_size * head->value_size,
            first = (head->sequence * head->heads + head->number) * count;
    head->sizes = head->state + count;
    for (int64_t i = 0; i < count; i++) {
        int64_t place = i % head->value_size * head->key_size + i / head->value_size;
        head->state[place] = element(head, DELTA_STATE, first + i);
        head->sizes[place] = fabs(head->state[place]);
    }
    memset(head->recent, 0, RECENT_TOKENS * sizeof *head->recent);
    for (int64_t token = 0; token < head->tokens; token++)
        run_token(head, token, &outputs[DELTA_OUT]);
    for (int64_t i = 0; i < count; i++) {
        int64_t place = i % head->value_size * head->key_size + i / head->value_size;
        expect(&outputs[DELTA_STATE_OUT], first + i, head->state[place],
               head->tokens ? STATE_MARGIN * head->relative * head->sizes[place] + head->absolute : 0,
               KILN_F32);
    }
}

bool delta_reference(const struct call *call, struct expected *outputs, struct error *error) {
    const struct tensor *q = &call->operands[DELTA_Q], *v = &call->operands[DELTA_V];
    struct head head = {.operands = call->operands,
                        .tokens = q->shape[AXIS_TOKEN],
                        .heads = q->shape[AXIS_HEAD],
                        .key_size = q->shape[AXIS_COLUMN],
                        .value_size = v->shape[AXIS_COLUMN],
                        .scale = delta_scale(call),
                        .relative = ROUNDINGS * fmax(rounding_error(q->dtype, 1), F32_ROUNDOFF),
                        .absolute = q->dtype == KILN_F16 ? ldexp(2, dtype_least_exponent(KILN_F16)) : 1e-25};
    int64_t count = head.key_size * head.value_size, batch = q->shape[AXIS_SEQUENCE];
    if (!expected_allocate(&outputs[DELTA_OUT], tensor_elements(v), error) ||
        !expected_allocate(&outputs[DELTA_STATE_OUT], batch * head.heads * count, error))
        return false;
    head.state = calloc(2 * (size_t)count + 1, sizeof(double));
    head.recent = calloc(RECENT_TOKENS, sizeof *head.recent);
    bool ok = (head.state && head.recent) ||
              fail(error, KILN_OUT_OF_MEMORY, "no host memory for the state of a reference");
    for (head.sequence = 0; ok && head.sequence < batch; head.sequence++)
        for (head.number = 0; head.number < head.heads; head.number++)
            run_head(&head, outputs);
    free(head.state);
    free(head.recent);
    return ok;
}
