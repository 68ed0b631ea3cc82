/* A call: an op with its operands and parameters, built from untrusted names and values. Thread-safe. */
#ifndef KILN_KERNELS_CALL_H
#define KILN_KERNELS_CALL_H

#include "kernels/core/variant.h"
#include "kernels/ops/op.h"

enum {
    CALL_NAME_SIZE = 48,
    PARAM_TEXT_SIZE = 40
};

struct param_value {
    bool given;
    union {
        struct {
            int64_t integer; /* also a choice's index, or a dtype */
            double real, imaginary;
            int64_t pair[2];
        };
        char text[PARAM_TEXT_SIZE]; /* zeros fill its end; it covers all the numbers */
    };
};

/* A launch parameter that the request sets, written `launch.NAME=VALUE`. */
struct knob_setting {
    char name[CALL_NAME_SIZE];
    int value;
};

/* Plain data: it may be copied. */
struct call {
    const struct op *op;
    struct tensor operands[OP_MAX_OPERANDS]; /* in the order of op->operands */
    struct param_value params[OP_MAX_PARAMS];
    char variant[CALL_NAME_SIZE]; /* empty lets the table choose */
    struct knob_setting knobs[VARIANT_MAX_KNOBS];
    int knob_count;
};

/* Whether a set with a bit for each operand has the one at `operand`, which lies in the call. */
static inline bool call_marks(const struct call *call, uint32_t operands, const struct tensor *operand) {
    return operands >> (operand - call->operands) & 1;
}

/* Messages of all these begin with the op's name. */
bool call_init(struct call *call, const char *op_name, struct error *error);
/* The same for an op that need not be in OPS. */
bool call_begin(struct call *call, const struct op *op, struct error *error);
bool call_set_operand(struct call *call, const char *name, const struct tensor *tensor, struct error *error);
/* call_set_operand with a dense view that has no address yet. */
bool call_set_dense(struct call *call, const char *name, kiln_dtype dtype, int rank, const int64_t *shape,
                    struct error *error);
bool call_set_param(struct call *call, const kiln_param *param, struct error *error);
/* call_set_param with a text value. */
bool call_set_text(struct call *call, const char *name, const char *text, struct error *error);

/* The dense view that an output needs. Reads no address, and outputs that are not in place may be absent. */
bool call_infer(const struct call *call, const char *output_name, struct tensor *output, struct error *error);

/* For a shape rule. `axes` has a capital letter for each axis of an operand, or NULL to leave that one out.
 * Checks the ranks of those present, and that axes with one letter have one size. */
bool call_check_axes(const struct call *call, const char *const *axes, struct error *error);

/* Everything that must hold before a call runs: operands, shapes, dtypes, no write to weights, and overlap.
 * Overlap is judged by address, so operands in different address spaces must not be given equal addresses. */
bool call_check(const struct call *call, struct error *error);

/* A copy of a call whose addresses are offsets, with its operands in the memory at `base`. */
struct call call_placed(const struct call *call, uint64_t base);

#endif
