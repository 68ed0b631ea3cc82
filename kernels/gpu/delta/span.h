// Finding a tile of the delta rule: see args.h.
#pragma once

#include "kernels/gpu/attention/views.h"
#include "kernels/gpu/delta/args.h"
#include "kernels/gpu/portable/gate.h"

struct Span {
    int sequence, head, column;
    int first, end; // tokens

    DEVICE Row row(int token) const {
        return {sequence, token, head};
    }
};

// Where a span finds its state; with no dtype, that is zeros.
DEVICE const attention_view &state_before(const delta_problem &problem, const Span &span) {
    return span.first ? problem.state_out : problem.state;
}

DEVICE float load_decay(const delta_problem &problem, Row row) {
    return problem.g.dtype ? tile::exp2(LOG2_E * load_float(problem.g, offset_of(problem.g, row))) : 1;
}

// Both conversions cost less than a branch.
DEVICE uint16_t narrow_either(kiln_dtype dtype, float value) {
    const uint32_t as_f16 = tile::narrow<KILN_F16>(value, 0), as_bf16 = tile::narrow<KILN_BF16>(value, 0);
    return uint16_t(dtype == KILN_F16 ? as_f16 : as_bf16);
}

template <int COLUMNS, int TOKENS, class Work>
DEVICE void for_each_span(const gate &gate, const delta_args &args, void *spare, Work work) {
    const delta_problem &problem = args.problem;
    for_each_tile(gate, args.workers, args.tiles, spare, [&](int64_t index) {
        Span span;
        const int worker = peel(index, int32_t(args.workers));
        span.first = peel(index, args.spans) * TOKENS;
        span.end = tile::min(span.first + TOKENS, problem.tokens);
        int64_t unit = index * args.workers + worker;
        if (unit >= args.units)
            return;
        span.column = peel(unit, tile::divide_up(problem.value_size, COLUMNS)) * COLUMNS;
        span.head = peel(unit, problem.heads);
        span.sequence = int(unit);
        work(span);
    });
}
