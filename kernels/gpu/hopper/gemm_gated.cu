// A gate and up product whose epilogue applies the gate. Along Q, eight columns of the gate are followed by
// their eight of up, so that each thread holds both factors of its results.
#include "kernels/gpu/hopper/pipeline.cuh"
#include "kernels/gpu/hopper/wide_finisher.cuh"

// gated_linear rounds both factors, as two steps would. moe, whose rows come in SPANS, does not.
template <int Q, bool SPANS> class GatedFinisher : WideFinisher<Q / 2> {
  public:
    static constexpr bool A_ON_P = true;

    DEVICE explicit GatedFinisher(const hopper_gemm_args &args) : WideFinisher<Q / 2>(args) {
    }

    DEVICE void prepare(const Tile &) const {
    }

    DEVICE void finish(const Tile &at, const float (&sums)[Q / 2]) {
        this->args.out_is_f16 ? finish_as<KILN_F16>(at, sums) : finish_as<KILN_BF16>(at, sums);
    }

  private:
    static constexpr int RESULTS = Q / 4;

    template <kiln_dtype D> DEVICE void finish_as(Tile at, const float (&sums)[Q / 2]) {
        float results[RESULTS];
        // With no branch in the usual case, the rounding runs while the special function units are busy.
        if (SPANS || this->problem.act == ACT_SILU)
            apply_gate<D>(sums, ACT_SILU, results);
        else
            apply_gate<D>(sums, this->problem.act, results);
        at.q /= 2;
        at.own_q /= 2;
        if (!SPANS || this->rows_left(at) >= HOPPER_WARP_P)
            return this->template store_boxes<D>(at, results);
        const gemm_matrix &out = this->problem.out; // a box would reach into the next span's rows
        this->template for_each_pair<uint16_t, true>(
            at, out, out.address, [&](int pair, uint64_t to, bool inside) {
                if (inside)
                    tile::store(to, tile::narrow<D>(results[pair], results[pair + 1]));
            });
    }

    template <kiln_dtype D>
    static DEVICE void apply_gate(const float (&sums)[Q / 2], int act, float (&results)[RESULTS]) {
        float ups[RESULTS];
#pragma unroll
        for (int i = 0; i < RESULTS; i++) {
            const int gate = i / 4 * 8 + i % 4;
            const uint32_t rounded = tile::narrow<D>(sums[gate], sums[gate + 4]);
            results[i] = SPANS ? sums[gate] : tile::widen<D>(uint16_t(rounded));
            ups[i] = SPANS ? sums[gate + 4] : tile::widen<D>(uint16_t(rounded >> 16));
        }
        activate<RESULTS>(results, act);
#pragma unroll
        for (int i = 0; i < RESULTS; i++)
            results[i] *= ups[i];
    }
};

template <int Q, bool SPANS = false> DEVICE void run_gated(const gate &gate, const hopper_gemm_args &args) {
    Pipeline<2, Q, GatedFinisher<Q, SPANS>, SPANS, true>::run(
        gate, args, HalvesProduct<2 * HOPPER_GROUP_P, Q, false>{args});
}

KERNEL(hopper_gated_128x256, HOPPER_THREADS(2), 1, hopper_gemm_args, run_gated<256>)
KERNEL(hopper_gated_128x128, HOPPER_THREADS(2), 1, hopper_gemm_args, run_gated<128>)
KERNEL(hopper_experts_128x256, HOPPER_THREADS(2), 1, hopper_gemm_args, run_gated<256, true>)
