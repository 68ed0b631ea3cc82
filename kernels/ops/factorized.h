/* What the parts of factorized_matmul share. */
#ifndef KILN_KERNELS_FACTORIZED_H
#define KILN_KERNELS_FACTORIZED_H

#include "kernels/core/host_step.h"
#include "kernels/ops/call.h"

enum {
    FACTORIZED_A,
    FACTORIZED_B,
    FACTORIZED_OUT,
    FACTORIZED_OPERAND_COUNT
};

/* Dense matrices whose addresses are offsets in the step's input or output. left * right is the best
 * approximation of a * b with their rank, or NaN if that product is not finite. */
struct truncation {
    struct host_step step;
    struct tensor a, b; /* b is absent when a is the product itself; otherwise K is less than M and N */
    struct tensor left, right;
};

/* The `run` of that step. Fails with KILN_UNSUPPORTED when there is no LAPACK. */
bool truncation_run(const struct host_step *step, const void *input, void *output, struct error *error);

/* The parameter, clamped to the least of M, N and K. */
int64_t factorized_rank(const struct call *call);

bool factorized_reference(const struct call *call, struct expected *outputs, struct error *error);

#endif
