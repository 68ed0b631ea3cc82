// The warps that bring an attention block's queries, keys and values with the copy engine.
#pragma once

#include "kernels/gpu/hopper/attention_stages.cuh"

template <class Shape> DEVICE void load_queries(const hopper_attention_args &args) {
    const attention_tiling &tiling = args.common.schedule.tilings[LIST_LONG];
    typename Shape::Queries queries;
    for_each_job([&](const Job &job, int tiles) {
        if (!tiles)
            return;
        const Item &item = job.item;
        const bool is_whole = item.tokens == tiling.tokens;
        const int sequence = args.common.problem.q_offsets.dtype ? 0 : item.sequence;
        queries.wait_until_empty();
        if (tile::lane() == 0)
            ptx::arrive_expecting(queries.full(),
                                  item.tokens * tiling.heads * Shape::QK_PANELS * HOPPER_LINE_BYTES);
        __syncwarp();
#pragma unroll 1
        for (int box = tile::lane(); box < (is_whole ? 1 : item.tokens) * Shape::QK_PANELS;
             box += tile::WAVE) {
            const int token = box / Shape::QK_PANELS, panel = box % Shape::QK_PANELS;
            const bool is_rope = Shape::IS_LATENT && panel == Shape::V_PANELS;
            const box_maps &maps = is_rope ? args.q_rope : args.q;
            ptx::load_box(
                queries.data() + panel * Shape::Q_PANEL_BYTES + token * tiling.heads * HOPPER_LINE_BYTES,
                is_whole ? maps.large : maps.small,
                {is_rope ? 0 : panel * PANEL_COLUMNS, item.first_head, {item.first_token + token, sequence}},
                queries.full(), ptx::cache_policy(false));
        }
        queries.advance();
    });
}

template <int TILE_KEYS>
DEVICE KeyRange key_range(const hopper_attention_args &args, const Item &item, int index) {
    const attention_problem &problem = args.common.problem;
    if (!problem.block_indices.dtype)
        return {item.key_begin + index * TILE_KEYS, item.key_end};
    uint32_t entry = index;
    const int part = split_off(entry, args.tiles_per_block);
    const int start = tile::load<int32_t>(item.indices + (1 + entry) * sizeof(int32_t)) * problem.block_size;
    return {start + part * TILE_KEYS, start + tile::min(problem.block_size, item.keys - start)};
}

// The boxes that make up one tile of keys or values: large ones, then small ones.
template <int TILE_KEYS> struct Boxes {
    int large, count, rows;

    DEVICE Boxes(const hopper_attention_args &args, int keys) {
        keys = max(0, tile::min(keys, TILE_KEYS));
        large = uint32_t(keys) / args.large_keys;
        const int small = keys == TILE_KEYS
                              ? 0
                              : tile::divide_up<uint32_t>(keys - large * args.large_keys, args.small_keys);
        count = large + small;
        rows = large * args.large_keys + small * args.small_keys;
    }

    DEVICE int first_row(const hopper_attention_args &args, int box) const {
        return box < large ? box * args.large_keys
                           : large * args.large_keys + (box - large) * args.small_keys;
    }
};

DEVICE ptx::Coordinates locate_key(const attention_problem &problem, const Item &item, uint32_t key) {
    if (!problem.block_table.dtype)
        return {0, int(key), {item.kv_head, item.sequence}};
    const int slot = split_off(key, problem.page_size);
    return {0, slot, {item.kv_head, tile::load<int32_t>(item.indices + key * sizeof(int32_t))}};
}

// A weight of 0 does not hide the NaN that a stage may still hold.
template <class Shape> DEVICE void clear_values(uint32_t stage, int first_row) {
    constexpr int UNIT = sizeof(tile::Vector);
#pragma unroll 1
    for (int at = first_row * HOPPER_LINE_BYTES + tile::lane() * UNIT; at < Shape::KEY_PANEL_BYTES;
         at += tile::WAVE * UNIT)
#pragma unroll
        for (int panel = 0; panel < Shape::V_PANELS; panel++)
            ptx::clear_shared_vector(stage + panel * Shape::KEY_PANEL_BYTES + at);
    ptx::fence_for_copy_engine();
}

// Calls `move(panel, map, coordinates)` for each panel of one box.
template <class Shape, bool IS_KEYS, class Move>
DEVICE void for_each_panel(const hopper_attention_args &args, bool is_large, ptx::Coordinates at, Move move) {
#pragma unroll
    for (int panel = 0; panel < (IS_KEYS ? Shape::QK_PANELS : Shape::V_PANELS); panel++) {
        const bool is_rope = Shape::IS_LATENT && panel == Shape::V_PANELS;
        const box_maps &maps = is_rope ? args.k_rope : IS_KEYS ? args.k : args.v;
        at.inner = is_rope ? 0 : panel * PANEL_COLUMNS;
        move(panel, is_large ? maps.large : maps.small, at);
    }
}

template <class Shape, bool IS_KEYS, class Stages>
DEVICE void load_tile(const hopper_attention_args &args, const Job &job, int index, Stages &stages) {
    constexpr int PANELS = IS_KEYS ? Shape::QK_PANELS : Shape::V_PANELS;
    const attention_problem &problem = args.common.problem;
    const Item &item = job.item;
    const KeyRange range = key_range<Shape::TILE_KEYS>(args, item, index);
    const Boxes<Shape::TILE_KEYS> boxes(args,
                                        (problem.block_indices.dtype ? range.end : item.keys) - range.first);
    int box = tile::lane();
    ptx::Coordinates at = {};
    if (box < boxes.count) // its page arrives during the wait
        at = locate_key(problem, item, range.first + boxes.first_row(args, box));
    const uint64_t policy = ptx::cache_policy(uniform(job.is_read_once));
    stages.wait_until_empty();
    if ((!IS_KEYS || Shape::IS_LATENT) && boxes.rows < Shape::TILE_KEYS)
        clear_values<Shape>(stages.data(), boxes.rows);
    __syncwarp();
    if (tile::lane() == 0) {
        if (IS_KEYS)
            control().ranges[stages.stage] = range;
        ptx::arrive_expecting(stages.full(), boxes.rows * PANELS * HOPPER_LINE_BYTES);
    }
    __syncwarp();
#pragma unroll 1
    while (box < boxes.count) {
        const uint32_t to = stages.data() + boxes.first_row(args, box) * HOPPER_LINE_BYTES;
        for_each_panel<Shape, IS_KEYS>(
            args, box < boxes.large, at, [&](int panel, const tensor_map &map, ptx::Coordinates from) {
                ptx::load_box(to + panel * Shape::KEY_PANEL_BYTES, map, from, stages.full(), policy);
            });
        box += tile::WAVE;
        if (box < boxes.count)
            at = locate_key(problem, item, range.first + boxes.first_row(args, box));
    }
    __syncwarp();
    stages.advance();
}

template <class Shape> DEVICE void load_keys(const hopper_attention_args &args) {
    constexpr int NOTICE_TILES = 2; // about as long as a claim takes
    typename Shape::Keys keys;
    for_each_job([&](const Job &job, int tiles) {
#pragma unroll 1
        for (int index = 0; index < max(tiles, 1); index++) {
            if (index == max(tiles - NOTICE_TILES, 0))
                ptx::arrive_once(ptx::shared_address(&control().job_wanted));
            if (tiles)
                load_tile<Shape, true>(args, job, index, keys);
        }
    });
}

template <class Shape> DEVICE void load_values(const hopper_attention_args &args) {
    typename Shape::Values values;
    for_each_job([&](const Job &job, int tiles) {
        if constexpr (!Shape::IS_LATENT)
#pragma unroll 1
            for (int index = 0; index < tiles; index++)
                load_tile<Shape, false>(args, job, index, values);
    });
}
