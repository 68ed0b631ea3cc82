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
        CHORE_COUNTING, /* `counts_up` must still hold, or not, for the `size` i32 at `source` */
        CHORE_CELLS,    /* `paging` must still suit the cells, whose lists go to the annex */
    } kind;
    const void *source;
    int64_t size;
    int32_t numbers[4];
    bool counts_up;
    struct cells cells;
    struct paging paging;
    kiln_tensor target; /* in the script */
    int64_t offset;     /* of the target in its buffer, or -1 */
};

typedef ARRAY_OF(struct chore) chore_list;

/* Whether they are 0, 1, 2 and so on. */
bool counts_up(const int32_t *values, int64_t count);

/* Once the script is finished. */
void chores_resolve(chore_list *chores, const struct script *script);

/* False if an assumption has failed, and the graph must be lowered again. */
bool chores_do(const chore_list *chores, const kiln_buffer *annex);

/* Those that take the daemon. */
bool chores_send(const chore_list *chores, kiln_buffer *depot, struct error *error);

#endif
