// The operands of a quantized product on matrix cores, a step at a time. Each is fetched into registers while
// the step before is multiplied; then a goes to shared memory, and b stays where it is.
//
// A step is QUANT_STEP_BYTES of each line of b, which is 1, 2 or 4 slabs. Any order of k serves within a
// grain, so a lane normally takes one vector of b and spends it over the slabs, and a is stored to match.
// Short grains need k in order, and so a word at a time.
#pragma once

#include "kernels/gpu/portable/panel_layouts.h"
#include "kernels/gpu/portable/quant_scales.h"

constexpr int VECTOR_BYTES = sizeof(tile::Vector);

// A line's bytes up to k_end. Nothing is read past the aligned unit that holds the last of them.
struct LineEnd {
    int bits;

    DEVICE uint32_t inside(int offset, int unit) const {
        return tile::min(offset, (bits - 1) >> 3 & -unit);
    }

    DEVICE uint32_t trim(uint32_t word, int offset) const {
        return tile::low_bits(word, bits - 8 * offset);
    }
};

// NATIVE multiplies both operands' bytes as they are, so that a step is one slab of twice the depth.
template <int ROWS, bool NATIVE> class Activations {
  public:
    static constexpr int SIZE = NATIVE ? 1 : 2, MOST_SLABS = NATIVE ? 1 : MOST_PARTS;

    // Lives in shared memory.
    struct Panel {
        alignas(16) uint16_t elements[MOST_SLABS][ROWS * tile::SLAB_K];
        float row_sums[MOST_SLABS][ROWS];

        DEVICE tile::Slab slab(int index, int first_row) const {
            using namespace tile;
            Slab slab;
#pragma unroll
            for (int i = 0; i < SLAB_VECTORS; i++)
                slab.vectors[i] = load_shared<Vector>(
                    elements[index] + first_row / 32 * 32 * SLAB_K +
                    (slab_offset({slab_row(i), slab_k(i)}) ^ slab_offset({first_row % 32, 0})));
            return slab;
        }
    };

    DEVICE Activations(const quant_gemm_problem &problem, const quant_steps &steps, const MatrixTile &at)
        : slabs(NATIVE ? 1 : steps.slabs), in_order(steps.in_order), end{at.k_end * SIZE * 8},
          line(problem.a.values.address + at.a_line(problem, row()) * problem.a.values.row_stride * SIZE) {
    }

    DEVICE void fetch(int k) {
        for_each_vector([&](int i) {
            held[i] = tile::load<tile::Vector>(line + end.inside(offset(i, k), VECTOR_BYTES));
        });
    }

    DEVICE void trim(int k) {
#pragma unroll
        for (int w = 0; w < 4 * VECTORS; w++)
            held[w / 4].words[w % 4] = end.trim(held[w / 4].words[w % 4], offset(w / 4, k) + w % 4 * 4);
    }

    DEVICE void stash(Panel &panel) const {
        for_each_vector([&](int i) {
            tile::store_shared(panel.elements[slab(i)] + slab_offset({row(), tile::thread() % 4 * 8}),
                               held[i]);
        });
    }

    DEVICE void sum_rows(Panel &panel, bool is_f16) const {
        for_each_vector([&](int i) {
            float sum = 0;
#pragma unroll
            for (uint32_t pair : held[i].words)
                sum += is_f16 ? tile::dot2<KILN_F16>(0, pair, twice(0x3c00))
                              : tile::dot2<KILN_BF16>(0, pair, twice(0x3f80));
            sum += tile::shuffle_xor(sum, 1);
            tile::store_shared(panel.row_sums[slab(i)] + row(), sum + tile::shuffle_xor(sum, 2));
        });
    }

  private:
    static constexpr int SLAB_THREADS = 4 * ROWS, SLABS_AT_ONCE = PORTABLE_THREADS / SLAB_THREADS;
    static constexpr int VECTORS = (MOST_SLABS + SLABS_AT_ONCE - 1) / SLABS_AT_ONCE;

    static DEVICE int row() {
        return tile::thread() / 4 % ROWS;
    }

    DEVICE int slab(int vector) const {
        return SLABS_AT_ONCE == 1 ? vector : slab_of_wave;
    }

    template <class Work> DEVICE void for_each_vector(Work work) const {
#pragma unroll
        for (int i = 0; i < VECTORS; i++)
            if (slab(i) == 0 || slab(i) < slabs)
                work(i);
    }

    DEVICE int offset(int vector, int k) const {
        return k * SIZE + VECTOR_BYTES * (slab(vector) * (in_order ? 4 : 1) +
                                          tile::thread() % 4 * (in_order ? 1 : slabs));
    }

    int slab_of_wave = tile::wave() / (SLAB_THREADS / tile::WAVE), slabs;
    bool in_order;
    LineEnd end;
    uint64_t line;
    tile::Vector held[VECTORS] = {};
};

// A wave has ACROSS blocks of 16 columns to itself.
constexpr int ACROSS = QUANT_TILE_COLS / 16 / (PORTABLE_THREADS / tile::WAVE);

DEVICE int first_col_of_wave() {
    return tile::opaque_uniform(tile::wave()) * ACROSS * 16;
}

template <class Work> DEVICE void for_each_b_vector(Work work) {
#pragma unroll
    for (int v = 0; v < ACROSS * tile::SLAB_VECTORS; v++)
        work(v / tile::SLAB_VECTORS, v % tile::SLAB_VECTORS);
}

class Weights {
  public:
    tile::Slab held[ACROSS] = {}; // each vector has the codes for all of the step's slabs, one after another

    DEVICE Weights(const quant_gemm_problem &problem, const quant_steps &steps, const MatrixTile &at)
        : bits(steps.b_bits), together(steps.in_order ? steps.b_bits : VECTOR_BYTES),
          load_size(steps.load_size), end{at.k_end * steps.b_bits}, view(problem.b.values) {
        for_each_b_vector([&](int j, int i) {
            const int line = at.b_line(problem, first_col_of_wave() + 16 * j + tile::slab_row(i));
            lines[j][i] =
                view.address + ((at.group * view.group_stride + line * view.row_stride) * bits >> 3);
        });
    }

    DEVICE void fetch(int k) {
        using namespace tile;
        together = opaque_uniform(together);
        if (load_size == 1)
            return;
        if (load_size == VECTOR_BYTES)
            return for_each_b_vector([&](int j, int i) {
                held[j].vectors[i] = load<Vector>(lines[j][i] + end.inside(offset(i, 0, k), VECTOR_BYTES));
            });
        for_each_b_vector([&](int j, int i) {
#pragma unroll
            for (int w = 0; w < 4; w++)
                held[j].vectors[i].words[w] = load<uint32_t>(lines[j][i] + end.inside(offset(i, w, k), 4));
        });
    }

    // What fetch leaves out, just before its use. Registers cannot be indexed, so the words move up in turn.
    DEVICE void gather(int k) {
        if (load_size != 1)
            return;
        const int is_wide = tile::opaque_uniform(bits) == 16;
        for_each_b_vector([&](int j, int i) {
            uint32_t *words = held[j].vectors[i].words;
#pragma unroll 1
            for (int w = 0; w < 4; w++) {
                const int first = tile::opaque(offset(i, w, tile::opaque_uniform(k)));
                uint32_t word = 0;
#pragma unroll
                for (int b = 0; b < 4; b++) {
                    const uint32_t byte = end.inside(first + b, 1);
                    const int64_t element = (byte >> is_wide) * view.col_stride;
                    word |= uint32_t{tile::load<uint8_t>(lines[j][i] + element * (1 + is_wide) +
                                                         (byte & is_wide))}
                            << 8 * b;
                }
                held[j].vectors[i] = {{words[1], words[2], words[3], word}};
            }
        });
    }

    DEVICE void trim(int k) {
        for_each_b_vector([&](int j, int i) {
#pragma unroll
            for (int w = 0; w < 4; w++)
                held[j].vectors[i].words[w] = end.trim(held[j].vectors[i].words[w], offset(i, w, k));
        });
    }

  private:
    DEVICE int offset(int vector, int word, int k) const {
        const int byte = 4 * word, within = byte & (together - 1);
        return (k * bits >> 3) + 4 * (byte - within) + within + tile::slab_k(vector) / 8 * together;
    }

    int bits, together; // bytes in a row that a lane takes
    int load_size;
    LineEnd end;
    const quant_view &view;
    uint64_t lines[ACROSS][tile::SLAB_VECTORS];
};
