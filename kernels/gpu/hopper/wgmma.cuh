// The warpgroup product: sums[64, Q] += p[64, 16] * q[Q, 16]^T, with both operands in shared memory.
//
// Warp w holds rows 16w to 16w + 15. Lane l holds, for each j, sums[4j + 2h + e] at row l / 4 + 8h and column
// 8j + 2 (l % 4) + e.
#pragma once

#include "kernels/gpu/tile/tile.h"

namespace wgmma {

// Of a tile in 128-byte swizzled lines. Groups of 8 lines are 1024 bytes apart. A transposed tile has a line
// for each k, and holds each further 64 of its width in a further LINES lines.
template <int LINES = 64> DEVICE uint64_t describe(uint32_t address) {
    constexpr uint64_t NEXT_64_WIDE = LINES * 128, NEXT_8_LINES = 8 * 128, SWIZZLE_128 = 1;
    return (address & 0x3ffff) >> 4 | NEXT_64_WIDE >> 4 << 16 | NEXT_8_LINES >> 4 << 32 | SWIZZLE_128 << 62;
}

// What 16 more of k add to a descriptor.
template <bool TRANSPOSED> constexpr uint64_t K_ADVANCE = (TRANSPOSED ? 16 * 128 : 16 * 2) >> 4;

DEVICE void begin() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> DEVICE void wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving its own use of the sums across this point, as products run asynchronously.
template <int COUNT> DEVICE void pin(float (&sums)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+f"(sums[i])::"memory");
}

// Calls action(sum, its column's value) for each sum. Lane l has `held` the values of columns l, l + 32, ...
template <int COUNT, class Action>
DEVICE void for_each_column(const float *held, float (&sums)[COUNT], Action action) {
#pragma unroll
    for (int j = 0; j < COUNT / 4; j++) {
#pragma unroll
        for (int e = 0; e < 2; e++) {
            const float value = __shfl_sync(~0u, held[j / 4], j % 4 * 8 + tile::lane() % 4 * 2 + e);
            action(sums[4 * j + e], value);
            action(sums[4 * j + 2 + e], value);
        }
    }
}

// The instruction names every register. Operands 0 and 1 are the descriptors.
// clang-format off
#define NAMES_4 "%2,%3,%4,%5"
#define NAMES_8 NAMES_4 ",%6,%7,%8,%9"
#define NAMES_16 NAMES_8 ",%10,%11,%12,%13,%14,%15,%16,%17"
#define NAMES_32 NAMES_16 ",%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33"
#define NAMES_40 NAMES_32 ",%34,%35,%36,%37,%38,%39,%40,%41"
#define NAMES_48 NAMES_32 ",%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49"
#define NAMES_64 NAMES_48 ",%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65"
#define NAMES_72 NAMES_64 ",%66,%67,%68,%69,%70,%71,%72,%73"
#define NAMES_96 NAMES_72 ",%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89" \
    ",%90,%91,%92,%93,%94,%95,%96,%97"
#define NAMES_112 NAMES_96 ",%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113"
#define NAMES_128 NAMES_112 ",%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SUMS_8(i) SUMS_4(i), SUMS_4((i) + 4)
#define SUMS_16(i) SUMS_8(i), SUMS_8((i) + 8)
#define SUMS_32(i) SUMS_16(i), SUMS_16((i) + 16)
#define SUMS_40(i) SUMS_32(i), SUMS_8((i) + 32)
#define SUMS_48(i) SUMS_32(i), SUMS_16((i) + 32)
#define SUMS_64(i) SUMS_48(i), SUMS_16((i) + 48)
#define SUMS_72(i) SUMS_64(i), SUMS_8((i) + 64)
#define SUMS_96(i) SUMS_64(i), SUMS_32((i) + 64)
#define SUMS_112(i) SUMS_96(i), SUMS_16((i) + 96)
#define SUMS_128(i) SUMS_112(i), SUMS_16((i) + 112)

#define PRODUCT(type, width, count, p_flag, q_flag) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type \
                 " {" NAMES_##count "}, %0, %1, 1, 1, 1, %" #p_flag ", %" #q_flag ";" \
                 : "+l"(p), "+l"(q), SUMS_##count(0) : "n"(int{P_TRANSPOSED}), "n"(int{Q_TRANSPOSED}))
#define DEFINE_MULTIPLY(width, count, p_flag, q_flag) \
    template <kiln_dtype D, bool P_TRANSPOSED, bool Q_TRANSPOSED> \
    DEVICE void multiply(float (&sums)[count], uint64_t p, uint64_t q) { \
        if constexpr (D == KILN_F16) PRODUCT("f16", width, count, p_flag, q_flag); \
        else PRODUCT("bf16", width, count, p_flag, q_flag); \
    }
DEFINE_MULTIPLY(8, 4, 6, 7)
DEFINE_MULTIPLY(16, 8, 10, 11)
DEFINE_MULTIPLY(32, 16, 18, 19)
DEFINE_MULTIPLY(64, 32, 34, 35)
DEFINE_MULTIPLY(80, 40, 42, 43)
DEFINE_MULTIPLY(96, 48, 50, 51)
DEFINE_MULTIPLY(128, 64, 66, 67)
DEFINE_MULTIPLY(144, 72, 74, 75)
DEFINE_MULTIPLY(192, 96, 98, 99)
DEFINE_MULTIPLY(224, 112, 114, 115)
DEFINE_MULTIPLY(256, 128, 130, 131)

// sums = p * q^T, whatever they held.
#define FIRST_PRODUCT(type, width, count) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type \
                 " {" NAMES_##count "}, %0, %1, 0, 1, 1, 0, 0;" : "+l"(p), "+l"(q), SUMS_##count(0))
#define DEFINE_OVERWRITE(width, count) \
    template <kiln_dtype D> DEVICE void overwrite(float (&sums)[count], uint64_t p, uint64_t q) { \
        if constexpr (D == KILN_F16) FIRST_PRODUCT("f16", width, count); \
        else FIRST_PRODUCT("bf16", width, count); \
    }
DEFINE_OVERWRITE(64, 32)
DEFINE_OVERWRITE(80, 40)
DEFINE_OVERWRITE(128, 64)

// With p in registers, as four pairs that lie as the first eight sums do. Operand 0 only fills a place.
#define HELD_PRODUCT(type, width, count, rest) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type \
                 " {" NAMES_##count "}, " rest ";" : "=l"(unused), "+l"(q), SUMS_##count(0) \
                 : "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "n"(int{Q_TRANSPOSED}))
#define DEFINE_HELD(width, count, pairs, q_flag) \
    template <kiln_dtype D, bool Q_TRANSPOSED> \
    DEVICE void multiply_held(float (&sums)[count], const uint32_t *p, uint64_t q) { \
        uint64_t unused; \
        if constexpr (D == KILN_F16) HELD_PRODUCT("f16", width, count, pairs ", %1, 1, 1, 1, %" #q_flag); \
        else HELD_PRODUCT("bf16", width, count, pairs ", %1, 1, 1, 1, %" #q_flag); \
    }
DEFINE_HELD(64, 32, "{%34,%35,%36,%37}", 38)
DEFINE_HELD(96, 48, "{%50,%51,%52,%53}", 54)
DEFINE_HELD(128, 64, "{%66,%67,%68,%69}", 70)
DEFINE_HELD(256, 128, "{%130,%131,%132,%133}", 134)

// The same for narrow products, which overwrite their sums unless they ADD.
#define EXPANDED_PRODUCT(type, width, count, rest) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type \
                 " {" NAMES_##count "}, " rest ", 1, 1, 0;" : "=l"(unused), "+l"(q), SUMS_##count(0) \
                 : "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "n"(int{ADDS}))
#define DEFINE_EXPANDED(width, count, rest) \
    template <kiln_dtype D, bool ADDS> \
    DEVICE void multiply_expanded(float (&sums)[count], const uint32_t *p, uint64_t q) { \
        uint64_t unused; \
        if constexpr (D == KILN_F16) EXPANDED_PRODUCT("f16", width, count, rest); \
        else EXPANDED_PRODUCT("bf16", width, count, rest); \
    }
DEFINE_EXPANDED(16, 8, "{%10,%11,%12,%13}, %1, %14")
DEFINE_EXPANDED(32, 16, "{%18,%19,%20,%21}, %1, %22")
DEFINE_EXPANDED(64, 32, "{%34,%35,%36,%37}, %1, %38")

// Of fp8, over 32 of k. The tensor cores keep only about 14 bits of these sums.
#define FP8_PRODUCT(types, width, count, keep_flag) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k32.f32." types \
                 " {" NAMES_##count "}, %0, %1, %" #keep_flag ", 1, 1;" \
                 : "+l"(p), "+l"(q), SUMS_##count(0) : "n"(int{ADDS}))
#define DEFINE_FP8(width, count, keep_flag) \
    template <bool P_IS_E5M2, bool Q_IS_E5M2, bool ADDS> \
    DEVICE void multiply_fp8(float (&sums)[count], uint64_t p, uint64_t q) { \
        if constexpr (P_IS_E5M2 && Q_IS_E5M2) FP8_PRODUCT("e5m2.e5m2", width, count, keep_flag); \
        else if constexpr (P_IS_E5M2) FP8_PRODUCT("e5m2.e4m3", width, count, keep_flag); \
        else if constexpr (Q_IS_E5M2) FP8_PRODUCT("e4m3.e5m2", width, count, keep_flag); \
        else FP8_PRODUCT("e4m3.e4m3", width, count, keep_flag); \
    }
DEFINE_FP8(64, 32, 34)
DEFINE_FP8(128, 64, 66)
// clang-format on

} // namespace wgmma
