// Compute-bound GEMM. Each warp finishes its own 16 rows through its own staging memory, so the epilogue has
// no block barrier and the next tile's loads run under it.
#include "kernels/gpu/hopper/pipeline.cuh"
#include "kernels/gpu/portable/epilogue.h"

using tile::lane;

// Each lane fetches every 32nd column, and passes it to the lanes that hold that column's sums.
template <int Q> DEVICE void add_row_bias(const gemm_problem &problem, const Tile &at, float (&sums)[Q / 2]) {
    const uint64_t bias = batch_address(problem, problem.bias, at.batch);
    float held[Q / 32];
#pragma unroll
    for (int i = 0; i < Q / 32; i++)
        held[i] =
            load_element(problem.bias, element_address(problem.bias, bias, 0,
                                                       tile::min(at.q + 32 * i + lane(), problem.n - 1)));
#pragma unroll
    for (int j = 0; j < Q / 8; j++) {
#pragma unroll
        for (int e = 0; e < 2; e++) {
            float value = __shfl_sync(~0u, held[j / 4], j % 4 * 8 + lane() % 4 * 2 + e);
            sums[4 * j + e] += value;
            sums[4 * j + 2 + e] += value;
        }
    }
}

// Writes a warp's 16 x 64 sums as swizzled lines, the form in which the copy engine takes a box.
template <kiln_dtype D> DEVICE void stage_box(uint32_t box, const float *sums) {
    const int row = lane() % 16;
#pragma unroll
    for (int j = 0; j < 4; j++) {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            pairs[i] = tile::narrow<D>(sums[8 * j + 2 * i], sums[8 * j + 2 * i + 1]);
        ptx::store_blocks(box + row * HOPPER_LINE_BYTES + ((2 * j + lane() / 16) ^ row % 8) * 16, pairs);
    }
}

// `boxes` counts this warp's stores, which take turns in two buffers.
template <int Q>
DEVICE void finish_by_map(const hopper_gemm_args &args, const Tile &at, float (&sums)[Q / 2],
                          uint32_t staging, int &boxes) {
    const gemm_problem &problem = args.problem;
    if (problem.alpha != 1)
        transform<Q / 2>(sums, [&](float sum) { return sum * problem.alpha; });
    if (problem.bias.dtype)
        add_row_bias<Q>(problem, at, sums);
    activate<Q / 2>(sums, problem.act);
#pragma unroll
    for (int col = 0; col < Q; col += 64) {
        uint32_t box = staging + boxes++ % 2 * (HOPPER_WARP_STAGING_BYTES / 2);
        if (lane() == 0)
            ptx::wait_for_stores<1>();
        __syncwarp();
        if (problem.out.dtype == KILN_F16)
            stage_box<KILN_F16>(box, sums + col / 2);
        else
            stage_box<KILN_BF16>(box, sums + col / 2);
        ptx::fence_for_copy_engine();
        __syncwarp();
        if (lane() == 0)
            ptx::store_box(args.out.map, at.in(args.out, at.q + col, at.p + tile::wave() * HOPPER_STORE_ROWS),
                           box);
    }
}

template <int Q>
DEVICE void finish_any_view(const gemm_problem &problem, const Tile &at, float (&sums)[Q / 2],
                            float *staging) {
    constexpr int COLS = 32, PITCH = COLS + 8;
    static_assert(HOPPER_STORE_ROWS * PITCH * sizeof(float) <= HOPPER_WARP_STAGING_BYTES);
    const Epilogue epilogue(problem, at.batch, at.split);
#pragma unroll
    for (int col = 0; col < Q; col += COLS) {
#pragma unroll
        for (int i = 0; i < COLS / 2; i += 2) {
            float *place = staging + (lane() / 4 + i % 4 * 4) * PITCH + i / 4 * 8 + lane() % 4 * 2;
            *reinterpret_cast<float2 *>(place) = {sums[col / 2 + i], sums[col / 2 + i + 1]};
        }
        __syncwarp();
#pragma unroll 1
        for (int row = lane() / 8; row < HOPPER_STORE_ROWS; row += 4)
            epilogue.finish(at.p + tile::wave() * HOPPER_STORE_ROWS + row, at.q + col + lane() % 8 * 4,
                            *reinterpret_cast<const tile::Quad *>(staging + row * PITCH + lane() % 8 * 4));
        __syncwarp();
    }
}

template <int GROUPS, int Q> DEVICE void gemm_wide(const gate &gate, const hopper_gemm_args &args) {
    using Gemm = Pipeline<GROUPS, Q, true>;
    int boxes = 0;
    Gemm::run(gate, args, [&](const Tile &at, typename Gemm::Sums &sums) {
        unsigned char *staging =
            shared_memory + args.staging_offset + tile::wave() * HOPPER_WARP_STAGING_BYTES;
        if (args.staging_offset == 0) // other warps may still be reading these stages
            ptx::barrier_among<Gemm::CONSUMERS>();
        if (args.stores_by_map)
            finish_by_map<Q>(args, at, sums, ptx::shared_address(staging), boxes);
        else
            finish_any_view<Q>(args.problem, at, sums, reinterpret_cast<float *>(staging));
    });
}

HOPPER_KERNEL(hopper_wide_128x256, gemm_wide, 2, 256, 1)
HOPPER_KERNEL(hopper_wide_128x192, gemm_wide, 2, 192, 1)
HOPPER_KERNEL(hopper_wide_128x128, gemm_wide, 2, 128, 1)
HOPPER_KERNEL(hopper_wide_128x64, gemm_wide, 2, 64, 2)
HOPPER_KERNEL(hopper_wide_64x128, gemm_wide, 1, 128, 2)
HOPPER_KERNEL(hopper_wide_64x64, gemm_wide, 1, 64, 2)
