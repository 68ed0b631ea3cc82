// Copies the rows of a, gathered, with each 32 of k in the order in which a format's codes reach a wgmma.
#pragma once

#include "kernels/gpu/hopper/schedule.cuh"
#include "kernels/gpu/hopper/stream_formats.cuh"

namespace ptx {

// A load that the compiler may not move down to its use.
DEVICE tile::Vector load_now(uint64_t address) {
    tile::Vector vector;
    uint32_t *words = vector.words;
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(address)
                 : "memory");
    return vector;
}

} // namespace ptx

// The word of the chunk that a lane's pair i meets, for codes whose words hold BITS-bit neighbours.
template <int BITS> DEVICE constexpr int word_met(int lane, int i) {
    return i / (16 / BITS) * (64 / BITS) + lane * (16 / BITS) + i % (16 / BITS);
}

DEVICE void store_in_order(const tile::Vector (&chunk)[4], uint64_t to) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        tile::store(to + i * sizeof(tile::Vector), chunk[i]);
}

template <class Format> DEVICE void store_arranged(const tile::Vector (&chunk)[4], uint64_t to) {
    tile::Vector arranged[4];
#pragma unroll
    for (int lane = 0; lane < 4; lane++) {
        tile::Vector values;
#pragma unroll
        for (int i = 0; i < 4; i++)
            values.words[i] =
                chunk[word_met<Format::BITS>(lane, i) / 4].words[word_met<Format::BITS>(lane, i) % 4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            arranged[i].words[lane] = Format::arrange(values).words[i];
    }
    store_in_order(arranged, to);
}

// A thread for each chunk. The copy is too short to be worth yielding.
DEVICE void arrange(const gate &gate, const hopper_arrange_args &args) {
    tile::start_next_kernel(); // which fetches weights meanwhile, and reads nothing else without waiting
    uint32_t index = tile::block() * ARRANGE_THREADS + tile::thread();
    tile::wait_for_inputs();
    if (index >= args.count)
        return;
    const uint64_t to = args.to + uint64_t{index} * STREAM_FINE_K * sizeof(uint16_t);
    uint32_t row = take(index, args.chunks);
    if (args.a_rows) // outside the spans it may hold anything
        row = tile::min(tile::load<uint32_t>(args.a_rows + row * sizeof(int32_t)), args.last_row);
    tile::Vector chunk[4] = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int k = index * STREAM_FINE_K + 8 * i;
        if (k < args.k)
            chunk[i] = ptx::load_now(args.from + (row * args.row_stride + k) * sizeof(uint16_t));
    }
    if (is_behind_a_stop(gate)) // asked last, so that its load is in flight with the others
        return;
    if (args.bits == 4)
        store_arranged<FourApart>(chunk, to);
    else if (args.bits == 8)
        store_arranged<Int8<KILN_F16>>(chunk, to);
    else if (args.bits == 16)
        store_arranged<Halves<KILN_F16>>(chunk, to);
    else
        store_in_order(chunk, to);
}
