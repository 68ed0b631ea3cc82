/* The pool of idle stages, which is bounded, and of the pinned memory that they leave behind. Thread-safe. */
#ifndef KILN_SERVER_MERGE_POOL_H
#define KILN_SERVER_MERGE_POOL_H

#include "server/merge/stage.h"

/* An idle stage of that size, which may be only partly planned, or NULL. None is older than the tables. The
 * dispatcher's thread only. */
struct stage *pool_take(struct blueprint *blueprint, struct stage_size size);

/* May destroy the stages that have been idle for longest. */
void pool_return(struct stage *stage);

/* Destroys what idle stages it can, and says whether there were any. */
bool pool_make_room(struct merger *merger);

/* Destroys the blueprint's stages, which must all be idle. */
void pool_forget(struct blueprint *blueprint);

/* Pinned memory with any content. Giving it back is quick, and accepts NULL. */
bool pool_take_pinned(struct merger *merger, uint64_t size, char **block, struct error *error);
void pool_return_pinned(struct merger *merger, char *block, uint64_t size);

#endif
