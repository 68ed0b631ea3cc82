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

// Up to 256 bytes of each of LINES lines, in the aligned vectors that hold them. Eight lanes take a line.
template <int LINES, int PITCH, bool IS_B> class LineCopy {
  public:
    template <class Address>
    DEVICE LineCopy(uint8_t *area, int lines, Address address_of) : area(area), lines(lines) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++)
            starts[turn] = address_of(line(turn)) + column(0);
    }

    // Where a branch would cost more, lanes that have nothing to copy repeat the last vector or line.
    DEVICE void start(int offset, int bytes) {
#pragma unroll
        for (int i = 0; i < 2 * TURNS; i++) {
            const int turn = i / 2, pass = i % 2;
            const uint64_t address = starts[turn] + uint32_t(offset);
            const int early = IS_B ? int(address % VECTOR_BYTES) : 0;
            auto copy = [&](int further) {
                copies[turn][pass].template start<IS_B>(place(turn, pass), (address ^ early) + further);
            };
            if (!tile::COPIES_DIRECTLY)
                copy(tile::min(pass * PASS, ((bytes - 1 + early) & -VECTOR_BYTES) - column(0)));
            else if (column(0) - bytes < early - pass * PASS && (IS_B || line(turn) < lines))
                copy(pass * PASS);
        }
    }

    DEVICE void land() const {
#pragma unroll
        for (int i = 0; i < 2 * TURNS; i++)
            copies[i / 2][i % 2].land(area + line(i / 2) * PITCH +
                                      tile::min(column(i % 2), PITCH - VECTOR_BYTES));
    }

    // Zeroes all but the first `bytes` of each line that has landed, which are whole vectors.
    DEVICE void trim(int bytes) const {
#pragma unroll 1
        for (int i = 0; i < 2 * TURNS; i++) {
            auto vector = tile::load_shared<tile::Vector>(place(i / 2, i % 2));
#pragma unroll
            for (uint32_t &word : vector.words)
                word = column(i % 2) < bytes ? word : 0;
            tile::store_shared(place(i / 2, i % 2), vector);
        }
    }

    // In the place of start() and land(), for lines of f32: up to `count` elements become bf16.
    DEVICE void round(int first, int count) const {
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

    DEVICE uint8_t *place(int turn, int pass) const {
        return area + line(turn) * PITCH + column(pass);
    }

    uint8_t *area;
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
    DEVICE WeightLines(uint8_t *area, const LineStarts &starts, int k_begin, int k_end, int ahead)
        : area(area), copy(area, BLOCKS_WAVE_LINES, starts), next(bytes_before(starts.steps, k_begin)),
          end(bytes_before(starts.steps, k_end)), ahead(ahead),
          prefetched(starts(tile::lane() / 2 % BLOCKS_WAVE_LINES)) {
#pragma unroll
        for (int line = 0; line < tile::OWN_LINES; line++)
            own_starts[line] = uint32_t(starts(tile::own_line(line))) + next - starts.steps.bytes;
    }

    DEVICE void start_first(const block_steps &steps) {
        start(steps);
#pragma unroll 1
        for (int step = 1; step < ahead; step++)
            prefetch(steps, step);
    }

    // Nothing, after the last step.
    DEVICE void start(const block_steps &steps) {
        if (next < end)
            copy.start(next, tile::min(steps.bytes, end - next));
        next += steps.bytes;
        if (ahead)
            prefetch(steps, ahead);
    }

    DEVICE void land(const block_steps &steps) {
        copy.land();
#pragma unroll
        for (uint32_t &start : own_starts)
            start += steps.bytes;
    }

    DEVICE void unpack(const block_steps &steps, int batch, LineCodes (&codes)[tile::OWN_LINES]) const {
        RawBytes starts[tile::OWN_LINES];
#pragma unroll
        for (int line = 0; line < tile::OWN_LINES; line++)
            starts[line] = {area + tile::own_line(line) * LINE_PITCH, int(own_starts[line] % VECTOR_BYTES)};
        ::unpack(steps.dtype, starts, batch, codes);
    }

  private:
    static DEVICE int bytes_before(const block_steps &steps, int k) {
        return (k >> steps.block_shift) * steps.block_bytes;
    }

    // The step that lies this many after the last one started.
    DEVICE void prefetch(const block_steps &steps, int further) const {
        const int offset = next + (further - 1) * steps.bytes + (tile::thread() % 2 ? steps.bytes / 2 : 0);
        if (offset < end)
            tile::prefetch(prefetched + uint32_t(offset));
    }

    uint8_t *area;
    LineCopy<BLOCKS_WAVE_LINES, LINE_PITCH, true> copy;
    int next, end; // bytes of a line
    int ahead;
    uint64_t prefetched;
    uint32_t own_starts[tile::OWN_LINES]; // the low bits of the address of the step that has landed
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

// Writes the sums of the parts of a wave's eight rows: on the matrix cores where one instruction covers just
// those, and otherwise with a lane for each.
template <kiln_dtype D> DEVICE void sum_parts(uint8_t *rows) {
    using namespace tile;
    constexpr uint32_t ONES = twice(D == KILN_F16 ? 0x3c00 : 0x3f80);
    auto store = [&](int row, int part, float sum) {
        store_shared(rows + row * ROW_PITCH + BATCH_BYTES + part * sizeof sum, sum);
    };
    if constexpr (OTHER_LINES == BLOCKS_WAVE_ROWS) {
        OwnSums sums[2] = {};
#pragma unroll
        for (int i = 0; i < 2 * BLOCKS_PARTS; i++) {
            const uint32_t chosen = own_line(0) == i / 2 ? ONES : 0;
            multiply_quads<D>(sums[i % 2], {{{chosen, chosen}}},
                              load_quads(rows + slab_row(0) * ROW_PITCH, i / 2, i % 2));
        }
#pragma unroll
        for (int s = 0; s < OWN_SUMS / OWN_LINES; s++)
            if (own_line(0) < BLOCKS_PARTS)
                store(place_of(s), own_line(0), sums[0].values[s] + sums[1].values[s]);
    } else {
        const int row = thread() % BLOCKS_WAVE_ROWS, part = thread() / BLOCKS_WAVE_ROWS % BLOCKS_PARTS;
        const uint8_t *place = rows + row * ROW_PITCH + part * QUANT_PART * sizeof(uint16_t);
        float sum = 0;
#pragma unroll
        for (int i = 0; i < QUANT_PART / 2; i++)
            sum = dot2<D>(sum, load_shared<Vector>(place + i / 4 * VECTOR_BYTES).words[i % 4], ONES);
        store(row, part, sum);
    }
}
