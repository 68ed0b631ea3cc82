// gemm_multi, for any strides: the tiled products, whose threads combine a factor's terms on the way to
// shared memory, and apply the d's on the way out.
#include "kernels/gpu/portable/gemm_fma.h"
#include "kernels/gpu/portable/gemm_tiled.h"

DEVICE void combine(Quad &values, int op, Quad term) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        values.values[i] =
            op == COMBINE_MUL ? values.values[i] * term.values[i] : values.values[i] + term.values[i];
}

// A thread's share of one step of a factor, in f32. Elements past an edge are zero in every term.
template <class Layout> class Combined {
  public:
    DEVICE Combined(bool along_k, int line, int lines, int k, int depth) {
        const int thread = opaque(tile::thread());
#pragma unroll
        for (int v = 0; v < VECTORS; v++) {
            Spot at = Layout::spot(thread, v, along_k);
            int breadth = lines - line - at.line, deep = depth - at.k;
            rows[v] = along_k ? line + at.line : k + at.k;
            cols[v] = along_k ? k + at.k : line + at.line;
            counts[v] = breadth <= 0 || deep <= 0 ? 0 : along_k ? deep : breadth;
        }
    }

    DEVICE void fetch(const multi_factor &factor, kiln_dtype dtype, Vector (&held)[Layout::VECTORS]) const {
        Quad values[VECTORS * QUADS] = {};
#pragma unroll 1
        for (int i = 0; i < factor.count; i++) {
            Quad term[VECTORS * QUADS];
            read(factor.terms[i], factor.in_vectors >> i & 1, term);
#pragma unroll
            for (int q = 0; q < VECTORS * QUADS; q++)
                combine(values[q], i ? factor.op : COMBINE_ADD, term[q]);
        }
#pragma unroll
        for (int word = 0; word < 4 * VECTORS; word++) {
            const float *from = &values[word * QUADS / 4].values[word * QUADS % 4];
            held[word / 4].words[word % 4] =
                QUADS == 1 ? as<uint32_t>(*from) : narrow_as(dtype, from[0], from[QUADS - 1]);
        }
    }

    // Of a term that lies in vectors. Nothing waits for them until they are used.
    DEVICE void load_vectors(const gemm_matrix &matrix, Vector *vectors) const {
#pragma unroll
        for (int v = 0; v < VECTORS; v++) {
            vectors[v] = {};
            if (counts[v])
                vectors[v] =
                    load<Vector>(matrix.address + (rows[v] * matrix.row_stride + cols[v]) * sizeof(uint16_t));
        }
    }

  private:
    static constexpr int VECTORS = Layout::VECTORS, QUADS = 4 / sizeof(typename Layout::Element);

    DEVICE void read(const gemm_matrix &matrix, bool in_vectors, Quad *term) const {
        if (QUADS == 2 && in_vectors)
            return read_vectors(matrix, term);
#pragma unroll
        for (int q = 0; q < VECTORS * QUADS; q++)
            term[q] = load_quad(matrix, matrix.address, rows[q / QUADS], cols[q / QUADS] + q % QUADS * 4,
                                counts[q / QUADS] - q % QUADS * 4);
    }

    DEVICE void read_vectors(const gemm_matrix &matrix, Quad *term) const {
        Vector vectors[VECTORS];
        load_vectors(matrix, vectors);
#pragma unroll
        for (int e = 0; e < VECTORS * QUADS * 4; e++)
            term[e / 4].values[e % 4] = widen_as(matrix.dtype, vectors[e / 8].words[e % 8 / 2] >> e % 2 * 16);
    }

    int rows[VECTORS], cols[VECTORS], counts[VECTORS];
};

// The common case of up to two terms in D, whose loads are all under way at once.
template <kiln_dtype D, class Layout> struct Pair {
    const multi_factor &factor;
    Vector (&first)[Layout::VECTORS];
    Vector second[Layout::VECTORS] = {};

    DEVICE void start(const Combined<Layout> &share) {
        share.load_vectors(factor.terms[0], first);
        if (factor.count > 1)
            share.load_vectors(factor.terms[1], second);
    }

    template <int OP> DEVICE void apply() {
#pragma unroll
        for (int i = 0; i < 4 * Layout::VECTORS; i++) {
            uint32_t &word = first[i / 4].words[i % 4], other = second[i / 4].words[i % 4];
            auto result = [&](int shift) {
                float x = widen<D>(uint16_t(word >> shift)), y = widen<D>(uint16_t(other >> shift));
                return OP == COMBINE_MUL ? x * y : x + y;
            };
            word = narrow<D>(result(0), result(16));
        }
    }

    DEVICE void finish() {
        if (factor.count > 1)
            factor.op == COMBINE_MUL ? apply<COMBINE_MUL>() : apply<COMBINE_ADD>();
    }
};

// As OneTerm.
template <kiln_dtype D> struct ManyTerms {
    const portable_multi_args &args;

    DEVICE const portable_gemm_args &product() const {
        return args.product;
    }

    DEVICE bool lie_ready() const {
        return args.lie_ready;
    }

    template <class A, class B>
    DEVICE void fetch(const GemmTile &at, int depth_left, Panel<A> &, Vector (&a)[A::VECTORS], Panel<B> &,
                      Vector (&b)[B::VECTORS]) const {
        const gemm_problem &problem = product().problem;
        const int k = at.k_end - depth_left;
        auto share_of_a = [&] { return Combined<A>(product().a_along_k, at.row, problem.m, k, depth_left); };
        auto share_of_b = [&] { return Combined<B>(product().b_along_k, at.col, problem.n, k, depth_left); };
        if constexpr (D != KILN_F32) {
            if (args.in_pairs) {
                Pair<D, A> left{args.a, a};
                Pair<D, B> right{args.b, b};
                left.start(share_of_a());
                right.start(share_of_b());
                left.finish();
                return right.finish();
            }
        }
        share_of_a().fetch(args.a, D, a);
        share_of_b().fetch(args.b, D, b);
    }

    DEVICE void adjust(Quad &sums, int row, int col) const {
        const gemm_problem &problem = product().problem;
#pragma unroll 1
        for (int i = 0; i < args.d.count && row < problem.m; i++) {
            const gemm_matrix &d = args.d.matrices[i];
            combine(sums, args.d.ops[i], load_quad(d, d.address, row, col, problem.n - col));
        }
    }
};

template <kiln_dtype D> DEVICE void gemm_multi(const gate &gate, const portable_multi_args &args) {
    if constexpr (D == KILN_F32)
        fma_product<MULTI_F32_TILE>(gate, ManyTerms<D>{args});
    else
        tiled_product<D, MULTI_TILE, MULTI_TILE, 2>(gate, ManyTerms<D>{args});
}

KERNEL(multi_tiled_f16, PORTABLE_THREADS, 2, portable_multi_args, gemm_multi<KILN_F16>)
KERNEL(multi_tiled_bf16, PORTABLE_THREADS, 2, portable_multi_args, gemm_multi<KILN_BF16>)
KERNEL(multi_tiled_f32, PORTABLE_THREADS, 2, portable_multi_args, gemm_multi<KILN_F32>)
