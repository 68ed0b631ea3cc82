/* cuBLAS or rocBLAS in this process. rocBLAS aborts when it lacks kernels for the GPU, so only the probe
 * calls these before it has passed. A thread binds itself to the driver first. */
#ifndef KILN_GPU_BLAS_VENDOR_H
#define KILN_GPU_BLAS_VENDOR_H

#include "kernels/gpu/driver.h"
#include "kernels/ops/blas_call.h"

/* How kiln-blas-probe exits, having printed the cause of a failure. */
enum probe_status {
    PROBE_PASSED,
    PROBE_FAILED,
    PROBE_FOUND_NO_LIBRARY = 64,
    PROBE_FOUND_NO_DEVICE
};

/* Opens the library that suits that major version of CUDA or HIP, or the file that $KILN_VENDOR_BLAS names.
 * It never closes. On success, the account's message is its name and version. */
bool vendor_open(const struct gpu_driver *driver, int runtime_major, struct error *account);

/* A handle with its workspace. Results repeat only if each stream has its own. Zero it first. */
struct vendor_session {
    void *handle;
    uint64_t workspace;
    struct gpu_stream *stream;
};

/* These give the library's status. A session that fails to begin is left zeroed. */
int vendor_begin(struct vendor_session *session);
int vendor_multiply(struct vendor_session *session, struct gpu_stream *stream, const struct blas_call *call);
/* May wait for running kernels. Takes a zeroed one too. */
void vendor_end(struct vendor_session *session);

enum {
    VENDOR_EXERCISE_SIDE = 192,
    VENDOR_EXERCISE_BYTES = 2 * VENDOR_EXERCISE_SIDE * VENDOR_EXERCISE_SIDE * 16
};

/* Begins the session and runs products of every kind in that much device memory, which makes the library load
 * its kernels. */
bool vendor_exercise(struct vendor_session *session, struct gpu_stream *stream, uint64_t memory,
                     struct error *error);

#endif
