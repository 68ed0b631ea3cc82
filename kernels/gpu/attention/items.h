// Finding an item from its index in a list. These read what attention_prepare wrote, so call them only once
// it has ended without a stop, and with every lane of a wave together.
#pragma once

#include <stddef.h>

#include "kernels/gpu/attention/division.h"
#include "kernels/gpu/attention/views.h"

struct Item {
    // A paged sequence's int32 pages, or a sparse tile's entry of block_lists.
    uint64_t indices;
    int sequence;
    int first_token, tokens; // as the views of queries count them; a sparse tile may have none
    int position;            // of its first token among the keys
    int keys;                // of its sequence: later slots may hold anything, and lie in no page
    int kv_head, first_head, heads;
    // What some row of it may see: maybe nothing. key_begin is a multiple of key_tile from the sequence's
    // origin, unless the problem is sparse.
    int key_begin, key_end;
    int splits;             // if over 1, results are partial
    uint32_t first_partial; // of its first token and head

    DEVICE Row row(int token, int head) const {
        return {sequence, first_token + token, first_head + head};
    }

    DEVICE uint32_t partial_row(const attention_problem &problem, int token, int head) const {
        return first_partial + (token * problem.heads + head) * splits;
    }
};

DEVICE uint32_t items_through(const attention_schedule &schedule, int list, int sequence) {
    return tile::load<uint32_t>(schedule.tallies + sequence * sizeof(attention_tally) +
                                list * sizeof(uint32_t));
}

DEVICE uint32_t items_before(const attention_schedule &schedule, int list, int sequence) {
    return sequence ? items_through(schedule, list, sequence - 1) : 0;
}

DEVICE uint32_t count_items(const attention_args &args, int list) {
    return !args.schedule.is_uniform ? items_through(args.schedule, list, args.problem.batch - 1)
                                     : args.problem.batch * args.schedule.uniform_tally.items[list];
}

// Each lane asks one tally, so that a search waits for few loads in a row.
DEVICE int search_sequences(const attention_args &args, int list, uint32_t index) {
    int first = 0;
#pragma unroll 1
    for (int count = args.problem.batch; count > 1;) {
        int step = tile::divide_up(count, tile::WAVE), end = (tile::lane() + 1) * step;
        float behind = end < count && items_through(args.schedule, list, first + end - 1) <= index;
#pragma unroll
        for (int lanes = 1; lanes < tile::WAVE; lanes *= 2)
            behind += tile::shuffle_xor(behind, lanes);
        first += int(behind) * step;
        count = tile::min(step, count - int(behind) * step);
    }
    return first;
}

DEVICE attention_sequence load_sequence(const attention_schedule &schedule, int number) {
    const uint64_t address = schedule.sequences + number * sizeof(attention_sequence);
    struct {
        tile::Vector parts[sizeof(attention_sequence) / sizeof(tile::Vector)];
    } whole;
#pragma unroll
    for (size_t i = 0; i < sizeof whole / sizeof(tile::Vector); i++)
        whole.parts[i] = tile::load<tile::Vector>(address + i * sizeof(tile::Vector));
    return __builtin_bit_cast(attention_sequence, whole);
}

// A sequence, and an index among its own items.
struct Place {
    attention_sequence sequence;
    int number;
    uint32_t index;
};

DEVICE Place find_uniform_place(const attention_schedule &schedule, int list, uint32_t index) {
    const uint32_t each = schedule.uniform_tally.items[list];
    Place place = {schedule.uniform, int(index / each), index % each};
    place.sequence.first_partial = place.number * schedule.uniform_tally.partial_rows;
    return place;
}

DEVICE Place find_place(const attention_args &args, int list, uint32_t index) {
    if (args.schedule.is_uniform)
        return find_uniform_place(args.schedule, list, index);
    const int number = search_sequences(args, list, index);
    return {load_sequence(args.schedule, number), number, index - items_before(args.schedule, list, number)};
}

// Returns the remainder and leaves the quotient.
DEVICE int split_off(uint32_t &index, uint32_t size) {
    if (size == 1)
        return 0;
    uint32_t remainder = index % size;
    index /= size;
    return int(remainder);
}

// Within a section of heads, the last tokens come first, since they see the most keys.
DEVICE Item item_at(const attention_args &args, int list, Place place) {
    const attention_problem &problem = args.problem;
    const attention_tiling &tiling = args.schedule.tilings[list];
    const attention_sequence &sequence = place.sequence;
    const int head_tile = split_off(place.index, tiling.head_tiles);
    const int section_head = split_off(place.index, sequence.section_heads);
    const int split = split_off(place.index, sequence.splits);
    const int token_tile = sequence.token_tiles - 1 - split_off(place.index, sequence.token_tiles);
    const int group = args.schedule.group;

    Item item;
    item.sequence = place.number;
    item.keys = sequence.keys;
    item.kv_head = int(place.index) * sequence.section_heads + section_head;
    item.first_head = item.kv_head * group + head_tile * tiling.heads;
    item.heads = tile::min(tiling.heads, group - head_tile * tiling.heads);
    item.indices = sequence.pages;
    int token = token_tile * tiling.tokens, token_end = sequence.queries;
    if (problem.block_indices.dtype) {
        uint32_t block = token_tile;
        token = split_off(block, tiling.block_tiles) * tiling.tokens;
        token += int(block) * problem.block_size;
        token_end = int(tile::min<int64_t>(token_end, (block + int64_t{1}) * problem.block_size));
        int64_t entry = (int64_t{item.sequence} * args.schedule.query_blocks + block) * problem.heads;
        item.indices = args.schedule.block_lists +
                       (entry + item.first_head) * (problem.list_length + 1) * sizeof(int32_t);
    }
    item.first_token = sequence.first_query + token;
    item.tokens = token < token_end ? tile::min(tiling.tokens, token_end - token) : 0;
    item.position = sequence.keys - sequence.queries + token;

    const int chunk_begin = sequence.origin + split * sequence.chunk;
    const int hidden = attention_first_key(&problem, item.position) - chunk_begin;
    item.key_begin = chunk_begin + (hidden > 0 ? hidden - hidden % args.schedule.key_tile : 0);
    item.key_end = tile::min(chunk_begin + sequence.chunk, sequence.keys);
    if (problem.causal)
        item.key_end = tile::min(item.key_end, item.position + item.tokens);
    if (!item.tokens || item.key_end < item.key_begin)
        item.key_end = item.key_begin;
    item.splits = sequence.splits;
    item.first_partial =
        sequence.first_partial + (token * problem.heads + item.first_head) * sequence.splits + split;
    return item;
}

DEVICE Item find_item(const attention_args &args, int list, uint32_t index) {
    return item_at(args, list, find_place(args, list, index));
}
