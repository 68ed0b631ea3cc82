// Guessing a block's first item while the launch ahead still runs, which takes a lone warp microseconds. The
// index operands are neither final nor bounded yet, so a guess serves only once the descriptors confirm it.
#pragma once

#include "kernels/gpu/hopper/attention_stages.cuh"

struct ListPlace {
    int list;
    uint32_t index;
};

// Long items are bound by arithmetic and short ones by memory, so they are shuffled together. A few long ones
// all go first, and short ones come last, so that no long one ends alone.
DEVICE ListPlace interleave(uint32_t index, uint32_t longs, uint32_t shorts, uint32_t workers) {
    const uint32_t mixed = longs + (longs > workers && shorts > 2 * workers ? shorts - 2 * workers : 0);
    if (index >= mixed)
        return {LIST_SHORT, index - longs};
    if (mixed == longs)
        return {LIST_LONG, index};
    const uint64_t scaled = uint64_t{index} * longs + mixed - 1;
    const uint32_t longs_before = uint32_t(scaled / mixed);
    if (scaled - uint64_t{longs_before} * mixed + longs >= mixed)
        return {LIST_LONG, longs_before};
    return {LIST_SHORT, index - longs_before};
}

DEVICE uint32_t sum_through_lane(uint32_t value) {
#pragma unroll
    for (int lanes = 1; lanes < tile::WAVE; lanes *= 2)
        if (uint32_t before = __shfl_up_sync(~0u, value, lanes); tile::lane() >= lanes)
            value += before;
    return value;
}

struct Guess {
    ListPlace at;
    Place place;

    // As attention_prepare would have it, if there were only a wave's worth of sequences.
    DEVICE bool make(const attention_args &args, uint32_t index, bool takes_longs) {
        const attention_problem &problem = args.problem;
        const int number = tile::min(tile::lane(), problem.batch - 1);
        const int64_t keys = load_entry(problem.kv_lens, number, problem.keys);
        const int64_t begin = load_entry(problem.q_offsets, number, 0);
        const int64_t end = load_entry(problem.q_offsets, number + 1, problem.queries);
        attention_sequence &sequence = place.sequence = {};
        attention_tally own = {};
        if (tile::lane() < problem.batch && begin >= 0 && begin <= end && end <= problem.queries &&
            keys >= 0 && keys <= problem.keys) {
            sequence = {0, int(begin), int(end - begin), int(keys)};
            own = attention_divide(&args, &sequence);
        }
        sequence.first_partial = sum_through_lane(own.partial_rows) - own.partial_rows;
        at = interleave(index, takes_longs ? __reduce_add_sync(~0u, own.items[LIST_LONG]) : 0,
                        __reduce_add_sync(~0u, own.items[LIST_SHORT]), args.workers);
        const uint32_t items = at.list == LIST_LONG ? own.items[LIST_LONG] : own.items[LIST_SHORT];
        const uint32_t through = sum_through_lane(items);
        place.number = __ffs(__ballot_sync(~0u, through > at.index)) - 1;
        if (place.number < 0)
            return false;
        place.index = at.index - (through - items);
        auto share = [&](auto &...fields) { ((fields = __shfl_sync(~0u, fields, place.number)), ...); };
        share(place.index, sequence.first_query, sequence.queries, sequence.keys, sequence.origin,
              sequence.splits, sequence.chunk, sequence.token_tiles, sequence.section_heads,
              sequence.first_partial);
        sequence.pages = pages_of(&args.schedule, place.number);
        return true;
    }

    // Whether `at` leads to `place`. The other fields of a sequence follow from these.
    DEVICE bool is_confirmed(const attention_schedule &schedule) const {
        const attention_sequence &guessed = place.sequence, actual = load_sequence(schedule, place.number);
        return (items_before(schedule, at.list, place.number) == at.index - place.index) &
               (actual.first_query == guessed.first_query) & (actual.queries == guessed.queries) &
               (actual.keys == guessed.keys) & (actual.first_partial == guessed.first_partial);
    }
};
