// A product whose epilogue applies gemm_multi's d's.
#include "kernels/gpu/hopper/multi_args.h"
#include "kernels/gpu/hopper/pipeline.cuh"
#include "kernels/gpu/hopper/wide_finisher.cuh"

DEVICE const hopper_multi_args &whole(const hopper_gemm_args &args) {
    static_assert(offsetof(hopper_multi_args, gemm) == 0);
    return reinterpret_cast<const hopper_multi_args &>(args);
}

// Asks the d's into the L2 a box at a time, since all at once would hold up the operands' loads.
template <int Q> struct TermFetcher {
    static DEVICE void after_step(const hopper_gemm_args &gemm, const Tile &at, int step) {
        constexpr int BOXES = Q / HOPPER_STEP_K;
        const hopper_multi_args &args = whole(gemm);
        const int since = step - args.first_fetch, box = since >> args.fetch_gap_log2;
        if (since >= 0 && since == box << args.fetch_gap_log2 && box < args.fetched * BOXES)
            ptx::prefetch_box(args.d_maps[box / BOXES], {at.q + box % BOXES * HOPPER_STEP_K, at.p});
    }
};

// Word w of a quad's lane l changes places with word l of its lane w.
DEVICE void transpose_in_quad(uint32_t (&words)[4]) {
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
        const bool is_upper = lane() & bit;
#pragma unroll
        for (int low = 0; low < 4; low++) {
            if (low & bit)
                continue;
            const uint32_t other = __shfl_xor_sync(~0u, is_upper ? words[low] : words[low + bit], bit);
            words[low] = is_upper ? other : words[low];
            words[low + bit] = is_upper ? words[low + bit] : other;
        }
    }
}

template <int Q> class MultiFinisher : WideFinisher<Q> {
  public:
    static constexpr bool A_ON_P = true;

    DEVICE explicit MultiFinisher(const hopper_gemm_args &args) : WideFinisher<Q>(args) {
    }

    DEVICE void prepare(const Tile &) const {
    }

    DEVICE void finish(const Tile &at, float (&sums)[Q / 2]) {
        const gemm_terms &terms = whole(this->args).d;
#pragma unroll 1
        for (int i = 0; i < terms.count; i++) {
            if (terms.ops[i] == COMBINE_MUL)
                apply(at, terms.matrices[i], sums,
                      [](float &sum, float term) { sum = __fmul_rn(sum, term); });
            else
                apply(at, terms.matrices[i], sums,
                      [](float &sum, float term) { sum = __fadd_rn(sum, term); });
        }
        this->store(at, sums);
    }

  private:
    // Rows and columns past the edge repeat the last ones: their sums are never stored.
    DEVICE uint64_t line(const Tile &at, const gemm_matrix &d, int half) const {
        return element_address(d, d.address, tile::min(this->first_row(at) + 8 * half, this->problem.m - 1),
                               0);
    }

    template <class Combine>
    DEVICE void apply(const Tile &at, const gemm_matrix &d, float (&sums)[Q / 2], Combine combine) const {
        if (d.col_stride == 0) {
            const float terms[2] = {load_element(d, line(at, d, 0)), load_element(d, line(at, d, 1))};
#pragma unroll
            for (int i = 0; i < Q / 2; i++)
                combine(sums[i], terms[i / 2 % 2]);
        } else if (d.dtype == KILN_F32) {
            this->template for_each_pair<float, false>(
                at, d, d.address, [&](int pair, uint64_t from, bool inside) {
                    const float2 terms = inside ? tile::load<float2>(from) : float2{};
                    combine(sums[pair], terms.x);
                    combine(sums[pair + 1], terms.y);
                });
        } else if (d.dtype == KILN_F16) {
            apply_halves<KILN_F16>(at, d, sums, combine);
        } else {
            apply_halves<KILN_BF16>(at, d, sums, combine);
        }
    }

    // Loading a lane's own pairs would take four times as many passes through the L1.
    template <kiln_dtype D, class Combine>
    DEVICE void apply_halves(const Tile &at, const gemm_matrix &d, float (&sums)[Q / 2],
                             Combine combine) const {
        constexpr int VECTORS = Q / 16;
        const uint64_t lines[2] = {line(at, d, 0), line(at, d, 1)};
        const int first = at.q + lane() % 4 * MULTI_COLUMN_GRAIN, last = this->problem.n - MULTI_COLUMN_GRAIN;
        tile::Vector vectors[VECTORS];
#pragma unroll
        for (int i = 0; i < VECTORS; i++)
            vectors[i] = tile::load<tile::Vector>(
                lines[i % 2] + uint32_t(tile::min(first + i / 2 * 32, last)) * sizeof(uint16_t));
        tile::issue_loads();
#pragma unroll
        for (int i = 0; i < VECTORS; i++) {
            transpose_in_quad(vectors[i].words);
#pragma unroll
            for (int j = 0; j < 8; j++)
                combine(sums[i / 2 * 16 + j / 2 * 4 + i % 2 * 2 + j % 2],
                        tile::widen<D>(uint16_t(vectors[i].words[j / 2] >> j % 2 * 16)));
        }
    }
};

template <int Q> DEVICE void run_multi(const gate &gate, const hopper_multi_args &args) {
    Pipeline<2, Q, MultiFinisher<Q>, false, false, TermFetcher<Q>>::run(gate, args.gemm);
}

KERNEL(hopper_multi_128x256, HOPPER_THREADS(2), 1, hopper_multi_args, run_multi<256>)
KERNEL(hopper_multi_128x128, HOPPER_THREADS(2), 1, hopper_multi_args, run_multi<128>)
