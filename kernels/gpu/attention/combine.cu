// The last launch of a problem that may have split sequences: it folds their partial results, in order.
#include "kernels/gpu/attention/items.h"
#include "kernels/gpu/attention/softmax.h"
#include "kernels/gpu/portable/gate.h"

// A thread waits for this many partial results at once.
constexpr int IN_FLIGHT = 8;

DEVICE Folded fold_partials(const attention_args &args, uint32_t first_partial, int splits, int column) {
    Folded folded;
#pragma unroll 1
    for (int first = 0; first < splits; first += IN_FLIGHT) {
        float logs[IN_FLIGHT], sums[IN_FLIGHT];
        tile::Quad parts[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            const uint64_t partial = first_partial + tile::min(first + i, splits - 1);
            logs[i] = tile::load<float>(args.schedule.partial_logs + partial * sizeof(float));
            parts[i] = tile::load<tile::Quad>(args.schedule.partial_values +
                                              (partial * args.problem.v_size + column) * sizeof(float));
            sums[i] = 1;
            if (first + i >= splits)
                logs[i] = MINUS_INFINITY;
        }
        folded.add(logs, sums, parts);
    }
    return folded;
}

DEVICE void combine_quad(const gate &gate, const attention_args &args, Row row, int column,
                         uint32_t first_partial, int splits) {
    const float sink = sink_of(args.problem, row.head);
    tile::wait_for_inputs();
    const bool is_stopped = is_behind_a_stop(gate);
    Folded folded = fold_partials(args, first_partial, splits, column);
    const float log = folded.finish(sink);
    if (!is_stopped)
        store_final(args.problem, row, column, folded.values, log);
}

DEVICE void combine(const gate &gate, const attention_args &args) {
    SHARED uint32_t spare;
    const attention_problem &problem = args.problem;
    tile::start_next_kernel();
    // The descriptors are there already: see attention_main_step.
    if (is_behind_a_stop(gate))
        return tile::wait_for_inputs();
    for_each_early_tile(gate, args.workers, count_items(args, LIST_COMBINE), &spare, [&](int64_t index) {
        const Place place = find_place(args, LIST_COMBINE, uint32_t(index));
        const attention_sequence &sequence = place.sequence;
        uint32_t row = place.index * ATTENTION_STEP_THREADS + tile::thread();
        const int column = 4 * split_off(row, problem.v_size / 4);
        const int token = int(row / problem.heads), head = int(row % problem.heads);
        if (token < sequence.queries)
            combine_quad(gate, args, {place.number, sequence.first_query + token, head}, column,
                         sequence.first_partial + row * sequence.splits, sequence.splits);
    });
}

KERNEL(attention_combine, ATTENTION_STEP_THREADS, 4, attention_args, combine)
