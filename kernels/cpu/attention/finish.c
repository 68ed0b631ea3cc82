/* What happens to the rows' states after their keys: merging, and the output. */
#include "kernels/cpu/attention/score.h"

void ISA_SYMBOL(attention_merge)(const struct attention_task *task, void *states, void *later) {
    const struct attention_problem *p = task->problem;
    for (int64_t row = 0; row < task->kv_heads * task->rows; row++) {
        struct row_state *a = row_state_at(p, states, row);
        const struct row_state *b = row_state_at(p, later, row);
        float highest = fmaxf(a->highest, b->highest);
        float a_decay = weight_decay(a->highest, highest), b_decay = weight_decay(b->highest, highest);
        a->highest = highest;
        a->total = a->total * a_decay + b->total * b_decay;
        for (int64_t i = 0; i < p->v_size; i += LANES)
            vec_store(KILN_F32, a->sums + i,
                      vec_load(KILN_F32, a->sums + i) * a_decay + vec_load(KILN_F32, b->sums + i) * b_decay);
    }
}

INLINE void store_row(kiln_dtype dtype, char *to, int64_t step, const float *from, int64_t size) {
    for (int64_t i = 0; i < size; i += LANES)
        vec_scatter(dtype, to + i * step, step, size - i, vec_load(KILN_F32, from + i));
}

static void apply_gate(const struct attention_task *task, struct attention_row row, float *values) {
    const struct attention_problem *p = task->problem;
    float gate[ATTENTION_MAX_SIZE];
    ISA_SYMBOL(attention_load_row)(gate, &p->gate, query_row(task, &p->gate, row), p->v_size);
    for (int64_t i = 0; i < p->v_size; i += LANES)
        vec_store(KILN_F32, values + i,
                  vec_load(KILN_F32, values + i) * vec_sigmoid(vec_load(KILN_F32, gate + i)));
}

static void finish_row(const struct attention_task *task, struct attention_row row, struct row_state *state) {
    const struct attention_problem *p = task->problem;
    float sink = head_value(&p->sinks, row.head, -INFINITY), highest = fmaxf(state->highest, sink);
    float decay = weight_decay(state->highest, highest);
    float total = state->total * decay + (sink == -INFINITY ? 0 : expf(sink - highest));
    if (p->lse.dtype) {
        float lse = highest + logf(total);
        memcpy(query_row(task, &p->lse, row), &lse, sizeof lse);
    }
    /* With no key seen, the sums may hold a hidden NaN. Adding 0 gives every zero the same sign. */
    const float factor = decay / total;
    for (int64_t i = 0; i < p->v_size; i += LANES)
        vec_store(KILN_F32, state->sums + i,
                  state->total == 0 ? vec_splat(0) : vec_load(KILN_F32, state->sums + i) * factor + 0.0F);
    if (p->gate.dtype)
        apply_gate(task, row, state->sums);
    WITH_DTYPE(p->out.dtype, store_row, query_row(task, &p->out, row), view_step(&p->out), state->sums,
               p->v_size);
}

void ISA_SYMBOL(attention_finish)(const struct attention_task *task, void *states) {
    const struct attention_problem *p = task->problem;
    const int64_t rows = task->kv_heads * task->rows;
    for (int64_t row = 0; row < rows; row++) {
        if (row + ROWS_AHEAD < rows)
            prefetch_row(&p->out, query_row(task, &p->out, task_row(task, row + ROWS_AHEAD)), p->v_size);
        finish_row(task, task_row(task, row), row_state_at(p, states, row));
    }
}
