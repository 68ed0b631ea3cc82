// The end of a row's softmax. Scores and logarithms are in base 2 until lse is stored.
#pragma once

#include "kernels/gpu/attention/schedule.h"
#include "kernels/gpu/attention/views.h"

DEVICE float larger_of(float a, float b) {
    return __builtin_fmaxf(a, b);
}

// What to take from scores whose largest is `peak`, such that a row of -inf gives weights of 0.
DEVICE float shift_for(float peak) {
    return peak == MINUS_INFINITY ? 0 : peak;
}

struct Normaliser {
    float factor; // for the weighted sum of values
    float log;    // of the denominator
};

// `sum` is that of exp2(score - shift_for(peak)), and `sink` is a further score without a value.
DEVICE Normaliser normalise(float peak, float sum, float sink = MINUS_INFINITY) {
    float shift = shift_for(larger_of(peak, sink));
    float weight = tile::exp2(peak - shift), total = sum * weight + tile::exp2(sink - shift);
    return {total == 0 ? 0 : weight * tile::reciprocal(total), shift + tile::log2(total)};
}

DEVICE float sink_of(const attention_problem &problem, int head) {
    return problem.sinks.dtype ? load_float(problem.sinks, head * problem.sinks.strides[AXIS_HEAD]) * LOG2_E
                               : MINUS_INFINITY;
}

DEVICE void store_lse(const attention_problem &problem, Row row, float log) {
    if (problem.lse.dtype)
        tile::store(problem.lse.address + offset_of(problem.lse, row) * sizeof(float), log * (1 / LOG2_E));
}

// Gates and stores four columns of a finished row. `column` is a multiple of 4.
DEVICE void store_result(const attention_problem &problem, Row row, int column, tile::Quad values) {
    if (problem.gate.dtype) {
        const gemm_matrix gate = row_of(problem.gate, row);
        tile::Quad logits = load_quad(gate, gate.address, 0, column, 4);
#pragma unroll
        for (int i = 0; i < 4; i++)
            values.values[i] *= sigmoid(logits.values[i]);
    }
    const gemm_matrix out = row_of(problem.out, row);
    store_quad(out, out.address, 0, column, 4, values);
}

DEVICE void store_final(const attention_problem &problem, Row row, int column, tile::Quad values, float log) {
    store_result(problem, row, column, values);
    if (column == 0)
        store_lse(problem, row, log);
}

DEVICE void store_partial(const attention_args &args, uint64_t row, int column, tile::Quad values,
                          float log) {
    tile::store(args.schedule.partial_values + (row * args.problem.v_size + column) * sizeof(float), values);
    if (column == 0)
        tile::store(args.schedule.partial_logs + row * sizeof(float), log);
}

// Four columns of a row, over several ranges of keys.
struct Folded {
    float peak = MINUS_INFINITY, sum = 0;
    tile::Quad values = {};

    // Each part has its own peak and sum.
    template <int COUNT>
    DEVICE void add(const float (&peaks)[COUNT], const float (&sums)[COUNT],
                    const tile::Quad (&parts)[COUNT]) {
        const float old_peak = peak;
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            peak = larger_of(peak, peaks[i]);
        const float shift = shift_for(peak);
        scale(tile::exp2(old_peak - shift));
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const float weight = tile::exp2(peaks[i] - shift);
            sum += weight * sums[i];
#pragma unroll
            for (int j = 0; j < 4; j++)
                values.values[j] += weight * parts[i].values[j];
        }
    }

    // Normalises the values, and returns the logarithm of the denominator.
    DEVICE float finish(float sink) {
        const Normaliser normaliser = normalise(peak, sum, sink);
        scale(normaliser.factor);
        return normaliser.log;
    }

    DEVICE void scale(float factor) {
        sum *= factor;
        transform<4>(values.values, [&](float value) { return value * factor; });
    }
};
