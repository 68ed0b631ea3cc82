// Moves LINES x DEPTH elements of an operand to shared memory by way of registers, so that the loads of one
// step overlap the products of the one before. A line is a row of a or a column of b. Any strides work; whole
// aligned vectors load at once, and elements outside the operand are zero and never read.
#pragma once

#include "kernels/gpu/portable/gemm_tiles.h"

template <class Element, int LINES, int DEPTH> class Panel {
  public:
    static DEVICE Panel of_a(const portable_gemm_args &args, const GemmTile &at) {
        const gemm_matrix &a = args.problem.a;
        return Panel(at.a, a.row_stride, a.col_stride, at.row, args.problem.m, at.k_begin, args.a_along_k);
    }

    static DEVICE Panel of_b(const portable_gemm_args &args, const GemmTile &at) {
        const gemm_matrix &b = args.problem.b;
        return Panel(at.b, b.col_stride, b.row_stride, at.col, args.problem.n, at.k_begin, args.b_along_k);
    }

    // Loads the next step, of which only `depth_left` lies inside the operand.
    DEVICE void fetch(int depth_left) {
#pragma unroll
        for (int i = 0; i < VECTORS; i++) {
            int lines = lines_left - line_of(i), depth = depth_left - k_of();
            int count = lines <= 0 || depth <= 0 ? 0 : along_k ? depth : lines;
            uint64_t address = first + i * vector_step;
            if (count >= WIDTH && element_step == SIZE && address % sizeof(tile::Vector) == 0)
                held[i] = tile::load<tile::Vector>(address);
            else
                held[i] = gather(address, count);
        }
        first += depth_step;
    }

    // Element (line, k) goes to to[line * LINE_PITCH + k * K_PITCH]; one of the pitches is 1.
    template <int LINE_PITCH, int K_PITCH> DEVICE void stash(Element *to) const {
#pragma unroll
        for (int i = 0; i < VECTORS; i++) {
            Element *place = to + line_of(i) * LINE_PITCH + k_of() * K_PITCH;
            if (along_k == (K_PITCH == 1)) {
                *reinterpret_cast<tile::Vector *>(place) = held[i];
                continue;
            }
#pragma unroll
            for (int e = 0; e < WIDTH; e++)
                place[e * LINE_PITCH * K_PITCH] = Element(held[i].words[e / PER_WORD] >> e % PER_WORD * 16);
        }
    }

  private:
    static constexpr int SIZE = sizeof(Element), WIDTH = sizeof(tile::Vector) / SIZE, PER_WORD = 4 / SIZE;
    static constexpr int VECTORS = LINES * DEPTH / WIDTH / PORTABLE_THREADS;
    static constexpr int LINES_PER_PASS = LINES / VECTORS;

    DEVICE Panel(uint64_t base, int64_t line_stride, int64_t k_stride, int first_line, int lines, int k_begin,
                 bool along_k)
        : along_k(along_k), lines_left(lines - first_line),
          element_step((along_k ? k_stride : line_stride) * SIZE),
          vector_step(LINES_PER_PASS * line_stride * SIZE), depth_step(DEPTH * k_stride * SIZE) {
        first = base + ((first_line + line_of(0)) * line_stride + (k_begin + k_of()) * k_stride) * SIZE;
    }

    // Across lines, two neighbouring threads share a 32-byte sector and the next ones go down k.
    DEVICE int line_of(int vector) const {
        int thread = tile::thread();
        return vector * LINES_PER_PASS +
               (along_k ? thread / (DEPTH / WIDTH) : (thread / (2 * DEPTH) * 2 + thread % 2) * WIDTH);
    }

    DEVICE int k_of() const {
        return along_k ? tile::thread() % (DEPTH / WIDTH) * WIDTH : tile::thread() / 2 % DEPTH;
    }

    DEVICE tile::Vector gather(uint64_t address, int count) const {
        tile::Vector vector = {};
#pragma unroll
        for (int e = 0; e < WIDTH; e++, address += element_step)
            if (e < count)
                vector.words[e / PER_WORD] |= uint32_t{tile::load<Element>(address)} << e % PER_WORD * 16;
        return vector;
    }

    bool along_k;
    int lines_left;
    int64_t element_step, vector_step, depth_step;
    uint64_t first;
    tile::Vector held[VECTORS];
};

// Walks a tile's K through two buffers: `stash(buffer)` fills one while `multiply(buffer)` reads the other.
template <int DEPTH, class A, class B, class Stash, class Multiply>
DEVICE void walk_k(const GemmTile &at, A &a, B &b, Stash stash, Multiply multiply) {
    int left = at.k_end - at.k_begin;
    a.fetch(left);
    b.fetch(left);
#pragma unroll 1
    for (int buffer = 0; left > 0; buffer ^= 1) {
        stash(buffer);
        tile::barrier();
        left -= DEPTH;
        if (left > 0) {
            a.fetch(left);
            b.fetch(left);
        }
        multiply(buffer);
    }
}
