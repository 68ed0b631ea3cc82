// Rows of blocks as plain floats. A thread takes UNBLOCK_PIECE columns.
#pragma once

#include "kernels/core/block_decode.h"
#include "kernels/gpu/blocks/args.h"
#include "kernels/gpu/elementwise/start.h"
#include "kernels/gpu/portable/matrix.h"

DEVICE void unblock_piece(const gate &gate, const unblock_args &args, int64_t piece) {
    const unblock_problem &problem = args.problem;
    const walk_view &blocks = problem.walk.views[WALK_A], &ids = problem.walk.views[WALK_C],
                    &out = problem.walk.views[WALK_OUT];
    const int column = peel(piece, args.across) * UNBLOCK_PIECE;
    const int64_t row = piece;
    uint64_t from = blocks.address, id_address = ids.address, to = out.address;
#pragma unroll 1
    for (int axis = 1; axis < problem.walk.rank; axis++) {
        const int position = peel(piece, problem.walk.shape[axis]);
        from += position * blocks.strides[axis];
        id_address += position * ids.strides[axis];
        to += position * out.strides[axis];
    }
    if (ids.dtype) {
        Index index;
        index.load(id_address, ids.size);
        const int64_t id = index.value(ids.size);
        if (uint64_t(id) >= uint64_t(problem.ids.count))
            return report_bad_index(gate, bad_id(&problem.ids, row, id));
        from += id * problem.ids.stride;
    }
    const uint8_t *block =
        block_at(problem.dtype, (const uint8_t *)tile::in_device_memory<const uint8_t>(from), column);
    const int first = column & (block_elements(problem.dtype) - UNBLOCK_PIECE);
    const float scale = block_scale(problem.dtype, block, first),
                offset = block_offset(problem.dtype, block, first);
    tile::Quad values;
#pragma unroll
    for (int i = 0; i < UNBLOCK_PIECE; i++)
        values.values[i] = scale * float(block_code(problem.dtype, block, first + i)) - offset;
    const gemm_matrix plain = {to, 0, out.strides[0] >> out.size / 2, {}, out.dtype, 0};
    store_quad(plain, to, 0, column, UNBLOCK_PIECE, values);
}

DEVICE void unblock_rows(const gate &gate, const unblock_args &args) {
    SHARED uint32_t spare;
    for_each_tile(gate, args.workers, tile::divide_up<int64_t>(args.pieces, args.tile_pieces), &spare,
                  [&](int64_t index) {
                      const int64_t first = index * args.tile_pieces,
                                    end = tile::min(first + args.tile_pieces, args.pieces);
#pragma unroll 1
                      for (int64_t piece = first + tile::thread(); piece < end; piece += PORTABLE_THREADS)
                          unblock_piece(gate, args, piece);
                  });
}
