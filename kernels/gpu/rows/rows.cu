// The kernels of the norms, softmax and sums.
#include "kernels/gpu/rows/held.h"
#include "kernels/gpu/rows/streamed.h"

template <kiln_dtype ONLY, int PIECES> DEVICE void held(const gate &gate, const rows_args &args) {
    SHARED TeamMemory memory;
    for_each_tile<true>(gate, args.workers, args.tiles, &memory, [&](int64_t index) {
        HeldNorm<ONLY, PIECES>{gate, tile::read_again(args), memory}.run(index);
    });
}

DEVICE void held_softmax(const gate &gate, const rows_args &args) {
    SHARED TeamMemory memory;
    for_each_tile(gate, args.workers, args.tiles, &memory, [&](int64_t index) {
        Team team(args, memory);
#pragma unroll 1
        for (int turn = 0; turn < args.turns; turn++)
            take_held_softmax(tile::read_again(args).problem, team, team.slot(index * args.turns + turn));
    });
}

DEVICE void streamed(const gate &gate, const rows_args &args) {
    SHARED TeamMemory memory;
    for_each_tile(gate, args.workers, args.tiles, &memory, [&](int64_t index) {
        Team team(args, memory);
#pragma unroll 1
        for (int turn = 0; turn < args.turns; turn++) {
            int64_t row = team.slot(index * args.turns + turn);
            const int part = peel(row, args.row_slots);
            StreamedRow{tile::read_again(args), team, row, part}.run();
        }
    });
}

KERNEL(norm_held_bf16x1, ROWS_THREADS, 5, rows_args, held<KILN_BF16, 1>)
KERNEL(norm_held_bf16x2, ROWS_THREADS, 4, rows_args, held<KILN_BF16, 2>)
KERNEL(norm_held_bf16x4, ROWS_THREADS, 2, rows_args, held<KILN_BF16, 4>)
KERNEL(norm_held_mixed, ROWS_THREADS, 2, rows_args, held<KILN_DTYPE_NONE, 2>)
KERNEL(softmax_held, ROWS_THREADS, 4, rows_args, held_softmax)
KERNEL(rows_streamed, ROWS_THREADS, 3, rows_args, streamed)
