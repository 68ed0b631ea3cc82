/* Lowering a whole graph. lower.h is the side of this that each op's function sees. */
#ifndef KILN_GGML_LOWERING_H
#define KILN_GGML_LOWERING_H

#include "client/ggml/chores.h"
#include "client/ggml/values.h"

struct lowering {
    bool is_trial; /* and then nothing else is set */
    struct values values;
    struct script script;
    chore_list chores;
    int now; /* the index of the node being lowered */
    struct error failure;
};

/* Needs no lock. */
bool lowering_accepts(const struct gg_tensor *node);

/* Fills a zeroed lowering, and finishes its script. Clear it whatever the outcome. */
bool lowering_run(struct lowering *lowering, const struct gg_graph *graph, struct error *error);
void lowering_clear(struct lowering *lowering);

/* For the files that implement lower.h. */
void lowering_add_chore(struct lowering *lowering, struct chore chore);
void lowering_store_result(struct lowering *lowering, struct value *node);

#endif
