// A wave's operands on their way through shared memory: its own lines of b as they lie, a step at a time, and
// eight rows of a, a batch at a time.
#pragma once

#include "kernels/gpu/blocks/formats.h"
#include "kernels/gpu/portable/quant_tiles.h"

using BlocksTile = QuantTile<BLOCKS_COLS>;

constexpr int VECTOR_BYTES = sizeof(tile::Vector), BATCH_BYTES = BLOCKS_BATCH * sizeof(uint16_t);

// Both spread a load over the banks. A row's padding holds the sum of each of its parts.
constexpr int LINE_PITCH = 15 * VECTOR_BYTES, ROW_PITCH = BATCH_BYTES + tile::OWN_LINES * VECTOR_BYTES;
static_assert(sizeof(block_q6_k) + 14 + 4 <= LINE_PITCH, "the longest step, wherever it starts in a vector");

// A copy that writes shared memory as it goes needs one stage while the other is read.
constexpr int STAGES = tile::COPIES_DIRECTLY ? 2 : 1;

struct Stage {
    alignas(16) uint8_t lines[BLOCKS_WAVES][BLOCKS_WAVE_LINES * LINE_PITCH];
    alignas(16) uint8_t rows[BLOCKS_WAVES][BLOCKS_WAVE_ROWS * ROW_PITCH];
};

// Of two places that are one stage apart, given by their offsets from the first.
DEVICE int other_stage(int offset) {
    return offset ^ (STAGES - 1) * int{sizeof(Stage)};
}

// Up to 256 bytes of each of LINES lines, in the aligned vectors that hold them. Eight lanes take a line.
template <int LINES, int PITCH, bool IS_B> class LineCopy {
  public:
    template <class Address> DEVICE LineCopy(int lines, Address address_of) : lines(lines) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++)
            starts[turn] = address_of(line(turn)) + column(0);
    }

    // Where a branch would cost more, lanes that have nothing to copy repeat the last vector or line.
    DEVICE void start(uint8_t *area, int offset, int bytes, int misalignment = 0) {
#pragma unroll
        for (int i = 0; i < 2 * TURNS; i++) {
            const int turn = i / 2, pass = i % 2;
            const uint64_t address = starts[turn] + uint32_t(offset);
            const int early = int(address) & misalignment;
            auto copy = [&](int further) {
                copies[turn][pass].template start<IS_B>(area + place(turn, pass),
                                                        (address ^ early) + further);
            };
            if (!tile::COPIES_DIRECTLY)
                copy(tile::min(pass * PASS, ((bytes - 1 + early) & -VECTOR_BYTES) - column(0)));
            else if (column(0) - bytes < early - pass * PASS && (IS_B || line(turn) < lines))
                copy(pass * PASS);
        }
    }

    DEVICE void land(uint8_t *area) const {
#pragma unroll
        for (int i = 0; i < 2 * TURNS; i++)
            copies[i / 2][i % 2].land(area + line(i / 2) * PITCH +
                                      tile::min(column(i % 2), PITCH - VECTOR_BYTES));
    }

    // Zeroes all but the first `bytes` of each line that has landed, which are whole vectors.
    static DEVICE void trim(uint8_t *area, int bytes) {
#pragma unroll 1
        for (int i = 0; i < 2 * TURNS; i++) {
            auto vector = tile::load_shared<tile::Vector>(area + place(i / 2, i % 2));
#pragma unroll
            for (uint32_t &word : vector.words)
                word = column(i % 2) < bytes ? word : 0;
            tile::store_shared(area + place(i / 2, i % 2), vector);
        }
    }

    // In the place of start() and land(), for lines of f32: up to `count` elements become bf16.
    DEVICE void round(uint8_t *area, int first, int count) const {
        using namespace tile;
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            if (turn * AT_ONCE >= lines)
                continue;
            Quad quads[BLOCKS_PARTS];
#pragma unroll
            for (int part = 0; part < BLOCKS_PARTS; part++)
                quads[part] = load<Quad>(starts[turn] +
                                         uint32_t(first + tile::min(part * QUANT_PART, count - QUANT_PART)) *
                                             sizeof(float));
#pragma unroll
            for (int part = 0; part < BLOCKS_PARTS; part++) {
                const float *values = quads[part].values;
                store_shared(area + line(turn) * PITCH + column(part) / 2,
                             HalfVector{{narrow<KILN_BF16>(values[0], values[1]),
                                         narrow<KILN_BF16>(values[2], values[3])}});
            }
        }
    }

  private:
    static constexpr int AT_ONCE = tile::WAVE / 8, TURNS = LINES / AT_ONCE, PASS = 8 * VECTOR_BYTES;

    static DEVICE int line(int turn) {
        return tile::lane() / 8 + turn * AT_ONCE;
    }

    static DEVICE int column(int pass) {
        return tile::thread() % 8 * VECTOR_BYTES + pass * PASS;
    }

    static DEVICE int place(int turn, int pass) {
        return line(turn) * PITCH + column(pass);
    }

    int lines;
    uint64_t starts[TURNS];
    tile::VectorCopy copies[TURNS][2];
};

// Where a wave's lines of b begin.
struct LineStarts {
    const quant_gemm_problem &problem;
    const block_steps &steps;
    const BlocksTile &at;
    int first;

    DEVICE uint64_t operator()(int line) const {
        const quant_view &b = problem.b.values;
        const int64_t element = at.group * b.group_stride + at.b_line(problem, first + line) * b.row_stride;
        return b.address + (element >> steps.block_shift) * steps.block_bytes;
    }
};

// Its callers say what the steps are each time, since some know them as constants.
class WeightLines {
  public:
    DEVICE WeightLines(uint8_t *area, const LineStarts &starts, int k_begin, int k_end)
        : area(area), copy(BLOCKS_WAVE_LINES, starts), next(bytes_before(starts.steps, k_begin)),
          end(bytes_before(starts.steps, k_end)) {
#pragma unroll
        for (int line = 0; line < tile::OWN_LINES; line++)
            own_starts[line] = uint32_t(starts(tile::own_line(line))) + next - starts.steps.bytes;
    }

    // Nothing, after the last step.
    DEVICE void start(const block_steps &steps) {
        if (next < end)
            copy.start(area + other_stage(stage), next, tile::min(steps.bytes, end - next),
                       steps.misalignment);
        next += steps.bytes;
        tile::end_copies();
    }

    DEVICE void land(const block_steps &steps) {
        stage = other_stage(stage);
        copy.land(area);
#pragma unroll
        for (uint32_t &start : own_starts)
            start += steps.bytes;
    }

    DEVICE void unpack(const block_steps &steps, int batch, LineCodes (&codes)[tile::OWN_LINES]) const {
        RawBytes starts[tile::OWN_LINES];
#pragma unroll
        for (int line = 0; line < tile::OWN_LINES; line++)
            starts[line] = {area + stage + tile::own_line(line) * LINE_PITCH,
                            int(own_starts[line]) & steps.misalignment};
        ::unpack(steps.dtype, starts, batch, codes);
    }

  private:
    static DEVICE int bytes_before(const block_steps &steps, int k) {
        return (k >> steps.block_shift) * steps.block_bytes;
    }

    uint8_t *area;
    LineCopy<BLOCKS_WAVE_LINES, LINE_PITCH, true> copy;
    int next, end;                        // bytes of a line
    int stage = 0;                        // of the step that has landed
    uint32_t own_starts[tile::OWN_LINES]; // and the low bits of its address
};

using RowCopy = LineCopy<BLOCKS_WAVE_ROWS, ROW_PITCH, false>;

// A lane's share of 16 elements of a row.
DEVICE tile::Quads load_quads(const uint8_t *row, int part, int half) {
    using namespace tile;
    const uint8_t *place = row + (QUANT_PART * part + 16 * half + 4 * first_quad()) * sizeof(uint16_t);
    Quads quads;
    if constexpr (LANE_QUADS == 1) {
        __builtin_memcpy(&quads, load_shared<HalfVector>(place).words, sizeof quads);
    } else {
#pragma unroll
        for (int i = 0; i < LANE_QUADS / 2; i++)
            __builtin_memcpy(quads.words + 4 * i, load_shared<Vector>(place + i * VECTOR_BYTES).words,
                             VECTOR_BYTES);
    }
    return quads;
}

template <kiln_dtype D> constexpr uint32_t ONES = D == KILN_F16 ? 0x3c003c00 : 0x3f803f80;

// Where one instruction covers just a wave's rows, the matrix cores sum their parts.
constexpr bool SUMS_BY_PRODUCTS = tile::OTHER_LINES == BLOCKS_WAVE_ROWS;

// `row` is the one that this lane holds part of.
template <kiln_dtype D> DEVICE tile::OwnSums part_sums(const uint8_t *row, int part) {
    using namespace tile;
    Quads ones[OWN_LINES];
#pragma unroll
    for (int i = 0; i < OWN_LINES * 2 * LANE_QUADS; i++)
        ones[i % OWN_LINES].words[i / OWN_LINES] = ONES<D>;
    OwnSums sums = {};
#pragma unroll
    for (int half = 0; half < 2; half++)
        multiply_quads<D>(sums, ones, load_quads(row, part, half));
    return sums;
}

// Writes the sums of the parts of a wave's rows into their padding.
template <kiln_dtype D> DEVICE void sum_parts(uint8_t *rows) {
    using namespace tile;
    if constexpr (SUMS_BY_PRODUCTS) {
        Quad of_rows[OWN_SUMS / OWN_LINES];
#pragma unroll
        for (int part = 0; part < BLOCKS_PARTS; part++) {
            const OwnSums sums = part_sums<D>(rows + slab_row(0) * ROW_PITCH, part);
#pragma unroll
            for (int s = 0; s < OWN_SUMS / OWN_LINES; s++)
                of_rows[s].values[part] = sums.values[s];
        }
#pragma unroll
        for (int s = 0; s < OWN_SUMS / OWN_LINES; s++)
            if (own_line(0) == 0)
                store_shared(rows + place_of(s) * ROW_PITCH + BATCH_BYTES, of_rows[s]);
    } else {
        const int part = thread() / BLOCKS_WAVE_ROWS % BLOCKS_PARTS;
        uint8_t *row = rows + thread() % BLOCKS_WAVE_ROWS * ROW_PITCH;
        const uint8_t *place = row + part * QUANT_PART * sizeof(uint16_t);
        float sum = 0;
#pragma unroll
        for (int i = 0; i < QUANT_PART / 2; i++)
            sum = dot2<D>(sum, load_shared<Vector>(place + i / 4 * VECTOR_BYTES).words[i % 4], ONES<D>);
        store_shared(row + BATCH_BYTES + part * sizeof sum, sum);
    }
}
