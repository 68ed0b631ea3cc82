#include "kernels/gpu/blas/vendor.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/gpu/blas/abi.h"
#include "kernels/gpu/symbols.h"

enum {
    CUBLAS_WORKSPACE_SIZE = 32 << 20, /* what NVIDIA advises for Hopper */
    OLDEST_CUBLAS = 12,
    NEWEST_CUBLAS = 13,
    HIP_MINUS_ROCBLAS = 2, /* ROCm 6 has librocblas.so.4 */
};

static struct {
    const struct gpu_driver *driver;
    bool is_cublas;
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define POINTER(member, type, of_cublas, of_rocblas) type *member;
    BLAS_ABI_FUNCTIONS(POINTER)
#undef POINTER
    cublas_abi_set_workspace *set_workspace;
    cublas_abi_get_property *get_property;
    rocblas_abi_initialize *initialize;
    rocblas_abi_get_version *get_version;
} vendor;

static const char *title(void) {
    return vendor.is_cublas ? "cuBLAS" : "rocBLAS";
}

/* Installers may leave their folder off the library path. */
static void *open_version(int major, struct error *error) {
    const char *folder = vendor.is_cublas ? "/usr/local/cuda/lib64/" : "/opt/rocm/lib/";
    char name[32], path[64];
    snprintf(name, sizeof name, "lib%s.so.%d", vendor.is_cublas ? "cublas" : "rocblas", major);
    snprintf(path, sizeof path, "%s%s", folder, name);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (library)
        return library;
    error_set(error, KILN_UNSUPPORTED, "no %s (%s)", title(), dlerror());
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

/* A CUDA driver runs the libraries of older toolkits too, but rocBLAS would bring another HIP with it. */
static void *open_library(int runtime_major, struct error *error) {
    const char *named = getenv("KILN_VENDOR_BLAS");
    if (named && *named) {
        void *library = dlopen(named, RTLD_NOW | RTLD_LOCAL);
        if (!library)
            error_set(error, KILN_UNSUPPORTED, "no %s (%s)", title(), dlerror());
        return library;
    }
    if (!vendor.is_cublas)
        return open_version(runtime_major - HIP_MINUS_ROCBLAS, error);
    void *library = runtime_major >= NEWEST_CUBLAS ? open_version(NEWEST_CUBLAS, error) : NULL;
    return library ? library : open_version(OLDEST_CUBLAS, error);
}

static const char *bind_symbols(void *library) {
    static const struct symbol CUBLAS[] = {
#define LIST(member, type, of_cublas, of_rocblas) {#of_cublas, &vendor.member},
        BLAS_ABI_FUNCTIONS(LIST)
#undef LIST
            {"cublasSetWorkspace_v2", &vendor.set_workspace},
        {"cublasGetProperty", &vendor.get_property}};
    static const struct symbol ROCBLAS[] = {
#define LIST(member, type, of_cublas, of_rocblas) {#of_rocblas, &vendor.member},
        BLAS_ABI_FUNCTIONS(LIST)
#undef LIST
            {"rocblas_initialize", &vendor.initialize},
        {"rocblas_get_version_string", &vendor.get_version}};
    return vendor.is_cublas ? symbols_bind(library, CUBLAS, sizeof CUBLAS / sizeof *CUBLAS)
                            : symbols_bind(library, ROCBLAS, sizeof ROCBLAS / sizeof *ROCBLAS);
}

bool vendor_open(const struct gpu_driver *driver, int runtime_major, struct error *account) {
    vendor.driver = driver;
    vendor.is_cublas = driver == &CUDA_DRIVER;
    void *library = open_library(runtime_major, account);
    if (!library)
        return false;
    const char *missing = bind_symbols(library);
    if (missing)
        return fail(account, KILN_UNSUPPORTED, "this %s lacks %s", title(), missing);
    char version[128] = "";
    int numbers[3] = {0};
    for (int i = 0; vendor.is_cublas && i < 3; i++)
        vendor.get_property(CUBLAS_ABI_MAJOR_VERSION + i, &numbers[i]);
    if (vendor.is_cublas)
        snprintf(version, sizeof version, "%d.%d.%d", numbers[0], numbers[1], numbers[2]);
    else
        vendor.get_version(version, sizeof version);
    error_set(account, KILN_OK, "%s %s", title(), version);
    return true;
}

/* Neither library rounds f32 to fewer bits unless it is asked to. */
int vendor_begin(struct vendor_session *session) {
    int status = vendor.create(&session->handle);
    if (status)
        session->handle = NULL;
    else
        status = vendor.set_atomics(session->handle, BLAS_ABI_NO_ATOMICS);
    if (!status && vendor.is_cublas && vendor.driver->allocate(&session->workspace, CUBLAS_WORKSPACE_SIZE))
        status = CUBLAS_ABI_ALLOCATION_FAILED;
    if (status)
        vendor_end(session);
    return status;
}

void vendor_end(struct vendor_session *session) {
    if (session->handle)
        vendor.destroy(session->handle);
    if (session->workspace)
        vendor.driver->free(session->workspace);
    *session = (struct vendor_session){0};
}

/* cuBLAS forgets its workspace with its stream. */
static int move_to(struct vendor_session *session, struct gpu_stream *stream) {
    int status = vendor.set_stream(session->handle, stream);
    if (!status && vendor.is_cublas)
        status = vendor.set_workspace(session->handle, (void *)session->workspace, CUBLAS_WORKSPACE_SIZE);
    session->stream = status ? NULL : stream;
    return status;
}

int vendor_multiply(struct vendor_session *session, struct gpu_stream *stream, const struct blas_call *call) {
    blas_abi_gemm *const single[] = {vendor.sgemm, vendor.dgemm, vendor.cgemm, vendor.zgemm};
    blas_abi_batched_gemm *const batched[] = {vendor.sgemms, vendor.dgemms, vendor.cgemms, vendor.zgemms};
    const int kind = call->dtype - KILN_F32,
              plain = vendor.is_cublas ? CUBLAS_ABI_NO_TRANSPOSE : ROCBLAS_ABI_NO_TRANSPOSE;
    const struct blas_operand *a = &call->a, *b = &call->b, *out = &call->out;
    int status = session->stream == stream ? 0 : move_to(session, stream);
    if (status)
        return status;
    if (call->batch == 1)
        return single[kind](session->handle, plain + (int)a->op, plain + (int)b->op, call->m, call->n,
                            call->k, &call->alpha, (void *)a->address, a->pitch, (void *)b->address, b->pitch,
                            &call->beta, (void *)out->address, out->pitch);
    return batched[kind](session->handle, plain + (int)a->op, plain + (int)b->op, call->m, call->n, call->k,
                         &call->alpha, (void *)a->address, a->pitch, a->batch_stride, (void *)b->address,
                         b->pitch, b->batch_stride, &call->beta, (void *)out->address, out->pitch,
                         out->batch_stride, call->batch);
}

static int exercise_dtype(struct vendor_session *session, struct gpu_stream *stream, uint64_t memory,
                          kiln_dtype dtype) {
    static const struct {
        int32_t side, batch;
        enum blas_op a, b;
    } KINDS[] = {{VENDOR_EXERCISE_SIDE, 1, BLAS_PLAIN, BLAS_PLAIN},
                 {VENDOR_EXERCISE_SIDE, 1, BLAS_TRANSPOSED, BLAS_PLAIN},
                 {8, 2, BLAS_PLAIN, BLAS_ADJOINT},
                 {8, 1, BLAS_PLAIN, BLAS_PLAIN},
                 {1, 1, BLAS_PLAIN, BLAS_PLAIN}};
    int status = 0;
    for (size_t i = 0; !status && i < sizeof KINDS / sizeof *KINDS; i++) {
        int32_t side = KINDS[i].side;
        int64_t stride = (int64_t)side * side;
        struct blas_call call = {dtype,
                                 side,
                                 side,
                                 side,
                                 KINDS[i].batch,
                                 .a = {memory, stride, KINDS[i].a, side},
                                 .b = {memory, stride, KINDS[i].b, side},
                                 .out = {memory + VENDOR_EXERCISE_BYTES / 2, stride, BLAS_PLAIN, side}};
        if (dtype == KILN_F32 || dtype == KILN_C64)
            call.alpha.floats[0] = 1;
        else
            call.alpha.doubles[0] = 1;
        status = vendor_multiply(session, stream, &call);
    }
    return status;
}

bool vendor_exercise(struct vendor_session *session, struct gpu_stream *stream, uint64_t memory,
                     struct error *error) {
    if (!vendor.is_cublas)
        vendor.initialize();
    int code = vendor.driver->fill(memory, 0, VENDOR_EXERCISE_BYTES, stream), status = vendor_begin(session);
    for (kiln_dtype dtype = KILN_F32; !code && !status && dtype <= KILN_C128; dtype++)
        status = exercise_dtype(session, stream, memory, dtype);
    if (code || (code = vendor.driver->synchronize(stream)))
        return fail(error, KILN_DEVICE_ERROR, "%s's first products failed: %s", title(),
                    vendor.driver->describe(code));
    return !status ||
           fail(error, KILN_DEVICE_ERROR, "%s refused a first call with status %d", title(), status);
}
