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

DEVICE void store_output(const delta_problem &problem, int64_t offset, float sum) {
    const attention_view &out = problem.out;
    if (out.dtype == KILN_F32)
        tile::store(out.address + offset * 4, problem.scale * sum);
    else
        tile::store(out.address + offset * 2, uint16_t(narrow_as(out.dtype, problem.scale * sum, 0)));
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
