// Flash attention on matrix cores, for every attention_problem. A block takes an item's keys step by step. A
// step has two stages, its keys and then its values, and each stage's tile loads during the stage before.
#include "kernels/gpu/portable/attention_cache.h"
#include "kernels/gpu/portable/attention_rows.h"
#include "kernels/gpu/portable/attention_scores.h"
#include "kernels/gpu/portable/gate.h"

using namespace tile;

// Where there is room, keys and values get a tile each, which halves the barriers.
template <class Shape> struct FlashMemory {
    static constexpr int TILE = sizeof(CacheTile<Shape>);
    static constexpr int ROOM = BLOCK_SHARED - int(sizeof(Item) + sizeof(KeyRing) + sizeof(CacheSources) +
                                                   sizeof(ScoreExchange<Shape, 1>));
    static constexpr int TILES = 2 * TILE <= ROOM && !Shape::IS_WIDEST ? 2 : 1;

    CacheTile<Shape> tiles[TILES];
    KeyRing ring;
    CacheSources sources;
    ScoreExchange<Shape, TILE <= ROOM ? 1 : 2> exchange;

    DEVICE uint16_t *tile_of(int is_values) {
        return tiles[TILES > 1 ? is_values : 0].elements;
    }
};

template <class Shape> union FlashShared {
    FlashMemory<Shape> steps;
    ResultBands<Shape> bands;
};

// One item, by one block. A unit has too few waves to hide a chain of decisions, so the main loop makes few,
// and on values that are already in registers.
template <class Shape> class Flash {
  public:
    DEVICE Flash(const flash_args &args, const Item &item, FlashShared<Shape> &shared)
        : args(args), problem(args.common.problem), item(item), shared(shared), finder(problem, item),
          mover(args, item), queries(args, item),
          scorer(problem, item, scale_of_head(args.readings[0], item.kv_head)),
          rows(problem.q.dtype, scorer.unit) {
    }

    // With one loop for both stages, the moving code is there only once. Its first turn, for the values of a
    // step before the first, only starts loads.
    DEVICE void run() {
        start();
        const int count = finder.count();
        const bool has_one_stage = Shape::IS_WIDEST && uniform(args.values_are_keys);
        int first = -Shape::KEYS, is_values = true;
#pragma unroll 1
        while (first < count) {
            const int ends_step = is_values | has_one_stage;
            move(first, is_values, ends_step);
            if (!is_values)
                score(first);
            if (ends_step && first >= 0)
                add_values();
            first += ends_step * Shape::KEYS;
            is_values = !ends_step;
        }
        const flash_args &again = afresh(args);
        rows.finish(again.common, item, shared.bands, scale_of_head(again.readings[1], item.kv_head));
    }

  private:
    using Memory = FlashMemory<Shape>;

    static DEVICE int first_key() {
        return Shape::key_group() * Shape::WAVE_KEYS;
    }

    static DEVICE int in_ring(int first) {
        return first & (KeyRing::SIZE - 1);
    }

    DEVICE void start() {
        if (thread() == 0)
            shared.steps.sources.describe(args, item);
        queries.settle();
        finder.publish(0, shared.steps.ring);
        finder.look_up(KeyRing::ROUND);
        if (Memory::TILES > 1)
            barrier();
    }

    // Puts the tile of the step that begins `first` keys into the item in shared memory, and starts the loads
    // of the next stage's. A step past the last has no keys. Just after `stash` no load is on its way, so
    // that is where waiting for a page costs nothing.
    DEVICE void move(int first, int is_values, int ends_step) {
        Memory &memory = shared.steps;
        const bool starts_round = ((first & (KeyRing::ROUND - 1)) | is_values) == 0,
                   completes = is_incomplete;
        if (Memory::TILES == 1)
            barrier();
        mover.stash(memory.tile_of(is_values));
        finder.settle();
        if (starts_round)
            finder.publish(first + KeyRing::ROUND, memory.ring);
        is_incomplete = mover.fetch(memory.sources, !ends_step,
                                    memory.ring.places + in_ring(first + ends_step * Shape::KEYS));
        if (starts_round)
            finder.look_up(first + 2 * KeyRing::ROUND);
        if (completes)
            mover.complete(is_values, memory.ring.places + in_ring(first), memory.tile_of(is_values));
        barrier();
    }

    // Calls `work(Dtype<q's>())` if this wave has rows. One kernel serves both dtypes, since only its
    // products differ. With an `else`, AMD's compiler would hold all that the work changes twice over.
    template <class Work> DEVICE void with_dtype(Work work) const {
        if (has_f16_rows)
            work(Dtype<KILN_F16>());
        if (has_bf16_rows)
            work(Dtype<KILN_BF16>());
    }

    DEVICE void score(int first) {
        Memory &memory = shared.steps;
        const uint16_t *elements = memory.tile_of(false) + line_offset<Shape::COLS>(first_key());
        const int *keys = memory.ring.keys + in_ring(first) + first_key();
        const bool sees_all = scorer.sees_all(keys), has_rows = has_f16_rows | has_bf16_rows;
        Scores<Shape> scores = {};
        with_dtype([&](auto d) { queries.template multiply<decltype(d)::IS>(scores, elements, key_bands); });
        if constexpr (Shape::SLICES > 1)
            memory.exchange.add_up(scores, has_rows);
        if (has_rows) {
            scorer.apply(scores, keys, sees_all);
            rows.weigh(scores);
        }
        if (has_f16_rows)
            rows.template round<KILN_F16>(weights, scores);
        else
            rows.template round<KILN_BF16>(weights, scores);
    }

    DEVICE void add_values() {
        const uint16_t *elements = shared.steps.tile_of(true) + line_offset<Shape::COLS>(first_key());
        with_dtype([&](auto d) { rows.template add<decltype(d)::IS>(weights, elements, value_bands); });
    }

    DEVICE bool has_rows_of(kiln_dtype dtype) const {
        return uniform(problem.q.dtype == dtype && Shape::first_row() < item.tokens * item.heads);
    }

    const flash_args &args;
    const attention_problem &problem;
    const Item &item;
    FlashShared<Shape> &shared;
    const bool has_f16_rows = has_rows_of(KILN_F16), has_bf16_rows = has_rows_of(KILN_BF16);
    const int key_bands = Shape::bands_for(problem.qk_size + problem.rope_size);
    const int value_bands = Shape::bands_for(problem.v_size);
    bool is_incomplete = false; // the tile that is on its way
    KeyFinder<Shape> finder;
    CacheMover<Shape> mover;
    Queries<Shape> queries;
    Scorer<Shape> scorer;
    RunningRows<Shape> rows;
    typename RunningRows<Shape>::Weights weights = {};
};

// Every lane has the same item, and no registers to spare for it.
DEVICE const Item &keep_cheaply(Item &item) {
    if constexpr (HAS_SCALAR_REGISTERS) {
        struct Words {
            int all[sizeof(Item) / sizeof(int)];
        } words = as<Words>(item);
#pragma unroll
        for (int &word : words.all)
            word = uniform(word);
        return item = as<Item>(words);
    } else {
        SHARED Item kept;
        if (thread() == 0)
            kept = item;
        barrier();
        return kept;
    }
}

template <class Shape> DEVICE void flash(const gate &gate, const flash_args &args) {
    SHARED FlashShared<Shape> shared;
    wait_for_inputs();
    if (is_behind_a_stop(gate))
        return;
    const uint32_t items = uniform(count_items(args.common, args.list));
    for_each_tile(gate, args.common.workers, items, &shared, [&](int64_t index) {
        Item found = find_item(afresh(args.common), args.list, uint32_t(index));
        const Item &item = keep_cheaply(found);
        if (item.tokens)
            Flash<Shape>(afresh(args), item, shared).run();
    });
}

#define FLASH_KERNEL(name, blocks, cols, rows, keys, threads, key_groups, slices)                            \
    KERNEL(name, threads, blocks, flash_args,                                                                \
           flash<FlashShape<cols, rows, keys, threads, key_groups, slices>>)
#define PREFILL_KERNEL(name, blocks, cols, keys, slices)                                                     \
    FLASH_KERNEL(name, blocks, cols, PREFILL_ROWS_##cols, keys, PREFILL_THREADS, 1, slices)
#define DECODE_KERNEL(name, blocks, cols, slices)                                                            \
    FLASH_KERNEL(name, blocks, cols, DECODE_ROWS, DECODE_WAVES / (slices)*SLAB_K, DECODE_WAVES * WAVE,       \
                 DECODE_WAVES / (slices), slices)

// Wide waves bring twice the registers to a block. A decode step takes half the keys where a unit would
// not hold two blocks' tiles, or a lane its repeated operands.
constexpr int DECODE_SLICES = BLOCK_SHARED <= 32 << 10 || SLAB_VECTORS > 2 ? 2 : 1;

PREFILL_KERNEL(flash_64_prefill, WAVE / 32, 64, 128, 1)
PREFILL_KERNEL(flash_128_prefill, WAVE / 32, 128, 64, 1)
PREFILL_KERNEL(flash_256_prefill, WAVE / 32, 256, 32, 2)
PREFILL_KERNEL(flash_576_prefill, 1, 576, 32, 4)
DECODE_KERNEL(flash_64_decode, 2, 64, 1)
DECODE_KERNEL(flash_128_decode, 2, 128, DECODE_SLICES)
DECODE_KERNEL(flash_256_decode, 2, 256, 2 * DECODE_SLICES)
