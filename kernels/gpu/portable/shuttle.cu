// Carries out a shuttle_list. Most of what it reads is the host's memory, a microsecond or two away.
#include "kernels/core/shuttle.h"
#include "kernels/gpu/portable/gate.h"
#include "kernels/gpu/portable/shuttle_args.h"

// All of a thread's loads are on their way before its first store.
template <class Unit> DEVICE void move_units(uint64_t from, uint64_t to, uint32_t count) {
    constexpr int EACH = SHUTTLE_PIECE_BYTES / sizeof(tile::Vector) / SHUTTLE_THREADS;
#pragma unroll 1
    for (uint32_t first = tile::thread(); first < count; first += EACH * SHUTTLE_THREADS) {
        Unit units[EACH];
#pragma unroll
        for (int i = 0; i < EACH; i++)
            units[i] =
                tile::load<Unit>(from + tile::min(first + i * SHUTTLE_THREADS, count - 1) * sizeof(Unit));
#pragma unroll
        for (int i = 0; i < EACH; i++)
            if (first + i * SHUTTLE_THREADS < count)
                tile::store(to + (first + i * SHUTTLE_THREADS) * sizeof(Unit), units[i]);
    }
}

DEVICE void move(uint64_t from, uint64_t to, uint32_t size) {
    uint32_t done = 0;
    if ((from | to) % sizeof(tile::Vector) == 0) {
        move_units<tile::Vector>(from, to, size / sizeof(tile::Vector));
        done = size - size % sizeof(tile::Vector);
    }
    if ((from | to | size) % sizeof(uint16_t) == 0)
        move_units<uint16_t>(from + done, to + done, (size - done) / sizeof(uint16_t));
    else
        move_units<uint8_t>(from + done, to + done, size - done);
}

struct Errand {
    uint64_t from, to;
    uint32_t size;
};

DEVICE Errand load_errand(const shuttle_args &args, uint32_t index) {
    const uint64_t piece = args.list + sizeof(shuttle_list) + index * sizeof(shuttle_piece);
    return {tile::load<uint64_t>(piece + offsetof(shuttle_piece, from)),
            tile::load<uint64_t>(piece + offsetof(shuttle_piece, to)),
            tile::load<uint32_t>(piece + offsetof(shuttle_piece, size))};
}

DEVICE void carry_out(const gate &gate, const shuttle_args &args) {
    const uint32_t count = tile::load<uint32_t>(args.list + offsetof(shuttle_list, count));
    Errand errand = load_errand(args, tile::block());
    tile::wait_for_inputs();
    if (is_behind_a_stop(gate))
        return;
#pragma unroll 1
    for (uint32_t index = tile::block(); index < count;) {
        const Errand current = errand;
        index += args.workers;
        if (index < count)
            errand = load_errand(args, index);
        move(current.from, current.to, current.size);
    }
}

KERNEL(shuttle, SHUTTLE_THREADS, 4, shuttle_args, carry_out)
