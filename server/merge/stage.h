/* A stage: the memory and the launches on which passes of one blueprint and size run, one at a time. It
 * belongs to the pool or to the dispatcher's thread.
 *
 * What the host writes or reads lies in an image, which has the same layout in pinned memory and on the
 * device: the ports, each member's luggage, the sequences of each table, the origins of each layer, and the
 * pages. */
#ifndef KILN_SERVER_MERGE_STAGE_H
#define KILN_SERVER_MERGE_STAGE_H

#include "kernels/core/plan.h"
#include "server/census.h"
#include "server/merge/blueprint.h"

enum {
    STAGE_SCRATCHES = 24,                                       /* each is at least twice the one before */
    STAGE_FREQUENCY_BYTES = DECODE_MAX_SIZE / 2 * sizeof(float) /* for each layer */
};

struct stage_size {
    int rows;
    int keys; /* the most of a sequence; 0 when no op merges by sequence */
};

/* Offsets in the image, and then in the pinned block alone. */
struct stage_layout {
    uint64_t luggage, sequences, origins, pages, image_size;
    uint64_t gather_list, scatter_list, pinned_size;
    uint32_t most_gathered, most_scattered;
};

struct stage {
    struct merger *merger;
    struct blueprint *blueprint;
    struct stage_size size;
    uint64_t serial; /* never reused */
    int64_t born, idle_since;
    struct stage_layout layout;
    uint64_t bytes; /* on the device and pinned */

    struct buffer *arena; /* the cursors, the image, rope's frequencies, then the temporaries */
    uint64_t image;
    char *pinned;
    uint64_t *addresses; /* by region of the form */
    /* Ops share the last. When one needs more, a larger is added, so that the earlier plans stay right. */
    struct buffer *scratches[STAGE_SCRATCHES];
    int scratch_count;

    /* The gathering shuttle, all the ops but those for each member, and the scattering shuttle. */
    struct plan plan;
    size_t *op_ends; /* by op of the form: the index after its launches */
    size_t planned_ops, planned_layers;
    bool is_planned;
    uint64_t reloads; /* of the tables, when it was made */
    struct op_cost cost;
    struct tally tally;

    struct pass *pass; /* one block from malloc, which pass.c keeps here between passes */
    LIST_ENTRY(stage) blueprint_link;
    TAILQ_ENTRY(stage) pool_link;
};

/* The most rows for which a stage of this form is not too large. Any thread. */
bool stage_most_rows(const struct merger *merger, const struct form *form, int *rows, struct error *error);

/* The size of the stage that serves a pass of that size. */
struct stage_size stage_size_for(const struct merger *merger, struct stage_size needed);

struct stage *stage_create(struct blueprint *blueprint, struct stage_size size, struct error *error);

/* Any thread. It does not touch the blueprint. */
void stage_destroy(struct stage *stage);

/* Plans at least one more op, and goes on until is_planned or until clock_ns passes `until`. */
bool stage_plan(struct stage *stage, int64_t until, struct error *error);

/* Appends the launches of a call to `plan`, with the stage's scratch, and adds to *cost. */
bool stage_plan_call(struct stage *stage, const struct call *call, struct plan *plan, struct op_cost *cost,
                     struct error *error);

#endif
