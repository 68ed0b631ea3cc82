/* A kernel family: one kind of problem, which any of its variants may solve. Ops lower to families, and
 * tables choose among a family's variants by its keys. */
#ifndef KILN_KERNELS_FAMILY_H
#define KILN_KERNELS_FAMILY_H

#include "kernels/ops/call.h"

enum {
    FAMILY_MAX_KEYS = 12
};

/* A property of a problem that a table row may ask about. */
struct family_key {
    const char *name;
    const char *const *choices; /* ends with NULL, and the key's value is an index; NULL for a number */
};

/* How far a row that the tuner makes may reach along a key, from the values that were measured. */
enum key_reach {
    REACH_SMOOTH,  /* speed changes slowly with it, so some way to both sides. A choice is always exact. */
    REACH_STEPPED, /* it is cut into tiles or waves: some way down, but up only to a whole `granule` */
    REACH_EXACT,
    REACH_IMPLIED, /* exact keys determine it, so rows do not name it */
    REACH_ANY      /* other keys say more */
};

struct key_advice {
    enum key_reach reach;
    int granule;
    bool
        is_batch; /* it changes with what accompanies a row or a sequence, so it must not change their bits */
};

/* Which problems must have the same bits in any batch: those with the key `key` up to `most`. */
struct batch_rule {
    int key;
    int64_t most;
    bool mixes;    /* they may also be part of a larger problem, so the rule binds every row of the table */
    int count_key; /* counts the rows or sequences of a batch */
    int rung_key;  /* chooses between kernels that sum in one order */
    /* Where to time them and compare their bits. Each length starts with a count of 1, and a 0 ends the list.
     */
    struct batch_size {
        int count, length;
    } sizes[8];
};

struct family {
    const char *name; /* a row's "kernel" */
    /* Optional. It fuses a step of that family with others, and so counts as an op's main_family too. */
    const struct family *stands_for;
    const struct family_key *keys;
    int key_count;
    /* Gives each key's value, in the order of `keys`. */
    void (*key_values)(const void *problem, int64_t *values);
    /* Optional, for the tuner. */
    const struct key_advice *key_advice; /* one for each key */
    const struct batch_rule *batch_rule;

    /* Small calls on which a variant is checked before it serves; each variant must fit at least one. Their
     * operands have no addresses yet and no negative strides. */
    int probe_count;
    bool (*probe)(int index, struct call *call, struct error *error);
    /* Optional. Changes a probe's inputs, which are in host memory and random, into valid ones: indices, say.
     */
    void (*edit_probe)(int index, const struct call *call);
};

/* Makes an input of a probe lie where an earlier one of the same size does. */
static inline void probe_share(struct call *call, const char *name, const char *earlier) {
    call->operands[op_operand_index(call->op, name)].address =
        1 + (uint64_t)op_operand_index(call->op, earlier);
}

/* Ends with NULL. */
extern const struct family *const FAMILIES[];

/* What an op lowers to. `solve` picks a variant for the problem and appends its launches to the plan, so an
 * op may take several steps, or hand the planner to another op's `lower`. A requested variant takes every
 * step of its family that it fits, and it is an error if there is none. */
struct planner {
    bool (*solve)(struct planner *planner, const struct family *family, const void *problem,
                  struct error *error);
    struct plan *plan;
    /* Optional, for a family that a device may lack: whether `solve` would find a kernel for the problem. */
    bool (*has_kernel)(struct planner *planner, const struct family *family, const void *problem);
};

static inline bool planner_has_kernel(struct planner *planner, const struct family *family,
                                      const void *problem) {
    return planner->has_kernel && planner->has_kernel(planner, family, problem);
}

/* Makes an intermediate of the tensor's dtype and shape: dense, in scratch, and holding anything at first. */
static inline void planner_claim(struct planner *planner, struct tensor *tensor) {
    tensor->address = plan_claim_scratch(planner->plan, tensor_make_dense(tensor));
    tensor->is_weights = false;
}

#endif
