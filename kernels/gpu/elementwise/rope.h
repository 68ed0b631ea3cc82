// rope. Each thread of a team works out one pair's sine and cosine for all the tile's heads, while the first
// of those are on their way. With aligned rows a thread then turns ROPE_PIECE pairs of every ROPE_PIECE-th
// head.
#pragma once

#include "kernels/gpu/elementwise/args.h"
#include "kernels/gpu/elementwise/start.h"
#include "kernels/gpu/portable/codecs.h"
#include "kernels/gpu/portable/matrix.h"

DEVICE void turn_pair(float &first, float &second, float cosine, float sine) {
    const float turned = __builtin_fmaf(first, cosine, -(second * sine));
    second = __builtin_fmaf(second, cosine, first * sine);
    first = turned;
}

// Two vectors of one 16-bit dtype.
template <kiln_dtype D> struct AlignedPairs {
    static constexpr int COUNT = ROPE_PIECE;
    tile::Vector vectors[2];

    DEVICE void load(const walk_view &, uint64_t address, int64_t gap) {
        vectors[0] = tile::load<tile::Vector>(address);
        vectors[1] = tile::load<tile::Vector>(address + gap);
    }

    // In word `i` of each vector, or when interleaved in words 2i and 2i + 1 of the two together.
    DEVICE void turn_two(int i, bool interleaved, const float *cosines, const float *sines,
                         uint32_t *turned) const {
        const uint32_t *both = vectors[i / 2].words + i % 2 * 2;
        const uint32_t firsts =
            interleaved ? tile::pick_bytes(both[0], both[1], 0x5410) : vectors[0].words[i];
        const uint32_t seconds =
            interleaved ? tile::pick_bytes(both[0], both[1], 0x7632) : vectors[1].words[i];
        float x[2], y[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            x[half] = tile::widen<D>(uint16_t(firsts >> 16 * half));
            y[half] = tile::widen<D>(uint16_t(seconds >> 16 * half));
            turn_pair(x[half], y[half], cosines[2 * i + half], sines[2 * i + half]);
        }
        turned[0] = tile::narrow<D>(x[0], interleaved ? y[0] : x[1]);
        turned[1] = tile::narrow<D>(interleaved ? x[1] : y[0], y[1]);
    }

    DEVICE void finish(const rope_problem &problem, const float *cosines, const float *sines,
                       uint64_t address, int64_t gap) const {
        uint32_t turned[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT / 2; i++)
            turn_two(i, problem.interleaved, cosines, sines, turned + 2 * i);
#pragma unroll
        for (int side = 0; side < 2; side++) {
            tile::Vector result;
#pragma unroll
            for (int i = 0; i < COUNT / 2; i++)
                result.words[i] = problem.interleaved ? turned[4 * side + i] : turned[2 * i + side];
            tile::store(address + side * gap, result);
        }
    }
};

struct StridedPair {
    static constexpr int COUNT = 1;
    uint32_t bits[2];

    DEVICE void load(const walk_view &x, uint64_t address, int64_t gap) {
#pragma unroll
        for (int side = 0; side < 2; side++)
            bits[side] = x.size == 4 ? tile::load<uint32_t>(address + side * gap)
                                     : tile::load<uint16_t>(address + side * gap);
    }

    DEVICE void finish(const rope_problem &problem, const float *cosines, const float *sines,
                       uint64_t address, int64_t gap) const {
        const kiln_dtype from = problem.walk.views[WALK_A].dtype, to = problem.walk.views[WALK_OUT].dtype;
        float first = float_from_bits(from, bits[0]), second = float_from_bits(from, bits[1]);
        turn_pair(first, second, *cosines, *sines);
        if (to == KILN_F32) {
            tile::store(address, first);
            tile::store(address + gap, second);
        } else {
            const uint32_t halves = narrow_as(to, first, second);
            tile::store(address, uint16_t(halves));
            tile::store(address + gap, uint16_t(halves >> 16));
        }
    }
};

// A thread's part of a tile, when it turns WIDTH pairs at once.
template <int WIDTH> struct RopeShare {
    uint64_t from, to, position; // the first two are of its first head
    int64_t from_gap, to_gap;
    int own_pair; // whose angle it works out
    int entry;    // of its first pair, in the block's table
    int heads;    // how many are left for it, counting those that it steps over

    DEVICE RopeShare(const rope_args &args, int64_t index) {
        const rope_problem &problem = args.problem;
        const walk &walk = problem.walk;
        const int team = tile::thread() / args.team, member = tile::thread() - team * args.team;
        const int first_head = peel(index, args.head_groups) * args.tile_heads;
        const int first_pair = peel(index, args.pair_groups) * args.team;
        const int lane = member / (args.team / WIDTH), offset = member * WIDTH - lane * args.team;
        int64_t token = index * args.teams + team;
        const bool is_idle =
            team >= args.teams || token >= problem.tokens || first_pair + offset >= problem.pairs;
        own_pair = tile::min(first_pair + member, problem.pairs - 1);
        entry = is_idle ? 0 : team * args.team + offset;
        heads = is_idle ? 0 : tile::min(args.tile_heads, walk.shape[1] - first_head) - lane;
        const int column = (first_pair + offset) * (problem.interleaved ? 2 : 1);
        const walk_view &x = walk.views[WALK_A], &out = walk.views[WALK_OUT];
        from = x.address + column * x.strides[0] + (first_head + lane) * x.strides[1];
        to = out.address + column * out.strides[0] + (first_head + lane) * out.strides[1];
        from_gap = (problem.interleaved ? WIDTH : problem.pairs) * x.strides[0];
        to_gap = (problem.interleaved ? WIDTH : problem.pairs) * out.strides[0];
        move_to_token(walk, tile::min(token, problem.tokens - 1));
    }

    DEVICE void move_to_token(const walk &walk, int64_t token) {
        position = walk.views[WALK_B].address;
#pragma unroll 1
        for (int axis = ROPE_TOKEN_AXIS; axis < walk.rank; axis++) {
            const int place = axis + 1 == walk.rank ? int(token) : peel(token, walk.shape[axis]);
            from += place * walk.views[WALK_A].strides[axis];
            position += place * walk.views[WALK_B].strides[axis];
            to += place * walk.views[WALK_OUT].strides[axis];
        }
    }
};

struct RopeTable {
    alignas(16) float cosines[ROPE_THREADS], sines[ROPE_THREADS];
    StartWords words;
};

template <int COUNT> DEVICE void read_entries(const float *table, float *values) {
    if constexpr (COUNT == 1) {
        *values = tile::load_shared<float>(table);
    } else {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            values[i] = tile::load_shared<tile::Quad>(table + i / 4 * 4).values[i % 4];
    }
}

template <class Pairs>
DEVICE void turn_tile(const gate &gate, const rope_args &args, int64_t index, RopeTable &table) {
    constexpr int WIDTH = Pairs::COUNT, IN_FLIGHT = 4;
    const rope_problem &problem = args.problem;
    const walk_view &x = problem.walk.views[WALK_A], &out = problem.walk.views[WALK_OUT];
    const int position_size = problem.walk.views[WALK_B].size;
    RopeShare<WIDTH> share(args, index);
    Pairs pairs[IN_FLIGHT] = {};
    const auto load_heads = [&] {
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (i * WIDTH < share.heads)
                pairs[i].load(x, share.from + i * WIDTH * x.strides[1], share.from_gap);
    };
    float frequency = problem.frequencies ? 0 : rope_frequency(problem.ratio, share.own_pair);
    const uint64_t own_frequency = problem.frequencies + share.own_pair * problem.frequency_stride;
    if (problem.frequencies)
        tile::prefetch(own_frequency);
    if (args.tile_heads == WIDTH && share.heads > 0)
        get_ready(share.from + share.from_gap, share.position, share.to + share.to_gap);
    Start start;
    start.wait(gate);
    Index position;
    position.load(share.position, position_size);
    if (problem.frequencies)
        frequency = tile::load<float>(own_frequency);
    load_heads();
    const turn turned = turn_by(float(position.value(position_size)) * frequency);
    tile::store_shared(&table.cosines[tile::thread()], problem.scale * turned.cosine);
    tile::store_shared(&table.sines[tile::thread()], problem.scale * turned.sine);
    if (!start.may_go_on(gate, table.words))
        return;
    float cosines[WIDTH], sines[WIDTH];
    read_entries<WIDTH>(table.cosines + share.entry, cosines);
    read_entries<WIDTH>(table.sines + share.entry, sines);
#pragma unroll 1
    while (share.heads > 0) {
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (i * WIDTH < share.heads)
                pairs[i].finish(problem, cosines, sines, share.to + i * WIDTH * out.strides[1], share.to_gap);
        share.heads -= IN_FLIGHT * WIDTH;
        share.from += IN_FLIGHT * WIDTH * x.strides[1];
        share.to += IN_FLIGHT * WIDTH * out.strides[1];
        load_heads();
    }
}

template <class Pairs> DEVICE void turn_heads(const gate &gate, const rope_args &args) {
    SHARED RopeTable table;
    for_each_early_tile(gate, args.workers, args.tiles, &table.words.spare,
                        [&](int64_t index) { turn_tile<Pairs>(gate, tile::read_again(args), index, table); });
}
