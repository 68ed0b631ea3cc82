// Bandwidth-bound GEMM: b's columns lie along the wgmma's 64 rows and a's few rows along its width. A cluster
// may split K; its blocks' sums are added in rank order. Neither the tile's size nor a row's neighbours
// change the order of summation.
#include "kernels/gpu/hopper/pipeline.cuh"
#include "kernels/gpu/portable/epilogue.h"

// The same quad of each block along k, added in order.
DEVICE tile::Quad sum_over_cluster(uint32_t address, const Seat &seat, int blocks) {
    const int first = ptx::cluster_rank() - seat.k * seat.plane;
    tile::Quad parts[HOPPER_MAX_CLUSTER] = {};
#pragma unroll
    for (int k = 0; k < HOPPER_MAX_CLUSTER; k++)
        if (k < blocks)
            parts[k] = ptx::load_cluster_quad(ptx::in_block(address, first + k * seat.plane));
#pragma unroll
    for (int k = 1; k < HOPPER_MAX_CLUSTER; k++)
        if (k < blocks)
            add_scaled(parts[0], 1, parts[k]);
    return parts[0];
}

template <int GROUPS, int Q> DEVICE void gemm_skinny(const gate &gate, const hopper_gemm_args &args) {
    using Gemm = Pipeline<GROUPS, Q, false>;
    constexpr int PITCH = Gemm::P + HOPPER_PARTIAL_PADDING, QUADS = Gemm::P / 4;
    Gemm::run(gate, args, [&](const Tile &at, typename Gemm::Sums &sums) {
        const Seat seat(args);
        float *partials = reinterpret_cast<float *>(shared_memory + args.staging_offset);
        float *mine = partials + tile::lane() % 4 * 2 * PITCH + tile::wave() * 16 + tile::lane() / 4;
        ptx::barrier_among<Gemm::CONSUMERS>(); // this memory held stages, or the last tile's sums
#pragma unroll
        for (int i = 0; i < Q / 2; i++)
            mine[(i / 4 * 8 + i % 2) * PITCH + i / 2 % 2 * 8] = sums[i];
        if (args.cluster_k > 1)
            ptx::cluster_barrier();
        else
            ptx::barrier_among<Gemm::CONSUMERS>();

        const Epilogue epilogue(args.problem, at.batch, at.split);
        const int rows = tile::min(Q, args.problem.m - at.q), col = tile::thread() % QUADS * 4;
#pragma unroll 1
        for (int row = tile::thread() / QUADS * args.cluster_k + seat.k; row < rows;
             row += Gemm::CONSUMERS / QUADS * args.cluster_k)
            epilogue.finish(
                at.q + row, at.p + col,
                sum_over_cluster(ptx::shared_address(partials + row * PITCH + col), seat, args.cluster_k));
    });
}

HOPPER_KERNEL(hopper_skinny_8x64, gemm_skinny, 1, 8, 3)
HOPPER_KERNEL(hopper_skinny_16x64, gemm_skinny, 1, 16, 3)
HOPPER_KERNEL(hopper_skinny_32x64, gemm_skinny, 1, 32, 3)
HOPPER_KERNEL(hopper_skinny_64x64, gemm_skinny, 1, 64, 2)
HOPPER_KERNEL(hopper_skinny_128x64, gemm_skinny, 1, 128, 2)
HOPPER_KERNEL(hopper_skinny_8x128, gemm_skinny, 2, 8, 2)
HOPPER_KERNEL(hopper_skinny_16x128, gemm_skinny, 2, 16, 2)
HOPPER_KERNEL(hopper_skinny_32x128, gemm_skinny, 2, 32, 2)
HOPPER_KERNEL(hopper_skinny_64x128, gemm_skinny, 2, 64, 2)
HOPPER_KERNEL(hopper_skinny_128x128, gemm_skinny, 2, 128, 2)
