// Flash attention on matrix cores, for every attention_problem. A block takes an item's keys step by step. A
// step has two stages, its keys and then its values, and each stage's tile loads during the stage before.
#include "kernels/gpu/portable/attention_cache.h"
#include "kernels/gpu/portable/attention_rows.h"
#include "kernels/gpu/portable/attention_scores.h"
#include "kernels/gpu/portable/gate.h"

using namespace tile;

// Where there is room, keys and values get a tile each, which halves the barriers.
template <class Shape> struct FlashMemory {
    static constexpr int STEPS = 3; // whose keys are known at once: slow waves may still read the last one's
    static constexpr int TILE = sizeof(CacheTile<Shape>);
    static constexpr int ROOM =
        BLOCK_SHARED - int(STEPS * sizeof(StepKeys<Shape::KEYS>) + sizeof(ScoreExchange<Shape, 1>));
    static constexpr int TILES = 2 * TILE <= ROOM && !Shape::IS_WIDEST ? 2 : 1;

    CacheTile<Shape> tiles[TILES];
    StepKeys<Shape::KEYS> keys[STEPS];
    ScoreExchange<Shape, TILE <= ROOM ? 1 : 2> exchange;

    DEVICE uint16_t *tile_of(bool is_values) {
        return tiles[TILES > 1 && is_values].elements;
    }

    DEVICE StepKeys<Shape::KEYS> &keys_of(int step) {
        return keys[uint32_t(step) % STEPS];
    }
};

template <class Shape> union FlashShared {
    FlashMemory<Shape> steps;
    ResultBands<Shape> bands;
};

// One item, by one block.
template <class Shape> class Flash {
  public:
    DEVICE Flash(const flash_args &args, const Item &item, FlashShared<Shape> &shared)
        : args(args), problem(args.common.problem), item(item), shared(shared), finder(problem, item),
          mover(problem, item.kv_head), scorer(problem, item, scale_of_head(args.readings[0], item.kv_head)),
          rows(problem.q.dtype, scorer.unit) {
    }

    // Step -1 only starts the first loads. With one loop for both stages, the moving code is there only once.
    DEVICE void run() {
        finder.look_up(0);
        queries.load(args, item);
        const int steps = finder.steps();
        const bool has_one_stage = Shape::IS_WIDEST && args.values_are_keys;
        int step = -1, is_values = false;
#pragma unroll 1
        while (step < steps) {
            const bool ends_step = is_values || has_one_stage || step < 0;
            move(step, is_values, ends_step);
            if (step >= 0 && !is_values)
                score(step);
            if (step >= 0 && ends_step && has_rows)
                add_values();
            step += ends_step;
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

    // Puts this stage's tile in shared memory, and starts the loads of the next one's. A step past the last
    // has no keys.
    DEVICE void move(int step, int is_values, bool ends_step) {
        Memory &memory = shared.steps;
        if (!is_values) {
            finder.publish(step + 1, memory.keys_of(step + 1));
            finder.look_up(step + 2);
        }
        if (Memory::TILES == 1 || step < 0)
            barrier();
        if (step >= 0)
            mover.stash(memory.tile_of(is_values));
        mover.fetch(args.readings[opaque_uniform(!ends_step)], memory.keys_of(step + ends_step).places);
        if (step < 0)
            return;
        mover.complete(args.readings[opaque_uniform(is_values)], memory.keys_of(step).places,
                       memory.tile_of(is_values));
        barrier();
    }

    DEVICE void score(int step) {
        Memory &memory = shared.steps;
        Scores<Shape> scores = {};
        const uint16_t *keys = memory.tile_of(false) + line_offset<Shape::COLS>(first_key());
        if (has_rows)
            with_16_bit(problem.q.dtype, [&](auto d) {
                queries.template multiply<decltype(d)::IS>(scores, keys, problem.qk_size + problem.rope_size);
            });
        if constexpr (Shape::SLICES > 1)
            memory.exchange.add_up(scores, has_rows);
        if (has_rows) {
            scorer.apply(scores, memory.keys_of(step).keys + first_key());
            rows.weigh(scores);
        }
        if (problem.q.dtype == KILN_F16)
            rows.template round<KILN_F16>(weights, scores);
        else
            rows.template round<KILN_BF16>(weights, scores);
    }

    DEVICE void add_values() {
        const uint16_t *values = shared.steps.tile_of(true) + line_offset<Shape::COLS>(first_key());
        with_16_bit(problem.q.dtype,
                    [&](auto d) { rows.template add<decltype(d)::IS>(weights, values, problem.v_size); });
    }

    const flash_args &args;
    const attention_problem &problem;
    const Item &item;
    FlashShared<Shape> &shared;
    const bool has_rows = uniform(Shape::first_row()) < item.tokens * item.heads; // this wave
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

PREFILL_KERNEL(flash_64_prefill, WAVE / 32, 64, 64, 1)
PREFILL_KERNEL(flash_128_prefill, WAVE / 32, 128, 64, 1)
PREFILL_KERNEL(flash_256_prefill, WAVE / 32, 256, 32, 2)
PREFILL_KERNEL(flash_576_prefill, 1, 576, 32, 4)
DECODE_KERNEL(flash_64_decode, 2, 64, 1)
DECODE_KERNEL(flash_128_decode, 2, 128, DECODE_SLICES)
DECODE_KERNEL(flash_256_decode, 2, 256, 2 * DECODE_SLICES)
