// The matrix builtins on 8-bit operands, with clang's own signatures.
#pragma once

#include "tests/sim/device/builtins.h"

#define BUILTIN static inline __attribute__((always_inline))

namespace sim {

// One builtin reads FNUZ on gfx942, and OCP elsewhere.
#ifdef __gfx942__
constexpr sim_byte_format fp8 = SIM_E4M3FNUZ, bf8 = SIM_E5M2FNUZ;
#else
constexpr sim_byte_format fp8 = SIM_E4M3, bf8 = SIM_E5M2;
#endif

template <class Operand, int SUMS>
BUILTIN Vector<float, SUMS> execute_bytes(sim_matrix_instruction *instruction, sim_byte_format a_format,
                                          sim_byte_format b_format, Operand a, Operand b,
                                          Vector<float, SUMS> sums) {
    float wide_a[sizeof a], wide_b[sizeof b];
    sim_widen_bytes(a_format, &a, sizeof a, wide_a);
    sim_widen_bytes(b_format, &b, sizeof b, wide_b);
    instruction(wide_a, wide_b, reinterpret_cast<float *>(&sums));
    return sums;
}

// One instruction's products add up exactly in f32. The sums wrap.
template <class Operand, int SUMS>
BUILTIN Vector<int, SUMS> execute_i8(sim_matrix_instruction *instruction, Operand a, Operand b,
                                     Vector<int, SUMS> sums) {
    using Words = Vector<uint32_t, SUMS>;
    const auto product = execute_bytes(instruction, SIM_I8, SIM_I8, a, b, Vector<float, SUMS>{});
    return Vector<int, SUMS>(Words(sums) + Words(__builtin_convertvector(product, Vector<int, SUMS>)));
}

using Words2 = Vector<int, 2>;
using Words4 = Vector<int, 4>;
using Words8 = Vector<int, 8>;

} // namespace sim

#define MFMA_I8(name, instruction, Operand)                                                                  \
    BUILTIN auto __builtin_amdgcn_##name(Operand a, Operand b, sim::Words4 sums, int cbsz, int abid,         \
                                         int blgp) {                                                         \
        sim::refuse(cbsz || abid || blgp);                                                                   \
        return sim::execute_i8(instruction, a, b, sums);                                                     \
    }

// gfx1250's has two flags for the reuse of operands where the others have `clamp`.
#define WMMA_I8(name, instruction, Operand)                                                                  \
    BUILTIN auto __builtin_amdgcn_##name(bool a_is_signed, Operand a, bool b_is_signed, Operand b,           \
                                         sim::Words8 sums, bool clamp, bool reuse_b = false) {               \
        sim::refuse(!a_is_signed || !b_is_signed || clamp || reuse_b);                                       \
        return sim::execute_i8(instruction, a, b, sums);                                                     \
    }

#define FP8(A, B)                                                                                            \
    BUILTIN auto __builtin_amdgcn_mfma_f32_16x16x32_##A##_##B(long a, long b, sim::Vector<float, 4> sums,    \
                                                              int cbsz, int abid, int blgp) {                \
        sim::refuse(cbsz || abid || blgp);                                                                   \
        return sim::execute_bytes(sim_mfma_32, sim::A, sim::B, a, b, sums);                                  \
    }                                                                                                        \
    BUILTIN auto __builtin_amdgcn_wmma_f32_16x16x16_##A##_##B##_w32_gfx12(sim::Words2 a, sim::Words2 b,      \
                                                                          sim::Vector<float, 8> sums) {      \
        return sim::execute_bytes(sim_wmma_gfx12_bytes, sim::A, sim::B, a, b, sums);                         \
    }                                                                                                        \
    BUILTIN auto __builtin_amdgcn_wmma_f32_16x16x64_##A##_##B(                                               \
        sim::Words8 a, sim::Words8 b, short sums_modifier, sim::Vector<float, 8> sums, bool reuse_a,         \
        bool reuse_b) {                                                                                      \
        sim::refuse(sums_modifier || reuse_a || reuse_b);                                                    \
        return sim::execute_bytes(sim_wmma_gfx1250_bytes, sim::A, sim::B, a, b, sums);                       \
    }

MFMA_I8(mfma_i32_16x16x16i8, sim_mfma_16, int)
MFMA_I8(mfma_i32_16x16x32_i8, sim_mfma_32, long)
MFMA_I8(mfma_i32_16x16x64_i8, sim_mfma_64, sim::Words4)
WMMA_I8(wmma_i32_16x16x16_iu8_w32, sim_wmma_gfx11, sim::Words4)
WMMA_I8(wmma_i32_16x16x16_iu8_w32_gfx12, sim_wmma_gfx12_bytes, sim::Words2)
WMMA_I8(wmma_i32_16x16x64_iu8, sim_wmma_gfx1250_bytes, sim::Words8)
FP8(fp8, fp8)
FP8(fp8, bf8)
FP8(bf8, fp8)
FP8(bf8, bf8)

#undef MFMA_I8
#undef WMMA_I8
#undef FP8
#undef BUILTIN
