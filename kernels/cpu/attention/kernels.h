/* The attention kernels of one instruction set. They take some rows (a row is one head of one query) through
 * a stretch of keys, a block at a time, with a running softmax in f32. They read no index operand. */
#ifndef KILN_KERNELS_CPU_ATTENTION_KERNELS_H
#define KILN_KERNELS_CPU_ATTENTION_KERNELS_H

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/memory.h"
#include "kernels/ops/attention_problem.h"

enum {
    KEY_BLOCK = 128, /* blocks start at its multiples, so a row's bits do not depend on the rows beside it */
    NARROW_MAX_ROWS = 16, /* of one KV head */
    NARROW_MAX_HEADS = 8,
    WIDE_MAX_ROWS = 768,
    STATE_GRAIN = 32, /* floats: two of the widest vectors */
};

/* Keys in rising order. Step n is key n, or with `blocks` the nth key of the listed blocks. */
struct key_walk {
    const int32_t *pages, *blocks; /* checked copies, or NULL */
    int64_t first, end;            /* steps */
};

/* The same `rows` rows of each of `kv_heads` consecutive KV heads. A KV head's rows go through the `group`
 * heads that share it, and then on to the next query. */
struct attention_task {
    const struct attention_problem *problem;
    int64_t sequence, first_token, first_position; /* the last two are those of the sequence's query 0 */
    int64_t first_head, group, first_kv_head, kv_heads;
    int64_t first_row, rows;
    struct key_walk walk;
};

struct attention_row {
    int64_t token, position, head;
};

/* `index` runs over all the task's rows, KV head by KV head. */
static inline struct attention_row task_row(const struct attention_task *task, int64_t index) {
    int64_t row = task->first_row + index % task->rows, query = row / task->group;
    return (struct attention_row){task->first_token + query, task->first_position + query,
                                  task->first_head + index / task->rows * task->group + row % task->group};
}

/* The first key that a query may see. */
static inline int64_t window_start(const struct attention_problem *p, int64_t position) {
    return p->window ? larger(position - p->window + 1, 0) : 0;
}

/* What a row has gathered so far. Weights are relative to `highest`, the highest score. */
struct row_state {
    float highest, total;
    _Alignas(64) float sums[]; /* of weighted values, padded to STATE_GRAIN */
};

static inline int64_t row_state_size(const struct attention_problem *p) {
    return (int64_t)sizeof(struct row_state) + round_up(p->v_size, STATE_GRAIN) * (int64_t)sizeof(float);
}

static inline struct row_state *row_state_at(const struct attention_problem *p, void *states, int64_t row) {
    return (struct row_state *)((char *)states + row * row_state_size(p));
}

enum {
    ATTENTION_KERNEL_WORKSPACE = 8 << 20
};

struct attention_kernels {
    int panel_rows;   /* a wide task starts at a multiple of it */
    int block_floats; /* of queries and sums, in a wide task that is short enough and stays in L2 */
    /* Both fill in a state for each row. `narrow` has a vector's lanes along the columns, and reads the cache
     * where it lies. `wide` takes one KV head, and has the lanes along the rows. */
    void (*narrow)(const struct attention_task *task, void *states, void *workspace);
    void (*wide)(const struct attention_task *task, void *states, void *workspace);
    /* Adds the states of later keys. */
    void (*merge)(const struct attention_task *task, void *states, void *later);
    /* Writes out and lse. */
    void (*finish)(const struct attention_task *task, void *states);
};

extern const struct attention_kernels attention_kernels_generic, attention_kernels_avx2,
    attention_kernels_avx512, attention_kernels_amx;

#endif
