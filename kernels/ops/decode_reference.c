/* decode_step in double precision. */
#include <math.h>
#include <stdlib.h>

#include "kernels/ops/decode_step.h"
#include "kernels/ops/softmax_reference.h"

/* A head after rope, and how far each column may be from that once a kernel has rounded it. */
struct head {
    double values[DECODE_MAX_SIZE], errors[DECODE_MAX_SIZE];
};

struct step {
    const struct call *call;
    struct decode_problem problem;
    int row;
    struct decode_sequence sequence;
};

static struct head read_head(const struct step *step, enum decode_operand operand, int number) {
    const struct decode_problem *p = &step->problem;
    const struct tensor *x = &step->call->operands[operand];
    struct head head = {0};
    for (int i = 0; i < p->size; i++)
        head.values[i] = host_nth(x, (step->row * x->shape[1] + number) * p->size + i);
    for (int pair = 0; operand != DECODE_V && pair < p->rope_pairs; pair++) {
        int first = p->interleaved ? 2 * pair : pair, second = first + (p->interleaved ? 1 : p->rope_pairs);
        double angle =
            (float)step->sequence.position * (float)host_nth(&step->call->operands[DECODE_FREQUENCIES], pair);
        double a = head.values[first] * p->rope_scale, b = head.values[second] * p->rope_scale;
        head.values[first] = a * cos(angle) - b * sin(angle);
        head.values[second] = b * cos(angle) + a * sin(angle);
        double slack = 0x1p-19 * (fabs(a) + fabs(b));
        head.errors[first] = slack + rounding_error(x->dtype, fabs(head.values[first]) + slack);
        head.errors[second] = slack + rounding_error(x->dtype, fabs(head.values[second]) + slack);
    }
    return head;
}

/* The row-major index of a key's first column in the cache of `side`, which is 0 or 1. */
static int64_t place_of(const struct step *step, int side, int key, int kv_head) {
    const struct decode_problem *p = &step->problem;
    const struct tensor *operands = step->call->operands;
    int64_t page = (int64_t)host_nth(&operands[DECODE_PAGES], step->sequence.first_page + key / p->page_size);
    int64_t origin =
        (int64_t)host_nth(&operands[DECODE_ORIGINS], 2 * step->row + side) / (int64_t)sizeof(uint16_t);
    return origin + ((page * p->page_size + key % p->page_size) * p->kv_heads + kv_head) * p->size;
}

static void expect_append(const struct step *step, struct expected *outputs) {
    for (int side = 0; side < 2; side++) {
        for (int kv_head = 0; kv_head < step->problem.kv_heads; kv_head++) {
            struct head head = read_head(step, DECODE_K + side, kv_head);
            int64_t place = place_of(step, side, step->sequence.keys - 1, kv_head);
            for (int i = 0; i < step->problem.size; i++) {
                outputs[DECODE_K_CACHE + side].values[place + i] = head.values[i];
                outputs[DECODE_K_CACHE + side].bounds[place + i] = head.errors[i];
            }
        }
    }
}

static struct softmax_term term_of(const struct step *step, const struct head *q, int key, int kv_head,
                                   const struct expected *outputs) {
    int64_t place = place_of(step, 0, key, kv_head);
    const double *k = outputs[DECODE_K_CACHE].values + place,
                 *k_errors = outputs[DECODE_K_CACHE].bounds + place;
    struct softmax_term term = {.value = outputs[DECODE_V_CACHE].values + place_of(step, 1, key, kv_head)};
    double squares = 0, size = 0;
    for (int i = 0; i < step->problem.size; i++) {
        double shift = q->errors[i] * fabs(k[i]) + k_errors[i] * fabs(q->values[i]);
        squares += shift * shift;
        size += fabs(q->values[i] * k[i]);
        term.value_size = fmax(term.value_size, fabs(term.value[i]));
    }
    term.score = step->problem.scale * reference_dot(q->values, k, step->problem.size);
    /* The columns' roundings are independent, and each is a fraction of its bound. */
    term.score_error = step->problem.scale * (3 * sqrt(squares) + 0x1p-19 * size);
    return term;
}

static void expect_attention(const struct step *step, struct softmax_term *terms, struct expected *outputs) {
    const struct decode_problem *p = &step->problem;
    int keys = step->sequence.keys, first = p->window && keys > p->window ? keys - p->window : 0;
    for (int head = 0; head < p->heads; head++) {
        struct head q = read_head(step, DECODE_Q, head);
        for (int key = first; key < keys; key++)
            terms[key - first] = term_of(step, &q, key, head / (p->heads / p->kv_heads), outputs);
        int64_t place = ((int64_t)step->row * p->heads + head) * p->size;
        struct expected out = {outputs[DECODE_OUT].values + place, outputs[DECODE_OUT].bounds + place};
        softmax_reference(&(struct softmax_row){terms, keys - first, p->size, -INFINITY, p->q.dtype}, out,
                          (struct expected){&(double){0}, &(double){0}});
        for (int i = 0; i < p->size; i++)
            out.bounds[i] =
                keys ? out.bounds[i] + rounding_error(p->out.dtype, fabs(out.values[i]) + out.bounds[i])
                     : INFINITY;
    }
}

bool decode_reference(const struct call *call, struct expected *outputs, struct error *error) {
    for (int operand = DECODE_K_CACHE; operand <= DECODE_OUT; operand++) {
        int64_t count = tensor_elements(&call->operands[operand]);
        if (!expected_allocate(&outputs[operand], count, error))
            return false;
        for (int64_t i = 0; operand != DECODE_OUT && i < count; i++)
            outputs[operand].values[i] = host_nth(&call->operands[operand], i);
    }
    struct step step = {call, decode_problem_of(call), .row = 0};
    for (; step.row < step.problem.rows; step.row++) {
        step.sequence =
            ((const struct decode_sequence *)host_element(&call->operands[DECODE_SEQUENCES], 0))[step.row];
        struct softmax_term *terms = calloc((size_t)step.sequence.keys + 1, sizeof *terms);
        if (!terms)
            return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a reference");
        if (step.sequence.keys)
            expect_append(&step, outputs);
        expect_attention(&step, terms, outputs);
        free(terms);
    }
    return true;
}
