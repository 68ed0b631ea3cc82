#include "kernels/gpu/blas/loader.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/gpu/blas/child.h"

enum {
    SPARE_SESSIONS = 2 /* for the engine's queue and its owner's */
};

struct loader {
    struct library library;
    struct gpu *gpu;
    char probe[PATH_MAX];
    _Atomic bool closing;
    /* Kept to the end, since freeing would stall running kernels. */
    struct gpu_stream *stream;
    uint64_t memory;
    pthread_mutex_t lock;
    struct vendor_session spares[SPARE_SESSIONS];
};

static struct loader *loader_of(struct gpu *gpu) {
    return (struct loader *)gpu->device.blas;
}

static bool warm_up(struct loader *self, struct error *error) {
    const struct gpu *gpu = self->gpu;
    bool ok = gpu_check(gpu, gpu->driver->create_stream(&self->stream, false), "creating a stream", error) &&
              gpu_check(gpu, gpu->driver->allocate(&self->memory, VENDOR_EXERCISE_BYTES), "reserving memory",
                        error);
    for (int i = 0; ok && i < SPARE_SESSIONS; i++)
        ok = vendor_exercise(&self->spares[i], self->stream, self->memory, error);
    return ok;
}

static enum library_state load(struct library *library, struct error *account) {
    struct loader *self = (struct loader *)library;
    const struct gpu *gpu = self->gpu;
    const struct device_info *info = &gpu->device.info;
    bool is_cublas = gpu->driver == &CUDA_DRIVER;
    int major = (int)strtol(info->runtime + strcspn(info->runtime, "0123456789"), NULL, 10);
    enum probe_status status = probe_in_child(self->probe, info->spec, major, &self->closing, account);
    if (status == PROBE_FOUND_NO_LIBRARY)
        return LIBRARY_ABSENT;
    /* A GPU in exclusive mode admits no second process. cuBLAS reports its failures, so it can go unprobed.
     */
    if (status != PROBE_PASSED && !(is_cublas && status == PROBE_FOUND_NO_DEVICE)) {
        error_prefix(account, "%s", is_cublas ? "cuBLAS" : "rocBLAS");
        return LIBRARY_BROKEN;
    }
    return gpu_enter(gpu, account) && vendor_open(gpu->driver, major, account) && warm_up(self, account)
               ? LIBRARY_READY
               : LIBRARY_BROKEN;
}

bool gpu_blas_create(struct gpu *gpu, const char *objects_dir, struct error *error) {
    struct loader *self = calloc(1, sizeof *self);
    if (!self)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a device");
    self->library.load = load;
    self->gpu = gpu;
    snprintf(self->probe, sizeof self->probe, "%s/kiln-blas-probe", objects_dir);
    pthread_mutex_init(&self->lock, NULL);
    gpu->device.blas = &self->library;
    return true;
}

void gpu_blas_destroy(struct gpu *gpu) {
    struct loader *self = loader_of(gpu);
    if (!self)
        return;
    self->closing = true;
    library_end(&self->library);
    for (int i = 0; i < SPARE_SESSIONS; i++)
        vendor_end(&self->spares[i]);
    if (self->memory)
        gpu->driver->free(self->memory);
    if (self->stream)
        gpu->driver->destroy_stream(self->stream);
    free(self);
}

/* Swaps it with a spare that is in use if it is not, or the reverse. */
static void trade(struct loader *self, struct vendor_session *session) {
    pthread_mutex_lock(&self->lock);
    for (struct vendor_session *spare = self->spares; spare < self->spares + SPARE_SESSIONS; spare++) {
        if (!spare->handle != !session->handle) {
            struct vendor_session given = *session;
            *session = *spare;
            *spare = given;
            spare->stream = NULL; /* a new stream may get the old one's address */
            break;
        }
    }
    pthread_mutex_unlock(&self->lock);
}

int gpu_blas_take_session(struct gpu *gpu, struct vendor_session *session) {
    trade(loader_of(gpu), session);
    return session->handle ? 0 : vendor_begin(session);
}

void gpu_blas_return_session(struct gpu *gpu, struct vendor_session *session) {
    if (session->handle)
        trade(loader_of(gpu), session);
    vendor_end(session);
}
