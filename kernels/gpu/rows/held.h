// A norm of aligned rows that stay in registers. Between two products it is all latency, so whatever needs no
// input comes before the wait, and after it there is one round of loads.
#pragma once

#include "kernels/gpu/portable/gate.h"
#include "kernels/gpu/rows/team.h"

// ONLY is the dtype of every operand of an rms_norm, or KILN_DTYPE_NONE for any norm.
template <kiln_dtype ONLY, int PIECES> struct HeldNorm {
    const gate &gate_;
    const rows_args &args;
    TeamMemory &memory;
    const rows_problem &problem = args.problem;
    Team team{args, memory};
    int first_column = team.member() * ROW_PIECE;
    RawPiece weights[PIECES] = {}, biases[PIECES] = {};

    DEVICE bool has(int view) const {
        return problem.views[view].dtype && (!ONLY || view != ROW_BIAS);
    }

    DEVICE kiln_dtype dtype(int view) const {
        return ONLY ? ONLY : problem.views[view].dtype;
    }

    DEVICE int column(int piece) const {
        return piece * ROWS_SWEEP + first_column;
    }

    template <class Function> DEVICE void for_each_piece(int columns, Function function) const {
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++)
            if (column(piece) < columns)
                function(piece);
    }

    DEVICE uint64_t place(int view, uint64_t start, int piece) const {
        return start + uint32_t(column(piece) * float_size(dtype(view)));
    }

    DEVICE void fetch(RawPiece (&pieces)[PIECES], int view, uint64_t start, int columns) const {
        for_each_piece(has(view) ? columns : 0,
                       [&](int i) { pieces[i] = load_whole(dtype(view), place(view, start, i)); });
    }

    DEVICE void put(int view, uint64_t start, int piece, const Piece &values) const {
        store_whole(dtype(view), place(view, start, piece), narrow_piece(dtype(view), values));
    }

    // Or the compiler would hold it widened, in twice the registers.
    DEVICE Piece widen_held(int view, RawPiece raw) const {
#pragma unroll
        for (int i = 0; i < (ONLY ? ROW_PIECE / 2 : ROW_PIECE); i++)
            raw.word(i) = tile::opaque(raw.word(i));
        return widen_piece(dtype(view), raw);
    }

    // False behind a stop. One thread asks, since a whole grid would queue up at that word.
    DEVICE bool take_row(int64_t row, bool is_first) {
        first_column = tile::opaque(first_column);
        const RowStarts<ROW_SUM + 1> starts(problem, row);
        const int columns = row < problem.rows ? problem.columns : 0;
        RawPiece x[PIECES] = {}, residual[PIECES] = {};
        tile::wait_for_inputs();
        fetch(x, ROW_X, starts.of[ROW_X], columns);
        fetch(residual, ROW_RESIDUAL, starts.of[ROW_RESIDUAL], columns);
        if (is_first && tile::thread() == 0)
            tile::store_shared<uint32_t>(&memory.is_stopped, is_behind_a_stop(gate_));
        tile::issue_loads();

        Piece values[PIECES];
        float centre = 0, spread = 0;
        const kiln_dtype rounding = ONLY ? ONLY : problem.sum_dtype;
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            values[i] =
                add_pieces(widen_piece(dtype(ROW_X), x[i]), widen_piece(dtype(ROW_RESIDUAL), residual[i]));
            if (rounding)
                values[i] = widen_piece(rounding, narrow_piece(rounding, values[i]));
        }
        if (!ONLY && problem.kind == ROWS_LAYER_NORM) {
            for_each_piece(columns, [&](int i) { centre = add_values(centre, values[i], ROW_PIECE); });
            centre = lone_product(team.gather(centre), args.share);
        }
        for_each_piece(columns, [&](int i) { spread = add_squares(spread, values[i], ROW_PIECE, centre); });
        const float factor = norm_factor(args, team.gather(spread));
        if (tile::load_shared<uint32_t>(&memory.is_stopped))
            return false;

        for_each_piece(columns, [&](int i) {
            const Piece weight = has(ROW_WEIGHT) ? widen_held(ROW_WEIGHT, weights[i]) : filled(1);
            put(ROW_OUT, starts.of[ROW_OUT], i,
                normalise(values[i], centre, factor, weight,
                          ONLY ? filled(0) : widen_held(ROW_BIAS, biases[i])));
            if (has(ROW_SUM))
                put(ROW_SUM, starts.of[ROW_SUM], i, values[i]);
        });
        return true;
    }

    DEVICE void run(int64_t index) {
        tile::start_next_kernel();
        if ((has(ROW_WEIGHT) && !problem.views[ROW_WEIGHT].is_weights) ||
            (has(ROW_BIAS) && !problem.views[ROW_BIAS].is_weights))
            tile::wait_for_inputs();
        fetch(weights, ROW_WEIGHT, problem.views[ROW_WEIGHT].address, problem.columns);
        fetch(biases, ROW_BIAS, problem.views[ROW_BIAS].address, problem.columns);
#pragma unroll 1
        for (int turn = 0; turn < args.turns; turn++)
            if (!take_row(team.slot(index * args.turns + turn), turn == 0))
                return;
    }
};
