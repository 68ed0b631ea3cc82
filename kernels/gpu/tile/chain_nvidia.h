// chain.h for mma.sync, where a lane's own lines are rows of the sums.
#pragma once

namespace tile {

constexpr int OWN_LINES = 2, LINE_LANES_FROM = 1, LINE_LANES_TO = 4;
constexpr bool HAS_SCALAR_REGISTERS = false;
constexpr int BLOCK_SHARED = 48 << 10; // the most that can be declared

DEVICE int uniform(int value) {
    return __shfl_sync(~0u, value, 0);
}

DEVICE void await_loads() {
}

DEVICE void pace() {
}

template <class Args> DEVICE const Args &afresh(const Args &args) {
    return args;
}

template <kiln_dtype D> DEVICE void multiply_own(Sums &sums, const Slab &own, const Slab &other) {
    multiply<D>(sums, own, other);
}

DEVICE int own_line(int line) {
    return slab_row(line);
}

DEVICE constexpr int line_of(int index) {
    return index / 2 % 2;
}

DEVICE int place_of(int index) {
    return sum_col(index);
}

DEVICE int share_row(int vector) {
    return slab_row(vector);
}

DEVICE int share_k(int vector) {
    return slab_k(vector);
}

DEVICE Slab spread(const Share &share) {
    return {{share.vectors[0], share.vectors[1]}};
}

// It takes a real instruction, and blockIdx.y is 0. That also frees the word from its load's order of
// registers, which is not a product's.
template <class Word> DEVICE void settle(Word &word) {
    asm volatile("xor.b32 %0, %0, %1;" : "+r"(word) : "r"(blockIdx.y));
}

template <kiln_dtype D> DEVICE Share to_share(const Sums &low, const Sums &high) {
    Share share;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const float *pair = (i < 4 ? low : high).values + i % 4 * 2;
        share.vectors[i % 2].words[i / 2] = narrow<D>(pair[0], pair[1]);
    }
    return share;
}

DEVICE int share_place(int, int element) {
    return element / 2 * 8 + thread() % 4 * 2 + element % 2;
}

// Eight lines start in different banks, for ldmatrix, and neighbours half of the banks apart, for slabs.
template <int COLS> DEVICE constexpr int line_offset(int line) {
    static_assert(COLS % 64 == 0, "a line fills the banks evenly");
    return ((line & ~7) + (line >> 1 & 3) + (line & 1) * 4) * (COLS + 8);
}

template <int COLS> DEVICE void load_turned(Slab (&slabs)[2], const uint16_t *corner) {
    const uint32_t line = uint32_t(__cvta_generic_to_shared(corner + line_offset<COLS>(lane())));
#pragma unroll
    for (int i = 0; i < 4; i++) {
        uint32_t *words = slabs[i / 2].vectors[i % 2].words;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(line + i * uint32_t(sizeof(Vector)))
                     : "memory");
    }
}

DEVICE int turned_col(int slab, int place) {
    return 16 * slab + place;
}

} // namespace tile
