/* The element-wise arithmetic of moe. */
#include "kernels/cpu/quant/isa.h"
#include "kernels/cpu/simd/activation.h"

void ISA_SYMBOL(quant_gate)(float *gates, const float *ups, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store(KILN_F32, gates + i,
                  vec_activate(ACT_SILU, vec_load(KILN_F32, gates + i)) * vec_load(KILN_F32, ups + i));
}

void ISA_SYMBOL(quant_add_weighted)(float *sums, const float *from, float weight, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec values = vec_gather(KILN_F32, (const char *)(from + i), sizeof(float), count - i);
        vec_store(KILN_F32, sums + i, vec_fma(values, vec_splat(weight), vec_load(KILN_F32, sums + i)));
    }
}
