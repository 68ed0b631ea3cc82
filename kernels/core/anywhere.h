/* For small functions that both host C and device C++ compile. */
#ifndef KILN_KERNELS_ANYWHERE_H
#define KILN_KERNELS_ANYWHERE_H

#if defined(__NVCC__)
#define ANYWHERE __device__ __forceinline__
#elif defined(__HIP__)
#define ANYWHERE __attribute__((device, always_inline)) inline
#else
#define ANYWHERE static inline __attribute__((always_inline))
#endif

/* a * b + c, with one rounding wherever that is an instruction. */
ANYWHERE float fused(float a, float b, float c) {
#if defined(__cplusplus) || defined(__FP_FAST_FMAF) || defined(__FMA__)
    return __builtin_fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

#endif
