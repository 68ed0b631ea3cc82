// The operands of a quantized product on matrix cores, a step at a time. Each is fetched into registers while
// the step before is multiplied; then a and the scales go to shared memory, and b stays where it is.
//
// A step is QUANT_STEP_BYTES of each line of b, which is 1, 2 or 4 slabs. Any order of k serves within a
// grain, so a lane normally takes one vector of b and spends it over the slabs, and a is stored to match.
// Short grains need k in order, and so a word at a time.
#pragma once

#include "kernels/gpu/portable/panel_layouts.h"
#include "kernels/gpu/portable/quant_tiles.h"

using MatrixTile = QuantTile<QUANT_TILE_COLS>;

constexpr int VECTOR_BYTES = sizeof(tile::Vector), MOST_PARTS = QUANT_LONGEST_STEP / QUANT_PART;

DEVICE int operator/(int parts, part_count divisor) {
    return int(uint64_t(uint32_t(parts)) * divisor.inverse >> 31);
}

// NATIVE multiplies both operands' bytes as they are, so that a slab is twice as deep.
template <bool NATIVE> struct StepShape {
    static constexpr int A_BITS = NATIVE ? 8 : 16, MOST_SLABS = NATIVE ? 1 : MOST_PARTS;
    int b_bits, depth, slabs;
    bool in_order; // of k, within a step of several slabs

    DEVICE explicit StepShape(const quant_gemm_args &args)
        : b_bits(NATIVE ? 8 : bits_of(args.problem.b.values.dtype)), depth(b_bits == 4   ? 128
                                                                           : b_bits == 8 ? 64
                                                                                         : 32),
          slabs(NATIVE ? 1 : depth / tile::SLAB_K), in_order(slabs > 1 && args.has_short_grains) {
    }
};

// A line's bytes up to k_end. Nothing is read past the aligned unit that holds the last of them.
struct LineEnd {
    int bits;

    DEVICE int inside(int offset, int unit) const {
        return tile::min(offset, (bits - 1) >> 3 & -unit);
    }

    DEVICE uint32_t trim(uint32_t word, int offset) const {
        return tile::low_bits(word, bits - 8 * offset);
    }
};

template <int ROWS, bool NATIVE> class Activations {
    using Shape = StepShape<NATIVE>;

  public:
    // Lives in shared memory.
    struct Panel {
        alignas(16) uint16_t elements[Shape::MOST_SLABS * ROWS * tile::SLAB_K];
        float row_sums[Shape::MOST_SLABS][ROWS];

        DEVICE tile::Slab slab(int index, int first_row) const {
            tile::Slab slab;
#pragma unroll
            for (int i = 0; i < tile::SLAB_VECTORS; i++)
                slab.vectors[i] = tile::load_shared<tile::Vector>(
                    elements + index * ROWS * tile::SLAB_K +
                    (slab_offset({tile::slab_row(i), tile::slab_k(i)}) ^ slab_offset({first_row, 0})));
            return slab;
        }
    };

    DEVICE Activations(const quant_gemm_problem &problem, const MatrixTile &at, const Shape &shape)
        : shape(shape), end{at.k_end * Shape::A_BITS},
          line(problem.a.values.address +
               at.a_line(problem, row()) * problem.a.values.row_stride * (Shape::A_BITS / 8)) {
    }

    DEVICE void fetch(int k) {
#pragma unroll
        for (int i = 0; i < VECTORS; i++)
            if (slab(i) < shape.slabs)
                held[i] = tile::load<tile::Vector>(line + uint32_t(end.inside(offset(i, k), VECTOR_BYTES)));
    }

    DEVICE void stash(Panel &panel, int k, bool is_partial) {
#pragma unroll
        for (int i = 0; i < VECTORS; i++) {
            if (slab(i) >= shape.slabs)
                continue;
            if (is_partial) {
#pragma unroll
                for (int w = 0; w < 4; w++)
                    held[i].words[w] = end.trim(held[i].words[w], offset(i, k) + 4 * w);
            }
            tile::store_shared(panel.elements + slab(i) * ROWS * tile::SLAB_K +
                                   slab_offset({row(), tile::thread() % 4 * 8}),
                               held[i]);
        }
    }

    // After stash.
    DEVICE void sum_rows(Panel &panel, kiln_dtype dtype) const {
#pragma unroll
        for (int i = 0; i < VECTORS; i++) {
            if (slab(i) >= shape.slabs)
                continue;
            float sum = 0;
#pragma unroll
            for (uint32_t pair : held[i].words)
                sum = dtype == KILN_F16 ? tile::dot2<KILN_F16>(sum, pair, twice(0x3c00))
                                        : tile::dot2<KILN_BF16>(sum, pair, twice(0x3f80));
            sum += tile::shuffle_xor(sum, 1);
            tile::store_shared(panel.row_sums[slab(i)] + row(), sum + tile::shuffle_xor(sum, 2));
        }
    }

  private:
    static constexpr int SLABS_AT_ONCE = PORTABLE_THREADS / 4 / ROWS;
    static constexpr int VECTORS = (Shape::MOST_SLABS + SLABS_AT_ONCE - 1) / SLABS_AT_ONCE;

    static DEVICE int row() {
        return tile::thread() / 4 % ROWS;
    }

    static DEVICE int slab(int vector) {
        return vector * SLABS_AT_ONCE + tile::thread() / 4 / ROWS;
    }

    DEVICE int offset(int vector, int k) const {
        const int place = tile::thread() % 4;
        return k * (Shape::A_BITS / 8) + VECTOR_BYTES * (shape.in_order ? slab(vector) * 4 + place
                                                                        : place * shape.slabs + slab(vector));
    }

    const Shape &shape;
    LineEnd end;
    uint64_t line;
    tile::Vector held[VECTORS] = {};
};

// A wave has ACROSS blocks of 16 columns to itself.
constexpr int ACROSS = QUANT_TILE_COLS / 16 / (PORTABLE_THREADS / tile::WAVE);

DEVICE int first_col(int block) {
    return (tile::wave() * ACROSS + block) * 16;
}

template <bool NATIVE> class Weights {
  public:
    DEVICE Weights(const quant_gemm_args &args, const MatrixTile &at, const StepShape<NATIVE> &shape)
        : bits(shape.b_bits), together(shape.in_order ? shape.b_bits : VECTOR_BYTES),
          loads_vectors(args.has_aligned_vectors && !shape.in_order), end{at.k_end * shape.b_bits} {
        const quant_view &view = args.problem.b.values;
        for_each_vector([&](int j, int i) {
            const int line = at.b_line(args.problem, first_col(j) + tile::slab_row(i));
            lines[j][i] =
                view.address + ((at.group * view.group_stride + line * view.row_stride) * bits >> 3);
        });
    }

    DEVICE void fetch(int k) {
        if (loads_vectors)
            return for_each_vector([&](int j, int i) {
                held[j].vectors[i] = tile::load<tile::Vector>(
                    lines[j][i] + uint32_t(end.inside(offset(i, 0, k), VECTOR_BYTES)));
            });
        for_each_vector([&](int j, int i) {
#pragma unroll
            for (int w = 0; w < 4; w++)
                held[j].vectors[i].words[w] =
                    tile::load<uint32_t>(lines[j][i] + uint32_t(end.inside(offset(i, w, k), 4)));
        });
    }

    // Each vector of `codes` gets those of all the step's slabs, one after another.
    DEVICE void take(tile::Slab (&codes)[ACROSS], int k, bool is_partial) const {
        for_each_vector([&](int j, int i) { codes[j].vectors[i] = held[j].vectors[i]; });
        if (is_partial)
            for_each_vector([&](int j, int i) {
#pragma unroll
                for (int w = 0; w < 4; w++)
                    codes[j].vectors[i].words[w] = end.trim(codes[j].vectors[i].words[w], offset(i, w, k));
            });
    }

    template <class Work> static DEVICE void for_each_vector(Work work) {
#pragma unroll
        for (int v = 0; v < ACROSS * tile::SLAB_VECTORS; v++)
            work(v / tile::SLAB_VECTORS, v % tile::SLAB_VECTORS);
    }

  private:
    DEVICE int offset(int vector, int word, int k) const {
        const int byte = 4 * word, within = byte & (together - 1);
        return (k * bits >> 3) + 4 * (byte - within) + within +
               tile::opaque(tile::slab_k(vector) / 8) * together;
    }

    int bits, together; // bytes in a row that a lane takes
    bool loads_vectors;
    LineEnd end;
    uint64_t lines[ACROSS][tile::SLAB_VECTORS];
    tile::Slab held[ACROSS];
};

// The scales or zeros of one line, for COUNT parts of a step from `first` on.
template <int COUNT> class LineScales {
  public:
    DEVICE LineScales(const quant_factor &factor, bool is_zero, int group, int line, int first)
        : view(is_zero ? factor.zero : factor.scale), first(first),
          origin(group * view.group_stride + uint32_t(line) / factor.block_rows * view.row_stride) {
    }

    DEVICE void fetch(part_count block, int k, int parts) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (view.dtype && first + i < parts)
                held[i] = load_bits(tile::max(bits_of(view.dtype), 8), view.address,
                                    origin + (k / QUANT_PART + first + i) / block * view.col_stride);
    }

    // Each part's place is `pitch` after the one before.
    DEVICE void stash(float *place, int pitch, int parts) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (first + i < parts)
                tile::store_shared(place + (first + i) * pitch, value(held[i]));
    }

  private:
    DEVICE float value(uint32_t bits) const {
        const kiln_dtype dtype = view.dtype;
        if (dtype == KILN_I8 || dtype == KILN_U8 || dtype == KILN_I32)
            return float(dtype == KILN_I8 ? int8_t(bits) : int(bits));
        return !dtype ? 1 : dtype == KILN_E8M0 ? decode_e8m0(bits) : float_from_bits(dtype, bits);
    }

    const quant_view &view;
    int first;
    int64_t origin;
    uint32_t held[COUNT] = {};
};

// Lives in shared memory. Unless grains are short, only the first part is filled, for the whole step.
template <int ROWS> struct ScaleTable {
    float a[MOST_PARTS][ROWS];
    float b[MOST_PARTS][QUANT_TILE_COLS], b_zero[MOST_PARTS][QUANT_TILE_COLS];
};

// Half of the waves take b's scales, and the others its zeros.
template <int ROWS> class Scales {
  public:
    DEVICE Scales(const quant_gemm_args &args, const MatrixTile &at)
        : args(args),
          a(args.problem.a, false, 0, at.a_line(args.problem, tile::thread() % ROWS), tile::thread() / ROWS),
          b(args.problem.b, takes_zeros(), at.group,
            at.b_line(args.problem, tile::thread() % QUANT_TILE_COLS), 0) {
    }

    DEVICE void fetch(int k, int parts) {
        a.fetch(args.a_block, k, parts);
        b.fetch(args.b_block, k, parts);
    }

    DEVICE void stash(ScaleTable<ROWS> &table, int parts) const {
        if (args.problem.a.scale.dtype)
            a.stash(table.a[0] + tile::thread() % ROWS, ROWS, parts);
        if (!takes_zeros() || args.problem.b.zero.dtype)
            b.stash((takes_zeros() ? table.b_zero[0] : table.b[0]) + tile::thread() % QUANT_TILE_COLS,
                    QUANT_TILE_COLS, parts);
    }

  private:
    static_assert(PORTABLE_THREADS == 2 * QUANT_TILE_COLS && PORTABLE_THREADS >= MOST_PARTS * ROWS,
                  "a thread each");

    static DEVICE bool takes_zeros() {
        return tile::wave() >= QUANT_TILE_COLS / tile::WAVE;
    }

    const quant_gemm_args &args;
    LineScales<1> a;
    LineScales<MOST_PARTS> b;
};
