/* The stand-in's settings, and what it tells about its device. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/hip/stand_in/stand_in.h"

const char *setting(const char *name, const char *fallback) {
    char variable[64];
    snprintf(variable, sizeof variable, "HIP_STAND_IN_%s", name);
    const char *value = getenv(variable);
    return value && *value ? value : fallback;
}

int setting_number(const char *name, int fallback) {
    const char *text = setting(name, NULL);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

const struct amd_arch *device_arch(void) {
    const struct amd_arch *arch;
    struct error error;
    return amd_arch_find(setting("TARGET", ""), &arch, &error) ? arch : NULL;
}

static void print_line(FILE *file, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));
static void print_line(FILE *file, const char *format, va_list arguments) {
    vfprintf(file, format, arguments);
    fputc('\n', file);
}

void log_call(const char *format, ...) {
    const char *path = setting("LOG", NULL);
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (!file)
        return;
    va_list arguments;
    va_start(arguments, format);
    print_line(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

void fault(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("HIP stand-in: ", stderr);
    print_line(stderr, format, arguments);
    va_end(arguments);
    abort();
}

void *must_allocate(size_t size) {
    void *memory;
    if (posix_memalign(&memory, _Alignof(struct pending_launch), size))
        fault("no host memory");
    return memory;
}

const char *hipGetErrorString(int code) {
    switch (code) {
    case HIP_ABI_INVALID_VALUE:
        return "invalid argument";
    case HIP_ABI_OUT_OF_MEMORY:
        return "out of memory";
    case STAND_IN_NO_BINARY_FOR_GPU:
        return "the code is for another GPU";
    case STAND_IN_NOT_FOUND:
        return "no such kernel";
    default:
        return "refused by the stand-in";
    }
}

int hipRuntimeGetVersion(int *version) {
    *version = setting_number("VERSION", 7 * HIP_ABI_VERSION_MAJOR);
    return 0;
}

int hipGetDeviceCount(int *count) {
    *count = setting("TARGET", NULL) != NULL;
    return *count ? 0 : HIP_ABI_NO_DEVICE;
}

int hipSetDevice(int device) {
    return device == 0 ? 0 : STAND_IN_INVALID_DEVICE;
}

int hipGetDeviceProperties(struct hip_properties *properties, int device) {
    *properties = (struct hip_properties){.name = "Wave simulator"};
    snprintf(properties->target, sizeof properties->target, "%s", setting("TARGET", ""));
    return hipSetDevice(device);
}

int hipDeviceGetAttribute(int *value, int attribute, int device) {
    const struct amd_isa *isa = (device_arch() ? device_arch() : AMD_ARCHS)->isa;
    if (attribute == HIP_ABI_INTEGRATED)
        *value = setting_number("INTEGRATED", 0);
    else if (attribute == HIP_ABI_MULTIPROCESSORS)
        *value = setting_number("UNITS", 2);
    else if (attribute == HIP_ABI_BLOCK_SHARED_BYTES)
        *value = isa->block_lds;
    else if (attribute == HIP_ABI_WAVE_SIZE)
        *value = setting_number("WAVE", isa->wave_size);
    else
        return HIP_ABI_INVALID_VALUE;
    return hipSetDevice(device);
}

int hipDeviceTotalMem(size_t *size, int device) {
    *size = (size_t)4 << 30;
    return hipSetDevice(device);
}

int hipDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 1;
    *greatest = -1;
    return 0;
}
