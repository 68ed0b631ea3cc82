#include "kernels/core/device.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    GPU_API_COUNT = 2,
    MAX_INDEX_DIGITS = 4
};

static const char *const GPU_APIS[GPU_API_COUNT] = {"cuda", "hip"};

static bool open_best(const struct device_options *options, struct device **device, struct error *skipped,
                      struct error *error) {
    struct error reasons[GPU_API_COUNT];
    for (int i = 0; i < GPU_API_COUNT; i++)
        if (gpu_device_open(GPU_APIS[i], 0, options, device, &reasons[i]))
            return true;
    error_set(skipped, KILN_NO_DEVICE, "%s; %s", reasons[0].message, reasons[1].message);
    return cpu_device_open(options, device, error);
}

/* The N of "API:N", or -1. */
static int gpu_index(const char *spec, const char *api) {
    size_t length = strlen(api);
    if (strncasecmp(spec, api, length) != 0 || spec[length] != ':')
        return -1;
    const char *number = spec + length + 1;
    size_t digits = strspn(number, "0123456789");
    return digits == 0 || digits > MAX_INDEX_DIGITS || number[digits] ? -1 : (int)strtol(number, NULL, 10);
}

bool device_open(const char *spec, const struct device_options *options, struct device **device,
                 struct error *skipped, struct error *error) {
    *skipped = (struct error){KILN_OK, ""};
    if (strcasecmp(spec, "auto") == 0)
        return open_best(options, device, skipped, error);
    if (strcasecmp(spec, "cpu") == 0)
        return cpu_device_open(options, device, error);
    for (int i = 0; i < GPU_API_COUNT; i++) {
        int index = gpu_index(spec, GPU_APIS[i]);
        if (index >= 0)
            return gpu_device_open(GPU_APIS[i], index, options, device, error);
    }
    return fail(error, KILN_INVALID_ARGUMENT, "device \"%.64s\" is not one of auto, cpu, cuda:N and hip:N",
                spec);
}
