// The GEMM pipeline on fp8, and on groups of rows that each meet their own weights.
#include "kernels/gpu/hopper/fp8_product.cuh"
#include "kernels/gpu/hopper/pipeline.cuh"
#include "kernels/gpu/hopper/wide_finisher.cuh"

template <int P, int Q> DEVICE void multiply_fp8(const gate &gate, const hopper_fp8_args &args) {
    Pipeline<P / HOPPER_GROUP_P, Q, WideFinisher<Q>, P == SPAN_MAX_ROWS>::run(gate, args.gemm,
                                                                              Fp8Product<P, Q>{args});
}

#define FP8_KERNEL(p, q)                                                                                     \
    KERNEL(hopper_fp8_##p##x##q, HOPPER_THREADS(p / HOPPER_GROUP_P), 1, hopper_fp8_args, multiply_fp8<p, q>)
FP8_KERNEL(128, 256)
FP8_KERNEL(128, 128)
FP8_KERNEL(128, 64)
FP8_KERNEL(64, 128)
FP8_KERNEL(64, 64)

#define GROUPED_KERNEL(q)                                                                                    \
    KERNEL(hopper_grouped_128x##q, HOPPER_THREADS(2), 1, hopper_gemm_args,                                   \
           Pipeline<2, q, WideFinisher<q>, true>::run)
GROUPED_KERNEL(256)
GROUPED_KERNEL(128)
