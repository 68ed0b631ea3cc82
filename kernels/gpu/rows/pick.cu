// argmax, top_k and sample. pick_groups spreads a row over the device, a wave for each group of its columns.
// pick_rows then has a block for each row, which for a greedy one only compares the groups.
#include "kernels/gpu/portable/gate.h"
#include "kernels/gpu/rows/search.h"

using namespace tile;

// For a row of one group.
DEVICE void extract_top(const PickRow &row, const Group &group) {
    uint32_t keys[Group::COUNT];
    Group::for_each_index([&](int i) { keys[i] = group.key(i); });
#pragma unroll 1
    for (int first = 0; first < row.problem.k; first += WAVE) {
        int own = -1;
#pragma unroll 1
        for (int place = 0; place < min(WAVE, row.problem.k - first); place++) {
            uint32_t top = 0;
            int index = 0;
            Group::for_each_index([&](int i) {
                index = keys[i] > top ? i : index;
                top = max(keys[i], top);
            });
            const int taken = column_of(wave_max_rank(rank_of(top, group.column(index))));
            index = taken == group.column(index) ? index : -1;
            Group::for_each_index([&](int i) { keys[i] = i == index ? 0 : keys[i]; });
            own = place == lane() ? taken : own;
        }
        if (own >= 0)
            row.put_top(first + lane(), own);
    }
}

// False behind a stop. One thread asks, since a whole grid would queue up at that word.
DEVICE bool survey(const gate &gate, const rows_args &args, int64_t slot, uint32_t *is_stopped,
                   bool is_first) {
    const rows_problem &problem = args.problem;
    int64_t row_index = min(slot, args.slots - 1);
    const int index = peel(row_index, args.parts);
    const PickRow row{problem, {problem, row_index}};
    wait_for_inputs();
    Group group(row, index, problem.columns);
    const float temperature = row.temperature();
    const int32_t top_k = row.option<int32_t>(ROW_TOP_K, 0);
    const uint64_t seed = row.option<uint64_t>(ROW_SEEDS, 0);
    if (is_first) {
        if (thread() == 0)
            store_shared<uint32_t>(is_stopped, is_behind_a_stop(gate));
        barrier();
        if (load_shared<uint32_t>(is_stopped))
            return false;
    }
    if (slot >= args.slots)
        return true;
    const uint64_t best = group.decode().best();
    pick_group found = {uint32_t(best >> 32), column_of(best), 0, __builtin_huge_valf()};
    // A small top_k leaves so few groups that their draws are better made after it.
    if (temperature >= PICK_LEAST_TEMPERATURE && key_is_finite(found.top) &&
        (top_k <= 0 || top_k > args.parts))
        found = group.draw(found.top, 1, sharpness_of(temperature), split_mix(seed, 1));
    if (args.step == ROWS_WHOLE && problem.kind == ROWS_TOP_K)
        extract_top(row, group);
    else if (lane() == 0 && args.step == ROWS_WHOLE)
        store_index(problem.views[ROW_OUT], row.starts.of[ROW_OUT], found.column);
    else if (lane() == 0)
        store(args.partials + slot * sizeof found, found);
    return true;
}

DEVICE void survey_groups(const gate &gate, const rows_args &args) {
    SHARED uint32_t is_stopped;
    for_each_tile<true>(gate, args.workers, args.tiles, &is_stopped, [&](int64_t index) {
        start_next_kernel();
#pragma unroll 1
        for (int turn = 0; turn < args.turns; turn++)
            if (!survey(gate, read_again(args), (index * args.turns + turn) * (ROWS_THREADS / WAVE) + wave(),
                        &is_stopped, turn == 0))
                return;
    });
}

DEVICE void settle_row(const gate &gate, const rows_args &args, SearchMemory &memory, int64_t index) {
    const rows_problem &problem = args.problem;
    const PickRow row{problem, {problem, index}};
    const uint64_t partials = args.partials + index * args.parts * sizeof(pick_group);
    start_next_kernel();
    wait_for_inputs();
    // Threads could read different options from memory that changes, so one reads for all.
    SampleOptions options = {};
    if (thread() == 0)
        options = row.options();
    uint64_t best = 0;
    const auto compare_groups = [&] {
#pragma unroll 1
        for (int i = thread(); i < args.parts; i += PICK_ROW_THREADS) {
            const pick_group group = load<pick_group>(partials + i * sizeof group);
            best = max(best, rank_of(group.top, group.column));
        }
    };
    if (is_behind_a_stop(gate, compare_groups))
        return;
    if (thread() == 0)
        store_shared(&memory.options, options);
    best = block_max_rank(memory, best);
    options = load_shared<SampleOptions>(&memory.options);
    const uint32_t top = uint32_t(best >> 32);
    const bool is_top_k = problem.kind == ROWS_TOP_K,
               draws = options.temperature >= PICK_LEAST_TEMPERATURE && key_is_finite(top);
    if (is_top_k || draws) {
        barrier();
        Search search{row, memory, partials, args.parts, top, sharpness_of(options.temperature)};
        search.filter(is_top_k                          ? problem.k
                      : options.top_k < problem.columns ? options.top_k
                                                        : 0,
                      options.top_p);
        if (is_top_k)
            return search.write_top();
        if (options.min_p > 0)
            search.keep_within(-tile::log2(min(options.min_p, 1.0F)));
        if (const uint64_t drawn = search.draw(split_mix(row.option<uint64_t>(ROW_SEEDS, 0), 1)))
            best = drawn;
    }
    if (thread() == 0)
        store_index(problem.views[ROW_OUT], row.starts.of[ROW_OUT], column_of(best));
}

DEVICE void settle_rows(const gate &gate, const rows_args &args) {
    SHARED SearchMemory memory;
    for_each_tile<true>(gate, args.workers, args.tiles, &memory,
                        [&](int64_t index) { settle_row(gate, read_again(args), memory, index); });
}

KERNEL(pick_groups, ROWS_THREADS, 4, rows_args, survey_groups)
KERNEL(pick_rows, PICK_ROW_THREADS, 1, rows_args, settle_rows)
