// The steps round a grouped product.
#include "kernels/gpu/portable/epilogue.h"
#include "kernels/gpu/portable/route_bound.h"
#include "kernels/gpu/portable/route_choose.h"

using namespace tile;

DEVICE void bound(const gate &gate, const routing_args &args) {
    SHARED Bounder bounder;
    for_each_tile(gate, 1, 1, &bounder, [&](int64_t) { bounder.run(gate, args.problem); });
}

// These launches are so short that the stop flag's latency counts.
template <class Read> DEVICE bool runs_after(const gate &gate, Read read) {
    wait_for_inputs();
    start_next_kernel();
    return !is_behind_a_stop(gate, read);
}

DEVICE void choose(const gate &gate, const routing_args &args) {
    SHARED Chooser chooser;
    const int tokens = live_rows(args.problem.live_rows, args.problem.rows),
              per_tile = Chooser::tile_tokens(args.stage);
    const bool is_alone = args.stage == ROUTE_ALL || args.stage == ROUTE_SORT || args.stage == ROUTE_SCAN;
    for_each_early_tile(gate, args.workers, is_alone ? 1 : divide_up(tokens, per_tile), &chooser,
                        [&](int64_t index) {
                            const int first = int(index) * per_tile;
                            auto pick = [&] {
                                if (Chooser::picks(args))
                                    chooser.pick(args.problem, first, tile::min(tokens - first, per_tile));
                            };
                            if (runs_after(gate, pick))
                                chooser.finish(args, tokens, int(index));
                        });
}

DEVICE gemm_matrix matrix_of(const quant_view &view) {
    return {view.address, view.row_stride, view.col_stride, {}, view.dtype, 0};
}

// Rows of the results end on whole quads. Behind a stop the choices are garbage, so their rows are bounded.
DEVICE Quad weighted_sum(const routing_problem &problem, int token, int col) {
    constexpr int IN_FLIGHT = 8;
    Quad sums = {};
#pragma unroll 1
    for (int first = 0; first < problem.top_k; first += IN_FLIGHT) {
        expert_choice choices[IN_FLIGHT];
        Quad results[IN_FLIGHT];
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) {
            const int pair = token * problem.top_k + tile::min(first + j, problem.top_k - 1);
            choices[j] = as<expert_choice>(load<HalfVector>(problem.choices + pair * sizeof(expert_choice)));
        }
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) {
            const uint32_t row = tile::min<uint32_t>(choices[j].row, problem.rows * problem.top_k - 1);
            results[j] = load<Quad>(problem.results.address +
                                    (row * problem.results.row_stride + col) * sizeof(float));
        }
        issue_loads();
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) {
            const bool counts = first + j < problem.top_k;
            add_scaled(sums, counts ? choices[j].weight : 0, counts ? results[j] : Quad{});
        }
    }
    return sums;
}

DEVICE void sum(const gate &gate, const routing_args &args) {
    SHARED uint32_t spare;
    const routing_problem &problem = args.problem;
    const int quads_across = int(divide_up<uint32_t>(problem.n, 4));
    const int64_t quads = int64_t{live_rows(problem.live_rows, problem.rows)} * quads_across;
    for_each_early_tile(
        gate, args.workers, divide_up<int64_t>(quads, PORTABLE_THREADS), &spare, [&](int64_t index) {
            index = index * PORTABLE_THREADS + thread();
            const bool has_quad = index < quads;
            const int col = peel(index, quads_across) * 4, token = int(index);
            const quant_view &out = problem.out;
            Quad sums;
            if (runs_after(gate, [&] { sums = has_quad ? weighted_sum(problem, token, col) : Quad{}; }) &&
                has_quad)
                store_quad(matrix_of(out), out.address, token, col, problem.n - col, sums);
        });
}

DEVICE void write_own_span(const routing_problem &problem, uint32_t pair, uint32_t expert) {
    store(problem.spans + sizeof(span_list) + pair * sizeof(row_span), Vector{{expert, pair, 1}});
    if (pair == 0)
        store<int32_t>(problem.spans + offsetof(span_list, count), problem.rows);
}

DEVICE void spread(const gate &gate, const routing_args &args) {
    SHARED uint32_t spare;
    const routing_problem &problem = args.problem;
    const int quads_across = quads_to_spread(problem.k);
    const int64_t quads = int64_t{problem.rows} * quads_across;
    for_each_early_tile(
        gate, args.workers, divide_up<int64_t>(quads, PORTABLE_THREADS), &spare, [&](int64_t tile_index) {
            const int64_t own = tile_index * PORTABLE_THREADS + thread();
            int64_t index = tile::min(own, quads - 1);
            const int col = peel(index, quads_across) * 4, pair = int(index),
                      slot = peel(index, problem.slots);
            const gemm_matrix a = matrix_of(problem.a);
            expert_choice choice;
            Quad values;
            auto read = [&] {
                choice = problem.choices
                             ? as<expert_choice>(load<HalfVector>(problem.choices + pair * sizeof choice))
                             : given_choice(problem, pair);
                values = load_quad(a, a.address + index * problem.a.group_stride * element_size(a), slot, col,
                                   problem.k - col);
            };
            if (!runs_after(gate, read) || own >= quads)
                return;
            transform<4>(values.values, [&](float value) { return value * choice.weight; });
            store_quad(matrix_of(problem.out), problem.out.address, problem.choices ? choice.row : pair, col,
                       problem.k - col, values);
            if (!problem.choices && col == 0)
                write_own_span(problem, pair, choice.row);
        });
}

KERNEL(route_bound, PORTABLE_THREADS, 1, routing_args, bound)
KERNEL(route_choose, PORTABLE_THREADS, 2, routing_args, choose)
KERNEL(route_sum, PORTABLE_THREADS, 2, routing_args, sum)
KERNEL(route_spread, PORTABLE_THREADS, 2, routing_args, spread)
