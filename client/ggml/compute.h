/* Running graphs. One that ggml vouches for, or that is byte for byte as it was, goes straight to its
 * program. Hold the lock. */
#ifndef KILN_GGML_COMPUTE_H
#define KILN_GGML_COMPUTE_H

#include "client/ggml/abi.h"
#include "protocol/error.h"

/* Returns when the results are in place. */
bool compute_graph(const struct gg_graph *graph, struct error *error);

/* Releases every program. */
void compute_forget(void);

#endif
