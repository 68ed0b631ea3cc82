// The pipeline's main loop for 16-bit operands.
#pragma once

#include "kernels/gpu/hopper/schedule.cuh"
#include "kernels/gpu/hopper/wgmma.cuh"

template <int P, int Q, bool Q_MAY_TRANSPOSE> struct HalvesProduct {
    using Sums = float[Q / 2];
    const hopper_gemm_args &args;

    template <class Stages, class Release>
    DEVICE void add(const Tile &at, Sums &sums, Stages &ring, int group, Release release) const {
        if (args.is_f16)
            multiply_any_layout<KILN_F16>(sums, ring, group, at.steps, release);
        else
            multiply_any_layout<KILN_BF16>(sums, ring, group, at.steps, release);
    }

  private:
    // Dtype and layouts are part of the instruction, but the loop around it is small enough to have once for
    // each.
    template <kiln_dtype D, class... Rest> DEVICE void multiply_any_layout(Rest &...rest) const {
        if (Q_MAY_TRANSPOSE && args.q.transposed)
            args.p.transposed ? multiply<D, true, Q_MAY_TRANSPOSE>(rest...)
                              : multiply<D, false, Q_MAY_TRANSPOSE>(rest...);
        else
            args.p.transposed ? multiply<D, true, false>(rest...) : multiply<D, false, false>(rest...);
    }

    template <kiln_dtype D, bool P_TRANSPOSED, bool Q_TRANSPOSED, class Stages, class Release>
    static DEVICE void multiply(Sums &sums, Stages &ring, int group, int steps, Release release) {
        uint32_t previous = 0;
        wgmma::pin(sums);
#pragma unroll 1
        for (int step = 0; step < steps; step++, ring.advance()) {
            uint64_t p = wgmma::describe(ring.data() + group * HOPPER_GROUP_P * HOPPER_LINE_BYTES);
            uint64_t q = wgmma::describe(ring.data() + P * HOPPER_LINE_BYTES);
            ptx::wait_for_phase(ring.full(), ring.parity);
            wgmma::begin();
#pragma unroll
            for (int i = 0; i < HOPPER_STEP_K / 16; i++)
                wgmma::multiply<D, P_TRANSPOSED, Q_TRANSPOSED>(sums, p + i * wgmma::K_ADVANCE<P_TRANSPOSED>,
                                                               q + i * wgmma::K_ADVANCE<Q_TRANSPOSED>);
            wgmma::commit();
            wgmma::wait<1>();
            if (step > 0)
                release(previous);
            previous = ring.empty();
        }
        wgmma::wait<0>();
        wgmma::pin(sums);
        if (steps > 0)
            release(previous);
    }
};
