// Moves a step's keys or values to shared memory in q's dtype, by way of registers, so that one tile loads
// while the one before is multiplied. Missing keys and columns become zeros.
#pragma once

#include "kernels/gpu/portable/attention_codes.h"

template <class Shape> struct CacheTile {
    alignas(16) uint16_t elements[tile::line_offset<Shape::COLS>(Shape::KEYS)];
};

// Where an item's lines of one operand start. It lies in shared memory, since the main loop has neither the
// registers to hold it nor the time to work it out.
struct alignas(16) LineSource {
    uint64_t base;
    uint32_t page_bytes, token_bytes;

    DEVICE uint64_t line(KeyPlace place, uint32_t further) const {
        return base + further + uint64_t{page_bytes} * uint32_t(place.page) +
               uint64_t{token_bytes} * uint32_t(place.token);
    }
};

struct CacheSources {
    LineSource lines[3]; // of keys, values and k_rope, whose columns count on from the keys'
    cache_fetch fetches[2];

    // By one thread.
    DEVICE void describe(const flash_args &args, const Item &item) {
        const attention_problem &problem = args.common.problem;
#pragma unroll
        for (int i = 0; i < 3; i++) {
            const attention_view &view = i < 2 ? args.readings[i].cache.values : problem.k_rope;
            const int size = i < 2 ? args.readings[i].element_size : 2;
            const bool is_paged = problem.block_table.dtype;
            const int64_t first = offset_of(view, Row{is_paged ? 0 : item.sequence, 0, item.kv_head});
            tile::store_shared(lines + i,
                               LineSource{view.address + (first - (i < 2 ? 0 : problem.qk_size)) * size,
                                          is_paged ? uint32_t(view.strides[AXIS_SEQUENCE] * size) : 0,
                                          uint32_t(view.strides[AXIS_TOKEN] * size)});
            if (i < 2)
                tile::store_shared(fetches + i, args.readings[i].fetch);
        }
    }
};

// Eight neighbouring threads move 64 columns of a key at a time.
template <class Shape> class CacheMover {
  public:
    DEVICE CacheMover(const flash_args &args, const Item &item) : args(args), item(item) {
    }

    // Stores what was fetched as it is. The registers are then free for the next fetch.
    DEVICE void stash(uint16_t *elements) const {
        tile::await_loads();
        for_each_vector([&](int i, int j) {
            tile::store_shared(elements + first_offset + offset({i * LINE_GAP, j * COL_GAP}), held[i][j]);
        });
    }

    // Starts the loads that need no second one, and returns whether the tile will need `complete`. An 8-bit
    // vector fills two words, and its scale the third.
    DEVICE bool fetch(const CacheSources &sources, int is_values, const KeyPlace *places) {
        const Spot first = first_spot();
        const auto source = tile::load_shared<LineSource>(sources.lines + is_values);
        const auto how = tile::load_shared<cache_fetch>(sources.fetches + is_values);
        KeyPlace own[LINES];
        uint64_t lines[LINES];
#pragma unroll
        for (int i = 0; i < LINES; i++) {
            own[i] = tile::load_shared<KeyPlace>(places + first.line + i * LINE_GAP);
            lines[i] = source.line(own[i], first.col * (how.byte_columns ? 1 : 2));
        }
        for_each_vector([&](int i, int j) { held[i][j] = {}; });
        if (tile::opaque_uniform(how.byte_columns)) {
            fetch_bytes(lines, own, first.col, how.byte_columns);
            if (tile::opaque_uniform(how.work) & FETCHES_SCALES)
                fetch_scales(args.readings[tile::opaque_uniform(is_values)], own, first.col);
        }
        if (tile::opaque_uniform(how.half_columns))
            fetch_halves(lines, sources.lines + 2, own, first.col, how);
        return tile::opaque_uniform(how.work);
    }

    // Gathers and decodes what needs it among this thread's own vectors, so no barrier comes before.
    DEVICE void complete(int is_values, const KeyPlace *places, uint16_t *elements) const {
        const cache_reading &reading = args.readings[tile::opaque_uniform(is_values)];
        if (reading.fetch.work & GATHERS)
            for_each_own(places, reading.columns + reading.rope_columns, [&](KeyPlace place, Spot at) {
                if (!reading.has_whole_vectors || at.col >= reading.columns)
                    tile::store_shared(elements + offset(at), gather_vector(reading, place, at.col));
            });
        if (reading.element_size == 2)
            return;
        const kiln_dtype dtype = args.common.problem.q.dtype;
        const Spot first = first_spot();
        const uint32_t count = tile::divide_up(uint32_t(reading.columns), uint32_t{COL_GAP}) * LINES;
#pragma unroll 1
        for (uint32_t n = 0; n < count; n += BATCH) {
            tile::Vector vectors[BATCH];
            uint16_t *start = elements + first_offset + offset(further(n));
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                vectors[i] = tile::load_shared<tile::Vector>(start + offset(further(i)));
            expand(vectors, reading, dtype);
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (first.col + further(n).col + further(i).col < reading.columns)
                    tile::store_shared(start + offset(further(i)), vectors[i]);
        }
        if (reading.scaling == SCALED_BY_ELEMENT)
            for_each_own(places, reading.columns, [&](KeyPlace place, Spot at) {
                const auto values = tile::load_shared<tile::Vector>(elements + offset(at));
                tile::store_shared(elements + offset(at),
                                   scale_elements(values, reading.cache, dtype, place, item.kv_head, at.col));
            });
    }

  private:
    static constexpr int LINE_GAP = Shape::THREADS / 8, LINES = Shape::KEYS / LINE_GAP;
    static constexpr int COL_GAP = 64, PASSES = Shape::COLS / COL_GAP;
    static constexpr int BATCH = LINES * PASSES % 4 == 0 ? 4
                                 : PASSES % 3            ? 2
                                                         : 3; // vectors expanded together
    static_assert(LINES * PASSES % BATCH == 0, "batches are whole");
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

    // From a thread's first vector to its nth.
    static DEVICE constexpr Spot further(uint32_t n) {
        return {int(n % LINES) * LINE_GAP, int(n / LINES) * COL_GAP};
    }

    // Calls `work(place, spot)` for this thread's vectors that have a key. The work may load.
    template <class Work> static DEVICE void for_each_own(const KeyPlace *places, int columns, Work work) {
        const Spot first = first_spot();
#pragma unroll 1
        for (uint32_t n = 0; first.col + further(n).col < columns; n++) {
            const Spot at = {first.line + further(n).line, first.col + further(n).col};
            const auto place = tile::load_shared<KeyPlace>(places + at.line);
            if (place.page >= 0)
                work(place, at);
        }
        tile::await_loads();
    }

    DEVICE void fetch_halves(const uint64_t *lines, const LineSource *rope, const KeyPlace *own,
                             int first_col, const cache_fetch &how) {
        tile::await_loads(); // there are none, but the compiler cannot tell that fetch_bytes did not run
        const LineSource rope_source = Shape::IS_WIDEST ? tile::load_shared<LineSource>(rope) : LineSource{};
        for_each_vector([&](int i, int j) {
            const int col = first_col + j * COL_GAP;
            const uint64_t rope_line = rope_source.line(own[i], first_col * 2);
            const uint64_t address =
                (Shape::IS_WIDEST && col >= how.rope_from ? rope_line : lines[i]) + j * COL_GAP * 2;
            if (own[i].page >= 0 && col < how.half_columns)
                held[i][j] = tile::load<tile::Vector>(address);
        });
    }

    DEVICE void fetch_bytes(const uint64_t *lines, const KeyPlace *own, int first_col, int columns) {
        for_each_vector([&](int i, int j) {
            if (own[i].page < 0 || first_col + j * COL_GAP >= columns)
                return;
            const auto codes = tile::load<tile::HalfVector>(lines[i] + j * COL_GAP);
            held[i][j].words[0] = codes.words[0];
            held[i][j].words[1] = codes.words[1];
        });
    }

    DEVICE void fetch_scales(const cache_reading &reading, const KeyPlace *own, int first_col) {
        const attention_view &scale = reading.cache.scale;
        const int head = uint32_t(item.kv_head) / tile::opaque_uniform(reading.cache.block_heads);
        for_each_vector([&](int i, int j) {
            const int col = first_col + j * COL_GAP;
            if (own[i].page >= 0 && col < reading.columns)
                held[i][j].words[2] = tile::load<uint32_t>(
                    scale.address + offset_of(scale, own[i], head, col >> reading.block_shift) * 4);
        });
    }

    DEVICE tile::Vector gather_vector(const cache_reading &reading, KeyPlace place, int col) const {
        const attention_view &values = reading.cache.values, &rope = tile::afresh(args.common.problem.k_rope);
        const bool is_rope = col >= reading.columns;
        const int64_t stride = is_rope ? rope.strides[AXIS_COLUMN] : values.strides[AXIS_COLUMN];
        uint64_t address =
            is_rope ? rope.address + offset_of(rope, place, item.kv_head, col - reading.columns) * 2
                    : values.address + offset_of(values, place, item.kv_head, col) * reading.element_size;
        if (is_rope || reading.element_size == 2)
            return gather_halves(address, 2 * stride);
        uint64_t codes = 0;
#pragma unroll 1
        for (int e = 0; e < 8; e++, address += stride)
            codes |= uint64_t{tile::load<uint8_t>(address)} << 8 * e;
        return {{uint32_t(codes), uint32_t(codes >> 32)}};
    }

    const flash_args &args;
    const Item &item;
    const int first_offset = offset(first_spot());
    tile::Vector held[LINES][PASSES] = {};
};
