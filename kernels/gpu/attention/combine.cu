// The last launch of a problem that may have split sequences: it folds their partial results, in order.
#include "kernels/gpu/attention/items.h"
#include "kernels/gpu/attention/softmax.h"
#include "kernels/gpu/portable/gate.h"

// A thread waits for this many partial results at once.
constexpr int IN_FLIGHT = 8;

DEVICE void combine_quad(const attention_args &args, Row row, int column, uint32_t first_partial,
                         int splits) {
    const attention_problem &problem = args.problem;
    float peak = MINUS_INFINITY, sum = 0;
    tile::Quad values = {};
#pragma unroll 1
    for (int first = 0; first < splits; first += IN_FLIGHT) {
        float logs[IN_FLIGHT], new_peak = peak;
        tile::Quad parts[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            uint64_t partial = first_partial + tile::min(first + i, splits - 1);
            logs[i] = tile::load<float>(args.schedule.partial_logs + partial * sizeof(float));
            parts[i] = tile::load<tile::Quad>(args.schedule.partial_values +
                                              (partial * problem.v_size + column) * sizeof(float));
        }
#pragma unroll
        for (float log : logs)
            new_peak = larger_of(new_peak, log);
        const float shift = shift_for(new_peak), kept = tile::exp2(peak - shift);
        peak = new_peak;
        sum *= kept;
        transform<4>(values.values, [&](float value) { return value * kept; });
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (first + i < splits) {
                const float weight = tile::exp2(logs[i] - shift);
                sum += weight;
#pragma unroll
                for (int j = 0; j < 4; j++)
                    values.values[j] += weight * parts[i].values[j];
            }
        }
    }
    const Normaliser normaliser = normalise(peak, sum, sink_of(problem, row.head));
    transform<4>(values.values, [&](float value) { return value * normaliser.factor; });
    store_result(problem, row, column, values);
    if (column == 0)
        store_lse(problem, row, normaliser.log);
}

DEVICE void combine(const gate &gate, const attention_args &args) {
    SHARED uint32_t spare;
    const attention_problem &problem = args.problem;
    tile::start_next_kernel();
    tile::wait_for_inputs();
    // Behind a stop this count is meaningless, and for_each_tile does not use it.
    for_each_tile(gate, args.workers, count_items(args, LIST_COMBINE), &spare, [&](int64_t index) {
        const Place place = find_place(args, LIST_COMBINE, uint32_t(index));
        const attention_sequence &sequence = place.sequence;
        uint32_t row = place.index * ATTENTION_STEP_THREADS + tile::thread();
        const int column = 4 * split_off(row, problem.v_size / 4);
        const int token = int(row / problem.heads), head = int(row % problem.heads);
        if (token < sequence.queries)
            combine_quad(args, {place.number, sequence.first_query + token, head}, column,
                         sequence.first_partial + row * sequence.splits, sequence.splits);
    });
}

KERNEL(attention_combine, ATTENTION_STEP_THREADS, 4, attention_args, combine)
