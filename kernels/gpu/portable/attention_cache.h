// Moves a step's keys or values to shared memory in q's dtype, by way of registers, so that one tile loads
// while the one before is multiplied. Missing keys and columns become zeros.
#pragma once

#include "kernels/gpu/portable/attention_keys.h"

template <class Shape> struct CacheTile {
    alignas(16) uint16_t elements[tile::line_offset<Shape::COLS>(Shape::KEYS)];
};

DEVICE int64_t offset_of(const attention_view &view, KeyPlace place, int head, int column = 0) {
    return offset_of(view, Row{place.page, place.token, head}, column);
}

// A scale or a zero, in any of their dtypes.
DEVICE float load_factor(const attention_view &view, int64_t offset, float if_absent) {
    if (!view.dtype)
        return if_absent;
    if (view.dtype == KILN_I32)
        return float(tile::load<int32_t>(view.address + offset * 4));
    if (view.dtype == KILN_F32 || view.dtype == KILN_F16 || view.dtype == KILN_BF16)
        return load_float(view, offset);
    const uint8_t code = tile::load<uint8_t>(view.address + offset);
    return view.dtype == KILN_E8M0 ? decode_e8m0(code) : float(view.dtype == KILN_I8 ? int8_t(code) : code);
}

// What a cache's scale leaves to the scores or to the result.
DEVICE float scale_of_head(const cache_reading &reading, int kv_head) {
    const attention_view &scale = reading.cache.scale;
    if (!scale.dtype || reading.scaling != SCALED_BY_HEAD)
        return 1;
    const uint32_t block = uint32_t(kv_head) / tile::opaque_uniform(reading.cache.block_heads);
    return load_factor(scale, block * scale.strides[AXIS_HEAD], 1);
}

// Eight neighbouring threads move 64 columns of a key at a time.
template <class Shape> class CacheMover {
  public:
    DEVICE CacheMover(const attention_problem &problem, int kv_head) : problem(problem), kv_head(kv_head) {
    }

    // Starts the loads that need no second one. An 8-bit vector fills two words, and its scale the third.
    DEVICE void fetch(const cache_reading &reading, const KeyPlace *places) {
        const Spot first = first_spot();
        const attention_view &values = reading.cache.values;
        const int columns = reading.has_whole_vectors ? reading.columns : 0;
        KeyPlace own[LINES];
        uint64_t lines[LINES];
#pragma unroll
        for (int i = 0; i < LINES; i++) {
            own[i] = tile::load_shared<KeyPlace>(places + first.line + i * LINE_GAP);
            lines[i] = values.address +
                       ((offset_of(values, own[i], kv_head) + first.col) << reading.element_size / 2);
        }
        for_each_vector([&](int i, int j) { held[i][j] = {}; });
        if (reading.element_size == 2) {
            const int rope_end = columns + (reading.fetches_rope ? reading.rope_columns : 0);
            for_each_vector([&](int i, int j) {
                const int col = first.col + j * COL_GAP;
                uint64_t line = lines[i];
                if (Shape::IS_WIDEST && col >= columns)
                    line = problem.k_rope.address +
                           (offset_of(problem.k_rope, own[i], kv_head) + first.col - columns) * 2;
                if (own[i].page >= 0 && col < (Shape::IS_WIDEST ? rope_end : columns))
                    held[i][j] = tile::load<tile::Vector>(line + j * COL_GAP * 2);
            });
        }
        if (tile::opaque_uniform(reading.element_size) == 2) // as in with_16_bit
            return;
        for_each_vector([&](int i, int j) {
            if (own[i].page < 0 || first.col + j * COL_GAP >= columns)
                return;
            const auto codes = tile::load<tile::HalfVector>(lines[i] + j * COL_GAP);
            held[i][j].words[0] = codes.words[0];
            held[i][j].words[1] = codes.words[1];
        });
        if (reading.scaling == SCALED_BY_VECTOR)
            fetch_scales(reading, own, first.col);
    }

    // Stores what was fetched as it is. The registers are then free for the next fetch.
    DEVICE void stash(uint16_t *elements) const {
        uint16_t *first = elements + offset(first_spot());
        for_each_vector([&](int i, int j) {
            tile::store_shared(first + offset({i * LINE_GAP, j * COL_GAP}), held[i][j]);
        });
    }

    // Gathers and decodes what needs it among this thread's own vectors, so no barrier comes before.
    DEVICE void complete(const cache_reading &reading, const KeyPlace *places, uint16_t *elements) const {
        const bool gathers_rope = reading.rope_columns && !(Shape::IS_WIDEST && reading.fetches_rope);
        if (!reading.has_whole_vectors || gathers_rope)
            gather(reading, places, elements);
        if (reading.element_size == 2)
            return;
        const Spot first = first_spot();
#pragma unroll 1
        for (int col = first.col; col < reading.columns; col += COL_GAP) {
#pragma unroll 1
            for (int line = first.line; line < Shape::KEYS; line += LINE_GAP) {
                uint16_t *place = elements + offset({line, col});
                const auto codes = tile::load_shared<tile::Vector>(place);
                tile::store_shared(place, decode_vector(reading, places + line, col, codes));
            }
        }
    }

  private:
    static constexpr int LINE_GAP = Shape::THREADS / 8, LINES = Shape::KEYS / LINE_GAP;
    static constexpr int COL_GAP = 64, PASSES = Shape::COLS / COL_GAP;
    static_assert(LINES >= 1 && LINE_GAP % 16 == 0, "a thread's lines lie alike in shared memory");

    struct Spot {
        int line, col;
    };

    static DEVICE Spot first_spot() {
        const uint8_t thread = tile::opaque(tile::thread());
        return {thread / 8, thread % 8 * 8};
    }

    static DEVICE int offset(Spot at) {
        return tile::line_offset<Shape::COLS>(at.line) + at.col;
    }

    template <class Work> static DEVICE void for_each_vector(Work work) {
#pragma unroll
        for (int n = 0; n < LINES * PASSES; n++)
            work(n / PASSES, n % PASSES);
    }

    DEVICE void fetch_scales(const cache_reading &reading, const KeyPlace *own, int first_col) {
        const attention_view &scale = reading.cache.scale;
        const int head = uint32_t(kv_head) / tile::opaque_uniform(reading.cache.block_heads);
        for_each_vector([&](int i, int j) {
            const int col = first_col + j * COL_GAP;
            if (own[i].page >= 0 && col < reading.columns)
                held[i][j].words[2] = tile::load<uint32_t>(
                    scale.address + offset_of(scale, own[i], head, col >> reading.block_shift) * 4);
        });
    }

    DEVICE void gather(const cache_reading &reading, const KeyPlace *places, uint16_t *elements) const {
        const Spot first = first_spot();
        const int begin = reading.has_whole_vectors ? reading.columns : 0;
#pragma unroll 1
        for (int line = first.line; line < Shape::KEYS; line += LINE_GAP) {
            const auto place = tile::load_shared<KeyPlace>(places + line);
#pragma unroll 1
            for (int col = first.col; col < reading.columns + reading.rope_columns; col += COL_GAP)
                if (place.page >= 0 && col >= begin)
                    tile::store_shared(elements + offset({line, col}), gather_vector(reading, place, col));
        }
    }

    DEVICE tile::Vector gather_vector(const cache_reading &reading, KeyPlace place, int col) const {
        const attention_view &values = reading.cache.values, &rope = tile::afresh(problem.k_rope);
        const bool is_rope = col >= reading.columns;
        const int64_t stride = is_rope ? rope.strides[AXIS_COLUMN] : values.strides[AXIS_COLUMN];
        uint64_t address =
            is_rope ? rope.address + offset_of(rope, place, kv_head, col - reading.columns) * 2
                    : values.address + offset_of(values, place, kv_head, col) * reading.element_size;
        if (is_rope || reading.element_size == 2)
            return gather_halves(address, 2 * stride);
        uint64_t codes = 0;
#pragma unroll 1
        for (int e = 0; e < 8; e++, address += stride)
            codes |= uint64_t{tile::load<uint8_t>(address)} << 8 * e;
        return {{uint32_t(codes), uint32_t(codes >> 32)}};
    }

    // f16 and bf16 hold every code exactly. Only a scale that differs within a head rounds them.
    DEVICE tile::Vector decode_vector(const cache_reading &reading, const KeyPlace *place, int col,
                                      tile::Vector codes) const {
        tile::Vector vector =
            widen_eight_bytes<KILN_F16>(reading.cache.values.dtype, {{codes.words[0], codes.words[1]}});
        if (reading.scaling == SCALED_BY_HEAD && problem.q.dtype == KILN_F16)
            return vector;
        float values[8];
#pragma unroll
        for (int e = 0; e < 8; e++)
            values[e] = tile::widen<KILN_F16>(uint16_t(vector.words[e / 2] >> e % 2 * 16));
        if (reading.scaling == SCALED_BY_HEAD) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                vector.words[i] = exact_bf16_pair(values[2 * i], values[2 * i + 1]);
            return vector;
        }
        if (reading.scaling == SCALED_BY_VECTOR)
            transform<8>(values, [&](float value) { return value * tile::as<float>(codes.words[2]); });
        else
            scale_elements(reading.cache, tile::load_shared<KeyPlace>(place), col, values);
#pragma unroll
        for (int i = 0; i < 4; i++)
            vector.words[i] = narrow_as(problem.q.dtype, values[2 * i], values[2 * i + 1]);
        return vector;
    }

    DEVICE void scale_elements(const attention_cache &cache, KeyPlace place, int col,
                               float (&values)[8]) const {
        if (place.page < 0)
            return;
        const int head = uint32_t(kv_head) / tile::opaque_uniform(cache.block_heads);
        const uint32_t width = tile::opaque_uniform(cache.block_columns);
        int block = col / width, left = 0;
        float zero = 0, scale = 1;
#pragma unroll 1
        for (int e = 0; e < 8; e++, left--) {
            if (left == 0) {
                zero = load_factor(cache.zero, offset_of(cache.zero, place, head, block), 0);
                scale = load_factor(cache.scale, offset_of(cache.scale, place, head, block), 1);
                left = ++block * width - (col + e);
            }
            push_back(values, (values[0] - zero) * scale);
        }
    }

    const attention_problem &problem;
    int kv_head;
    tile::Vector held[LINES][PASSES];
};
