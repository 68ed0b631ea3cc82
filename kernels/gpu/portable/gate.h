// The kernels' half of yielding and of bad indices: see struct gate.
#pragma once

#include <stddef.h>

#include "kernels/gpu/kernel_args.h"
#include "kernels/gpu/tile/tile.h"

DEVICE uint32_t load_stopped_by(const gate &gate) {
    return tile::load_flag(gate.words + offsetof(gate_words, stopped_by));
}

DEVICE bool is_earlier_stop(const gate &gate, uint32_t stopped_by) {
    return stopped_by != 0 && stopped_by != gate.tag;
}

// After wait_for_inputs every thread of a launch gets the same answer, so they need not confer. `meanwhile`
// runs while the answer is on its way: it must write no device memory, and what it reads may be garbage.
template <class Work> DEVICE bool is_behind_a_stop(const gate &gate, Work meanwhile) {
    uint32_t stopped_by = load_stopped_by(gate);
    meanwhile();
    return is_earlier_stop(gate, stopped_by);
}

DEVICE bool is_behind_a_stop(const gate &gate) {
    return is_behind_a_stop(gate, [] {});
}

DEVICE void record_stop(const gate &gate) {
    tile::store_flag(gate.words + offsetof(gate_words, stopped_by), gate.tag);
    tile::store_flag(gate.report + offsetof(gate_report, stopped_by), gate.tag);
}

// For any thread, after wait_for_inputs; of several reports, one counts. The launch itself runs on and must
// not use the index. It is never resumed, and launches behind it do nothing.
DEVICE void report_bad_index(const gate &gate, const index_fault &fault) {
    uint64_t faults = gate.words + offsetof(gate_words, faults);
    if (is_behind_a_stop(gate) || tile::load_flag(faults) || tile::atomic_add(faults, 1))
        return;
    uint32_t words[sizeof fault / sizeof(uint32_t)];
    __builtin_memcpy(words, &fault, sizeof fault);
#pragma unroll
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        tile::store_flag(gate.report + offsetof(gate_report, fault) + i * sizeof *words, words[i]);
    record_stop(gate);
}

// For one thread of a worker that has tiles left. If it says yes, the stop is on record and the worker must
// end.
DEVICE bool stops_for_yield(const gate &gate) {
    if (!tile::load_flag(gate.request))
        return false;
    record_stop(gate);
    return true;
}

DEVICE uint32_t first_round(const gate &gate, uint32_t worker) {
    return gate.resume ? tile::load<uint32_t>(gate.cursors + worker * sizeof(uint32_t)) : 0;
}

DEVICE void save_rounds(const gate &gate, uint32_t worker, uint32_t rounds) {
    tile::store(gate.cursors + worker * sizeof(uint32_t), rounds);
}

// Runs `work(index)` on this block's tiles, with a barrier between one and the next. Between tiles it borrows
// `spare`, a word of the work's shared memory: one word more can cost a unit half of its blocks.
// EARLY is for_each_early_tile with a single copy of the work, for a launch that has a tile for every worker.
template <bool EARLY = false, class Work>
DEVICE void for_each_tile(const gate &gate, uint32_t workers, int64_t tiles, void *spare, Work work) {
    if (!EARLY || tiles > workers) {
        tile::wait_for_inputs();
        tile::start_next_kernel();
        if (is_behind_a_stop(gate))
            return;
    }
    uint32_t round = first_round(gate, tile::block());
    for (int64_t index = tile::block() + int64_t{round} * workers; index < tiles;) {
        work(index);
        round++;
        index += workers;
        if (tiles <= workers)
            return;
        tile::barrier();
        if (tile::thread() == 0) {
            save_rounds(gate, tile::block(), round);
            tile::store_shared<uint32_t>(spare, index >= tiles || stops_for_yield(gate));
        }
        tile::barrier();
        if (tile::load_shared<uint32_t>(spare))
            return;
        tile::barrier();
    }
}

// The same for work that gains by starting early: it calls wait_for_inputs and is_behind_a_stop itself.
template <class Work>
DEVICE void for_each_early_tile(const gate &gate, uint32_t workers, int64_t tiles, void *spare, Work work) {
    if (!tile::OVERLAPS_KERNELS || tiles > workers)
        for_each_tile(gate, workers, tiles, spare, work);
    else if (tile::block() < tiles)
        work(tile::block());
    else if (tile::block() == 0) // or the kernel behind would not wait for the one ahead
        tile::wait_for_inputs();
}
