/* Plans and runs any op in the caller's process, so that a Python benchmark can time kiln's kernels and
 * torch's on the same tensors. One thread, one device. A call that fails returns false or NULL: see
 * bridge_error. */
#ifndef KILN_BENCH_BRIDGE_H
#define KILN_BENCH_BRIDGE_H

#include "kernels/core/plan.h"

const char *bridge_error(void);

bool bridge_open(const char *device, const char *tables_dir, const char *objects_dir, int cpu_threads,
                 uint64_t scratch_size);
const char *bridge_device_name(void);
/* A GPU's, on which bridge_launch queues its kernels. */
void *bridge_stream(void);

/* These build one call, which bridge_plan then plans. */
bool bridge_begin(const char *op);
bool bridge_operand(const char *name, uint64_t address, const char *dtype, int rank, const int64_t *shape,
                    const int64_t *strides, bool is_weights);
bool bridge_param(const char *name, const char *text);
struct plan *bridge_plan(void);

const char *bridge_variant(const struct plan *plan);
uint64_t bridge_scratch_size(const struct plan *plan);
bool bridge_launch(const struct plan *plan);
bool bridge_wait(void);
void bridge_free(struct plan *plan);

#endif
