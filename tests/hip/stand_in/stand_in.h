/* A stand-in for the HIP library, with one device whose kernels run on the wave simulator. It loads the real
 * code objects, and refuses what HIP refuses. docs/development.md lists its settings. */
#ifndef KILN_TESTS_STAND_IN_H
#define KILN_TESTS_STAND_IN_H

#include "kernels/gpu/amd/object.h"
#include "kernels/gpu/hip_abi.h"
#include "tests/hip/stand_in/codes.h"

#define EXPORTED __attribute__((visibility("default")))
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define DECLARE(symbol, parameters) EXPORTED int symbol parameters;
HIP_ABI_FUNCTIONS(DECLARE)
#undef DECLARE
EXPORTED hip_error_string hipGetErrorString;
/* For the stand-in of rocBLAS. */
EXPORTED int hipLaunchHostFunc(struct gpu_stream *stream, void (*function)(void *data), void *data);

/* device.c */

/* HIP_STAND_IN_NAME from the environment. */
const char *setting(const char *name, const char *fallback);
int setting_number(const char *name, int fallback);
/* NULL when kiln does not know the target. */
const struct amd_arch *device_arch(void);
/* Appends a line to the file that the setting LOG names. */
void log_call(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Ends the process, as HIP does when a kernel faults. */
_Noreturn void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *must_allocate(size_t size);

/* memory.c */

struct region {
    char *address; /* for the device */
    char *host;    /* NULL for device memory */
    size_t size;
};

/* The region that holds this much at a device address. */
bool find_region(const void *address, size_t size, struct region *region);
/* Whether this is the host's address of memory that the device has at another. */
bool is_host_only(const void *address);

/* stream.c */

/* Takes `work`, which must come from must_allocate. The stream's thread runs and frees it. */
int enqueue(struct gpu_stream *stream, void (*run)(void *work), void *work);
/* Returns whether there was anything to wait for. */
bool wait_for_all_streams(void);

/* save.c */

struct pending_launch {
    const struct amd_kernel *kernel;
    const char *object_path;
    unsigned blocks, threads;
    int ordinal; /* among this kernel's launches */
    _Alignas(64) char arguments[];
};

/* Saves it, with the memory that its arguments point into, if the settings ask for that. */
void save_launch(const struct pending_launch *launch, bool has_run);

/* module.c and graph.c. Both take the launch, but the second only if the stream is being recorded. */

int enqueue_launch(struct gpu_stream *stream, struct pending_launch *launch);
bool record_launch(const struct gpu_stream *stream, struct pending_launch *launch);

#endif
