// chain.h for MFMA and WMMA, where a lane's own line is a column of the sums.
#pragma once

namespace tile {

constexpr int OWN_LINES = 1, LINE_LANES_FROM = 16, LINE_LANES_TO = WAVE;
constexpr bool HAS_SCALAR_REGISTERS = true;

#if defined(__gfx90a__) || defined(__gfx942__)
constexpr int BLOCK_SHARED = 32 << 10; // half of a unit's
#else
constexpr int BLOCK_SHARED = 64 << 10;
#endif

DEVICE int uniform(int value) {
    return __builtin_amdgcn_readfirstlane(value);
}

// The masks leave every other counter alone.
DEVICE void await_loads() {
#if defined(__GFX9__)
    __builtin_amdgcn_s_waitcnt(0x0f70);
#elif defined(__GFX11__)
    __builtin_amdgcn_s_waitcnt(0x03f7);
#else
    wait_for_load_count(0);
#endif
}

DEVICE void pace() {
#ifdef __GFX11__
    issue_loads();
#endif
}

template <class Args> DEVICE const Args &afresh(const Args &args) {
    return *reinterpret_cast<const Args *>(reinterpret_cast<const char *>(&args) +
                                           uint32_t(opaque_uniform(0)));
}

template <kiln_dtype D> DEVICE void multiply_own(Sums &sums, const Slab &own, const Slab &other) {
    multiply<D>(sums, other, own);
}

DEVICE int own_line(int) {
    return sum_col(0);
}

DEVICE constexpr int line_of(int) {
    return 0;
}

DEVICE int place_of(int index) {
    return sum_row(index);
}

DEVICE int share_row(int vector) {
    return slab_row(vector);
}

#ifdef __GFX11__

// Each half of the wave keeps every other vector.
DEVICE int share_k(int vector) {
    return 16 * vector + 8 * lane_group();
}

DEVICE Slab spread(const Share &share) {
    Slab slab;
#pragma unroll
    for (int i = 0; i < 4 * SHARE_VECTORS; i++) {
        const uint32_t own = share.vectors[i / 4].words[i % 4];
        const uint32_t other = __builtin_amdgcn_permlanex16(own, own, 0x76543210, 0xfedcba98, false, false);
        slab.vectors[i / 4 * 2].words[i % 4] = lane_group() ? other : own;
        slab.vectors[i / 4 * 2 + 1].words[i % 4] = lane_group() ? own : other;
    }
    return slab;
}

// The place that a slab's nth element comes from, past the lane's first.
DEVICE constexpr int further_place(int element) {
    return element / 16 * 16 + element % 8 * 2 + element / 8 % 2;
}

DEVICE int first_place() {
    return 0;
}

#else

DEVICE int share_k(int vector) {
    return slab_k(vector);
}

DEVICE Slab spread(const Share &share) {
    return as<Slab>(share);
}

DEVICE constexpr int further_place(int element) {
    return element / SUMS * 16 + element % SUMS;
}

DEVICE int first_place() {
    return sum_row(0);
}

#endif

template <class Word> DEVICE void settle(Word &word) {
    word = Word(opaque(int(word)));
}

// Most of these targets cannot convert to bf16, and rounding ties away from zero takes a third of the steps.
template <kiln_dtype D> DEVICE uint32_t narrow_quickly(float low, float high) {
#if !defined(__gfx950__) && !defined(__gfx1250__)
    if constexpr (D == KILN_BF16)
        return pick_bytes(as<uint32_t>(low) + 0x8000, as<uint32_t>(high) + 0x8000, 0x7632);
#endif
    return narrow<D>(low, high);
}

template <kiln_dtype D> DEVICE Share to_share(const Sums &low, const Sums &high) {
    Share share;
#pragma unroll
    for (int i = 0; i < 2 * SUMS; i += 2) {
        const Sums &sums = i < SUMS ? low : high;
        share.vectors[i / 8].words[i / 2 % 4] =
            narrow_quickly<D>(sums.values[i % SUMS], sums.values[i % SUMS + 1]);
    }
    return share;
}

DEVICE int share_place(int vector, int element) {
    const int index = 8 * vector + element;
    return index / SUMS * 16 + sum_row(index % SUMS);
}

// The padding spreads the lanes that read a slab together. The stagger gives two lane groups, which read
// lines SUMS apart in load_turned, a half of 32 banks each: 64 banks need none.
template <int COLS> DEVICE constexpr int line_offset(int line) {
    static_assert(COLS % 64 == 0, "a line fills the banks evenly");
#if defined(__gfx950__)
    return line * (COLS + 16);
#elif defined(__GFX9__)
    return line * (COLS + 16) + line / 4 * 32;
#elif defined(__GFX12__) && !defined(__gfx1250__)
    return line * (COLS + 8) + line / 8 * 32;
#else
    return line * (COLS + 8);
#endif
}

// A lane reads two neighbouring columns of its lines, and keeps one for each slab.
template <int COLS> DEVICE void load_turned(Slab (&slabs)[2], const uint16_t *corner) {
    const uint16_t *first = corner + opaque(line_offset<COLS>(first_place()) + 2 * slab_row(0));
#pragma unroll
    for (int i = 0; i < 4 * SLAB_VECTORS; i++) {
        const uint32_t low = load_shared<uint32_t>(first + line_offset<COLS>(further_place(2 * i)));
        const uint32_t high = load_shared<uint32_t>(first + line_offset<COLS>(further_place(2 * i + 1)));
        slabs[0].vectors[i / 4].words[i % 4] = pick_bytes(low, high, 0x5410);
        slabs[1].vectors[i / 4].words[i % 4] = pick_bytes(low, high, 0x7632);
    }
}

DEVICE int turned_col(int slab, int place) {
    return 2 * place + slab;
}

} // namespace tile
