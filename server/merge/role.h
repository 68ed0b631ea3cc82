/* A role: what one candidate brings to the passes of one blueprint. */
#ifndef KILN_SERVER_MERGE_ROLE_H
#define KILN_SERVER_MERGE_ROLE_H

#include "server/merge/stage.h"

enum {
    ROLE_SCRIPTS = 8
};

/* The launches of the ops that run for each member, for one place on one stage. */
struct script {
    uint64_t stage; /* its serial, or 0 */
    int first_row, rows;
    uint64_t last_use;
    struct plan plan;
    size_t *op_ends; /* by op of the form: the index after its launches */
    size_t planned_ops;
    bool is_planned;
    struct op_cost cost;
};

struct role {
    struct blueprint *blueprint; /* NULL for a role that the candidate lacks */
    struct binding binding;
    uint64_t serial;

    /* The dispatcher's */
    struct script *scripts; /* ROLE_SCRIPTS of them, if any op runs for each member */
    uint64_t uses;
};

/* For runs of up to `most_rows` rows. The role starts zeroed, and stays so after a failure. Any thread. */
bool role_make(struct role *role, struct merger *merger, const struct program *program,
               const uint64_t *addresses, int64_t most_rows, struct error *reason);
void role_clear(struct role *role);

/* The script for that place, which may not be planned yet. It lasts until the next call. */
struct script *role_script(struct role *role, const struct stage *stage, int first_row, int rows);

/* As stage_plan. A failure empties the script. */
bool role_plan_script(struct role *role, struct stage *stage, struct script *script, int64_t until,
                      struct error *error);

/* Puts the op's number and name, as the member recorded them, before a message. */
void role_blame(const struct role *role, size_t op, struct error *error);

#endif
