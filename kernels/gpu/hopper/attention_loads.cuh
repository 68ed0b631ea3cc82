// The warps that bring an attention block's queries, keys and values with the copy engine.
#pragma once

#include "kernels/gpu/hopper/attention_stages.cuh"
#include "kernels/gpu/hopper/schedule.cuh"

template <class Shape> DEVICE void load_queries(const hopper_attention_args &args) {
    const attention_tiling &tiling = args.common.schedule.tilings[LIST_SHORT];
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
                                  item.tokens * tiling.heads * Shape::Q_PANELS * HOPPER_LINE_BYTES);
        __syncwarp();
#pragma unroll 1
        for (int box = tile::lane(); box < (is_whole ? 1 : item.tokens) * Shape::Q_PANELS;
             box += tile::WAVE) {
            const int token = box / Shape::Q_PANELS, panel = box % Shape::Q_PANELS;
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
    uint32_t part = index;
    const uint32_t entry = take(part, args.tiles_per_block);
    const int start = tile::load<int32_t>(item.indices + (1 + entry) * sizeof(int32_t)) * problem.block_size;
    return {start + int(part) * TILE_KEYS, start + tile::min(problem.block_size, item.keys - start)};
}

// This would hold up the consumers between a product and its softmax.
template <int TILE_KEYS>
DEVICE void classify(const hopper_attention_args &args, const Item &item, KeyRange &range) {
    const attention_problem &problem = args.common.problem;
    const int end = range.first + TILE_KEYS;
    range.is_edge = end > range.end || (problem.causal && end > item.position + 1) ||
                    range.first < attention_first_key(&problem, item.position + item.tokens - 1);
    range.is_plain = !range.is_edge && !args.adjusts_scores;
}

// The boxes that make up one tile of keys or values: large ones, then small ones.
template <int TILE_KEYS> struct Boxes {
    int large, count, rows;

    DEVICE Boxes(const hopper_attention_args &args, int keys) {
        uint32_t left = max(0, tile::min(keys, TILE_KEYS));
        large = take(left, args.large_keys);
        left += args.small_keys.value - 1;
        const int small = take(left, args.small_keys);
        count = large + small;
        rows = large * args.large_keys.value + small * args.small_keys.value;
    }

    DEVICE int first_row(const hopper_attention_args &args, int box) const {
        return box < large ? box * args.large_keys.value
                           : large * args.large_keys.value + (box - large) * args.small_keys.value;
    }
};

constexpr int USUAL_PAGE = 16;

struct Slot {
    int page, token; // a sequence that is not paged counts as one page
};

DEVICE Slot locate_key(const hopper_attention_args &args, const Item &item, uint32_t key) {
    if (!args.common.problem.block_table.dtype)
        return {item.sequence, int(key)};
    const uint32_t entry = take(key, args.page_size);
    return {tile::load<int32_t>(item.indices + entry * sizeof(int32_t)), int(key)};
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

template <class Shape, bool IS_KEYS>
DEVICE void load_box_panels(const hopper_attention_args &args, bool is_large, ptx::Coordinates at,
                            uint32_t to, uint32_t barrier, uint64_t policy) {
#pragma unroll
    for (int panel = 0; panel < (IS_KEYS ? Shape::K_PANELS : Shape::V_PANELS); panel++) {
        const bool is_rope = Shape::IS_LATENT && panel == Shape::V_PANELS;
        const box_maps &maps = is_rope ? args.k_rope : IS_KEYS ? args.k : args.v;
        at.inner = is_rope ? 0 : panel * PANEL_COLUMNS;
        ptx::load_box(to + panel * Shape::KEY_PANEL_BYTES, is_large ? maps.large : maps.small, at, barrier,
                      policy);
    }
}

// Lanes look up a page each, and then one of them issues the copies: that is faster than each its own.
template <class Shape, bool IS_KEYS, class Stages>
DEVICE void load_tile(const hopper_attention_args &args, const Job &job, int index, Stages &stages) {
    constexpr int PANELS = IS_KEYS ? Shape::K_PANELS : Shape::V_PANELS;
    const Item &item = job.item;
    KeyRange range = key_range<Shape::TILE_KEYS>(args, item, index);
    const int end = args.common.problem.block_indices.dtype ? range.end : item.keys;
    const Boxes<Shape::TILE_KEYS> boxes(args, uniform(end - range.first));
    auto locate = [&](int box) {
        return box < boxes.count ? locate_key(args, item, range.first + boxes.first_row(args, box)) : Slot{};
    };
    Slot slot = locate(tile::lane()); // it arrives during the wait
    if (IS_KEYS)
        classify<Shape::TILE_KEYS>(args, item, range);
    const int kv_head = uniform(item.kv_head);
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
    auto issue = [&](int box, bool is_large, int row) {
        const ptx::Coordinates at = {
            0, __shfl_sync(~0u, slot.token, box), {kv_head, __shfl_sync(~0u, slot.page, box)}};
        if (ptx::elect_one())
            load_box_panels<Shape, IS_KEYS>(args, is_large, at, stages.data() + row * HOPPER_LINE_BYTES,
                                            stages.full(), policy);
    };
    if (boxes.large == Shape::TILE_KEYS / USUAL_PAGE && args.large_keys.value == USUAL_PAGE) {
#pragma unroll
        for (int box = 0; box < Shape::TILE_KEYS / USUAL_PAGE; box++)
            issue(box, true, box * USUAL_PAGE);
    } else {
#pragma unroll 1
        for (int box = 0; box < boxes.count; box++) {
            if (box && box % tile::WAVE == 0)
                slot = locate(box + tile::lane());
            issue(box % tile::WAVE, box < boxes.large, boxes.first_row(args, box));
        }
    }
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
    tile::start_next_kernel();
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
