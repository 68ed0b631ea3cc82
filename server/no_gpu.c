/* For a tree without the GPU back end. */
#include "kernels/core/device.h"

bool gpu_device_open(const char *api, int index, const struct device_options *options, struct device **device,
                     struct error *error) {
    (void)options;
    (void)device;
    return fail(error, KILN_NO_DEVICE, "%s:%d: this build has no GPU back end", api, index);
}
