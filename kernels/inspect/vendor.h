/* What the machine shows of one vendor's GPUs before any driver is loaded. /dev and /sys are looked for
 * under $KILN_SYSROOT, if that is set. */
#ifndef KILN_INSPECT_VENDOR_H
#define KILN_INSPECT_VENDOR_H

#include "kernels/gpu/driver.h"

struct vendor {
    const char *api, *name;
    const struct gpu_driver *driver;
    unsigned pci_id;
    const char *nodes[4];     /* patterns, of which the first is the driver's own; ends with NULL */
    bool makes_nodes;         /* its library creates missing ones */
    const char *variables[6]; /* that hide GPUs or change what they seem to be; ends with NULL */
    const char *node_advice, *blas_advice;
    const char *advice[GPU_STAGES]; /* for when opening stops there */
};

/* The one that a device such as "hip:1" belongs to, or NULL. */
const struct vendor *vendor_of(const char *spec);

/* Whether the PCI bus or the driver's node shows one of its GPUs. */
bool vendor_is_present(const struct vendor *vendor);

/* Reports findings on its device nodes and variables. */
void vendor_examine(const struct vendor *vendor);

#endif
