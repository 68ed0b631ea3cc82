/* Holds kernels/gpu/blas/abi.h against cuBLAS's header. A difference stops the compilation. */
#include <cublas_v2.h>
#include <stdio.h>

#include "kernels/gpu/blas/abi.h"
#include "tests/gpu/abi_check.h"

SAME(CUBLAS_ABI_NO_TRANSPOSE, CUBLAS_OP_N);
SAME(CUBLAS_ABI_NO_TRANSPOSE + 1, CUBLAS_OP_T);
SAME(CUBLAS_ABI_NO_TRANSPOSE + 2, CUBLAS_OP_C);
SAME(BLAS_ABI_NO_ATOMICS, CUBLAS_ATOMICS_NOT_ALLOWED);
SAME(CUBLAS_ABI_MAJOR_VERSION, MAJOR_VERSION);
SAME(CUBLAS_ABI_MAJOR_VERSION + 1, MINOR_VERSION);
SAME(CUBLAS_ABI_MAJOR_VERSION + 2, PATCH_LEVEL);
SAME(CUBLAS_ABI_ALLOCATION_FAILED, CUBLAS_STATUS_ALLOC_FAILED);
SAME(0, CUBLAS_STATUS_SUCCESS);
SAME(offsetof(cuComplex, y), sizeof(float));
SAME(offsetof(cuDoubleComplex, y), sizeof(double));

/* The cast compares the number, kinds and widths of the parameters and the result. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): a type
#define SAME_TYPE(member, type, symbol, of_rocblas) SAME(sizeof((type *)symbol), sizeof(void *));
BLAS_ABI_FUNCTIONS(SAME_TYPE)
SAME_TYPE(, cublas_abi_set_workspace, cublasSetWorkspace_v2, )
SAME_TYPE(, cublas_abi_get_property, cublasGetProperty, )

int main(void) {
    printf("the declarations agree with cuBLAS %d.%d\n", CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR);
    return 0;
}
