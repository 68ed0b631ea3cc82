/* Vectors of LANES elements, on which the C operators work lane by lane. Include vector.h, not this. */
#ifndef KILN_KERNELS_CPU_SIMD_TYPES_H
#define KILN_KERNELS_CPU_SIMD_TYPES_H

#include <stdint.h>

/* Kernels are specialised by inlining them with constant arguments, and keep arrays in registers by
 * unrolling the loops over them. */
#define INLINE static inline __attribute__((always_inline))
#ifdef KILN_NO_UNROLLING
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef uint32_t vec_bits __attribute__((vector_size(LANES * 4)));
typedef int32_t vec_mask __attribute__((vector_size(LANES * 4))); /* what a comparison gives */
typedef uint16_t vec_halves __attribute__((vector_size(LANES * 2)));
typedef uint16_t vec_shorts __attribute__((vector_size(LANES * 4))); /* two vec_halves */
typedef float quad __attribute__((vector_size(16)));

#endif
