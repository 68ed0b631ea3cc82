/* What the host does before each run of a graph's program: it checks what the lowering assumed of the inputs,
 * and fills the program's own buffers. */
#ifndef KILN_GGML_CHORES_H
#define KILN_GGML_CHORES_H

#include "client/ggml/cells.h"
#include "client/ggml/script.h"

struct chore {
    enum {
        CHORE_COPY,     /* `size` bytes at `source` go to the annex */
        CHORE_NUMBERS,  /* so do `size` bytes of `numbers` */
        CHORE_SEND,     /* `size` bytes at `source` go to the depot */
        CHORE_COUNTING, /* `outcome` says whether the `size` i32 at `source` count up from 0 */
        CHORE_CELLS, /* `outcome` is the run's start modulo CELLS_PAGE, or CELLS_NO_RUN. Its lists go to the
                        annex. */
    } kind;
    const void *source;
    int64_t size, outcome;
    int32_t numbers[4];
    struct cells cells;
    kiln_tensor target; /* in the script */
    int64_t offset;     /* of the target in its buffer, or -1 */
};

typedef ARRAY_OF(struct chore) chore_list;

/* What the inputs give now. */
int64_t chore_outcome(const struct chore *chore);

/* Once the script is finished. */
void chores_resolve(chore_list *chores, const struct script *script);

/* False if an outcome has changed, and the graph must be lowered again. */
bool chores_do(const chore_list *chores, const kiln_buffer *annex);

/* Those that take the daemon. */
bool chores_send(const chore_list *chores, kiln_buffer *depot, struct error *error);

#endif
