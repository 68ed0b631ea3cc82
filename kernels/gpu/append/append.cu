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

DEVICE int64_t load_slot(const append_problem &problem, int token) {
    return load_index(problem.slots, token * problem.slots.strides[AXIS_TOKEN]);
}

DEVICE void copy_slot(const append_problem &problem, Targets &targets, int first, int token) {
    int64_t slot = load_slot(problem, first + token), page = -1;
    if (slot >= 0 && slot < problem.slot_count) {
        page = slot;
        store_shared(&targets.offsets[token], peel(page, problem.page_size));
    }
    store_shared(&targets.slots[token], slot);
    store_shared(&targets.pages[token], int32_t(page));
}

DEVICE void scan_run(const gate &gate, const append_args &args, Targets &targets, int first, int count) {
    const int start = first - first % APPEND_RUN_TOKENS, end = min(start + APPEND_RUN_TOKENS, args.end_token);
    const int64_t most = args.problem.slot_count - 1;
#pragma unroll 1
    for (int token = start + thread(); token < end; token += APPEND_THREADS) {
        const int64_t slot = load_slot(args.problem, token);
        if (slot < -1 || slot > most) {
            report_bad_index(gate, {INDEX_SLOTS, 1, {token}, slot, -1, most});
            store_shared<uint32_t>(&targets.refused, 1);
        }
#pragma unroll 1
        for (int earlier = 0; earlier < min(count, token - first); earlier++)
            if (load_shared<int64_t>(&targets.slots[earlier]) == slot)
                store_shared<int32_t>(&targets.pages[earlier], -1);
    }
}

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

DEVICE void move_piece(const append_side &side, int64_t from, Row row, int column) {
    const attention_view &cache = side.cache.values;
    const Vector halves = load<Vector>(side.source.address + from * 2);
    if (is_16_bit(cache.dtype))
        return store(cache.address + offset_of(cache, row, column) * 2, halves);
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

DEVICE void move_side(const append_args &args, int which, const Targets &targets, int first, int count) {
    const append_side &side = args.problem.sides[which];
    const uint32_t width = args.in_pieces[which] ? APPEND_PIECE : 1, across = side.columns / width;
    const uint32_t each = across * args.problem.heads;
#pragma unroll 1
    for (uint32_t i = thread(); i < count * each; i += APPEND_THREADS) {
        const int token = int(i / each), head = int(i % each / across),
                  column = int(i % each % across * width);
        const int page = load_shared<int32_t>(&targets.pages[token]);
        if (page < 0)
            continue;
        const Row row = {page, load_shared<int32_t>(&targets.offsets[token]), head};
        const int64_t from = offset_of(side.source, {0, first + token, head}, column);
        if (args.in_pieces[which])
            move_piece(side, from, row, column);
        else
            move_element(side, from, row, column);
    }
}

DEVICE void append(const gate &gate, const append_args &args) {
    SHARED Targets targets;
    const int tiles = divide_up(args.end_token - args.first_token, args.tile_tokens);
    for_each_tile(gate, args.workers, tiles, &targets.spare, [&](int64_t index) {
        const int first = args.first_token + int(index) * args.tile_tokens;
        const int count = args.only_checks ? 0 : min(args.tile_tokens, args.end_token - first);
        if (thread() < count)
            copy_slot(args.problem, targets, first, thread());
        if (thread() == 0)
            store_shared<uint32_t>(&targets.refused, 0);
        barrier();
        scan_run(gate, args, targets, first, count);
        barrier();
        if (load_shared<uint32_t>(&targets.refused))
            return;
#pragma unroll 1
        for (int side = 0; side < 2; side++)
            move_side(args, side, targets, first, count);
    });
}

KERNEL(kv_append, APPEND_THREADS, 4, append_args, append)
