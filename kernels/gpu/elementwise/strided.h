// Any function on any views. A thread takes STRIDED_PIECE columns at a time, with one access where it can.
#pragma once

#include "kernels/core/sine.h"
#include "kernels/gpu/elementwise/common.h"
#include "kernels/gpu/portable/elementary.h"
#include "kernels/gpu/portable/matrix.h"

#define EACH_COLUMN _Pragma("unroll") for (int i = 0; i < STRIDED_PIECE; i++)

struct StridedPlace {
    uint64_t addresses[WALK_VIEWS];
    int64_t row;
    int count;
    uint32_t packed;

    DEVICE StridedPlace(const elementwise_args &args, int64_t piece) {
        const walk &walk = args.problem.walk;
        const int column = peel(piece, int32_t(args.across)) * STRIDED_PIECE;
        row = piece;
        count = tile::min<int>(walk.shape[0] - column, STRIDED_PIECE);
        packed = count == STRIDED_PIECE ? args.packed : 0;
#pragma unroll
        for (int view = 0; view < WALK_VIEWS; view++)
            addresses[view] = walk.views[view].address + column * walk.views[view].strides[0];
#pragma unroll 1
        for (int axis = 1; axis < walk.rank; axis++) {
            const int position = axis + 1 == walk.rank ? int(piece) : peel(piece, walk.shape[axis]);
#pragma unroll
            for (int view = 0; view < WALK_VIEWS; view++)
                addresses[view] += position * walk.views[view].strides[axis];
        }
    }

    // Past the end of the row, the last column stands in.
    DEVICE uint64_t column(const walk &walk, int view, int index) const {
        return addresses[view] + tile::min(index, count - 1) * walk.views[view].strides[0];
    }
};

// An input as it arrives. Nothing waits for it until its values are asked for.
template <bool HAS_I64> struct Arrival {
    tile::Vector low = {}, high = {};

    DEVICE void load(const walk &walk, const StridedPlace &place, int view) {
        const int size = walk.views[view].size;
        if (!HAS_I64 && place.packed >> view & 1) {
            if (size == 4) {
                low = tile::load<tile::Vector>(place.addresses[view]);
            } else {
                const auto halves = tile::load<tile::HalfVector>(place.addresses[view]);
                low.words[0] = halves.words[0];
                low.words[1] = halves.words[1];
            }
        } else if (size >= 4) {
            EACH_COLUMN {
                low.words[i] = tile::load<uint32_t>(place.column(walk, view, i));
                if (HAS_I64)
                    high.words[i] = tile::load<uint32_t>(place.column(walk, view, i) + size - 4);
            }
        } else if (size == 2) {
            EACH_COLUMN low.words[i] = tile::load<uint16_t>(place.column(walk, view, i));
        } else if (size == 1) {
            EACH_COLUMN low.words[i] = tile::load<uint8_t>(place.column(walk, view, i));
        }
    }

    // A u8 becomes some float that is zero only if it is.
    DEVICE void widen(const elementwise_problem &problem, const StridedPlace &place, int view,
                      float *values) const {
        const kiln_dtype dtype = problem.walk.views[view].dtype;
        const bool in_pairs = place.packed >> view & 1 && dtype != KILN_F32;
        EACH_COLUMN {
            const uint32_t bits = in_pairs ? low.words[i / 2] >> i % 2 * 16 : low.words[i];
            values[i] = dtype ? float_from_bits(dtype, bits) : problem.reals[view];
        }
    }

    DEVICE int64_t integer(const elementwise_problem &problem, int view, int i) const {
        const kiln_dtype dtype = problem.walk.views[view].dtype;
        if (dtype == KILN_I64)
            return int64_t(uint64_t{high.words[i]} << 32 | low.words[i]);
        return !dtype             ? problem.integers[view]
               : dtype == KILN_I8 ? int8_t(low.words[i])
                                  : int32_t(low.words[i]);
    }
};

DEVICE float other_function(const elementwise_problem &problem, float a, float b, float c) {
    const int function = problem.function;
    switch (function) {
    case ELEMENT_MAXIMUM:
        return greater(a, b);
    case ELEMENT_MINIMUM:
        return lesser(a, b);
    case ELEMENT_WHERE:
        return tile::as<uint32_t>(c) ? a : b;
    case ELEMENT_CLAMP:
        return lesser(greater(a, b), c);
    case ELEMENT_CLAMPED_GATE:
        a = lesser(a, c);
        return a * sigmoid(problem.reals[WALK_A] * a) * (lesser(greater(b, -c), c) + 1);
    case ELEMENT_POW:
        return power(a, b);
    case ELEMENT_CUBE:
        return a * a * a;
    case ELEMENT_SIGMOID:
        return sigmoid(a);
    case ELEMENT_TANH:
        return hyperbolic_tangent(a);
    case ELEMENT_EXP:
        return exponential(a);
    case ELEMENT_LOG:
        return logarithm(a);
    case ELEMENT_NEG:
        return -a;
    case ELEMENT_ABS:
        return __builtin_fabsf(a);
    case ELEMENT_SIN:
    case ELEMENT_COS: {
        const turn turned = turn_by(a);
        return function == ELEMENT_SIN ? turned.sine : turned.cosine;
    }
    default:
        if (function == ELEMENT_SQRT || function == ELEMENT_RSQRT)
            a = __builtin_sqrtf(a);
        return function == ELEMENT_SQRT
                   ? a
                   : (function == ELEMENT_DIV ? a : 1) / (function == ELEMENT_DIV ? b : a);
    }
}

// Values take turns at the front, so that a loop which is not unrolled needs no indexed registers.
template <class T> DEVICE void shift_in(T *values, T last) {
    EACH_COLUMN values[i] = i + 1 < STRIDED_PIECE ? values[(i + 1) % STRIDED_PIECE] : last;
}

DEVICE void finish(const elementwise_problem &problem, const StridedPlace &place,
                   const Arrival<false> *inputs) {
    float a[STRIDED_PIECE], b[STRIDED_PIECE], c[STRIDED_PIECE];
    inputs[WALK_A].widen(problem, place, WALK_A, a);
    inputs[WALK_B].widen(problem, place, WALK_B, b);
    if (!apply_common<STRIDED_PIECE>(problem, a, b)) {
        inputs[WALK_C].widen(problem, place, WALK_C, c);
#pragma unroll 1
        for (int turn = 0; turn < STRIDED_PIECE; turn++) {
            shift_in(a, other_function(problem, a[0], b[0], c[0]));
            shift_in(b, 0.0F);
            shift_in(c, 0.0F);
        }
    }
    const kiln_dtype dtype = problem.walk.views[WALK_OUT].dtype;
    const tile::HalfVector halves = {{narrow_as(dtype, a[0], a[1]), narrow_as(dtype, a[2], a[3])}};
    if (place.packed >> WALK_OUT & 1) {
        if (dtype == KILN_F32)
            tile::store(place.addresses[WALK_OUT], tile::Quad{{a[0], a[1], a[2], a[3]}});
        else
            tile::store(place.addresses[WALK_OUT], halves);
        return;
    }
    EACH_COLUMN {
        const uint64_t address = place.column(problem.walk, WALK_OUT, i);
        if (i < place.count && dtype == KILN_F32)
            tile::store(address, a[i]);
        else if (i < place.count)
            tile::store(address, uint16_t(halves.words[i / 2] >> i % 2 * 16));
    }
}

DEVICE int64_t integer_function(const elementwise_problem &problem, int64_t a, int64_t b, int64_t c) {
    const walk_view &out = problem.walk.views[WALK_OUT];
    if (problem.function == ELEMENT_TO_INTEGER)
        return truncated(float_from_bits(problem.walk.views[WALK_A].dtype, uint32_t(a)), &out);
    if (problem.function != ELEMENT_TO_FLOAT)
        return integer_result(problem.function, a, b, c);
    return out.dtype == KILN_F32 ? tile::as<uint32_t>(float(a)) : narrow_as(out.dtype, float(a), 0);
}

DEVICE void finish(const elementwise_problem &problem, const StridedPlace &place,
                   const Arrival<true> *inputs) {
    int64_t a[STRIDED_PIECE], b[STRIDED_PIECE], c[STRIDED_PIECE];
    EACH_COLUMN {
        a[i] = inputs[WALK_A].integer(problem, WALK_A, i);
        b[i] = inputs[WALK_B].integer(problem, WALK_B, i);
        c[i] = inputs[WALK_C].integer(problem, WALK_C, i);
    }
    const int size = problem.walk.views[WALK_OUT].size;
#pragma unroll 1
    for (int i = 0; i < place.count; i++) {
        const int64_t result = integer_function(problem, a[0], b[0], c[0]);
        const uint64_t address = place.column(problem.walk, WALK_OUT, i);
        if (size == 8)
            tile::store(address, result);
        else if (size == 4)
            tile::store(address, uint32_t(result));
        else if (size == 2)
            tile::store(address, uint16_t(result));
        else
            tile::store(address, uint8_t(result));
        shift_in<int64_t>(a, 0);
        shift_in<int64_t>(b, 0);
        shift_in<int64_t>(c, 0);
    }
}

template <bool ON_INTEGERS> DEVICE void walk_pieces(const gate &gate, const elementwise_args &all) {
    SHARED StartWords words;
    for_each_early_tile(gate, all.workers, all.tiles, &words.spare, [&](int64_t tile_index) {
        Start start;
#pragma unroll 1
        for (uint32_t step = 0; step < all.steps; step++) {
            const elementwise_args &args = tile::read_again(all);
            const elementwise_problem &problem = args.problem;
            const int64_t index = (tile_index * args.steps + step) * ELEMENTWISE_THREADS + tile::thread();
            StridedPlace place(args, tile::min(index, args.pieces - 1));
            if (step == 0)
                start.wait(gate);
            const bool looks_up = problem.function == ELEMENT_LOOK_UP;
            const int64_t id = looks_up ? load_id(problem, place.addresses[WALK_C]) : 0;
            const bool is_valid = !looks_up || is_valid_id(problem, id);
            Arrival<ON_INTEGERS> inputs[WALK_OUT];
            if (is_valid) {
                place.addresses[WALK_A] += id * problem.ids.stride;
                place.addresses[WALK_OUT] += id * problem.ids.out_stride;
                inputs[WALK_A].load(problem.walk, place, WALK_A);
            } else {
                inputs[WALK_A].low = inputs[WALK_A].high = all_ones();
            }
            if (!looks_up) {
                inputs[WALK_B].load(problem.walk, place, WALK_B);
                inputs[WALK_C].load(problem.walk, place, WALK_C);
            }
            if ((step == 0 && !start.may_go_on(gate, words)) || index >= args.pieces)
                return;
            if (is_valid || problem.ids.if_bad == BAD_ID_GIVES_ONES)
                finish(problem, place, inputs);
            else if (problem.ids.if_bad == BAD_ID_IS_REPORTED)
                report_bad_index(gate, bad_id(&problem.ids, place.row, id));
        }
    });
}
