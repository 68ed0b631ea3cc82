// While the kernels ahead end, memory would stand idle, so a block guesses its first decode item and has the
// L2 fetch its keys. The index operands are not final yet, and nothing here trusts them or keeps a result.
#pragma once

#include "kernels/gpu/hopper/attention_loads.cuh"

// As attention_prepare would place this block's item, among a wave's worth of sequences.
DEVICE bool guess_place(const attention_args &args, Place &place) {
    const attention_problem &problem = args.problem;
    if (args.schedule.is_uniform) {
        if (tile::block() >= count_items(args, LIST_SHORT))
            return false;
        place = find_place(args, LIST_SHORT, tile::block());
        return true;
    }
    const int number = tile::min(tile::lane(), problem.batch - 1);
    const int64_t keys = load_entry(problem.kv_lens, number, problem.keys);
    const uint64_t queries = uint64_t(load_entry(problem.q_offsets, number + 1, problem.queries)) -
                             uint64_t(load_entry(problem.q_offsets, number, 0));
    place = {};
    uint32_t own = 0;
    if (tile::lane() < problem.batch && queries <= ATTENTION_DECODE_QUERIES && keys >= 0 &&
        keys <= problem.keys) {
        place.sequence.queries = int(queries);
        place.sequence.keys = int(keys);
        own = attention_divide(&args, &place.sequence).items[LIST_SHORT];
    }
    uint32_t through = own;
#pragma unroll
    for (int lanes = 1; lanes < tile::WAVE; lanes *= 2)
        if (uint32_t before = __shfl_up_sync(~0u, through, lanes); tile::lane() >= lanes)
            through += before;
    place.number = __ffs(__ballot_sync(~0u, through > tile::block())) - 1;
    if (place.number < 0)
        return false;
    place.index = tile::block() - __shfl_sync(~0u, through - own, place.number);
    attention_sequence &sequence = place.sequence;
    auto share = [&](auto &...fields) { ((fields = __shfl_sync(~0u, fields, place.number)), ...); };
    share(sequence.queries, sequence.keys, sequence.origin, sequence.splits, sequence.chunk,
          sequence.token_tiles, sequence.section_heads);
    return true;
}

template <class Shape, bool IS_KEYS> DEVICE void prefetch_first_item(const hopper_attention_args &args) {
    const attention_problem &problem = args.common.problem;
    Place place;
    if (!args.prefetch_keys || !guess_place(args.common, place))
        return;
    const Item item = item_at(args.common, LIST_SHORT, place);
    const int end = tile::min(item.key_end, item.key_begin + args.prefetch_keys);
#pragma unroll 1
    for (int key = item.key_begin + tile::lane() * args.large_keys; key < end;
         key += tile::WAVE * args.large_keys) {
        ptx::Coordinates at = {0, key, {item.kv_head, item.sequence}};
        if (problem.block_table.dtype) {
            const int64_t page =
                load_index(problem.block_table,
                           offset_of(problem.block_table, {item.sequence, key / problem.page_size}));
            if (page < 0 || page >= problem.pages)
                continue;
            at = {0, key % problem.page_size, {item.kv_head, int(page)}};
        }
        for_each_panel<Shape, IS_KEYS>(args, true, at, [](int, const tensor_map &map, ptx::Coordinates from) {
            ptx::prefetch_box(map, from);
        });
    }
    __syncwarp();
}
