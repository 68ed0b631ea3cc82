/* Solo runs: a program's recipe for an exact row count. Its scratch is the staging image, then the
 * temporaries, then what each op needs for itself, which the next op reuses. The dispatcher's thread only. */
#ifndef KILN_SERVER_DISPATCH_SOLO_H
#define KILN_SERVER_DISPATCH_SOLO_H

#include "server/dispatch/workspace.h"

/* For the run entry of job number `job`: gives a reference to a cached recipe, or to one that is `planning`.
 */
bool solo_prepare(struct workspace *workspace, const void *body, size_t size, uint64_t job,
                  struct recipe **recipe, struct error *error);

/* Plans a few more ops, and clears `planning` after the last. After a failure, drop the recipe. */
bool solo_continue(struct workspace *workspace, struct recipe *recipe, struct error *error);

#endif
