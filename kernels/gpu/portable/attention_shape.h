// How a block's waves divide a step of attention: ROWS queries against KEYS keys of up to COLS columns. Each
// wave takes a group of the rows, a group of the keys and a slice of the columns.
#pragma once

#include "kernels/gpu/attention/items.h"
#include "kernels/gpu/portable/attention_args.h"
#include "kernels/gpu/portable/codecs.h"
#include "kernels/gpu/tile/chain.h"

template <int COLUMNS, int ROW_COUNT, int KEY_COUNT, int THREAD_COUNT, int KEY_GROUP_COUNT, int SLICE_COUNT>
struct FlashShape {
    static constexpr int COLS = COLUMNS, ROWS = ROW_COUNT, KEYS = KEY_COUNT, THREADS = THREAD_COUNT;
    static constexpr int KEY_GROUPS = KEY_GROUP_COUNT, SLICES = SLICE_COUNT, WAVES = THREADS / tile::WAVE;
    static constexpr int WAVE_ROWS = ROWS / (WAVES / KEY_GROUPS / SLICES), WAVE_KEYS = KEYS / KEY_GROUPS;

    // A wave's tiles of 16 rows, its tiles of 16 keys, and its bands of SLAB_K columns.
    static constexpr int DOWN = WAVE_ROWS / 16, ACROSS = WAVE_KEYS / 16;
    static constexpr int BANDS = (COLS / tile::SLAB_K + SLICES - 1) / SLICES;
    static_assert(DOWN >= 1 && ACROSS >= 2 && ACROSS % 2 == 0, "a wave's weights are whole slabs");

    // Only the widest kernel has the short cuts that MLA needs.
    static constexpr bool IS_WIDEST = COLS == ATTENTION_MAX_SIZE;

    static DEVICE int slice() {
        return uint32_t(tile::wave()) % SLICES;
    }

    static DEVICE int key_group() {
        return uint32_t(tile::wave()) / SLICES % KEY_GROUPS;
    }

    static DEVICE int first_row() {
        return WAVE_ROWS == ROWS ? 0 : uint32_t(tile::wave()) / (SLICES * KEY_GROUPS) * WAVE_ROWS;
    }

    // Slices take turns, so that they share a narrower head evenly too.
    static DEVICE int band_col(int band, int slice = FlashShape::slice()) {
        return (band * SLICES + slice) * tile::SLAB_K;
    }

    // Only the last bands are ever skipped: the others hold zeros past the head's end. Take them first, or
    // the compiler moves the others' products behind the branch and away from their loads.
    static constexpr int FIXED_BANDS = BANDS > 2 ? BANDS - 2 : 1;

    // How many bands this wave needs, with all its lanes together.
    static DEVICE int bands_for(int columns) {
        return tile::uniform(tile::divide_up(columns - band_col(0), SLICES * tile::SLAB_K));
    }
};

// A row of an item. Rows past its last repeat that one, and their results are dropped.
struct ItemRow {
    int token, head;

    DEVICE ItemRow(const Item &item, int row) {
        const uint32_t last = item.tokens * item.heads - 1, kept = tile::min(uint32_t(row), last);
        token = int(kept / uint32_t(item.heads));
        head = int(kept) - token * item.heads;
    }
};

// Eight 16-bit elements, `stride` bytes apart.
DEVICE tile::Vector gather_halves(uint64_t address, int64_t stride) {
    tile::Vector vector = {};
#pragma unroll
    for (int e = 0; e < 8; e++, address += stride)
        vector.words[e / 2] |= uint32_t{tile::load<uint16_t>(address)} << e % 2 * 16;
    return vector;
}

// Drops the first of an array and moves the others up. Registers cannot be indexed, so a loop that is not
// worth unrolling goes round them this way.
template <class T, int COUNT> DEVICE void push_back(T (&all)[COUNT], T last) {
#pragma unroll
    for (int i = 0; i + 1 < COUNT; i++)
        all[i] = all[i + 1];
    all[COUNT - 1] = last;
}
