/* Code objects and their kernels, loaded at first use. Only the thread that plans may call these. */
#ifndef KILN_GPU_CODE_H
#define KILN_GPU_CODE_H

#include "kernels/gpu/gpu.h"

/* Fails when `directory` holds no object for this device. */
bool code_cache_create(struct gpu *gpu, const char *directory, struct error *error);
void code_cache_destroy(struct gpu *gpu);

/* Sets geometry->function to the kernel `name` of the object built from `source`, and says how many clusters
 * of that geometry run at once: at least 1. */
bool code_find(struct gpu *gpu, const char *source, const char *name, struct gpu_geometry *geometry,
               int *resident, struct error *error);

#endif
