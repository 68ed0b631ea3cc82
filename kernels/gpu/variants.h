/* Which variants a GPU has, and which kernels belong to each. */
#ifndef KILN_GPU_VARIANTS_H
#define KILN_GPU_VARIANTS_H

#include "kernels/gpu/amd/object.h"
#include "kernels/gpu/gpu.h"

/* Zero it first, and free `list` afterwards, after a failure too. */
struct variant_list {
    const struct variant **list;
    size_t count;
};

/* All that such a device could have. An AMD target builds only some of them. */
bool variants_possible(const struct gpu_facts *facts, struct variant_list *variants, struct error *error);

/* Those of them that have kernels in `objects_dir`. */
bool variants_built(const struct gpu_facts *facts, const char *objects_dir, struct variant_list *variants,
                    struct error *error);

/* A variant's kernels are named VARIANT or VARIANT_SUFFIX. NULL for a kernel of none. */
const struct variant *variant_of_kernel(const struct variant_list *variants, const char *kernel);

/* The kernels that variants share, which every target has. Ends with NULL. */
extern const char *const SHARED_KERNELS[];

#endif
