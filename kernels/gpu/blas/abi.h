/* What we use of cuBLAS and rocBLAS, whose functions have the same shapes. Each gives a status, 0 for
 * success. tests/gpu/cublas_abi_test.c holds this against cuBLAS's header. */
#ifndef KILN_GPU_BLAS_ABI_H
#define KILN_GPU_BLAS_ABI_H

#include <stddef.h>

enum {
    CUBLAS_ABI_NO_TRANSPOSE = 0, /* in both, the transpose and the conjugate transpose follow */
    ROCBLAS_ABI_NO_TRANSPOSE = 111,
    BLAS_ABI_NO_ATOMICS = 0,
    CUBLAS_ABI_MAJOR_VERSION = 0, /* the minor version and the patch level follow */
    CUBLAS_ABI_ALLOCATION_FAILED = 3,
};

typedef int blas_abi_create(void *handle_out);
typedef int blas_abi_destroy(void *handle);
typedef int blas_abi_set_stream(void *handle, void *stream);
typedef int blas_abi_set_mode(void *handle, int mode);
/* alpha and beta are in host memory. */
typedef int blas_abi_gemm(void *handle, int op_a, int op_b, int m, int n, int k, const void *alpha,
                          const void *a, int a_pitch, const void *b, int b_pitch, const void *beta, void *c,
                          int c_pitch);
typedef int blas_abi_batched_gemm(void *handle, int op_a, int op_b, int m, int n, int k, const void *alpha,
                                  const void *a, int a_pitch, long long a_stride, const void *b, int b_pitch,
                                  long long b_stride, const void *beta, void *c, int c_pitch,
                                  long long c_stride, int batch);

typedef int cublas_abi_set_workspace(void *handle, void *workspace, size_t size);
typedef int cublas_abi_get_property(int property, int *value);
typedef void rocblas_abi_initialize(void);
typedef int rocblas_abi_get_version(char *text, size_t size);

/* X(member, type, cuBLAS's symbol, rocBLAS's) */
#define BLAS_ABI_FUNCTIONS(X)                                                                                \
    X(create, blas_abi_create, cublasCreate_v2, rocblas_create_handle)                                       \
    X(destroy, blas_abi_destroy, cublasDestroy_v2, rocblas_destroy_handle)                                   \
    X(set_stream, blas_abi_set_stream, cublasSetStream_v2, rocblas_set_stream)                               \
    X(set_atomics, blas_abi_set_mode, cublasSetAtomicsMode, rocblas_set_atomics_mode)                        \
    X(sgemm, blas_abi_gemm, cublasSgemm_v2, rocblas_sgemm)                                                   \
    X(dgemm, blas_abi_gemm, cublasDgemm_v2, rocblas_dgemm)                                                   \
    X(cgemm, blas_abi_gemm, cublasCgemm_v2, rocblas_cgemm)                                                   \
    X(zgemm, blas_abi_gemm, cublasZgemm_v2, rocblas_zgemm)                                                   \
    X(sgemms, blas_abi_batched_gemm, cublasSgemmStridedBatched, rocblas_sgemm_strided_batched)               \
    X(dgemms, blas_abi_batched_gemm, cublasDgemmStridedBatched, rocblas_dgemm_strided_batched)               \
    X(cgemms, blas_abi_batched_gemm, cublasCgemmStridedBatched, rocblas_cgemm_strided_batched)               \
    X(zgemms, blas_abi_batched_gemm, cublasZgemmStridedBatched, rocblas_zgemm_strided_batched)

#endif
