/* A 32 x 32 block of f32 sums in four AMX tiles, and the AVX-512 steps that keep up with them. The sums and
 * the right operand have rows of two vectors, without gaps. */
#ifndef KILN_KERNELS_CPU_SIMD_AMX_H
#define KILN_KERNELS_CPU_SIMD_AMX_H

#include "kernels/cpu/simd/vector.h"

enum {
    AMX_ROW_SIZE = 2 * sizeof(vec),
};

/* GCC's intrinsics do not declare what they read. */
INLINE void amx_flush_stores(void) {
    __asm__ volatile("" ::: "memory");
}

INLINE void amx_open(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_sizes[16];
        uint8_t rows[16];
    } CONFIG = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    const void *volatile whole = &CONFIG;
    _tile_loadconfig(whole);
}

/* Spares the system saving the tiles at every switch of threads. */
INLINE void amx_close(void) {
    _tile_release();
}

INLINE void amx_zero_sums(void) {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
}

INLINE void amx_load_sums(const vec *from) {
    amx_flush_stores();
    _tile_loadd(0, from, AMX_ROW_SIZE);
    _tile_loadd(1, from + 1, AMX_ROW_SIZE);
    _tile_loadd(2, from + 2 * LANES, AMX_ROW_SIZE);
    _tile_loadd(3, from + 2 * LANES + 1, AMX_ROW_SIZE);
}

INLINE void amx_store_sums(vec *to) {
    _tile_stored(0, to, AMX_ROW_SIZE);
    _tile_stored(1, to + 1, AMX_ROW_SIZE);
    _tile_stored(2, to + 2 * LANES, AMX_ROW_SIZE);
    _tile_stored(3, to + 2 * LANES + 1, AMX_ROW_SIZE);
}

/* sums += left[32, 16] * right[16, 32], whose elements are pairs of bf16. Subnormal inputs count as 0. */
INLINE void amx_multiply(const void *left, int64_t stride, const vec *right) {
    amx_flush_stores();
    _tile_loadd(4, left, stride);
    _tile_loadd(6, right, AMX_ROW_SIZE);
    _tile_dpbf16ps(0, 4, 6);
    _tile_loadd(7, right + 1, AMX_ROW_SIZE);
    _tile_dpbf16ps(1, 4, 7);
    _tile_loadd(5, (const char *)left + LANES * stride, stride);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
}

INLINE bool vec_any(vec_mask mask) {
    return _mm512_movepi32_mask((__m512i)mask) != 0;
}

/* x - floor(x) */
INLINE vec vec_fraction(vec x) {
    return _mm512_maskz_reduce_ps(UINT16_MAX, x, _MM_FROUND_TO_NEG_INF);
}

/* value * 2^floor(power), or 0 where that power of two is no normal float. */
INLINE vec vec_scale_by_floor(vec value, vec power) {
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(power, vec_splat(-126), _CMP_NLT_UQ), value, power);
}

#endif
