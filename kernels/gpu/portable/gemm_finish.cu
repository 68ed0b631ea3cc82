// The epilogue alone, on the sum of split_k matrices from `a` on. It ends a split-K product, and with one
// matrix it is a strided, converting copy.
#include "kernels/gpu/portable/gemm_tiles.h"

DEVICE void finish(const gate &gate, const portable_gemm_args &args) {
    SHARED uint32_t spare;
    const gemm_problem &problem = args.problem;
    const int rows = live_rows(problem), quads_across = tile::divide_up(problem.n, 4);
    const int64_t quads = problem.batch * rows * quads_across;

    for_each_tile(gate, args.workers, tile::divide_up<int64_t>(quads, FINISH_TILE_QUADS), &spare,
                  [&](int64_t tile_index) {
                      int64_t index = tile_index * FINISH_TILE_QUADS + tile::thread();
                      if (index >= quads)
                          return;
                      int col = peel(index, quads_across) * 4, row = peel(index, rows);
                      uint64_t terms = batch_address(problem, problem.a, index);
                      tile::Quad sums = load_quad(problem.a, terms, row, col, problem.n - col);
#pragma unroll 4
                      for (int split = 1; split < problem.split_k; split++) {
                          uint64_t partials = terms + split * problem.split_stride * sizeof(float);
                          add_scaled(sums, 1,
                                     tile::load<tile::Quad>(element_address(problem.a, partials, row, col)));
                      }
                      Epilogue(problem, index, 0).finish(row, col, sums);
                  });
}

GEMM_KERNEL(gemm_finish, 4, finish)
