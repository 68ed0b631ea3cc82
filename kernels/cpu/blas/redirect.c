/* A piece as one call to OpenBLAS, with copies in the workspace of what it cannot take. */
#include "kernels/cpu/blas/blas.h"
#include "kernels/cpu/openblas.h"
#include "protocol/dtype.h"

/* From cblas.h. The other operations follow in the order of enum blas_op. */
enum {
    CBLAS_COLUMN_MAJOR = 102,
    CBLAS_NO_TRANSPOSE = 111
};

enum {
    FEWEST_CALLERS = 3 /* two SVDs may be inside it for seconds, and a tile must not wait for them */
};

#define CBLAS_GEMM(scalar)                                                                                   \
    void (*)(int, int, int, int, int, int, scalar, const void *, int, const void *, int, scalar, void *, int)

static openblas_function *dgemm, *cgemm, *zgemm;

enum library_state cpu_blas_load(struct library *library, struct error *account) {
    (void)library;
    if (!openblas_find("cblas_dgemm", &dgemm, account) || !openblas_find("cblas_cgemm", &cgemm, account) ||
        !openblas_find("cblas_zgemm", &zgemm, account))
        return LIBRARY_ABSENT;
    if (openblas_most_callers() < FEWEST_CALLERS) {
        error_set(account, KILN_UNSUPPORTED, "%s was built for fewer than %d threads", openblas_name(),
                  FEWEST_CALLERS);
        return LIBRARY_ABSENT;
    }
    error_set(account, KILN_OK, "%s", openblas_name());
    return LIBRARY_READY;
}

static void multiply(const struct blas_call *call) {
    const void *a = (void *)call->a.address, *b = (void *)call->b.address;
    void *out = (void *)call->out.address;
    int op_a = CBLAS_NO_TRANSPOSE + (int)call->a.op, op_b = CBLAS_NO_TRANSPOSE + (int)call->b.op;
    openblas_enter();
    if (call->dtype == KILN_F64)
        ((CBLAS_GEMM(double))dgemm)(CBLAS_COLUMN_MAJOR, op_a, op_b, call->m, call->n, call->k,
                                    call->alpha.doubles[0], a, call->a.pitch, b, call->b.pitch,
                                    call->beta.doubles[0], out, call->out.pitch);
    else
        ((CBLAS_GEMM(const void *))(call->dtype == KILN_C64 ? cgemm : zgemm))(
            CBLAS_COLUMN_MAJOR, op_a, op_b, call->m, call->n, call->k, &call->alpha, a, call->a.pitch, b,
            call->b.pitch, &call->beta, out, call->out.pitch);
    openblas_leave();
}

/* By rows, so that BLAS can conjugate it. */
static void copy_factor(struct gemm_matrix *matrix, int32_t rows, int32_t cols, uint64_t *room) {
    struct blas_problem copy = {
        .gemm = {.m = rows,
                 .n = cols,
                 .a = *matrix,
                 .out = {.address = *room, .row_stride = cols, .col_stride = 1, .dtype = matrix->dtype}}};
    *matrix = copy.gemm.out;
    *room += (uint64_t)rows * (uint64_t)cols * (uint64_t)dtype_size(matrix->dtype);
    blas_transpose_elements(&copy.gemm);
    cpu_blas_finish(&copy);
}

void cpu_blas_by_openblas(struct blas_problem *piece, void *workspace) {
    struct gemm_problem *gemm = &piece->gemm;
    uint64_t room = (uintptr_t)workspace;
    if (!blas_takes_a(piece))
        copy_factor(&gemm->a, gemm->m, gemm->k, &room);
    if (!blas_takes_b(piece))
        copy_factor(&gemm->b, gemm->k, gemm->n, &room);
    struct gemm_matrix sums = {
        .address = room, .row_stride = 1, .col_stride = gemm->m, .dtype = gemm->out.dtype};
    struct blas_problem rest;
    bool has_rest = blas_defer_epilogue(piece, blas_takes_out(piece) ? NULL : &sums, &rest);
    struct blas_call call = blas_call_of(piece);
    multiply(&call);
    if (has_rest)
        cpu_blas_finish(&rest);
}
