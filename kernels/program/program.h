/* A program: calls in order, whose operands lie in numbered regions. It knows nothing of tenants. Once
 * checked and fused it never changes, so any thread may read it. */
#ifndef KILN_KERNELS_PROGRAM_H
#define KILN_KERNELS_PROGRAM_H

#include "kernels/ops/call.h"

enum {
    PROGRAM_MAX_REGIONS = 16384
};

enum region_kind {
    REGION_WEIGHTS,
    REGION_DEVICE,
    REGION_SHARED,
    REGION_TEMPORARY
};

/* A buffer, or an intermediate. Regions are numbered in the order of their first use. */
struct region {
    enum region_kind kind;
    uint64_t address;  /* on the host if it is shared; a temporary has none */
    uint64_t size;     /* with max_rows rows */
    uint64_t row_size; /* of a temporary whose first axis is the rows; otherwise 0 */
    uint64_t identity; /* of weights: equal for one stored copy, and never reused */
    void *owner;       /* the recorder's, for a buffer */
};

struct program_op {
    /* Each operand's address is an offset in its region, and an axis of rows has max_rows. That axis keeps
     * its stride even when max_rows is 1. */
    struct call call;
    int32_t regions[OP_MAX_OPERANDS]; /* -1 for an absent operand */
    uint32_t row_operands;            /* a bit for each whose first axis is the rows */
    int32_t number;                   /* in the recording, from 0, for messages */
};

/* After checking, no op reads a byte of a temporary that an earlier op has not written, at any row count.
 * Every view of a temporary with a row_size has the rows as its first axis, and keeps row r in the r-th
 * row_size bytes. */
struct program {
    int64_t max_rows;
    struct region *regions;
    size_t region_count;
    struct program_op *ops;
    size_t op_count;
};

static inline bool operand_has_rows(const struct program_op *op, int operand) {
    return op->row_operands >> operand & 1;
}

/* An operand for this many rows. Its address is still an offset. */
struct tensor program_operand(const struct program_op *op, int operand, int64_t rows);

/* The op's call for this many rows, with region i at addresses[i]. */
void program_bind(const struct program_op *op, int64_t rows, const uint64_t *addresses, struct call *call);

/* call_check for this many rows. Bounds that hold at max_rows hold below it, but shapes may not. */
bool program_check_op(const struct program_op *op, int64_t rows, struct error *error);

/* Puts "op 12" before a message that begins with the op's name. Always fails. */
bool program_blame(int32_t number, struct error *error);

/* Sets offsets[i] for each temporary, which shares memory with those that are not alive at the same time.
 * Returns the size of them all. `rows` may exceed max_rows. */
uint64_t program_lay_out(const struct program *program, int64_t rows, uint64_t *offsets);

void program_clear(struct program *program);

#endif
