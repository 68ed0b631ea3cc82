// One block's search of a row whose groups are surveyed. Thresholds come from histograms of whole numbers, a
// few bits of the key at a time, and each pass reads only the groups that can matter. The row may change
// between passes, so none relies on another's counts.
#pragma once

#include "kernels/gpu/rows/group.h"

constexpr int SEARCH_WAVES = PICK_ROW_THREADS / tile::WAVE, THREAD_BINS = PICK_BINS / PICK_ROW_THREADS;
static_assert(THREAD_BINS == 4 && int{PICK_MAX_K} <= PICK_BINS);

struct SearchMemory {
    alignas(16) uint32_t low[PICK_BINS], high[PICK_BINS]; // the words of the bins, or of top_k's ranks
    SampleOptions options;
    uint64_t waves[SEARCH_WAVES];
    uint64_t wanted;
    uint32_t bin, is_exact, found;
};

// The greatest of every thread's rank. A barrier must come before the next use of `memory.waves`.
DEVICE uint64_t block_max_rank(SearchMemory &memory, uint64_t rank) {
    rank = wave_max_rank(rank);
    if (tile::lane() == 0)
        tile::store_shared(&memory.waves[tile::wave()], rank);
    tile::barrier();
    return wave_max_rank(tile::load_shared<uint64_t>(&memory.waves[tile::lane() % SEARCH_WAVES]));
}

struct Search {
    // In the order in which they are needed.
    enum Tally {
        GROUPS,  // the kth greatest of the groups' tops is a floor for the kth greatest key
        COLUMNS, // finds that key
        MASS,    // finds the least that top_p keeps
        TIES,    // finds the last column with the kth key that top_k takes
    };

    const PickRow &row;
    SearchMemory &memory;
    const uint64_t partials;
    const int groups;
    const uint32_t top;
    const float sharpness;
    uint32_t least = 1, last_tie = 0; // the two words of the least rank that is kept
    uint64_t wanted = 0;
    bool is_exact = false; // all the columns with the least key are wanted

    DEVICE pick_group surveyed(int index) const {
        return tile::load<pick_group>(partials + index * sizeof(pick_group));
    }

    // Has a wave call function(group) for each group whose survey `matters`.
    template <class Test, class Function> DEVICE void for_each_group(Test matters, Function function) const {
#pragma unroll 1
        for (int first = tile::wave(); first < groups; first += PICK_ROW_THREADS) {
            const int own = first + tile::lane() * SEARCH_WAVES;
            uint32_t mark = own < groups && matters(surveyed(own)) ? own + 1 : 0;
#pragma unroll 1
            for (uint32_t next; (next = tile::wave_max(mark)) != 0; mark = mark == next ? 0 : mark)
                function(Group(row, int(next) - 1, row.problem.columns).decode());
        }
    }

    DEVICE void add(uint32_t bin, uint32_t amount) const {
        if (tile::atomic_add_shared(&memory.low[bin], amount) > ~amount)
            tile::atomic_add_shared(&memory.high[bin], 1);
    }

    DEVICE void fill_bins(int tally, uint32_t low, uint32_t span, int shift) const {
        tile::store_shared(&memory.low[tile::thread() * THREAD_BINS], tile::Vector{});
        tile::store_shared(&memory.high[tile::thread() * THREAD_BINS], tile::Vector{});
        tile::barrier();
        if (tally == GROUPS) {
#pragma unroll 1
            for (int index = tile::thread(); index < groups; index += PICK_ROW_THREADS)
                if (const uint32_t offset = surveyed(index).top - low; offset <= span)
                    add(offset >> shift, 1);
        } else {
            const uint32_t floor = tally == TIES ? least : low;
            const auto count = [&](uint32_t key, int column) {
                const uint32_t offset = (tally != TIES ? key : key == least ? ~uint32_t(column) : 0) - low;
                if (offset > span)
                    return;
                const float mass =
                    tile::exp2((value_of(key) - value_of(top)) * sharpness) * PICK_FULL_MASS + 0.5F;
                add(offset >> shift, tally == MASS ? uint32_t(mass) : 1);
            };
            for_each_group([&](const pick_group &group) { return group.top >= floor; },
                           [&](const Group &group) { group.for_each_key(floor, count); });
        }
        tile::barrier();
    }

    // Turns each thread's `total` into that of all, and gives that of the threads after it.
    DEVICE uint64_t sum_after(uint64_t &total) const {
        uint64_t after = 0;
#pragma unroll
        for (int lanes = 1; lanes < tile::WAVE; lanes *= 2) {
            const auto exchange = [&](uint32_t word) -> uint64_t {
                return tile::as<uint32_t>(tile::shuffle_xor(tile::as<float>(word), lanes));
            };
            const uint64_t low = exchange(uint32_t(total)),
                           other = exchange(uint32_t(total >> 32)) << 32 | low;
            after += tile::lane() & lanes ? 0 : other;
            total += other;
        }
        if (tile::lane() == 0)
            tile::store_shared(&memory.waves[tile::wave()], total);
        tile::barrier();
        total = 0;
#pragma unroll 4
        for (int wave = 0; wave < SEARCH_WAVES; wave++) {
            const uint64_t other = tile::load_shared<uint64_t>(&memory.waves[wave]);
            after += wave > tile::wave() ? other : 0;
            total += other;
        }
        return after;
    }

    // The bin in which the tally from the top reaches `wanted`, which becomes what that bin must give.
    DEVICE uint32_t choose_bin(bool holds_all_mass, float top_p) {
        const int first = tile::thread() * THREAD_BINS;
        const auto low = tile::load_shared<tile::Vector>(&memory.low[first]);
        const auto high = tile::load_shared<tile::Vector>(&memory.high[first]);
        const auto amount = [&](int i) { return uint64_t{high.words[i]} << 32 | low.words[i]; };
        uint64_t total = amount(0) + amount(1) + amount(2) + amount(3), above = sum_after(total);
        if (holds_all_mass)
            wanted = nucleus_mass(total, top_p);
#pragma unroll
        for (int i = THREAD_BINS - 1; i >= 0; above += amount(i--)) {
            if (above >= wanted || (above + amount(i) < wanted && first + i > 0))
                continue;
            tile::store_shared<uint32_t>(&memory.bin, first + i);
            tile::store_shared<uint32_t>(&memory.is_exact, above + amount(i) == wanted);
            tile::store_shared(&memory.wanted, wanted - above);
        }
        tile::barrier();
        wanted = tile::load_shared<uint64_t>(&memory.wanted);
        is_exact = tile::load_shared<uint32_t>(&memory.is_exact);
        return tile::load_shared<uint32_t>(&memory.bin);
    }

    // The greatest key from `low` on, such that those at or above it tally to what is wanted.
    DEVICE uint32_t descend(int tally, uint32_t low, float top_p) {
        const int grain = tally == TIES ? 0 : key_grain(row.problem.views[ROW_X].dtype);
        const uint32_t high = tally == TIES ? ~0U : top;
        uint32_t span = (high - low) >> grain << grain;
        low = high - span;
        is_exact = false;
#pragma unroll 1
        for (bool is_first = true; span >> grain; is_first = false) {
            const int shift = bin_shift(span, grain);
            fill_bins(tally, low, span, shift);
            const uint32_t passed = choose_bin(is_first && tally == MASS, top_p) << shift;
            low += passed;
            span = tile::min(span - passed, (1U << shift) - 1);
        }
        return low;
    }

    // Drops the keys that are more than `depth` bits less likely than the greatest.
    DEVICE void keep_within(float depth) {
        least = tile::max(least, tile::min(top, key_of(value_of(top) - depth / sharpness)));
    }

    // A `k` of 0 and a `top_p` of 1 keep all. One loop serves every tally, so that the passes exist once.
    DEVICE void filter(int k, float top_p) {
#pragma unroll 1
        for (int tally = GROUPS; tally <= TIES; tally++) {
            const bool is_needed = tally == MASS   ? top_p < 1
                                   : tally == TIES ? row.problem.kind == ROWS_TOP_K && !is_exact
                                                   : k > 0 && (tally == COLUMNS || k <= groups);
            if (!is_needed)
                continue;
            if (tally == MASS)
                keep_within(PICK_MASS_DEPTH);
            wanted = tally < MASS ? k : wanted;
            const uint32_t found =
                descend(tally, tally == TIES ? ~uint32_t(row.problem.columns - 1) : least, top_p);
            last_tie = tally == TIES ? found : 0;
            least = tally == TIES ? least : found;
        }
    }

    DEVICE uint64_t rank_in_row(const pick_group &group) const {
        return rank_of(key_of(__builtin_fmaf(value_of(group.top) - value_of(top), sharpness, group.score)),
                       group.column);
    }

    // A group's unfiltered draw stands if it is kept. If not, it bounds what a new draw there could score.
    DEVICE uint64_t draw(uint64_t stream) const {
        uint64_t best = 0;
#pragma unroll 1
        for (int index = tile::thread(); index < groups; index += PICK_ROW_THREADS)
            if (const pick_group group = surveyed(index); group.drawn >= least)
                best = tile::max(best, rank_in_row(group));
        const uint64_t bar = best = block_max_rank(memory, best);
        for_each_group(
            [&](const pick_group &group) {
                return group.top >= least && key_is_finite(group.top) && group.drawn < least &&
                       rank_in_row(group) >> 32 >= bar >> 32;
            },
            [&](const Group &group) {
                best = tile::max(
                    best, rank_in_row(group.draw(uint32_t(group.best() >> 32), least, sharpness, stream)));
            });
        tile::barrier();
        return block_max_rank(memory, best);
    }

    DEVICE uint64_t listed(int index) const {
        return uint64_t{tile::load_shared<uint32_t>(&memory.high[index])} << 32 |
               tile::load_shared<uint32_t>(&memory.low[index]);
    }

    // Lists the kept columns in any order. Each then counts those that come before it.
    DEVICE void write_top() const {
        const int k = row.problem.k;
        if (tile::thread() == 0)
            tile::store_shared<uint32_t>(&memory.found, 0);
        tile::barrier();
        const auto list = [&](uint32_t key, int column) {
            if (rank_of(key, column) < (uint64_t{least} << 32 | last_tie))
                return;
            if (const uint32_t index = tile::atomic_add_shared(&memory.found, 1); index < uint32_t(k)) {
                tile::store_shared(&memory.high[index], key);
                tile::store_shared(&memory.low[index], ~uint32_t(column));
            }
        };
        for_each_group([&](const pick_group &group) { return group.top >= least; },
                       [&](const Group &group) { group.for_each_key(least, list); });
        tile::barrier();
        const int found = tile::min(int(tile::load_shared<uint32_t>(&memory.found)), k);
#pragma unroll 1
        for (int index = tile::thread(); index < k; index += PICK_ROW_THREADS) {
            const uint64_t rank = index < found ? listed(index) : rank_of(0, 0);
            int place = 0;
#pragma unroll 4
            for (int other = 0; other < found; other++)
                place += listed(other) > rank;
            row.put_top(index < found ? place : index, column_of(rank));
        }
    }
};
