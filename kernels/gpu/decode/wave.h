// One wave's softmax over its tiles of 32 keys. Keys and values go from memory straight to the matrix cores:
// a lane loads a few neighbouring columns of eight values, and turns them round in its registers.
#pragma once

#include "kernels/gpu/decode/token.h"
#include "kernels/gpu/portable/activation.h"

// A lane that has no cached key to load takes the nearest one, which then gets no weight. So nothing else in
// the cache is read, whatever it holds.
struct KeyTile {
    int first, pages[2];
    int least, most; // of the lines that hold cached keys

    DEVICE KeyTile(const decode_args &args, const Item &item, int first)
        : first(first), pages{item.page_from(args, first), item.page_from(args, first + 16)},
          least(tile::max(item.first - first, 0)),
          most(tile::min(tile::min(item.end, item.newest) - first, int{DECODE_KEY_GRAIN}) - 1) {
    }

    DEVICE bool has_cached_keys() const {
        return least <= most;
    }

    // Gives the function from a line and a column to an address. Its inputs are opaque, or each load's offset
    // would be kept in registers from before the loop.
    DEVICE auto places(const decode_problem &problem, const attention_view &cache, uint64_t head,
                       int width) const {
        const uint64_t low = head + cache_offset(problem, cache, pages[0], first);
        const uint64_t high = head + cache_offset(problem, cache, pages[1], first + 16);
        const uint32_t pitch = tile::opaque_uniform(int(cache.strides[AXIS_TOKEN]) * ELEMENT_BYTES);
        const int last_column = tile::opaque_uniform(problem.size - width);
        return [=](int line, int column) {
            line = tile::max(least, tile::min(line, most));
            return (line < 16 ? low : high) +
                   ((line & 15) * pitch + tile::min(column, last_column) * ELEMENT_BYTES);
        };
    }

    template <int SIZE>
    DEVICE void prefetch(const decode_problem &problem, const attention_view &cache, uint64_t head) const {
        constexpr int LINE_COLUMNS = 128 / ELEMENT_BYTES;
        if (!tile::OVERLAPS_KERNELS || !has_cached_keys())
            return;
        const auto place = places(problem, cache, head, 1);
#pragma unroll
        for (int column = 0; column < SIZE; column += LINE_COLUMNS)
            tile::prefetch(place(tile::lane(), column));
    }
};

template <int SIZE, kiln_dtype D> class WaveSoftmax {
  public:
    // A lane works on one head, its first own line. Place p of sums[panel][j] is the panel's column p * SLABS
    // + j.
    static constexpr int PANEL = 64, PANELS = SIZE / PANEL, SLABS = PANEL / 16;
    tile::Sums sums[PANELS][SLABS] = {};
    float top = -0x1p127F, total = 0;
    static_assert(DECODE_MAX_GROUP * tile::OWN_LINES <= 16, "further own lines are past the group");

    DEVICE WaveSoftmax(const decode_args &args, const Item &item)
        : args(args), problem(args.problem), item(item) {
    }

    // Calls `meanwhile` while its loads are on their way, and stops if that returns false. Only before the
    // first
    // tile are there registers to load the values EARLY too.
    template <bool EARLY, class Work>
    DEVICE bool add_tile(const KeyTile &at, const TokenLines<SIZE> &token, Work meanwhile) {
        first = at.first;
        load_keys(at);
#pragma unroll
        for (int panel = 0; EARLY && panel < PANELS; panel++)
            load_values(at, panel);
        if (!meanwhile())
            return false;
        if (first >= item.end)
            return true;
        const int newest = item.newest - first;
        tile::Sums scores[2] = {};
        if (newest < DECODE_KEY_GRAIN)
            for_each_key([&](tile::Vector &vector, int line, int column) {
                if (line == newest)
                    vector = tile::load_shared<tile::Vector>(&token.lines[args.group][column]);
            });
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            const tile::Slab queries = load_queries(token, step);
#pragma unroll
            for (int half = 0; half < 2; half++)
                multiply(scores[half], queries, keys[half][step]);
        }
        if (!EARLY)
            load_values(at, 0);
        weigh(scores);
        const tile::Slab weights = tile::spread(tile::to_share<D>(scores[0], scores[1]));
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            if (panel && !EARLY)
                load_values(at, panel);
            if (newest < DECODE_KEY_GRAIN)
                for_each_value(panel, [&](Columns &columns, int line, int column) {
                    if (line == newest)
                        columns = tile::load_shared<Columns>(&token.lines[args.group + 1][column]);
                });
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++)
                multiply(sums[panel][slab], weights, turned(panel, slab));
        }
        return true;
    }

  private:
    static constexpr int STEPS = SIZE / tile::SLAB_K;

    struct alignas(SLABS *ELEMENT_BYTES) Columns {
        uint32_t words[SLABS / 2];
    };

    template <class Action> DEVICE void for_each_key(Action action) {
        const int row = tile::opaque(tile::share_row(0)), k = tile::opaque(tile::share_k(0));
#pragma unroll
        for (int half = 0; half < 2; half++)
#pragma unroll
            for (int i = 0; i < tile::SHARE_VECTORS; i++)
#pragma unroll
                for (int step = 0; step < STEPS; step++)
                    action(keys[half][step].vectors[i],
                           16 * half + row + (tile::share_row(i) ^ tile::share_row(0)),
                           step * tile::SLAB_K + k + (tile::share_k(i) ^ tile::share_k(0)));
    }

    template <class Action> DEVICE void for_each_value(int panel, Action action) {
        const int place = tile::opaque(tile::share_place(0, 0));
#pragma unroll
        for (int i = 0; i < tile::SHARE_VECTORS; i++)
#pragma unroll
            for (int element = 0; element < 8; element++)
                action(values[panel][i][element],
                       place + tile::share_place(i, element) - tile::share_place(0, 0),
                       panel * PANEL + tile::share_row(i) * SLABS);
    }

    DEVICE void load_keys(const KeyTile &at) {
        const auto place = at.places(problem, problem.k_cache, item.keys, 8);
        if (at.has_cached_keys())
            for_each_key([&](tile::Vector &vector, int line, int column) {
                vector = tile::load<tile::Vector>(place(line, column));
            });
        else
            for_each_key([](tile::Vector &vector, int, int) { vector = {}; });
    }

    DEVICE void load_values(const KeyTile &at, int panel) {
        const auto place = at.places(problem, problem.v_cache, item.values, SLABS);
        if (at.has_cached_keys())
            for_each_value(panel, [&](Columns &columns, int line, int column) {
                columns = tile::load<Columns>(place(line, column));
            });
        else
            for_each_value(panel, [](Columns &columns, int, int) { columns = {}; });
    }

    // Where a slab is larger than a share, the compiler would spread them all before the first product.
    static DEVICE void multiply(tile::Sums &sums, const tile::Slab &own, tile::Share other) {
        constexpr bool GROWS = tile::SLAB_VECTORS > tile::SHARE_VECTORS;
#pragma unroll
        for (int i = 0; GROWS && i < 4 * tile::SHARE_VECTORS; i++)
            tile::settle(other.vectors[i / 4].words[i % 4]);
        tile::multiply_own<D>(sums, own, tile::spread(other));
        if (GROWS)
            sums.values[0] = tile::as<float>(tile::opaque(tile::as<int>(float(sums.values[0]))));
    }

    DEVICE tile::Slab load_queries(const TokenLines<SIZE> &token, int step) const {
        tile::Slab slab = {};
#pragma unroll
        for (int i = 0; i < tile::SLAB_VECTORS / tile::OWN_LINES; i++)
            slab.vectors[i] = tile::load_shared<tile::Vector>(&token.lines[tile::opaque(
                tile::min(tile::slab_row(i), args.group - 1))][step * tile::SLAB_K + tile::slab_k(i)]);
        return slab;
    }

    DEVICE tile::Share turned(int panel, int slab) const {
        tile::Share share;
#pragma unroll
        for (int i = 0; i < tile::SHARE_VECTORS; i++)
#pragma unroll
            for (int word = 0; word < 4; word++)
                share.vectors[i].words[word] = tile::pick_bytes(
                    values[panel][i][2 * word].words[slab / 2],
                    values[panel][i][2 * word + 1].words[slab / 2], slab % 2 ? 0x7632 : 0x5410);
        return share;
    }

    // Turns scores into weights, and brings the earlier sums to their scale.
    DEVICE void weigh(tile::Sums (&scores)[2]) {
        const int first_key = tile::opaque(first + tile::place_of(0));
        auto change_scores = [&](auto change) {
#pragma unroll
            for (int half = 0; half < 2; half++)
#pragma unroll
                for (int i = 0; i < tile::SUMS; i++)
                    scores[half].values[i] =
                        tile::line_of(i)
                            ? 0
                            : change(scores[half].values[i],
                                     first_key + 16 * half + tile::place_of(i) - tile::place_of(0));
        };
        float highest = top;
        change_scores([&](float score, int key) {
            score = item.sees(key) ? score * (problem.scale * LOG2_E) : -__builtin_huge_valf();
            highest = __builtin_fmaxf(highest, score);
            return score;
        });
        highest = tile::line_max(highest);
        const float decay = tile::exp2(top - highest);
        top = highest;
        total *= decay;
        change_scores([&](float score, int) {
            const float weight = tile::exp2(score - top);
            total += weight;
            return weight;
        });
#pragma unroll
        for (auto &panel : sums)
#pragma unroll
            for (tile::Sums &slab : panel)
#pragma unroll
                for (int i = 0; i < tile::SUMS; i++)
                    slab.values[i] = tile::line_of(i) == 0 ? slab.values[i] * decay : 0;
    }

    const decode_args &args;
    const decode_problem &problem;
    const Item &item;
    int first;
    tile::Share keys[2][STEPS];
    Columns values[PANELS][tile::SHARE_VECTORS][8];
};
