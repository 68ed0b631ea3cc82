// Moves a tile's operands to shared memory by way of registers, so that the loads of one step overlap the
// products of the one before. Any strides work, and nothing outside an operand is read.
#pragma once

#include "kernels/gpu/portable/gemm_tiles.h"
#include "kernels/gpu/portable/panel_layouts.h"

// One operand of a tile, read step by step.
template <class Layout> class Panel {
  public:
    using Vectors = tile::Vector[Layout::VECTORS];
    using Offsets = uint32_t[Layout::VECTORS];

    static DEVICE Panel of_a(const portable_gemm_args &args, const GemmTile &at) {
        const gemm_matrix &a = args.problem.a;
        return Panel(at.a, a.row_stride, a.col_stride, at.row, args.problem.m, at.k_begin, args.a_along_k);
    }

    static DEVICE Panel of_b(const portable_gemm_args &args, const GemmTile &at) {
        const gemm_matrix &b = args.problem.b;
        return Panel(at.b, b.col_stride, b.row_stride, at.col, args.problem.n, at.k_begin, args.b_along_k);
    }

    // Whether a whole step consists of whole aligned vectors, within 32-bit offsets of its origin.
    DEVICE bool is_plain() const {
        constexpr uint64_t STRIDE_LIMIT = (uint64_t{1} << 31) / SIZE / (Layout::LINES + Layout::DEPTH);
        const uint64_t inner = along_k ? k_stride : line_stride, outer = along_k ? line_stride : k_stride;
        return inner == 1 && outer < STRIDE_LIMIT && (origin | outer * SIZE) % sizeof(tile::Vector) == 0 &&
               (along_k || lines >= Layout::LINES || lines % WIDTH == 0);
    }

    // Of this thread's vectors in a plain panel. Lines past the edge repeat the last ones: their sums are
    // dropped.
    DEVICE void find_offsets(Offsets &offsets) const {
        const int thread = tile::opaque(tile::thread());
#pragma unroll
        for (int i = 0; i < Layout::VECTORS; i++) {
            Spot at = Layout::spot(thread, i, along_k);
            int line = tile::min(at.line, lines - (along_k ? 1 : WIDTH));
            offsets[i] = (line * uint32_t(line_stride) + at.k * uint32_t(k_stride)) * SIZE;
        }
    }

    // The next step of a plain panel, which must be whole.
    DEVICE void fetch_plain(Vectors &held, Offsets &offsets) {
#pragma unroll
        for (int i = 0; i < Layout::VECTORS; i++) {
            offsets[i] = tile::opaque(offsets[i]); // or it is kept in 64 bits
            held[i] = tile::load<tile::Vector>(origin + offsets[i]);
        }
        origin += Layout::DEPTH * SIZE * k_stride;
    }

    // The next step of any panel. Elements past `depth_left` or the last line are zero.
    DEVICE void fetch(Vectors &held, int depth_left) {
        const int thread = tile::opaque(tile::thread());
        const int64_t stride = along_k ? k_stride : line_stride;
#pragma unroll
        for (int i = 0; i < Layout::VECTORS; i++) {
            Spot at = Layout::spot(thread, i, along_k);
            int breadth = lines - at.line, depth = depth_left - at.k;
            int count = breadth <= 0 || depth <= 0 ? 0 : along_k ? depth : breadth;
            uint64_t address = origin + (at.line * line_stride + at.k * k_stride) * SIZE;
            if (count >= WIDTH && stride == 1 && address % sizeof(tile::Vector) == 0)
                held[i] = tile::load<tile::Vector>(address);
            else
                held[i] = gather(address, stride, count);
        }
        origin += Layout::DEPTH * SIZE * k_stride;
    }

  private:
    using Element = typename Layout::Element;
    static constexpr int SIZE = sizeof(Element), WIDTH = sizeof(tile::Vector) / SIZE, PER_WORD = 4 / SIZE;

    DEVICE Panel(uint64_t base, int64_t line_stride, int64_t k_stride, int first_line, int all_lines, int k,
                 bool along_k)
        : origin(base + (first_line * line_stride + k * k_stride) * SIZE), line_stride(line_stride),
          k_stride(k_stride), lines(all_lines - first_line), along_k(along_k) {
    }

    static DEVICE tile::Vector gather(uint64_t address, int64_t stride, int count) {
        tile::Vector vector = {};
#pragma unroll
        for (int e = 0; e < WIDTH; e++, address += stride * SIZE)
            if (e < count)
                vector.words[e / PER_WORD] |= uint32_t{tile::load<Element>(address)} << e % PER_WORD * 16;
        return vector;
    }

    uint64_t origin; // of the next step
    int64_t line_stride, k_stride;
    int lines; // from the tile's first to the operand's last
    bool along_k;
};

// Where a product's factors come from: here, each is one matrix.
struct OneTerm : Unadjusted {
    const portable_gemm_args &args;

    DEVICE explicit OneTerm(const portable_gemm_args &args) : args(args) {
    }

    DEVICE const portable_gemm_args &product() const {
        return args;
    }

    // Whether the problem's a and b are the factors, as they lie.
    DEVICE bool lie_ready() const {
        return true;
    }

    template <class A, class B>
    DEVICE void fetch(const GemmTile &, int depth_left, Panel<A> &a, tile::Vector (&held_a)[A::VECTORS],
                      Panel<B> &b, tile::Vector (&held_b)[B::VECTORS]) const {
        a.fetch(held_a, depth_left);
        b.fetch(held_b, depth_left);
    }
};

// Two buffers in shared memory: one fills while the other is multiplied.
template <class A, class B> class Panels {
  public:
    // Calls `multiply(const A &, const B &)` on each step of the tile's K, in order.
    template <class Terms, class Multiply>
    DEVICE void walk_k(const Terms &terms, const GemmTile &at, Multiply multiply) {
        const portable_gemm_args &args = terms.product();
        auto a = Panel<A>::of_a(args, at);
        auto b = Panel<B>::of_b(args, at);
        typename Panel<A>::Vectors held_a;
        typename Panel<B>::Vectors held_b;
        int left = at.k_end - at.k_begin, buffer = 0;
        auto stash = [&] {
            buffer ^= 1;
            buffers[buffer].a.stash(held_a, args.a_along_k);
            buffers[buffer].b.stash(held_b, args.b_along_k);
            left -= A::DEPTH;
            tile::barrier();
        };

        if (terms.lie_ready() && left >= A::DEPTH && a.is_plain() && b.is_plain()) {
            typename Panel<A>::Offsets offsets_a;
            typename Panel<B>::Offsets offsets_b;
            a.find_offsets(offsets_a);
            b.find_offsets(offsets_b);
            a.fetch_plain(held_a, offsets_a);
            b.fetch_plain(held_b, offsets_b);
#pragma unroll 1
            do {
                stash();
                if (left >= A::DEPTH) {
                    a.fetch_plain(held_a, offsets_a);
                    b.fetch_plain(held_b, offsets_b);
                }
                multiply(buffers[buffer].a, buffers[buffer].b);
            } while (left >= A::DEPTH);
        }

        // Here the loads overlap only other blocks' work: there are no registers to hold them in.
#pragma unroll 1
        while (left > 0) {
            terms.fetch(at, left, a, held_a, b, held_b);
            stash();
            multiply(buffers[buffer].a, buffers[buffer].b);
        }
    }

  private:
    struct {
        A a;
        B b;
    } buffers[2];
};
