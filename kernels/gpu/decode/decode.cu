// decode_step. A short sequence is all latency, so a block has its first keys on their way before it waits
// for the launch that makes the queries, and no other block has to fold its result.
#include "kernels/gpu/decode/wave.h"
#include "kernels/gpu/portable/matrix.h"

constexpr int WAVES = DECODE_THREADS / tile::WAVE, ROUND_KEYS = WAVES * DECODE_KEY_GRAIN;

// The waves' results for this many heads at a time.
template <int SIZE> struct Board {
    static constexpr int HEADS = 4;
    TokenLines<SIZE> token;
    alignas(16) float sums[WAVES][HEADS][SIZE + 4];
    float tops[WAVES][HEADS], totals[WAVES][HEADS];
    int32_t splits[DECODE_MAX_ROWS];
    uint32_t spare;
};

// Two columns of attention, over the keys of the softmaxes that it has been given.
struct Folded {
    float top, total = 0, low = 0, high = 0;

    DEVICE void add(float its_top, float its_total, tile::HalfVector pair) {
        const float weight = tile::exp2(its_top - top);
        total = __builtin_fmaf(weight, its_total, total);
        low = __builtin_fmaf(weight, tile::as<float>(pair.words[0]), low);
        high = __builtin_fmaf(weight, tile::as<float>(pair.words[1]), high);
    }

    DEVICE void divide() {
        low *= tile::reciprocal(total);
        high *= tile::reciprocal(total);
    }

    DEVICE void store(const decode_problem &problem, int row, int head, int column) const {
        tile::store(head_address(problem.out, row, head) + column * ELEMENT_BYTES,
                    narrow_as(problem.out.dtype, low, high));
    }
};

DEVICE int64_t first_partial(const decode_args &args, int row, int head) {
    return int64_t{row * args.problem.heads + head} * args.most_splits;
}

template <int SIZE, kiln_dtype D>
DEVICE void post(const WaveSoftmax<SIZE, D> &wave, int first_head, Board<SIZE> &board) {
    using Wave = WaveSoftmax<SIZE, D>;
    const uint32_t head = tile::own_line(0) - first_head;
    const float total = tile::line_sum(wave.total);
    if (head >= board.HEADS)
        return;
#pragma unroll
    for (int panel = 0; panel < Wave::PANELS; panel++) {
        const tile::Sums *sums = wave.sums[panel];
#pragma unroll
        for (int i = 0; i < tile::SUMS; i++)
            if (tile::line_of(i) == 0)
                tile::store_shared(
                    &board.sums[tile::wave()][head][panel * Wave::PANEL + tile::place_of(i) * Wave::SLABS],
                    tile::Quad{sums[0].values[i], sums[1].values[i], sums[2].values[i], sums[3].values[i]});
    }
    if (tile::place_of(0) == 0) {
        tile::store_shared(&board.tops[tile::wave()][head], wave.top);
        tile::store_shared(&board.totals[tile::wave()][head], total);
    }
}

template <int SIZE>
DEVICE void fold_waves(const decode_args &args, const Item &item, int first_head, const Board<SIZE> &board) {
    const int line = tile::thread() / (SIZE / 2), column = tile::thread() % (SIZE / 2) * 2;
    const int head = item.kv_head * args.group + first_head + line;
    if (line >= board.HEADS || first_head + line >= args.group || column >= args.problem.size)
        return;
    Folded folded = {tile::load_shared<float>(&board.tops[0][line])};
#pragma unroll
    for (int wave = 1; wave < WAVES; wave++)
        folded.top = __builtin_fmaxf(folded.top, tile::load_shared<float>(&board.tops[wave][line]));
#pragma unroll
    for (int wave = 0; wave < WAVES; wave++)
        folded.add(tile::load_shared<float>(&board.tops[wave][line]),
                   tile::load_shared<float>(&board.totals[wave][line]),
                   tile::load_shared<tile::HalfVector>(&board.sums[wave][line][column]));
    folded.divide();
    if (item.parts == 1) {
        folded.store(args.problem, item.row, head, column);
        return;
    }
    const int64_t partial = first_partial(args, item.row, head) + item.part;
    tile::store(args.partial_values + (partial * args.problem.size + column) * sizeof(float),
                tile::HalfVector{{tile::as<uint32_t>(folded.low), tile::as<uint32_t>(folded.high)}});
    if (column == 0)
        tile::store(args.partial_logs + partial * sizeof(float), folded.top + tile::log2(folded.total));
}

template <int SIZE, kiln_dtype D>
DEVICE void attend(const gate &gate, const decode_args &args, const Item &item, Board<SIZE> &board) {
    Token<SIZE, D> token(args, item);
    auto bring_token = [&] {
        token.find_angle();
        token.find_places();
        tile::wait_for_inputs();
        if (!token.bring(gate, board.token) || !item.end)
            return false;
        tile::barrier();
        return true;
    };
    WaveSoftmax<SIZE, D> wave(args, item);
    KeyTile next(args, item, item.start + tile::uniform(tile::wave()) * DECODE_KEY_GRAIN);
    auto take_next = [&] {
        const KeyTile at = next;
        next = KeyTile(args, item, at.first + ROUND_KEYS);
        return at;
    };
    auto prefetch_next = [&] {
        next.prefetch<SIZE>(args.problem, args.problem.k_cache, item.keys);
        next.prefetch<SIZE>(args.problem, args.problem.v_cache, item.values);
        return true;
    };
    if (!(tile::OVERLAPS_KERNELS
              ? wave.template add_tile<true>(take_next(), board.token,
                                             [&] { return prefetch_next() && bring_token(); })
              : bring_token()))
        return;
#pragma unroll 1
    while (next.first < item.end)
        wave.template add_tile<false>(take_next(), board.token, prefetch_next);
#pragma unroll 1
    for (int first_head = 0;; tile::barrier()) {
        post(wave, first_head, board);
        tile::barrier();
        fold_waves(tile::afresh(args), item, first_head, board);
        if ((first_head += board.HEADS) >= args.group)
            break;
    }
    token.append(board.token);
}

// With splits, the items are counted from the lengths, so that no block is spent on a split that is not
// there.
template <int SIZE, kiln_dtype D> DEVICE void decode(const gate &gate, const decode_args &args) {
    SHARED Board<SIZE> board;
    const decode_problem &problem = args.problem;
    tile::start_next_kernel();
    int parts = problem.rows;
    if (args.most_splits > 1) {
        if (tile::thread() < problem.rows)
            tile::store_shared(&board.splits[tile::thread()], split_of_row(problem, tile::thread()).count);
        tile::barrier();
        parts = 0;
#pragma unroll 4
        for (int row = 0; row < problem.rows; row++)
            parts += tile::load_shared<int32_t>(&board.splits[row]);
    }
    for_each_early_tile(gate, args.workers, parts * problem.kv_heads, &board.spare, [&](int64_t index) {
        const int kv_head = peel(index, problem.kv_heads);
        int row = int(index), part = 0;
        if (args.most_splits > 1)
            for (part = row, row = 0; part >= tile::load_shared<int32_t>(&board.splits[row]); row++)
                part -= tile::load_shared<int32_t>(&board.splits[row]);
        const decode_args &fresh = tile::afresh(args);
        attend<SIZE, D>(gate, fresh, Item(gate, fresh, tile::uniform(row), kv_head, tile::uniform(part)),
                        board);
    });
}

DEVICE void fold_splits(const gate &gate, const decode_args &args, int index) {
    const decode_problem &problem = args.problem;
    const int line = index * DECODE_FOLD_HEADS + tile::thread() / (DECODE_MAX_SIZE / 2);
    const int row = tile::min(line / problem.heads, problem.rows - 1), head = line % problem.heads;
    const int column = tile::thread() % (DECODE_MAX_SIZE / 2) * 2, parts = split_of_row(problem, row).count;
    tile::wait_for_inputs();
    if (parts <= 1 || line >= problem.rows * problem.heads || column >= problem.size)
        return;
    float logs[DECODE_MAX_SPLITS];
    tile::HalfVector pairs[DECODE_MAX_SPLITS];
    const bool is_stopped = is_behind_a_stop(gate, [&] {
#pragma unroll
        for (int part = 0; part < DECODE_MAX_SPLITS; part++) {
            const int64_t partial = first_partial(args, row, head) + tile::min(part, parts - 1);
            logs[part] = tile::load<float>(args.partial_logs + partial * sizeof(float));
            pairs[part] = tile::load<tile::HalfVector>(args.partial_values +
                                                       (partial * problem.size + column) * sizeof(float));
        }
    });
    Folded folded = {logs[0]};
#pragma unroll
    for (float log : logs)
        folded.top = __builtin_fmaxf(folded.top, log);
#pragma unroll
    for (int part = 0; part < DECODE_MAX_SPLITS; part++)
        if (part < parts)
            folded.add(logs[part], 1, pairs[part]);
    folded.divide();
    if (!is_stopped)
        folded.store(problem, row, head, column);
}

DEVICE void fold(const gate &gate, const decode_args &args) {
    SHARED uint32_t spare;
    tile::start_next_kernel();
    for_each_early_tile(gate, args.workers,
                        tile::divide_up<int>(args.problem.rows * args.problem.heads, DECODE_FOLD_HEADS),
                        &spare, [&](int64_t index) { fold_splits(gate, args, int(index)); });
}

KERNEL(decode_64_f16, DECODE_THREADS, 2, decode_args, decode<64, KILN_F16>)
KERNEL(decode_64_bf16, DECODE_THREADS, 2, decode_args, decode<64, KILN_BF16>)
KERNEL(decode_128_f16, DECODE_THREADS, 1, decode_args, decode<128, KILN_F16>)
KERNEL(decode_128_bf16, DECODE_THREADS, 1, decode_args, decode<128, KILN_BF16>)
KERNEL(decode_fold, DECODE_THREADS, 2, decode_args, fold)
