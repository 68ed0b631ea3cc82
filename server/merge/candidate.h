/* A candidate: one connection's program, or single op, as it can take part in passes. Candidates with the
 * same structure and weights share a blueprint. Any thread may create or destroy one. */
#ifndef KILN_SERVER_MERGE_CANDIDATE_H
#define KILN_SERVER_MERGE_CANDIDATE_H

#include "kernels/program/program.h"
#include "server/memory/buffer.h"

struct blueprint;
struct candidate;
struct merger;
struct role;

/* What a run offers for merging. All zero when it only ever runs solo. */
struct offer {
    struct candidate *candidate;
    struct role *role;
    struct blueprint *blueprint; /* the merge key: runs with the same one may share a pass */
    int rows;                    /* from 1 to PASS_MAX_ROWS */
    bool needs_pass;             /* even alone, or its bits would depend on its company */
};

/* For a checked and fused program. `buffers` has an entry for each region, NULL for a temporary. Both must
 * outlive the candidate. NULL when the program stays solo, and then `reason` says why. */
struct candidate *candidate_of_program(struct merger *merger, const struct program *program,
                                       struct buffer *const *buffers, struct error *reason);

/* For a checked call with a buffer for each operand, which must outlive the candidate. Quick, and all zero
 * unless the call is a product of a few rows with weights. The caller destroys the offer's candidate. */
struct offer offer_of_call(struct merger *merger, const struct call *call, struct buffer *const *buffers);

/* Accepts NULL. */
struct offer candidate_offer(struct candidate *candidate, int64_t rows);

/* How many ops of a run of one row are launched for each member of a pass. */
size_t candidate_member_ops(const struct candidate *candidate);

/* Not while it is in a pass. Accepts NULL. */
void candidate_destroy(struct candidate *candidate);

#endif
