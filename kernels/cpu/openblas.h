/* OpenBLAS, with its LAPACK, loaded at first use: libopenblas.so.0, or the file that $KILN_OPENBLAS names.
 * Its integers have 32 bits. It starts no thread, so a call runs on the caller's alone. Any thread may call
 * these. */
#ifndef KILN_KERNELS_CPU_OPENBLAS_H
#define KILN_KERNELS_CPU_OPENBLAS_H

#include "protocol/error.h"

typedef void openblas_function(void);

/* Finds a function such as "dgesdd_". The first call loads the library, which takes some milliseconds. Fails
 * with KILN_UNSUPPORTED and the cause. */
bool openblas_find(const char *name, openblas_function **function, struct error *error);

/* The rest is for a library that has loaded. */

/* "OpenBLAS 0.3.21 for Haswell" */
const char *openblas_name(void);

/* How many threads may be inside it at once. It aborts when it runs out of buffers, and a build without
 * threads may have no locks. */
int openblas_most_callers(void);

/* These go round every call. Entering waits while that many threads are inside. */
void openblas_enter(void);
void openblas_leave(void);

#endif
