// kv_append. A tile copies its own few slots, then reads all those of its run: to write nothing if any is
// bad, and to drop the tokens whose slot a later one takes. A call of one run therefore needs one launch.
#include "kernels/gpu/append/args.h"
#include "kernels/gpu/attention/views.h"
#include "kernels/gpu/portable/codecs.h"
#include "kernels/gpu/portable/gate.h"

using namespace tile;

struct Targets {
    int64_t slots[APPEND_TILE_TOKENS];
    int32_t pages[APPEND_TILE_TOKENS]; // -1 for a token that is not written
    int32_t offsets[APPEND_TILE_TOKENS];
    uint32_t refused, spare;
};

// With no branch on the dtype, so that several can be on their way. A torn value is bounded like any other.
DEVICE int64_t load_slot(const append_problem &problem, int token) {
    const bool is_wide = problem.slots.dtype == KILN_I64;
    const uint64_t address =
        problem.slots.address + token * problem.slots.strides[AXIS_TOKEN] * (is_wide ? 8 : 4);
    const int32_t low = load<int32_t>(address), high = load<int32_t>(address + (is_wide ? 4 : 0));
    return int64_t(uint64_t(is_wide ? high : low >> 31) << 32 | uint32_t(low));
}

DEVICE void copy_slot(const append_problem &problem, Targets &targets, int first, int token) {
    const int64_t slot = load_slot(problem, first + token);
    const bool is_valid = slot >= 0 && slot < problem.slot_count;
    int64_t page = is_valid ? slot : -1;
    store_shared<int32_t>(&targets.offsets[token], is_valid ? peel(page, problem.page_size) : 0);
    store_shared(&targets.slots[token], slot);
    store_shared(&targets.pages[token], int32_t(page));
}

// A thread's share of the slots of a run. Past the end it repeats the last.
struct RunSlots {
    static constexpr int COUNT = APPEND_RUN_TOKENS / APPEND_THREADS;
    int64_t slots[COUNT];
    const int start, last;

    DEVICE RunSlots(const append_args &args, int token)
        : start(token - token % APPEND_RUN_TOKENS + thread()), last(args.end_token - 1) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            slots[i] = load_slot(args.problem, token_of(i));
    }

    DEVICE int token_of(int i) const {
        return min(start + i * APPEND_THREADS, last);
    }

    DEVICE void check(const gate &gate, int64_t most, Targets &targets) const {
        int64_t slot = 0;
        int token = -1;
#pragma unroll
        for (int i = COUNT - 1; i >= 0; i--) {
            const bool is_bad = slots[i] < -1 || slots[i] > most;
            slot = is_bad ? slots[i] : slot;
            token = is_bad ? token_of(i) : token;
        }
        if (token < 0)
            return;
        report_bad_index(gate, {INDEX_SLOTS, 1, {token}, slot, -1, most});
        store_shared<uint32_t>(&targets.refused, 1);
    }

    DEVICE void drop_overwritten(Targets &targets, int first, int count) const {
#pragma unroll 1
        for (int own = 0; own < count; own++) {
            const int64_t slot = load_shared<int64_t>(&targets.slots[own]);
            bool is_taken = false;
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                is_taken |= slots[i] == slot && token_of(i) > first + own;
            if (is_taken)
                store_shared<int32_t>(&targets.pages[own], -1);
        }
    }
};

struct Scaling {
    float scale, zero;

    DEVICE Scaling(const attention_cache &cache, Row row, int column) {
        row.head /= cache.block_heads;
        column /= cache.block_columns;
        scale = number(cache.scale, row, column, 1);
        zero = number(cache.zero, row, column, -0.0F); // which keeps the sign of a zero
    }

    static DEVICE float number(const attention_view &view, Row row, int column, float absent) {
        return view.dtype ? load_number(view.dtype, view.address, offset_of(view, row, column)) : absent;
    }

    DEVICE float apply(float value) const {
        return value / scale + zero;
    }
};

DEVICE bool is_16_bit(kiln_dtype dtype) {
    return dtype == KILN_F16 || dtype == KILN_BF16;
}

DEVICE void encode_piece(const append_side &side, int64_t from, Row row, int column) {
    const attention_view &cache = side.cache.values;
    const Vector halves = load<Vector>(side.source.address + from * 2);
    const Scaling scaling(side.cache, row, column);
    float values[APPEND_PIECE];
#pragma unroll
    for (int i = 0; i < APPEND_PIECE; i++)
        values[i] = scaling.apply(widen_as(side.source.dtype, halves.words[i / 2] >> i % 2 * 16));
    store(cache.address + offset_of(cache, row, column),
          HalfVector{{encode_four(cache.dtype, values), encode_four(cache.dtype, values + 4)}});
}

DEVICE void move_element(const append_side &side, int64_t from, Row row, int column) {
    const attention_view &cache = side.cache.values;
    const float value = load_float(side.source, from);
    const int64_t to = offset_of(cache, row, column);
    if (cache.dtype == KILN_F32)
        store(cache.address + to * 4, value);
    else if (is_16_bit(cache.dtype))
        store(cache.address + to * 2, uint16_t(narrow_as(cache.dtype, value, 0)));
    else
        store(cache.address + to,
              uint8_t(encode(cache.dtype, Scaling(side.cache, row, column).apply(value))));
}

// The pieces, or else the elements, of one side of a tile.
struct Moves {
    struct Move {
        int64_t from;
        Row row; // with a negative page, it is not written
        int column;
    };

    const append_side &side;
    const Targets &targets;
    const int first;
    const uint32_t width, across, each, total;

    DEVICE Moves(const append_args &args, int which, const Targets &targets, int first, int count)
        : side(args.problem.sides[which]), targets(targets), first(first),
          width(args.in_pieces[which] ? APPEND_PIECE : 1), across(side.columns / width),
          each(across * args.problem.heads), total(each * count) {
    }

    DEVICE Move at(uint32_t index) const {
        const int token = int(index / each), head = int(index % each / across),
                  column = int(index % each % across * width);
        return {offset_of(side.source, {0, first + token, head}, column),
                {load_shared<int32_t>(&targets.pages[token]), load_shared<int32_t>(&targets.offsets[token]),
                 head},
                column};
    }

    DEVICE void copy_pieces() const {
        constexpr int IN_FLIGHT = 4;
        const attention_view &cache = side.cache.values;
#pragma unroll 1
        for (uint32_t index = thread(); index < total; index += IN_FLIGHT * APPEND_THREADS) {
            Vector pieces[IN_FLIGHT] = {};
            uint64_t addresses[IN_FLIGHT] = {};
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                if (index + i * APPEND_THREADS >= total)
                    continue;
                const Move move = at(index + i * APPEND_THREADS);
                pieces[i] = load<Vector>(side.source.address + move.from * 2);
                addresses[i] =
                    move.row.sequence < 0 ? 0 : cache.address + offset_of(cache, move.row, move.column) * 2;
            }
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                if (addresses[i])
                    store(addresses[i], pieces[i]);
        }
    }

    DEVICE void run() const {
        if (width > 1 && is_16_bit(side.cache.values.dtype))
            return copy_pieces();
#pragma unroll 1
        for (uint32_t index = thread(); index < total; index += APPEND_THREADS) {
            const Move move = at(index);
            if (move.row.sequence >= 0 && width > 1)
                encode_piece(side, move.from, move.row, move.column);
            else if (move.row.sequence >= 0)
                move_element(side, move.from, move.row, move.column);
        }
    }
};

DEVICE void append(const gate &gate, const append_args &args) {
    SHARED Targets targets;
    const int tiles = divide_up(args.end_token - args.first_token, args.tile_tokens);
    for_each_tile(gate, args.workers, tiles, &targets.spare, [&](int64_t index) {
        const int first = args.first_token + int(index) * args.tile_tokens;
        const int count = args.only_checks ? 0 : min(args.tile_tokens, args.end_token - first);
        const RunSlots run(args, first);
        if (thread() < count)
            copy_slot(args.problem, targets, first, thread());
        if (thread() == 0)
            store_shared<uint32_t>(&targets.refused, 0);
        barrier();
        run.check(gate, args.problem.slot_count - 1, targets);
        run.drop_overwritten(targets, first, count);
        barrier();
        if (load_shared<uint32_t>(&targets.refused))
            return;
#pragma unroll 1
        for (int side = 0; side < 2; side++)
            Moves(args, side, targets, first, count).run();
    });
}

KERNEL(kv_append, APPEND_THREADS, 4, append_args, append)
