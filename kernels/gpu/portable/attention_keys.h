// Which keys an item's steps take, and where they lie. Following a block table or a list of blocks here, one
// thread a key and well ahead, lets pages and blocks have any size.
#pragma once

#include "kernels/gpu/portable/attention_shape.h"

constexpr int NO_KEY = INT32_MAX;

// Along a cache's first two axes. The page is negative where a step has no key.
struct alignas(8) KeyPlace {
    int page, token;
};

DEVICE int64_t offset_of(const attention_view &view, KeyPlace place, int head, int column = 0) {
    return offset_of(view, Row{place.page, place.token, head}, column);
}

// Two rounds of an item's keys, in a ring. They rise, except that any may be NO_KEY.
struct KeyRing {
    static constexpr int ROUND = 128, SIZE = 2 * ROUND;

    KeyPlace places[SIZE];
    int keys[SIZE];
};

template <class Shape> class KeyFinder {
  public:
    static_assert(KeyRing::ROUND <= Shape::THREADS && KeyRing::ROUND % Shape::KEYS == 0,
                  "a round is whole steps");

    // A sparse item counts through the keys of its listed blocks, and any other through the keys themselves.
    DEVICE KeyFinder(const attention_problem &problem, const Item &item)
        : problem(problem), item(item), begin(item.key_begin), end(item.key_end) {
        if (problem.block_indices.dtype && begin < end) {
            const int blocks = tile::uniform(tile::load<int32_t>(item.indices));
            begin = 0;
            end = int(tile::min<int64_t>(int64_t{blocks} * problem.block_size, item.key_end));
        }
        look_up(0);
    }

    DEVICE void settle() {
        tile::settle(entry);
    }

    DEVICE int count() const {
        return end - begin;
    }

    // Starts the load that `publish` will need for the round that begins `first` keys into the item.
    DEVICE void look_up(int first) {
        const uint32_t count = begin + first + tile::thread();
        const bool is_sparse = problem.block_indices.dtype;
        entry = item.sequence;
        within = int(count);
        if (tile::thread() < KeyRing::ROUND && int(count) < end && (is_sparse || problem.block_table.dtype)) {
            const uint32_t size = tile::opaque_uniform(is_sparse ? problem.block_size : problem.page_size);
            const uint32_t index = count / size;
            within = int(count - index * size);
            entry = tile::load<int32_t>(item.indices + (index + is_sparse) * sizeof(int32_t));
        }
    }

    // Keys that no row of the item sees may hold anything, so they are left out.
    DEVICE void publish(int first, KeyRing &ring) const {
        const int thread = tile::opaque(tile::thread());
        if (thread >= KeyRing::ROUND)
            return;
        int key = begin + first + thread;
        bool is_seen = key < end;
        KeyPlace place = {entry, within};
        if (problem.block_indices.dtype && is_seen) {
            key = entry * problem.block_size + within;
            place = {item.sequence, key};
        }
        is_seen = is_seen && key >= attention_first_key(&problem, item.position) && key < item.key_end;
        tile::store_shared(ring.places + (first & KeyRing::ROUND) + thread,
                           is_seen ? place : KeyPlace{-1, 0});
        tile::store_shared(ring.keys + (first & KeyRing::ROUND) + thread, is_seen ? key : NO_KEY);
    }

  private:
    const attention_problem &problem;
    const Item &item;
    int begin, end;
    int entry, within; // this thread's page or block, and its key's index there
};
