// Any op of rows_family on any view. A part of a row is read once for each pass, from the cache after the
// first.
#pragma once

#include "kernels/gpu/rows/softmax.h"

struct StreamedRow {
    enum Pass {
        FIND_CENTRE,
        FIND_SPREAD,
        WRITE
    };

    const rows_args &args;
    Team &team;
    const int64_t row;
    const int part;
    const rows_problem &problem = args.problem;
    const RowStarts<ROW_SUM + 1> starts{problem, row};
    const bool is_live = row < problem.rows;
    const bool is_softmax = problem.kind == ROWS_SOFTMAX || problem.kind == ROWS_LOG_SOFTMAX;
    row_moments moments = {};

    DEVICE int columns_in(int index) const {
        return tile::min(args.part_columns, problem.columns - index * args.part_columns);
    }

    DEVICE Piece fetch(int view, uint64_t start, int column, int count, float absent = 0) const {
        const row_view &from = problem.views[view];
        return from.dtype ? widen_piece(from.dtype, load_piece(from, start, column, count)) : filled(absent);
    }

    DEVICE Piece load_values(int column, int count) const {
        static_assert(ROW_FACTOR == ROW_RESIDUAL, "one fetch serves both");
        Piece piece = fetch(ROW_X, starts.of[ROW_X], column, count);
        const Piece other = fetch(ROW_RESIDUAL, starts.of[ROW_RESIDUAL], column, count);
        if (problem.kind == ROWS_SUM && problem.views[ROW_FACTOR].dtype)
            for_each_element([&](int i) { piece.values[i] *= other.values[i]; });
        else
            piece = add_pieces(piece, other);
        if (problem.sum_dtype)
            piece = widen_piece(problem.sum_dtype, narrow_piece(problem.sum_dtype, piece));
        if (is_softmax)
            for_each_element([&](int i) {
                piece.values[i] =
                    i < count ? lone_product(piece.values[i], problem.scale) : -__builtin_huge_valf();
            });
        return piece;
    }

    DEVICE float power(float value) const {
        return softmax_power(value, moments.centre);
    }

    DEVICE float accumulate(int pass, float total, const Piece &piece, int count) const {
        if (!is_softmax)
            return pass == FIND_CENTRE ? add_values(total, piece, count)
                                       : add_squares(total, piece, count, moments.centre);
        for_each_element([&](int i) {
            total = pass == FIND_CENTRE ? __builtin_fmaxf(total, piece.values[i])
                                        : total + power(piece.values[i]);
        });
        return total;
    }

    DEVICE void write(Piece piece, int column, int count) const {
        if (is_softmax) {
            piece = softmax_of(piece, problem.kind, moments);
        } else {
            if (problem.views[ROW_SUM].dtype)
                store_piece(problem.views[ROW_SUM], starts.of[ROW_SUM], column, count, piece);
            piece = normalise(piece, moments.centre, norm_factor(args, moments.spread),
                              fetch(ROW_WEIGHT, problem.views[ROW_WEIGHT].address, column, count, 1),
                              fetch(ROW_BIAS, problem.views[ROW_BIAS].address, column, count));
        }
        store_piece(problem.views[ROW_OUT], starts.of[ROW_OUT], column, count, piece);
    }

    DEVICE float sweep(int pass, float total) const {
        const int first = part * args.part_columns, end = is_live ? first + columns_in(part) : 0;
#pragma unroll 1
        for (int column = first + team.member() * ROW_PIECE; column < end;
             column += team.size() * ROW_PIECE) {
            const Piece piece = load_values(column, end - column);
            if (pass == WRITE)
                write(piece, column, end - column);
            else
                total = accumulate(pass, total, piece, end - column);
        }
        return total;
    }

    DEVICE uint64_t partial(int index) const {
        return args.partials + (row * args.parts + index) * sizeof(row_moments);
    }

    // The same as a sweep of the whole row, from its parts' moments.
    DEVICE float fold(int pass, float total) const {
#pragma unroll 1
        for (int index = team.member(); is_live && index < args.parts; index += team.size()) {
            const row_moments own = tile::load<row_moments>(partial(index));
            const float count = problem.kind == ROWS_LAYER_NORM ? float(columns_in(index)) : 1;
            const float distance = own.centre - moments.centre;
            if (pass == FIND_CENTRE)
                total = is_softmax ? __builtin_fmaxf(total, own.centre) : total + count * own.centre;
            else
                total +=
                    is_softmax ? own.spread * power(own.centre) : own.spread + count * distance * distance;
        }
        return total;
    }

    DEVICE void run() {
        const bool is_sum = problem.kind >= ROWS_SUM;
        const int last = is_sum ? FIND_CENTRE : args.step == ROWS_MEASURE ? FIND_SPREAD : WRITE;
#pragma unroll 1
        for (int pass = problem.kind == ROWS_RMS_NORM ? FIND_SPREAD : FIND_CENTRE; pass <= last; pass++) {
            const bool greatest = is_softmax && pass == FIND_CENTRE;
            float total = greatest ? LEAST_CENTRE : 0;
            total = args.step == ROWS_APPLY && pass != WRITE ? fold(pass, total) : sweep(pass, total);
            if (pass == WRITE)
                return;
            total = team.gather(total, greatest);
            if (pass == FIND_SPREAD)
                moments.spread = total;
            else if (problem.kind != ROWS_LAYER_NORM)
                moments.centre = total;
            else
                moments.centre = args.step == ROWS_MEASURE ? total / float(columns_in(part))
                                                           : lone_product(total, args.share);
        }
        if (!is_live || team.member() != 0)
            return;
        if (args.step == ROWS_MEASURE)
            tile::store(partial(part), moments);
        else
            store_value(problem.views[ROW_OUT], starts.of[ROW_OUT],
                        moments.centre / (problem.kind == ROWS_MEAN ? float(problem.columns) : 1));
    }
};
