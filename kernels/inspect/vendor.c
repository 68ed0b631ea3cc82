#include "kernels/inspect/vendor.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "protocol/finding.h"

#define INDEX_ADVICE "GPUs count from 0, among those that the environment leaves visible."

enum {
    PCI_CLASS_SHIFT = 16,
    PCI_DISPLAY = 0x03,
    PCI_ACCELERATOR = 0x12
};

static const struct vendor VENDORS[] = {
    {.api = "cuda",
     .name = "NVIDIA",
     .driver = &CUDA_DRIVER,
     .pci_id = 0x10de,
     .nodes = {"/dev/nvidiactl", "/dev/nvidia[0-9]*", "/dev/nvidia-uvm"},
     .makes_nodes = true,
     .variables = {"CUDA_VISIBLE_DEVICES"},
     .node_advice = "Load the modules nvidia and nvidia-uvm; give a container the GPU, as with --gpus all.",
     .blas_advice = "For faster f64 and complex products, install cuBLAS.",
     .advice = {[GPU_LOADING] = "Install NVIDIA's driver for CUDA 12.0 or later; the toolkit is not needed.",
                [GPU_STARTING] = "Mend what is listed above. After an upgrade of the driver, reboot.",
                [GPU_CHOOSING] = INDEX_ADVICE,
                [GPU_MATCHING] = "kiln cannot use this GPU: choose another with --device.",
                [GPU_OPENING] = "See with nvidia-smi whether it is full, or another process has it alone."}},
    {.api = "hip",
     .name = "AMD",
     .driver = &HIP_DRIVER,
     .pci_id = 0x1002,
     .nodes = {"/dev/kfd", "/dev/dri/renderD*"},
     .variables = {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES",
                   "GPU_DEVICE_ORDINAL", "HSA_OVERRIDE_GFX_VERSION"},
     .node_advice = "Load the module amdgpu; give a container --device /dev/kfd --device /dev/dri.",
     .blas_advice = "For faster f64 and complex products, install rocBLAS.",
     .advice = {[GPU_LOADING] =
                    "Install the HIP runtime of ROCm 6 or 7, on the library path or in /opt/rocm.",
                [GPU_STARTING] = "Mend what is listed above, and see that this ROCm supports the GPU.",
                [GPU_CHOOSING] = INDEX_ADVICE,
                [GPU_MATCHING] = "kiln has no kernels for this GPU: choose another with --device.",
                [GPU_OPENING] = "See what `dmesg` says of amdgpu."}},
};

const struct vendor *vendor_of(const char *spec) {
    for (size_t i = 0; i < sizeof VENDORS / sizeof *VENDORS; i++)
        if (strncasecmp(spec, VENDORS[i].api, strlen(VENDORS[i].api)) == 0)
            return &VENDORS[i];
    return NULL;
}

/* The caller frees the result with globfree. */
static glob_t find_files(const char *pattern) {
    const char *root = getenv("KILN_SYSROOT");
    char rooted[PATH_MAX];
    glob_t found = {0};
    snprintf(rooted, sizeof rooted, "%s%s", root ? root : "", pattern);
    glob(rooted, 0, NULL, &found);
    return found;
}

static unsigned long read_hex(const char *folder, const char *name) {
    char path[PATH_MAX], text[32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    unsigned long number = fgets(text, sizeof text, file) ? strtoul(text, NULL, 16) : 0;
    fclose(file);
    return number;
}

bool vendor_is_present(const struct vendor *vendor) {
    glob_t devices = find_files("/sys/bus/pci/devices/*"), node = find_files(vendor->nodes[0]);
    bool present = node.gl_pathc > 0;
    for (size_t i = 0; !present && i < devices.gl_pathc; i++) {
        unsigned long kind = read_hex(devices.gl_pathv[i], "class") >> PCI_CLASS_SHIFT;
        present = (kind == PCI_DISPLAY || kind == PCI_ACCELERATOR) &&
                  read_hex(devices.gl_pathv[i], "vendor") == vendor->pci_id;
    }
    globfree(&devices);
    globfree(&node);
    return present;
}

/* A pattern may also match the nodes of other vendors' or other users' GPUs, so one is enough. */
static void examine_nodes(const struct vendor *vendor, const char *pattern, const char *check) {
    glob_t nodes = find_files(pattern);
    size_t usable = 0;
    for (size_t i = 0; i < nodes.gl_pathc; i++)
        usable += faccessat(AT_FDCWD, nodes.gl_pathv[i], R_OK | W_OK, AT_EACCESS) == 0;
    if (nodes.gl_pathc == 0)
        finding_report(vendor->makes_nodes ? FINDING_WARNING : FINDING_FAILED, check, vendor->node_advice,
                       "there is no %s", pattern);
    else if (usable == 0)
        finding_report_denial(check, nodes.gl_pathv[0], R_OK | W_OK);
    else
        finding_report(FINDING_OK, check, "", "%s: this user may open %zu of %zu", pattern, usable,
                       nodes.gl_pathc);
    globfree(&nodes);
}

void vendor_examine(const struct vendor *vendor) {
    char check[32];
    snprintf(check, sizeof check, "%s nodes", vendor->api);
    for (const char *const *pattern = vendor->nodes; *pattern; pattern++)
        examine_nodes(vendor, *pattern, check);
    snprintf(check, sizeof check, "%s variables", vendor->api);
    for (const char *const *name = vendor->variables; *name; name++) {
        const char *value = getenv(*name);
        if (value)
            finding_report(FINDING_WARNING, check, "Unset it, unless that is meant.",
                           "%s='%s' may hide, renumber or disguise GPUs", *name, value);
    }
}
