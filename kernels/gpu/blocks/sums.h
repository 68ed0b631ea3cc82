// A wave's sums. The matrix cores multiply exact codes, and each part's sum is scaled in f32 and added to its
// total. An offset goes with the sum of that part of a's row.
#pragma once

#include "kernels/gpu/blocks/staging.h"

using namespace tile;

// A wave's condition, which AMD's compiler then cannot join to another as its `else`. Across a joined pair
// it would keep both the old sums and the new ones in registers.
DEVICE bool apart(bool condition) {
    return HAS_SCALAR_REGISTERS ? opaque_uniform(condition) : condition;
}

// These two call `work(Dtype<dtype>())`.
template <class Work> DEVICE void with_half_dtype(bool is_f16, Work work) {
    if (apart(is_f16))
        work(Dtype<KILN_F16>());
    if (apart(!is_f16))
        work(Dtype<KILN_BF16>());
}

template <kiln_dtype FIRST = KILN_Q8_0, class Work>
DEVICE void with_block_dtype(kiln_dtype dtype, Work work) {
    if (apart(dtype == FIRST)) {
        work(Dtype<FIRST>());
        if (!HAS_SCALAR_REGISTERS) // where the others need not stay apart
            return;
    }
    if constexpr (FIRST < KILN_MXFP4)
        with_block_dtype<kiln_dtype(FIRST + 1)>(dtype, work);
}

// A batch of a lane's lines, as operands of the matrix cores.
struct Batch {
    LineCodes codes[OWN_LINES];
    Quads quads[BLOCKS_PARTS][2][OWN_LINES];

    // 1024 + n in f16, and 128 + n in bf16, have n in their low byte, under `top`. That should be in a
    // register, since an instruction takes only one constant.
    DEVICE void widen(bool is_f16, uint32_t top, int zero) {
        auto raised = [&](uint32_t word, int pair) { return pick_bytes(word, top, pair ? 0x4342 : 0x4140); };
        if (is_f16)
            set_pairs([&](uint32_t word, int pair) {
                return add2<KILN_F16>(raised(word, pair), twice(0xe400 + zero));
            });
        else if (!ADDS_BF16_PAIRS)
            widen_through_f32(zero);
        else if (zero < 128)
            set_pairs([&](uint32_t word, int pair) {
                return add2<KILN_BF16>(raised(word, pair), twice(0xc300 + zero));
            });
        else // the eighth bit chooses between subtracting 256 and 128
            set_pairs([&](uint32_t word, int pair) {
                const uint32_t both = raised(word, pair);
                return add2<KILN_BF16>(both & ~twice(0x80), (both & twice(0x80)) ^ twice(0xc380));
            });
    }

    // What lies past the first `length` elements may be any bytes.
    DEVICE void trim(int length) {
#pragma unroll
        for (int i = 0; i < OWN_LINES * BLOCKS_PARTS; i++) {
            const int part = i % BLOCKS_PARTS;
            LineCodes &line = codes[i / BLOCKS_PARTS];
            line.scales[part] = part * QUANT_PART < length ? line.scales[part] : 0;
        }
    }

  private:
    // One instruction converts a whole byte, unless the compiler traces it to a field or subtracts first.
    DEVICE void widen_through_f32(int zero) {
        const float lowering = zero ? as<float>(opaque(as<int>(float(zero)))) : 0;
#pragma unroll
        for (LineCodes &line : codes)
            line.set_words([&](int part, int half, int column) {
                return uint32_t(opaque(int(line.words[part][half][column / 4])));
            });
        set_pairs([&](uint32_t word, int pair) {
            return exact_bf16_pair(float(word >> 16 * pair & 255) - lowering,
                                   float(word >> (16 * pair + 8) & 255) - lowering);
        });
    }

    template <class Pair> DEVICE void set_pairs(Pair pair_of) {
#pragma unroll
        for (int half = 0; half < 2 * BLOCKS_PARTS; half++)
#pragma unroll
            for (int i = 0; i < OWN_LINES * 2 * LANE_QUADS; i++) {
                const int line = i / (2 * LANE_QUADS), word = i % (2 * LANE_QUADS);
                quads[half / 2][half % 2][line].words[word] =
                    pair_of(codes[line].words[half / 2][half % 2][word / 2], word % 2);
            }
    }
};

// Of ROWS rows, of which only the first `count` matter. `own_row` is where row slab_row(0) of a batch lies.
template <int ROWS> class BlockSums {
  public:
    DEVICE explicit BlockSums(int count) : count(count) {
    }

    template <kiln_dtype D, bool SCALES_HALVES>
    DEVICE void multiply(const Batch &batch, const uint8_t *own_row) {
        for_each_group([&](OwnSums &total, int first_row) {
            const uint8_t *row = own_row + first_row * ROW_PITCH;
#pragma unroll
            for (int part = 0; part < BLOCKS_PARTS; part++) {
                OwnSums sums[2] = {};
                multiply_quads<D>(sums[0], batch.quads[part][0], load_quads(row, part, 0));
                multiply_quads<D>(sums[SCALES_HALVES], batch.quads[part][1], load_quads(row, part, 1));
#pragma unroll
                for (int s = 0; s < OWN_SUMS; s++) {
                    const LineCodes &line = batch.codes[line_of(s)];
                    total.values[s] = __builtin_fmaf(line.scales[part], sums[0].values[s], total.values[s]);
                    if (SCALES_HALVES)
                        total.values[s] =
                            __builtin_fmaf(line.seconds[part], sums[1].values[s], total.values[s]);
                }
                pace();
            }
        });
    }

    // The same bits as the next one gives, for a wave's own rows and with no sum_parts.
    template <kiln_dtype D> DEVICE void sum_and_add_offsets(const Batch &batch, const uint8_t *own_row) {
#pragma unroll
        for (int part = 0; part < BLOCKS_PARTS; part++) {
            const OwnSums sums = part_sums<D>(own_row, part);
#pragma unroll
            for (int s = 0; s < OWN_SUMS; s++)
                totals[0].values[s] = __builtin_fmaf(batch.codes[line_of(s)].seconds[part], sums.values[s],
                                                     totals[0].values[s]);
        }
    }

    DEVICE void add_offsets(const Batch &batch, const uint8_t *rows) {
        for_each_group([&](OwnSums &total, int first_row) {
#pragma unroll
            for (int s = 0; s < OWN_SUMS; s++) {
                const Quad sums =
                    load_shared<Quad>(rows + (first_row + place_of(s) % ROWS) * ROW_PITCH + BATCH_BYTES);
#pragma unroll
                for (int part = 0; part < BLOCKS_PARTS; part++)
                    total.values[s] = __builtin_fmaf(batch.codes[line_of(s)].seconds[part], sums.values[part],
                                                     total.values[s]);
            }
        });
    }

    template <int PITCH> DEVICE void store(float *corner) {
        for_each_group([&](OwnSums &total, int first_row) {
#pragma unroll
            for (int s = 0; s < OWN_SUMS; s++)
                store_shared<float>(corner + (first_row + place_of(s)) * PITCH + own_line(line_of(s)),
                                    total.values[s]);
        });
    }

  private:
    static constexpr int GROUPS = (ROWS + OTHER_LINES - 1) / OTHER_LINES,
                         TOGETHER = GROUPS > 1 ? 16 / OTHER_LINES : 1;

    template <class Work> DEVICE void for_each_group(Work work) {
#pragma unroll
        for (int first = 0; first < GROUPS; first += TOGETHER)
            if (GROUPS == 1 || apart(first * OTHER_LINES < count))
#pragma unroll
                for (int group = first; group < first + TOGETHER; group++)
                    work(totals[group], group * OTHER_LINES);
    }

    int count;
    OwnSums totals[GROUPS] = {};
};
