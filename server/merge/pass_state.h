/* A pass from the inside. */
#ifndef KILN_SERVER_MERGE_PASS_STATE_H
#define KILN_SERVER_MERGE_PASS_STATE_H

#include "server/merge/member.h"
#include "server/merge/pass.h"

/* One launch of a pass in which some op runs for each member. */
struct cue {
    const struct launch *launch;
    int32_t member; /* -1 for all */
    int32_t op;     /* of the form, if it is a member's */
};

struct pass {
    struct stage *stage;
    struct member members[PASS_MAX_ROWS];
    int member_count;
    struct op_cost cost;
    size_t cue_count; /* 0 when the stage's plan is all of it */
    size_t cue_capacity;
    struct cue cues[];
};

/* A pass of members that are packed into a planned stage. The stage keeps its memory for the next. */
struct pass *pass_assemble(struct stage *stage, const struct member *members, int count, struct error *error);

#endif
