// Storing a thread's share of two finished rows, straight from its sums. The tensor cores may idle meanwhile,
// so both rows go together, and lanes part ways only at the very end.
#pragma once

#include "kernels/gpu/hopper/attention_rows.cuh"

// Where a row lies, from the first column of this thread's group.
struct RowTarget {
    uint64_t address;
    int columns; // 0 for an unused row
};

template <kiln_dtype D, int SUMS> DEVICE void apply_gate(float (&sums)[SUMS], int h, RowTarget gate) {
    const uint64_t own = gate.address + own_column() * sizeof(uint16_t);
#pragma unroll
    for (int j = 0; j < SUMS / 4; j++) {
        const uint32_t pair = 8 * j < gate.columns ? tile::load<uint32_t>(own + 8 * j * sizeof(uint16_t)) : 0;
        sums[4 * j + 2 * h] *= sigmoid(tile::widen<D>(uint16_t(pair)));
        sums[4 * j + 2 * h + 1] *= sigmoid(tile::widen<D>(uint16_t(pair >> 16)));
    }
}

template <int SUMS> DEVICE void store_floats(const float (&sums)[SUMS], int h, RowTarget to) {
    float2 *own = tile::in_device_memory<float2>(to.address + own_column() * sizeof(float));
#pragma unroll
    for (int j = 0; j < SUMS / 4; j++)
        if (8 * j < to.columns)
            own[4 * j] = {sums[4 * j + 2 * h], sums[4 * j + 2 * h + 1]};
}

// Neighbouring lanes swap pairs, so that each store fills whole sectors.
template <kiln_dtype D, int SUMS> DEVICE void store_halves(const float (&sums)[SUMS], int h, RowTarget to) {
    const bool is_odd = tile::lane() % 2;
    const int column = (own_column() & 4) + 8 * is_odd, left_over = to.columns - column;
    uint2 *own = tile::in_device_memory<uint2>(to.address + column * sizeof(uint16_t));
#pragma unroll
    for (int j = 0; j < SUMS / 4; j += 2) {
        const float *pairs = sums + 4 * j + 2 * h;
        const uint32_t left = tile::narrow<D>(pairs[0], pairs[1]),
                       right = tile::narrow<D>(pairs[4], pairs[5]);
        const uint32_t other = __shfl_xor_sync(~0u, is_odd ? left : right, 1);
        if (8 * j < left_over)
            own[2 * j] = {is_odd ? other : left, is_odd ? right : other};
    }
}

template <int KEYS, kiln_dtype D, int SUMS>
DEVICE void store_rows(const hopper_attention_args &args, const Item &item,
                       const AttentionRows<KEYS, D> &rows, float (&sums)[SUMS], int first_column) {
    const attention_problem &problem = args.common.problem;
    const attention_schedule &schedule = args.common.schedule;
    const RowSeat seats[] = {rows.seat(0), rows.seat(1)};
    const Row places[] = {item.row(seats[0].token, seats[0].head), item.row(seats[1].token, seats[1].head)};
    const bool is_partial = uniform(item.splits) > 1;
    auto for_both = [](auto work) { work(0), work(1); };
    auto target = [&](int h, uint64_t address, int64_t offset, int element_bytes) {
        return RowTarget{address + (offset + first_column) * element_bytes,
                         seats[h].is_used ? problem.v_size - first_column : 0};
    };
    auto partial_row = [&](int h) {
        return int64_t{item.partial_row(problem, seats[h].token, seats[h].head)};
    };

    float sinks[] = {MINUS_INFINITY, MINUS_INFINITY};
    if (problem.sinks.dtype && !is_partial)
        for_both([&](int h) { sinks[h] = sink_of(problem, places[h].head); });
    const Normaliser normalisers[] = {normalise(rows.peak(0), rows.total(0), sinks[0]),
                                      normalise(rows.peak(1), rows.total(1), sinks[1])};
#pragma unroll
    for (int i = 0; i < SUMS; i++)
        sums[i] *= normalisers[i / 2 % 2].factor;
    if (problem.gate.dtype && !is_partial)
        for_both([&](int h) {
            apply_gate<D>(sums, h, target(h, problem.gate.address, offset_of(problem.gate, places[h]), 2));
        });
    if (is_partial || problem.out.dtype == KILN_F32)
        for_both([&](int h) {
            store_floats(
                sums, h,
                target(h, is_partial ? schedule.partial_values : problem.out.address,
                       is_partial ? partial_row(h) * problem.v_size : offset_of(problem.out, places[h]), 4));
        });
    else
        for_both([&](int h) {
            store_halves<D>(sums, h, target(h, problem.out.address, offset_of(problem.out, places[h]), 2));
        });
    if (is_partial || problem.lse.dtype)
        for_both([&](int h) {
            const uint64_t address =
                is_partial ? schedule.partial_logs + partial_row(h) * sizeof(float)
                           : problem.lse.address + offset_of(problem.lse, places[h]) * sizeof(float);
            const float log = normalisers[h].log * (is_partial ? 1 : 1 / LOG2_E);
            if (seats[h].is_used && first_column + own_column() == 0)
                tile::store(address, log);
        });
}
