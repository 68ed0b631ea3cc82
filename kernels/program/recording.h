/* Turning untrusted ops into a program. Resolve each operand, accept each op, then finish. */
#ifndef KILN_KERNELS_RECORDING_H
#define KILN_KERNELS_RECORDING_H

#include "kernels/program/program.h"

#define TEMPORARY_MAX_BYTES (UINT64_C(1) << 40)

/* For the searches for overlap in each phase: checking, fusing and zeroing. Past it the first refuses the
 * program, and the others stop improving it. */
enum {
    RECORDING_OVERLAP_STEPS = 1000000
};

/* The region for a dense temporary of the view's dtype and shape. */
bool recording_describe_temporary(const kiln_tensor *view, int64_t max_rows, struct region *region,
                                  struct error *error);

/* An op with no operands yet. */
void recording_start_op(struct program_op *op, int32_t number);

/* Checks a view of a region, and notes it as that operand of the op. The caller puts *tensor in the call. */
bool recording_resolve(struct program *program, struct program_op *op, int operand, int32_t region,
                       const kiln_tensor *view, struct tensor *tensor, struct error *error);

/* Checks the op with max_rows rows and with one fewer, which shows a fixed size that stands for the rows. */
bool recording_check_op(const struct program *program, const struct program_op *op, struct error *error);

/* Fuses, zeroes the temporaries that need it, and numbers the regions that are still used. */
bool recording_finish(struct program *program, struct error *error);

/* Its first two steps. */
bool fuse_program(struct program *program, struct error *error);
bool zero_temporaries(struct program *program, struct error *error);

#endif
