// A group of a row's columns, in the registers of one wave.
#pragma once

#include "kernels/gpu/rows/pieces.h"
#include "kernels/ops/pick_rules.h"

// The greatest of every lane's rank.
DEVICE uint64_t wave_max_rank(uint64_t rank) {
    const uint32_t key = tile::wave_max(uint32_t(rank >> 32));
    return uint64_t{key} << 32 | tile::wave_max(rank >> 32 == key ? uint32_t(rank) : 0);
}

DEVICE void store_index(const row_view &view, uint64_t address, int32_t index) {
    if (view.dtype == KILN_I64)
        tile::store<int64_t>(address, index);
    else if (view.dtype)
        tile::store(address, index);
}

struct alignas(16) SampleOptions {
    float temperature, top_p, min_p;
    int32_t top_k;
};

struct PickRow {
    const rows_problem &problem;
    RowStarts<ROW_VIEWS> starts;

    template <class T> DEVICE T option(int view, T absent) const {
        return problem.kind == ROWS_SAMPLE && problem.views[view].dtype ? tile::load<T>(starts.of[view])
                                                                        : absent;
    }

    DEVICE float temperature() const {
        return option<float>(ROW_TEMPERATURE, problem.kind == ROWS_SAMPLE);
    }

    DEVICE SampleOptions options() const {
        return {temperature(), option<float>(ROW_TOP_P, 1), option<float>(ROW_MIN_P, 0),
                option<int32_t>(ROW_TOP_K, 0)};
    }

    // One result of top_k.
    DEVICE void put_top(int place, int column) const {
        const row_view &x = problem.views[ROW_X], &out = problem.views[ROW_OUT],
                       &indices = problem.views[ROW_INDICES];
        store_value(out, starts.of[ROW_OUT] + place * out.step,
                    load_value(x, starts.of[ROW_X] + column * x.step));
        store_index(indices, starts.of[ROW_INDICES] + place * indices.step, column);
    }
};

// A Gumbel variable, in bits. Those that win come from small uniform numbers, where a logarithm of 1 less the
// number would lose their digits.
DEVICE float gumbel_of(uint32_t bits) {
    const float u = uniform_of(bits);
    const float series = u * (1 + u * (0.5F + u * (1.0F / 3 + u * 0.25F)));
    return -tile::log2(u < 0x1p-5F ? series : -0.69314718F * tile::log2(uniform_of(~bits)));
}

class Group {
  public:
    static constexpr int PIECES = PICK_GROUP / ROW_PIECE / tile::WAVE, COUNT = PIECES * ROW_PIECE;

    // Only starts the loads.
    DEVICE Group(const PickRow &row, int index, int columns)
        : dtype(row.problem.views[ROW_X].dtype), first(index * PICK_GROUP + tile::lane() * ROW_PIECE),
          end(columns) {
#pragma unroll
        for (int i = 0; i < PIECES; i++)
            raw[i] = load_piece(row.problem.views[ROW_X], row.starts.of[ROW_X], column(i * ROW_PIECE),
                                end - column(i * ROW_PIECE));
    }

    // Comes before all that follows.
    DEVICE Group &decode() {
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            const Piece piece = widen_piece(dtype, raw[i]);
            for_each_element([&](int j) { values[i * ROW_PIECE + j] = piece.values[j]; });
        }
        if (column(COUNT - 1) >= end)
            for_each_index([&](int i) { values[i] = column(i) < end ? values[i] : -__builtin_huge_valf(); });
        return *this;
    }

    template <class Function> static DEVICE void for_each_index(Function function) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            function(i);
    }

    DEVICE int column(int index) const {
        return first + index / ROW_PIECE * tile::WAVE * ROW_PIECE + index % ROW_PIECE;
    }

    // 0 past the end.
    DEVICE uint32_t key(int index) const {
        return column(index) < end ? key_of(values[index]) : 0;
    }

    // Calls function(key, column) for this lane's keys from `least` on, in the order of their columns.
    template <class Function> DEVICE void for_each_key(uint32_t least, Function function) const {
        const float floor = value_of(least); // NaN for keys beyond the infinities
        for_each_index([&](int i) {
            if (!(values[i] < floor) && key(i) >= least)
                function(key(i), column(i));
        });
    }

    // The rank of the greatest key. Floats are cheaper to compare.
    DEVICE uint64_t best() const {
        float most = values[0];
        bool has_nan = false;
        for_each_index([&](int i) {
            most = __builtin_fmaxf(most, values[i]);
            has_nan |= values[i] != values[i];
        });
        int place = 0;
        for_each_index([&](int i) { place = values[COUNT - 1 - i] == most ? COUNT - 1 - i : place; });
        if (has_nan)
            for_each_index([&](int i) {
                place = values[COUNT - 1 - i] != values[COUNT - 1 - i] ? COUNT - 1 - i : place;
            });
        return wave_max_rank(rank_of(has_nan ? KEY_NAN : key_of(most), column(place)));
    }

    // The draw among the keys from `least` on. `top` is the group's greatest.
    DEVICE pick_group draw(uint32_t top, uint32_t least, float sharpness, uint64_t stream) const {
        pick_group own = {top, 0, 0, -__builtin_huge_valf()};
        for_each_key(least, [&](uint32_t key, int place) {
            const float score = __builtin_fmaf(value_of(key) - value_of(top), sharpness,
                                               gumbel_of(noise_bits(stream, place)));
            if (score > own.score)
                own = {top, place, key, score};
        });
        const uint64_t rank = rank_of(key_of(own.score), own.column), winner = wave_max_rank(rank);
        return {top, column_of(winner), tile::wave_max(rank == winner ? own.drawn : 0),
                value_of(uint32_t(winner >> 32))};
    }

  private:
    const kiln_dtype dtype;
    const int first, end;
    RawPiece raw[PIECES];
    float values[COUNT];
};
