/* The vendor's BLAS as a GPU's `blas` library: probed in a child, then loaded and warmed on the library's
 * thread. */
#ifndef KILN_GPU_BLAS_LOADER_H
#define KILN_GPU_BLAS_LOADER_H

#include "kernels/core/library.h"
#include "kernels/gpu/blas/vendor.h"
#include "kernels/gpu/gpu.h"

/* Sets the device's `blas`, and loads nothing. The probe lies in `objects_dir`. */
bool gpu_blas_create(struct gpu *gpu, const char *objects_dir, struct error *error);
void gpu_blas_destroy(struct gpu *gpu);

/* For a queue, once the library is ready. Taking gives the library's status, and returning takes a zeroed one
 * too. */
int gpu_blas_take_session(struct gpu *gpu, struct vendor_session *session);
void gpu_blas_return_session(struct gpu *gpu, struct vendor_session *session);

#endif
