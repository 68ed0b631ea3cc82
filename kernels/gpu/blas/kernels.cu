// Products in f64, c64 and c128 by fused multiply-adds in the order of k, for any shape and strides, and the
// element-wise step around the vendor's products.
#include "kernels/gpu/blas/args.h"
#include "kernels/gpu/portable/gate.h"
#include "kernels/gpu/portable/matrix.h"

using namespace tile;

template <class Real> struct alignas(2 * sizeof(Real)) Complex { Real re, im; };

DEVICE uint64_t address_of(const gemm_problem &problem, const gemm_matrix &matrix, int64_t batch, int row,
                           int col) {
    int64_t offset = row * matrix.row_stride + col * matrix.col_stride;
#pragma unroll 1
    for (int axis = problem.batch_rank - 1; axis >= 0; axis--)
        offset += peel(batch, problem.batch_shape[axis]) * matrix.batch_strides[axis];
    return matrix.address + offset * (matrix.dtype == KILN_C128 ? 16 : 8);
}

DEVICE blas_number load_number(kiln_dtype dtype, uint64_t address) {
    if (dtype == KILN_C64) {
        const auto value = load<Complex<float>>(address);
        return {value.re, value.im};
    }
    return {load<double>(address), dtype == KILN_C128 ? load<double>(address + sizeof(double)) : 0};
}

DEVICE void finish_element(const blas_problem &problem, kiln_dtype dtype, int64_t batch, int row, int col,
                           blas_number value) {
    const gemm_problem &gemm = problem.gemm;
    if (gemm.c.dtype)
        value = blas_plus(
            value, blas_times(problem.beta, load_number(dtype, address_of(gemm, gemm.c, batch, row, col))));
    if (gemm.bias.dtype)
        value = blas_plus(value, load_number(dtype, address_of(gemm, gemm.bias, batch, row, col)));
    const uint64_t out = address_of(gemm, gemm.out, batch, row, col);
    if (dtype == KILN_F64)
        store(out, blas_activate(gemm.act, value.re));
    else if (dtype == KILN_C64)
        store(out, Complex<float>{float(value.re), float(value.im)});
    else
        store(out, Complex<double>{value.re, value.im});
}

// out = act(a + beta * c + bias)
DEVICE void finish(const gate &gate, const blas_args &args) {
    SHARED uint32_t spare;
    const gemm_problem &gemm = args.problem.gemm;
    const int64_t elements = gemm.batch * gemm.m * gemm.n;
    for_each_tile(
        gate, args.workers, divide_up<int64_t>(elements, BLAS_FINISH_TILE), &spare, [&](int64_t at) {
            const int64_t end = tile::min<int64_t>((at + 1) * BLAS_FINISH_TILE, elements);
#pragma unroll 1
            for (int64_t index = at * BLAS_FINISH_TILE + thread(); index < end; index += BLAS_THREADS) {
                int64_t batch = index;
                const int col = peel(batch, gemm.n), row = peel(batch, gemm.m);
                finish_element(args.problem, gemm.out.dtype, batch, row, col,
                               load_number(gemm.out.dtype, address_of(gemm, gemm.a, batch, row, col)));
            }
        });
}

DEVICE void add_product(double &sum, double a, double b) {
    sum = __builtin_fma(a, b, sum);
}

DEVICE void add_product(float &sum, float a, float b) {
    sum = __builtin_fmaf(a, b, sum);
}

template <class Real> DEVICE void add_product(Complex<Real> &sum, Complex<Real> a, Complex<Real> b) {
    add_product(sum.re, a.re, b.re);
    add_product(sum.re, -a.im, b.im);
    add_product(sum.im, a.re, b.im);
    add_product(sum.im, a.im, b.re);
}

DEVICE double conjugate_if(bool, double value) {
    return value;
}

template <class Real> DEVICE Complex<Real> conjugate_if(bool wanted, Complex<Real> value) {
    return {value.re, wanted ? -value.im : value.im};
}

DEVICE blas_number widened(double value) {
    return {value, 0};
}

template <class Real> DEVICE blas_number widened(Complex<Real> value) {
    return {value.re, value.im};
}

// A tile's lines of one factor, which are a's rows or b's columns, on their way through registers to shared
// memory.
template <class T> class Feed {
  public:
    static constexpr int DEPTH = 128 / sizeof(T), PITCH = BLAS_TILE + 1, SIZE = DEPTH * PITCH;

    DEVICE Feed(uint64_t origin, int64_t line_stride, int64_t k_stride, int lines, bool along_k,
                bool conjugate)
        : origin(origin), line_stride(line_stride), k_stride(k_stride), lines(lines), along_k(along_k),
          conjugate(conjugate) {
    }

    DEVICE void fetch(int first, int end) {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            const int line = line_of(i), k = first + k_of(i);
            held[i] = line < lines && k < end
                          ? load<T>(origin + (line * line_stride + k * k_stride) * sizeof(T))
                          : T{};
        }
    }

    DEVICE void deposit(T *panel) const {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            store_shared(panel + k_of(i) * PITCH + line_of(i), conjugate_if(conjugate, held[i]));
    }

  private:
    static constexpr int HELD = DEPTH * BLAS_TILE / BLAS_THREADS;

    DEVICE int line_of(int i) const {
        return along_k ? (i * BLAS_THREADS + thread()) / DEPTH : thread() % BLAS_TILE;
    }

    DEVICE int k_of(int i) const {
        return along_k ? thread() % DEPTH : (i * BLAS_THREADS + thread()) / BLAS_TILE;
    }

    uint64_t origin;
    int64_t line_stride, k_stride;
    int lines;
    bool along_k, conjugate;
    T held[HELD];
};

// Threads form a square grid, and each has one sum in every such square of the tile.
constexpr int GRID = 16, OWN = BLAS_TILE / GRID;

template <class T> DEVICE void multiply_panels(const T *a, const T *b, T (&sums)[OWN * OWN]) {
#pragma unroll 2
    for (int k = 0; k < Feed<T>::DEPTH; k++) {
        T rows[OWN], cols[OWN];
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            rows[i] = load_shared<T>(a + k * Feed<T>::PITCH + i * GRID + thread() / GRID);
            cols[i] = load_shared<T>(b + k * Feed<T>::PITCH + i * GRID + thread() % GRID);
        }
#pragma unroll
        for (int i = 0; i < OWN * OWN; i++)
            add_product(sums[i], rows[i / OWN], cols[i % OWN]);
    }
}

template <class T, kiln_dtype DTYPE> DEVICE void product(const gate &gate, const blas_args &args) {
    SHARED T panels[2][Feed<T>::SIZE];
    const blas_problem &problem = args.problem;
    const gemm_problem &gemm = problem.gemm;
    const int down = divide_up<int>(gemm.m, BLAS_TILE), across = divide_up<int>(gemm.n, BLAS_TILE);
    for_each_tile(gate, args.workers, gemm.batch * down * across, panels, [&](int64_t batch) {
        const int left = peel(batch, across) * BLAS_TILE, top = peel(batch, down) * BLAS_TILE;
        Feed<T> a(address_of(gemm, gemm.a, batch, top, 0), gemm.a.row_stride, gemm.a.col_stride, gemm.m - top,
                  args.a_along_k, problem.conjugate_a);
        Feed<T> b(address_of(gemm, gemm.b, batch, 0, left), gemm.b.col_stride, gemm.b.row_stride,
                  gemm.n - left, args.b_along_k, problem.conjugate_b);
        T sums[OWN * OWN] = {};
#pragma unroll 1
        for (int k = 0; k < gemm.k + Feed<T>::DEPTH; k += Feed<T>::DEPTH) {
            a.fetch(k, gemm.k);
            b.fetch(k, gemm.k);
            if (k > 0)
                multiply_panels(panels[0], panels[1], sums);
            barrier();
            a.deposit(panels[0]);
            b.deposit(panels[1]);
            barrier();
        }
        // The sums shift down, so that one copy of the epilogue serves them all.
#pragma unroll 1
        for (int i = 0; i < OWN * OWN; i++) {
            const int row = top + i / OWN * GRID + thread() / GRID,
                      col = left + i % OWN * GRID + thread() % GRID;
            if (row < gemm.m && col < gemm.n)
                finish_element(problem, DTYPE, batch, row, col, blas_times(problem.alpha, widened(sums[0])));
#pragma unroll
            for (int j = 1; j < OWN * OWN; j++)
                sums[j - 1] = sums[j];
        }
    });
}

KERNEL(blas_finish, BLAS_THREADS, 2, blas_args, finish)
KERNEL(blas_fma_f64, BLAS_THREADS, 2, blas_args, product<double, KILN_F64>)
KERNEL(blas_fma_c64, BLAS_THREADS, 2, blas_args, product<Complex<float>, KILN_C64>)
KERNEL(blas_fma_c128, BLAS_THREADS, 1, blas_args, product<Complex<double>, KILN_C128>)
