/* kiln-blas-probe DEVICE RUNTIME_MAJOR: tries the vendor's BLAS in a process that can afford to abort. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kernels/gpu/blas/vendor.h"

static enum probe_status probe(const struct gpu_driver *driver, int index, int runtime_major,
                               struct error *error) {
    struct device_info info = {0};
    struct gpu_facts facts = {0};
    struct vendor_session session = {0};
    struct gpu_stream *stream = NULL;
    uint64_t memory = 0;
    if (!vendor_open(driver, runtime_major, error))
        return PROBE_FOUND_NO_LIBRARY;
    if (!driver->open(index, &info, &facts, error))
        return PROBE_FOUND_NO_DEVICE;
    int code = driver->bind_thread();
    if (code || (code = driver->create_stream(&stream, false)) ||
        (code = driver->allocate(&memory, VENDOR_EXERCISE_BYTES))) {
        error_set(error, KILN_NO_DEVICE, "cannot use the device: %s", driver->describe(code));
        return PROBE_FOUND_NO_DEVICE;
    }
    return vendor_exercise(&session, stream, memory, error) ? PROBE_PASSED : PROBE_FAILED;
}

int main(int argc, char **argv) {
    const char *colon = argc == 3 ? strchr(argv[1], ':') : NULL;
    if (!colon) {
        fputs("usage: kiln-blas-probe cuda:N|hip:N RUNTIME_MAJOR\n", stderr);
        return PROBE_FAILED;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    struct error error;
    enum probe_status status =
        probe(strncmp(argv[1], "hip:", 4) == 0 ? &HIP_DRIVER : &CUDA_DRIVER, (int)strtol(colon + 1, NULL, 10),
              (int)strtol(argv[2], NULL, 10), &error);
    fprintf(stderr, "%s\n", error.message);
    _exit((int)status); /* the libraries' own ways out are slow */
}
