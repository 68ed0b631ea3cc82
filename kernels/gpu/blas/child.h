/* Running kiln-blas-probe. */
#ifndef KILN_GPU_BLAS_CHILD_H
#define KILN_GPU_BLAS_CHILD_H

#include "kernels/gpu/blas/vendor.h"

/* Waits until it ends, until `*abandoned` is set, or for $KILN_BLAS_PROBE_SECONDS, by default 60. A missing
 * program counts as a missing library. `cause` explains any status but the first. */
enum probe_status probe_in_child(const char *program, const char *device, int runtime_major,
                                 const _Atomic bool *abandoned, struct error *cause);

#endif
