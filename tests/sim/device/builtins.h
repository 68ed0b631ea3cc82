// The AMD builtins that kernels use, with clang's own signatures.
#pragma once

#include "tests/sim/runtime/runtime.h"

#define BUILTIN static inline __attribute__((always_inline))

namespace sim {

template <class Element, int COUNT> using Vector = Element __attribute__((ext_vector_type(COUNT)));

// gfx90a's matrix and dot instructions take subnormal inputs for zero.
template <int COUNT>
BUILTIN Vector<float, COUNT> flush(Vector<float, COUNT> values, [[maybe_unused]] float least) {
#ifdef __gfx90a__
    return __builtin_elementwise_abs(values) < least ? 0 : values;
#else
    return values;
#endif
}

template <int COUNT> BUILTIN Vector<float, COUNT> widen(Vector<_Float16, COUNT> halves) {
    return flush<COUNT>(__builtin_convertvector(halves, Vector<float, COUNT>), 0x1p-14F);
}

// The older builtins take bf16 as its bits.
template <int COUNT> BUILTIN Vector<float, COUNT> widen(Vector<short, COUNT> halves) {
    auto bits = __builtin_convertvector(halves, Vector<uint32_t, COUNT>) << 16;
    return flush<COUNT>(__builtin_bit_cast(Vector<float, COUNT>, bits), 0x1p-126F);
}

template <int COUNT> BUILTIN Vector<float, COUNT> widen(Vector<__bf16, COUNT> halves) {
    return widen<COUNT>(__builtin_bit_cast(Vector<short, COUNT>, halves));
}

template <class Operand, class Sums>
BUILTIN Sums execute(sim_matrix_instruction *instruction, Operand a, Operand b, Sums sums) {
    auto wide_a = widen(a), wide_b = widen(b);
    instruction(reinterpret_cast<float *>(&wide_a), reinterpret_cast<float *>(&wide_b),
                reinterpret_cast<float *>(&sums));
    return sums;
}

template <class Pair> BUILTIN float dot2(Pair a, Pair b, float sum) {
    auto products = widen(a) * widen(b);
    return sum + (products[0] + products[1]);
}

BUILTIN void refuse(bool has_modifiers) {
    if (has_modifiers)
        sim_fault("an instruction has modifiers that the simulator does not model");
}

} // namespace sim

#define __builtin_amdgcn_fence(...)
#define __builtin_amdgcn_sched_barrier(mask)
#define __builtin_amdgcn_s_waitcnt(counts)
#define __builtin_amdgcn_s_barrier sim_barrier
#define __builtin_amdgcn_wave_barrier() sim_exchange(0, 0)
#define __builtin_amdgcn_workgroup_id_x sim_block
#define __builtin_amdgcn_exp2f __builtin_exp2f
#define __builtin_amdgcn_logf __builtin_log2f

BUILTIN uint32_t __builtin_amdgcn_workitem_id_x() {
    return sim_thread() % 1024; // which tells the compiler its range
}

// Only for values that are the same in every lane.
BUILTIN int __builtin_amdgcn_readfirstlane(int value) {
    return value;
}

BUILTIN int __builtin_amdgcn_ds_bpermute(int byte_address, int value) {
    return int(sim_exchange(uint32_t(value), uint32_t(byte_address) / 4));
}

// Each lane reads the other half of the wave, at the lane that its hex digit of the selectors names.
BUILTIN uint32_t __builtin_amdgcn_permlanex16(uint32_t, uint32_t value, uint32_t low, uint32_t high,
                                              bool fetch_inactive, bool bound_control) {
    sim::refuse(fetch_inactive || bound_control);
    const uint32_t lane = sim_thread() % 32;
    return sim_exchange(value, (~lane & 16) | ((lane & 8 ? high : low) >> lane % 8 * 4 & 15));
}

// Selectors above 7, which give constants and signs, are not modelled.
BUILTIN uint32_t __builtin_amdgcn_perm(uint32_t high, uint32_t low, uint32_t selectors) {
    sim::refuse(selectors & 0xf8f8f8f8);
    const uint64_t bytes = uint64_t{high} << 32 | low;
    uint32_t picked = 0;
    for (int i = 0; i < 32; i += 8)
        picked |= uint32_t(bytes >> (selectors >> i & 7) * 8 & 0xff) << i;
    return picked;
}

BUILTIN uint32_t __builtin_amdgcn_alignbit(uint32_t high, uint32_t low, uint32_t shift) {
    return uint32_t((uint64_t{high} << 32 | low) >> shift % 32);
}

BUILTIN float __builtin_amdgcn_rcpf(float value) {
    return 1 / value;
}

BUILTIN float __builtin_amdgcn_rsqf(float value) {
    return 1 / __builtin_sqrtf(value);
}

#define DOT2(name, Element)                                                                                  \
    BUILTIN float __builtin_amdgcn_##name(sim::Vector<Element, 2> a, sim::Vector<Element, 2> b, float sum,   \
                                          bool clamp) {                                                      \
        sim::refuse(clamp);                                                                                  \
        return sim::dot2(a, b, sum);                                                                         \
    }

#define MFMA(name, instruction, Element, count)                                                              \
    BUILTIN auto __builtin_amdgcn_##name(sim::Vector<Element, count> a, sim::Vector<Element, count> b,       \
                                         sim::Vector<float, 4> sums, int cbsz, int abid, int blgp) {         \
        sim::refuse(cbsz || abid || blgp);                                                                   \
        return sim::execute(instruction, a, b, sums);                                                        \
    }

#define WMMA(name, instruction, Element, count)                                                              \
    BUILTIN auto __builtin_amdgcn_##name(sim::Vector<Element, count> a, sim::Vector<Element, count> b,       \
                                         sim::Vector<float, 8> sums) {                                       \
        return sim::execute(instruction, a, b, sums);                                                        \
    }

#define WMMA_GFX1250(name, Element)                                                                          \
    BUILTIN auto __builtin_amdgcn_##name(bool negate_a, sim::Vector<Element, 16> a, bool negate_b,           \
                                         sim::Vector<Element, 16> b, short sums_modifier,                    \
                                         sim::Vector<float, 8> sums, bool reuse_a, bool reuse_b) {           \
        sim::refuse(negate_a || negate_b || sums_modifier || reuse_a || reuse_b);                            \
        return sim::execute(sim_wmma_gfx1250, a, b, sums);                                                   \
    }

DOT2(fdot2, _Float16)
DOT2(fdot2_f32_bf16, short)
MFMA(mfma_f32_16x16x16f16, sim_mfma_16, _Float16, 4)
MFMA(mfma_f32_16x16x16bf16_1k, sim_mfma_16, short, 4)
MFMA(mfma_f32_16x16x32_f16, sim_mfma_32, _Float16, 8)
MFMA(mfma_f32_16x16x32_bf16, sim_mfma_32, __bf16, 8)
WMMA(wmma_f32_16x16x16_f16_w32, sim_wmma_gfx11, _Float16, 16)
WMMA(wmma_f32_16x16x16_bf16_w32, sim_wmma_gfx11, short, 16)
WMMA(wmma_f32_16x16x16_f16_w32_gfx12, sim_wmma_gfx12, _Float16, 8)
WMMA(wmma_f32_16x16x16_bf16_w32_gfx12, sim_wmma_gfx12, short, 8)
WMMA_GFX1250(wmma_f32_16x16x32_f16, _Float16)
WMMA_GFX1250(wmma_f32_16x16x32_bf16, __bf16)

#undef DOT2
#undef MFMA
#undef WMMA
#undef WMMA_GFX1250
#undef BUILTIN
