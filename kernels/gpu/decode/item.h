// An item of decode_step: one row's KV head against one split of its keys.
#pragma once

#include "kernels/gpu/decode/args.h"
#include "kernels/gpu/portable/gate.h"
#include "kernels/gpu/tile/chain.h"
#include "kernels/ops/decode_split.h"

constexpr int ELEMENT_BYTES = sizeof(uint16_t);

DEVICE decode_split split_of_row(const decode_problem &problem, int row) {
    return decode_split_of(&problem, tile::load<int32_t>(problem.sequences + row * sizeof(decode_sequence)));
}

DEVICE uint64_t head_address(const attention_view &view, int row, int head) {
    return view.address + (row * view.strides[AXIS_TOKEN] + head * view.strides[AXIS_HEAD]) * ELEMENT_BYTES;
}

struct Item {
    int row, kv_head, part, parts;
    int position;
    int start;             // a multiple of DECODE_KEY_GRAIN
    int first, end;        // the keys that it sees
    int newest;            // the key that the step appends
    uint64_t pages;        // the sequence's list
    uint64_t keys, values; // this head, in page 0

    // Behind a stop the sequences may be stale, so the item then has no keys.
    DEVICE Item(const gate &gate, const decode_args &args, int row, int kv_head, int part)
        : row(row), kv_head(kv_head), part(part) {
        const decode_problem &problem = args.problem;
        tile::Vector sequence_words, origin_words;
        const bool is_stopped = is_behind_a_stop(gate, [&] {
            sequence_words = tile::load<tile::Vector>(problem.sequences + row * sizeof(decode_sequence));
            origin_words = tile::load<tile::Vector>(problem.origins + row * sizeof(decode_origin));
        });
        const auto sequence = tile::as<decode_sequence>(sequence_words);
        const auto origin = tile::as<decode_origin>(origin_words);
        const decode_split split = decode_split_of(&problem, sequence.keys);
        parts = split.count;
        position = sequence.position;
        start = split.origin + part * split.chunk;
        first = tile::max(start, split.first);
        end = is_stopped || part >= parts ? 0 : tile::min(start + split.chunk, sequence.keys);
        newest = sequence.keys - 1;
        pages = problem.pages + int64_t{sequence.first_page} * sizeof(int32_t);
        keys = head_address(problem.k_cache, 0, kv_head) + origin.k;
        values = head_address(problem.v_cache, 0, kv_head) + origin.v;
    }

    DEVICE bool sees(int key) const {
        return key >= first && key < end;
    }

    // The page of DECODE_LEAST_PAGE aligned keys. Entries outside the window are not bounded.
    DEVICE int page_from(const decode_args &args, int key) const {
        return key + DECODE_LEAST_PAGE > first && key < end
                   ? tile::load<int32_t>(pages + (key >> args.page_bits) * sizeof(int32_t))
                   : 0;
    }
};

// In bytes from an item's `keys` or `values`.
DEVICE int64_t cache_offset(const decode_problem &problem, const attention_view &cache, int page, int key) {
    return (page * cache.strides[AXIS_SEQUENCE] +
            (key & (problem.page_size - 1)) * cache.strides[AXIS_TOKEN]) *
           ELEMENT_BYTES;
}
