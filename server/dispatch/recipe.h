/* A recipe: a validated request as steps for the device, with references to all the memory that they touch.
 * The steps are the uploads, then the launches, then the downloads. The dispatcher's thread only. */
#ifndef KILN_SERVER_DISPATCH_RECIPE_H
#define KILN_SERVER_DISPATCH_RECIPE_H

#include "server/census.h"
#include "server/dispatch/staging.h"
#include "server/merge/candidate.h"
#include "server/programs/loaded.h"

struct launch_note {
    const struct program_op *op;
    struct op_cost cost; /* its part of the op's */
};

struct recipe {
    unsigned references;
    bool planning;    /* it has no steps until solo_continue or workspace_continue clears this */
    bool awaits_blas; /* it cannot be planned further while that library loads */
    void *body;       /* of a job that is planning */
    size_t body_size;
    const struct op *op; /* NULL for a run */
    struct plan plan;
    struct staging *staging; /* NULL when every operand is used in place */
    size_t upload_count, step_count;
    struct op_cost cost;
    struct tally tally;
    struct offer offer;                      /* a single op's candidate is the recipe's own */
    _Atomic uint64_t *variant_jobs;          /* its main kernel's counter, or NULL */
    struct series *series;                   /* in its tenant's ledger, or NULL before its first job ends */
    struct buffer *arena;                    /* the cursors, then the scratch */
    struct buffer *buffers[OP_MAX_OPERANDS]; /* by operand; NULL for an absent one */

    /* For a run of a program, which holds the buffers */
    struct loaded_program *program;
    int64_t rows;
    struct launch_note *notes; /* by launch */
    struct draft *draft;       /* while it is planning */
};

/* Its op's, or "program". Equal names have one address. */
const char *recipe_name(const struct recipe *recipe);

/* A launch, or else the copy of a piece. */
struct step {
    const struct launch *launch;
    enum copy_direction direction;
    struct piece piece;
};

struct step recipe_step(const struct recipe *recipe, size_t index);

/* An estimate for the launches from `first` to before `end`. */
struct op_cost recipe_cost(const struct recipe *recipe, size_t first, size_t end);

/* Says what the bad index was that this launch found. */
void recipe_explain(const struct recipe *recipe, size_t launch, const struct index_fault *fault,
                    struct error *error);

/* Once the plan and the staging are complete. */
void recipe_count_steps(struct recipe *recipe);

/* `resource` is a buffer or a program. A program's own buffers do not count: they last as long as it does. */
bool recipe_uses(const struct recipe *recipe, const void *resource);

/* Accepts NULL. */
void recipe_drop(struct recipe *recipe);

#endif
