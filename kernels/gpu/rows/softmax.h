// The arithmetic of the softmaxes, and a kernel for aligned rows that stay in registers.
#pragma once

#include "kernels/gpu/portable/activation.h"
#include "kernels/gpu/rows/team.h"

constexpr float LEAST_CENTRE = -0x1.fffffep127F;

DEVICE float softmax_power(float value, float centre) {
    return tile::exp2((value - centre) * LOG2_E);
}

DEVICE Piece softmax_of(Piece piece, rows_kind kind, row_moments moments) {
    if (kind == ROWS_SOFTMAX) {
        for_each_element([&](int i) {
            piece.values[i] =
                softmax_power(piece.values[i], moments.centre) * tile::reciprocal(moments.spread);
        });
    } else {
        const float logarithm = lone_product(tile::log2(moments.spread), 1 / LOG2_E);
        for_each_element([&](int i) { piece.values[i] = piece.values[i] - moments.centre - logarithm; });
    }
    return piece;
}

DEVICE void take_held_softmax(const rows_problem &problem, Team &team, int64_t row) {
    const RowStarts<ROW_OUT + 1> starts(problem, row);
    const kiln_dtype from = problem.views[ROW_X].dtype, to = problem.views[ROW_OUT].dtype;
    const int columns = row < problem.rows ? problem.columns : 0, first = team.member() * ROW_PIECE;
    const auto for_each_piece = [&](auto function) {
#pragma unroll
        for (int piece = 0; piece < SOFTMAX_PIECES; piece++)
            if (const int column = first + piece * team.size() * ROW_PIECE; column < columns)
                function(piece, column);
    };
    RawPiece raw[SOFTMAX_PIECES] = {};
    for_each_piece([&](int piece, int column) {
        raw[piece] = load_whole(from, starts.of[ROW_X] + uint32_t(column * float_size(from)));
    });
    tile::issue_loads();

    Piece pieces[SOFTMAX_PIECES];
#pragma unroll
    for (int piece = 0; piece < SOFTMAX_PIECES; piece++) {
        pieces[piece] = widen_piece(from, raw[piece]);
        for_each_element(
            [&](int i) { pieces[piece].values[i] = lone_product(pieces[piece].values[i], problem.scale); });
    }
    const auto for_each_value = [&](auto function) {
        for_each_piece(
            [&](int piece, int) { for_each_element([&](int i) { function(pieces[piece].values[i]); }); });
    };
    row_moments moments = {LEAST_CENTRE, 0};
    for_each_value([&](float value) { moments.centre = __builtin_fmaxf(moments.centre, value); });
    moments.centre = team.gather(moments.centre, true);
    for_each_value([&](float value) { moments.spread += softmax_power(value, moments.centre); });
    moments.spread = team.gather(moments.spread);
    for_each_piece([&](int piece, int column) {
        store_whole(to, starts.of[ROW_OUT] + uint32_t(column * float_size(to)),
                    narrow_piece(to, softmax_of(pieces[piece], problem.kind, moments)));
    });
}
