// The epilogue of the wide kernels. Each warp finishes its own 16 rows through its own staging memory, so the
// epilogue has no block barrier and the next tile's loads run under it.
#pragma once

#include "kernels/gpu/hopper/ring.cuh"
#include "kernels/gpu/hopper/schedule.cuh"
#include "kernels/gpu/hopper/wgmma.cuh"
#include "kernels/gpu/portable/epilogue.h"

using tile::lane;

template <int Q> class WideFinisher {
  public:
    static constexpr bool A_ON_P = true;

    DEVICE explicit WideFinisher(const hopper_gemm_args &args) : args(args), problem(args.problem) {
        if (args.store_path == STORE_BY_MAP && tile::thread() == 0)
            ptx::prefetch_map(args.out_map);
    }

    // The epilogue has too few registers to hide the wait for c, so it is asked into the L2 a tile's time
    // ahead.
    // No lane may branch by itself here, or the main loop's descriptors leave the uniform registers.
    DEVICE void prepare(const Tile &at) const {
        constexpr int LINE = 128;
        const gemm_matrix &c = problem.c;
        if (args.only_stores || !c.dtype || c.col_stride != 1)
            return;
        const int row = tile::min(at.p + tile::wave() * HOPPER_WARP_P + lane() / 2, problem.m - 1);
        const uint64_t line = element_address(c, batch_address(problem, c, at.batch), row, 0);
#pragma unroll
        for (int offset = 0; offset < Q * int{sizeof(float)}; offset += 2 * LINE) {
            const int col = tile::min((offset + lane() % 2 * LINE) / element_size(c), Q - 1);
            tile::prefetch(element_address(c, line, 0, tile::min(at.q + col, problem.n - 1)));
        }
    }

    DEVICE void finish(const Tile &at, float (&sums)[Q / 2]) {
        const int rows = rows_left(at);
        if (rows <= 0)
            return;
        // A box would reach into the next span's rows.
        const bool is_cut = rows < HOPPER_WARP_P && args.store_path == STORE_BY_MAP;
        if (is_cut) {
            ptx::wait_for_stores<0>();
            __syncwarp();
        }
        if (args.store_path == STORE_ANY_VIEW || is_cut)
            return finish_any_view(at, sums);
        if (!args.only_stores) {
            transform<Q / 2>(sums, [&](float sum) { return sum * problem.alpha; });
            if (problem.c.dtype)
                add_c(at, sums);
            if (problem.bias.dtype)
                add_row_bias(at, sums);
            activate<Q / 2>(sums, problem.act);
        }
        store(at, sums);
    }

  protected:
    // In its span, from this warp's first on. Without spans the map's edge takes their place.
    static DEVICE int rows_left(const Tile &at) {
        return at.is_in_span ? at.end_row - at.p - __shfl_sync(~0u, tile::wave(), 0) * HOPPER_WARP_P
                             : HOPPER_WARP_P;
    }

    // Not for STORE_ANY_VIEW.
    DEVICE void store(const Tile &at, const float (&sums)[Q / 2]) {
        if (args.store_path == STORE_F32_PAIRS)
            store_pairs(at, sums);
        else if (args.out_is_f16)
            store_boxes<KILN_F16>(at, sums);
        else
            store_boxes<KILN_BF16>(at, sums);
    }

    DEVICE unsigned char *staging() const {
        return shared_memory + args.staging_offset + tile::wave() * HOPPER_WARP_STAGING_BYTES;
    }

    // This lane's first sum. Its pair i lies 8 * (i % 2) rows and 8 * (i / 2) columns further.
    static DEVICE int first_row(const Tile &at) {
        return at.p + tile::wave() * HOPPER_WARP_P + lane() / 4;
    }

    static DEVICE int first_col(const Tile &at) {
        return at.q + lane() % 4 * 2;
    }

    // Calls action(index of the first sum, address, inside) for this lane's pairs in a matrix of T with
    // contiguous rows. With OWN_ONLY, a pair that belongs to the tile before is not inside.
    template <class T, bool OWN_ONLY, class Action>
    DEVICE void for_each_pair(const Tile &at, const gemm_matrix &matrix, uint64_t base, Action action) const {
        const int first = OWN_ONLY ? at.own_q - first_col(at) : 0, end = problem.n - first_col(at);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = first_row(at) + 8 * half;
            const uint64_t line = base + (row * matrix.row_stride + first_col(at)) * sizeof(T);
            const int row_end = row < at.end_row && (!OWN_ONLY || row >= at.own_p) ? end : 0;
#pragma unroll
            for (int col = 0; col < Q; col += 8)
                action(col / 2 + 2 * half, line + col * sizeof(T), col >= first && col < row_end);
        }
    }

    DEVICE void add_c(const Tile &at, float (&sums)[Q / 2]) const {
        const gemm_matrix &c = problem.c;
        const uint64_t base = batch_address(problem, c, at.batch);
        auto add = [&](int pair, float2 terms) {
            sums[pair] = fmaf(problem.beta, terms.x, sums[pair]);
            sums[pair + 1] = fmaf(problem.beta, terms.y, sums[pair + 1]);
        };
        if (c.dtype == KILN_F32)
            return for_each_pair<float, false>(at, c, base, [&](int pair, uint64_t from, bool inside) {
                add(pair, inside ? tile::load<float2>(from) : float2{});
            });
        for_each_pair<uint16_t, false>(at, c, base, [&](int pair, uint64_t from, bool inside) {
            const uint32_t bits = inside ? tile::load<uint32_t>(from) : 0;
            add(pair, {widen_as(c.dtype, bits), widen_as(c.dtype, bits >> 16)});
        });
    }

    DEVICE void store_pairs(const Tile &at, const float (&sums)[Q / 2]) const {
        const uint64_t base =
            batch_address(problem, problem.out, at.batch) + at.split * problem.split_stride * sizeof(float);
        for_each_pair<float, true>(at, problem.out, base, [&](int pair, uint64_t to, bool inside) {
            if (inside)
                tile::store(to, float2{sums[pair], sums[pair + 1]});
        });
    }

    DEVICE void add_row_bias(const Tile &at, float (&sums)[Q / 2]) const {
        const uint64_t bias = batch_address(problem, problem.bias, at.batch);
        float held[(Q + 31) / 32];
#pragma unroll
        for (int i = 0; 32 * i < Q; i++)
            held[i] =
                load_element(problem.bias, element_address(problem.bias, bias, 0,
                                                           tile::min(at.q + 32 * i + lane(), problem.n - 1)));
        wgmma::for_each_column(held, sums, [](float &sum, float bias) { sum += bias; });
    }

    // Writes 16 x 64 sums as swizzled lines, the form in which the copy engine takes a box.
    template <kiln_dtype D> static DEVICE void stage_box(uint32_t box, const float *sums) {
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

    // Boxes take turns in two buffers. Where they overlap, with each other or another tile's, the bits are
    // the same.
    template <kiln_dtype D> DEVICE void store_boxes(const Tile &at, const float (&sums)[Q / 2]) {
#pragma unroll
        for (int next = 0; next < Q; next += 64) {
            const int col = tile::min(next, Q - 64);
            const uint32_t box =
                ptx::shared_address(staging()) + boxes++ % 2 * (HOPPER_WARP_STAGING_BYTES / 2);
            ptx::wait_for_stores<1>();
            __syncwarp();
            stage_box<D>(box, sums + col / 2);
            ptx::fence_for_copy_engine();
            __syncwarp();
            if (lane() == 0)
                ptx::store_box(args.out_map,
                               at.at(args.out_batch_axes, at.q + col, at.p + tile::wave() * HOPPER_WARP_P),
                               box);
        }
    }

    DEVICE void finish_any_view(const Tile &at, const float (&sums)[Q / 2]) const {
        constexpr int COLS = 32, PITCH = COLS + 8;
        static_assert(HOPPER_WARP_P * PITCH * sizeof(float) <= HOPPER_WARP_STAGING_BYTES);
        const Epilogue epilogue(problem, at.batch, at.split);
        const int top = at.p + tile::wave() * HOPPER_WARP_P;
        float *strip = reinterpret_cast<float *>(staging());
#pragma unroll 1
        for (int left = 0; left < Q; left += COLS) {
#pragma unroll
            for (int i = 0; i < Q / 2; i += 2) // registers have no run-time index
                if (2 * i / COLS * COLS == left)
                    ptx::store_pair(ptx::shared_address(strip + (lane() / 4 + i % 4 * 4) * PITCH +
                                                        i / 4 * 8 % COLS + lane() % 4 * 2),
                                    sums + i);
            __syncwarp();
            const int col = left + lane() % 8 * 4;
#pragma unroll 1
            for (int row = lane() / 8; row < HOPPER_WARP_P; row += 4)
                if (top + row >= at.own_p && top + row < at.end_row && at.q + col >= at.own_q && col < Q)
                    epilogue.finish(top + row, at.q + col,
                                    *reinterpret_cast<const tile::Quad *>(strip + row * PITCH + col % COLS));
            __syncwarp();
        }
    }

    const hopper_gemm_args &args;
    const gemm_problem &problem;
    int boxes = 0;
};
