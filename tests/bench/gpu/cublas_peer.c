#include "tests/bench/gpu/cublas_peer.h"

#include <cublasLt.h>

enum {
    SUGGESTIONS = 6,
    WORKSPACE_BYTES = 64 << 20,
    TRIAL_ROUNDS = 3
};

static cublasLtHandle_t handle;
static CUdeviceptr workspace;

/* The library is column-major, so it computes the transpose: b^T * a^T. */
struct product {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, out;
    const cublasLtMatmulAlgo_t *algorithm;
};

size_t cublas_peer_version(void) {
    return cublasLtGetVersion();
}

static cublasLtMatrixLayout_t layout(const struct cell_shape *shape, int64_t inner, int64_t outer) {
    cudaDataType type = shape->dtype == KILN_F32   ? CUDA_R_32F
                        : shape->dtype == KILN_F16 ? CUDA_R_16F
                                                   : CUDA_R_16BF;
    int32_t batch = (int32_t)shape->batch;
    int64_t stride = inner * outer;
    cublasLtMatrixLayout_t made;
    REQUIRE_ZERO(cublasLtMatrixLayoutCreate(&made, type, inner, outer, inner));
    REQUIRE_ZERO(
        cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch));
    if (batch > 1)
        REQUIRE_ZERO(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                      &stride, sizeof stride));
    return made;
}

static void enqueue(const struct cell *cell, int set, CUstream stream, void *context) {
    const struct product *product = context;
    const float alpha = 1, beta = 0;
    void *out = (void *)(cell->out + set * cell->out_set_bytes);
    REQUIRE_ZERO(cublasLtMatmul(
        handle, product->operation, &alpha, (void *)(cell->b + set * cell->input_set_bytes), product->b,
        (void *)(cell->a + set * cell->input_set_bytes), product->a, &beta, out, product->out, out,
        product->out, product->algorithm, (void *)workspace, WORKSPACE_BYTES, stream));
}

static int suggest(const struct product *product, cublasLtMatmulHeuristicResult_t *results) {
    cublasLtMatmulPreference_t preference;
    uint64_t bytes = WORKSPACE_BYTES;
    int count = 0;
    REQUIRE_ZERO(cublasLtMatmulPreferenceCreate(&preference));
    REQUIRE_ZERO(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                      &bytes, sizeof bytes));
    REQUIRE_ZERO(cublasLtMatmulAlgoGetHeuristic(handle, product->operation, product->b, product->a,
                                                product->out, product->out, preference, SUGGESTIONS, results,
                                                &count));
    cublasLtMatmulPreferenceDestroy(preference);
    return count;
}

struct replay cublas_peer_capture(const struct cell *cell, CUstream stream) {
    if (!handle) {
        REQUIRE_ZERO(cublasLtCreate(&handle));
        REQUIRE_ZERO(cuMemAlloc(&workspace, WORKSPACE_BYTES));
    }
    const struct cell_shape *shape = &cell->shape;
    struct product product = {
        .a = layout(shape, shape->k, shape->m),
        .b = shape->b_is_weights ? layout(shape, shape->k, shape->n) : layout(shape, shape->n, shape->k),
        .out = layout(shape, shape->n, shape->m),
    };
    int32_t transpose = shape->b_is_weights ? CUBLAS_OP_T : CUBLAS_OP_N;
    REQUIRE_ZERO(cublasLtMatmulDescCreate(&product.operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    REQUIRE_ZERO(cublasLtMatmulDescSetAttribute(product.operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                                sizeof transpose));

    cublasLtMatmulHeuristicResult_t results[SUGGESTIONS];
    struct replay replays[SUGGESTIONS];
    double times[SUGGESTIONS];
    int count = suggest(&product, results), best = -1;
    for (int i = 0; i < count; i++) {
        product.algorithm = &results[i].algo;
        enqueue(cell, 0, stream, &product); /* loads the kernel outside the capture */
        replays[i] = replay_capture(cell, stream, enqueue, &product);
    }
    replay_time(replays, count, TRIAL_ROUNDS, times);
    for (int i = 0; i < count; i++)
        if (replays[i].is_right && (best < 0 || times[i] < times[best]))
            best = i;
    require_zero(best < 0, "looking for a right result from cuBLASLt");
    for (int i = 0; i < count; i++)
        if (i != best)
            replay_destroy(&replays[i]);
    cublasLtMatrixLayoutDestroy(product.a);
    cublasLtMatrixLayoutDestroy(product.b);
    cublasLtMatrixLayoutDestroy(product.out);
    cublasLtMatmulDescDestroy(product.operation);
    return replays[best];
}
