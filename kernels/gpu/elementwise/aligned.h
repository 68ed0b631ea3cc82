// Views of up to four axes whose rows are whole 16-byte vectors.
#pragma once

#include "kernels/gpu/elementwise/common.h"

struct AlignedPlace {
    const walk &shape;
    uint32_t row, column, inner, middle, outer;

    DEVICE AlignedPlace(const elementwise_args &args, uint32_t piece)
        : shape(args.problem.walk), row(piece / args.across), column(piece - row * args.across), inner(row),
          middle(0), outer(0) {
        if (shape.rank < 3)
            return;
        middle = row / uint32_t(shape.shape[1]);
        inner -= middle * uint32_t(shape.shape[1]);
        if (shape.rank == ALIGNED_MAX_RANK) {
            outer = middle / uint32_t(shape.shape[2]);
            middle -= outer * uint32_t(shape.shape[2]);
        }
    }

    DEVICE uint64_t row_in(int index) const {
        const walk_view &view = shape.views[index];
        return view.address + inner * view.strides[1] + middle * view.strides[2] + outer * view.strides[3];
    }

    DEVICE uint64_t in(int index) const {
        return row_in(index) + uint64_t{column} * sizeof(tile::Vector);
    }
};

// An input of 16 bits may also have one element for each row.
DEVICE bool is_repeated(const walk &shape, int index) {
    return shape.views[index].strides[0] == 0;
}

DEVICE tile::Vector load_halves(const walk &shape, int index, uint64_t address) {
    return is_repeated(shape, index) ? tile::Vector{{tile::load<uint16_t>(address)}}
                                     : tile::load<tile::Vector>(address);
}

DEVICE uint16_t half_of(const walk &shape, int index, tile::Vector loaded, int i) {
    return uint16_t((is_repeated(shape, index) ? loaded.words[0] * 0x10001 : loaded.words[i / 2]) >>
                    i % 2 * 16);
}

// Arithmetic on one 16-bit dtype.
template <kiln_dtype D> struct HalvesPiece {
    static constexpr int COUNT = 8;
    uint64_t from_a, from_b, to;
    tile::Vector a, b;

    DEVICE void aim(const AlignedPlace &place) {
        from_a = is_repeated(place.shape, WALK_A) ? place.row_in(WALK_A) : place.in(WALK_A);
        from_b = is_repeated(place.shape, WALK_B) ? place.row_in(WALK_B) : place.in(WALK_B);
        to = place.in(WALK_OUT);
    }

    DEVICE void prepare(const elementwise_problem &) const {
        get_ready(from_a, from_b, to);
    }

    DEVICE void look_up(const elementwise_problem &) {
    }

    DEVICE void load(const elementwise_problem &problem) {
        a = load_halves(problem.walk, WALK_A, from_a);
        b = load_halves(problem.walk, WALK_B, from_b);
    }

    DEVICE void finish(const gate &, const elementwise_problem &problem) const {
        float values[COUNT], others[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            values[i] = tile::widen<D>(half_of(problem.walk, WALK_A, a, i));
            others[i] = tile::widen<D>(half_of(problem.walk, WALK_B, b, i));
        }
        apply_common<COUNT>(problem, values, others);
        tile::Vector result;
#pragma unroll
        for (int i = 0; i < COUNT; i += 2)
            result.words[i / 2] = tile::narrow<D>(values[i], values[i + 1]);
        tile::store(to, result);
    }
};

// A copy or a look-up that keeps the bits.
struct MovedPiece {
    uint64_t from, from_ids, to;
    uint32_t row;
    int64_t id;
    tile::Vector bits;

    DEVICE void aim(const AlignedPlace &place) {
        from = place.in(WALK_A);
        from_ids = place.row_in(WALK_C);
        to = place.in(WALK_OUT);
        row = place.row;
    }

    DEVICE void prepare(const elementwise_problem &problem) const {
        tile::prefetch(problem.function == ELEMENT_LOOK_UP ? from_ids : from);
        tile::prefetch(to);
    }

    DEVICE bool is_valid(const elementwise_problem &problem) const {
        return problem.function == ELEMENT_COPY || is_valid_id(problem, id);
    }

    DEVICE void look_up(const elementwise_problem &problem) {
        id = problem.function == ELEMENT_LOOK_UP ? load_id(problem, from_ids) : 0;
    }

    DEVICE void load(const elementwise_problem &problem) {
        if (is_valid(problem))
            bits = tile::load<tile::Vector>(from + id * problem.ids.stride);
    }

    DEVICE void finish(const gate &gate, const elementwise_problem &problem) const {
        if (is_valid(problem))
            tile::store(to + id * problem.ids.out_stride, bits);
        else if (problem.ids.if_bad == BAD_ID_GIVES_ONES)
            tile::store(to, all_ones());
        else if (problem.ids.if_bad == BAD_ID_IS_REPORTED)
            report_bad_index(gate, bad_id(&problem.ids, row, id));
    }
};

// The pieces that a thread has on their way together. Past the end, it loads the tile's last again, and drops
// it.
template <class Piece> struct Flight {
    static constexpr int COUNT = 2;
    Piece pieces[COUNT] = {};

    DEVICE void aim(const elementwise_args &args, uint32_t index, uint32_t end) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            pieces[i].aim(AlignedPlace(args, tile::min(index + i * ELEMENTWISE_THREADS, end - 1)));
    }

    DEVICE void load(const elementwise_problem &problem) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            pieces[i].look_up(problem);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            pieces[i].load(problem);
        tile::issue_loads();
    }

    DEVICE void finish(const gate &gate, const elementwise_problem &problem, uint32_t index,
                       uint32_t end) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (index + i * ELEMENTWISE_THREADS < end)
                pieces[i].finish(gate, problem);
    }
};

template <class Piece> DEVICE void stream_pieces(const gate &gate, const elementwise_args &args) {
    SHARED StartWords words;
    for_each_early_tile(gate, args.workers, args.tiles, &words.spare, [&](int64_t tile_index) {
        const uint32_t length = args.steps * ELEMENTWISE_THREADS, first = uint32_t(tile_index) * length;
        const uint32_t end = tile::min(first + length, uint32_t(args.pieces));
        uint32_t index = first + tile::thread();
        Flight<Piece> flight;
        flight.aim(args, index, end);
        if (args.steps == 1)
            flight.pieces[0].prepare(args.problem);
        Start start;
        start.wait(gate);
        flight.load(args.problem);
        if (!start.may_go_on(gate, words))
            return;
        while (true) {
            flight.finish(gate, args.problem, index, end);
            index += flight.COUNT * ELEMENTWISE_THREADS;
            if (index >= end)
                return;
            flight.aim(args, index, end);
            flight.load(args.problem);
        }
    });
}
