// The kernels of the convert family: quantizing, and here dequantizing and copying.
#include "kernels/gpu/portable/activation.h"
#include "kernels/gpu/portable/quantize.h"

using namespace tile;

struct Affine {
    float scale = 1, zero = 0;

    DEVICE Affine(const convert_problem &problem, const Origins &origins, int row, int col) {
        const int down = uint32_t(row) / problem.block_rows, across = uint32_t(col) / problem.block_columns;
#pragma unroll 1 // for the size of load_number
        for (int is_zero = 0; is_zero < 2; is_zero++) {
            const convert_view &view = is_zero ? problem.zero : problem.scale;
            if (!view.dtype)
                continue;
            const int64_t index = (is_zero ? origins.zero : origins.scale) + offset_in(view, down, across);
            const float value = load_number(view.dtype, view.address, index);
            scale = is_zero ? scale : value;
            zero = is_zero ? value : zero;
        }
    }

    DEVICE float operator()(float code) const {
        return (code - zero) * scale;
    }
};

// A run's codes, as they lie in memory.
struct RunCodes {
    Vector low = {}, high = {};

    DEVICE RunCodes(const convert_view &view, int64_t index, bool is_vector) {
        const int bits = bits_of(view.dtype);
        const uint64_t address = view.address + (index * bits >> 3);
        if (!is_vector)
            return;
        if (bits == 32)
            high = load<Vector>(address + sizeof(Vector));
        if (bits >= 16)
            low = load<Vector>(address);
        else
            low.words[0] = load<uint32_t>(address);
        if (bits == 8)
            low.words[1] = load<uint32_t>(address + sizeof(uint32_t));
    }

    DEVICE void decode(kiln_dtype dtype, float *values) const {
        const Vector halves = bits_of(dtype) < 16 ? widen_to_f16(dtype, {{low.words[0], low.words[1]}}) : low;
#pragma unroll
        for (int i = 0; i < DEQUANTIZE_RUN; i++)
            values[i] = dtype == KILN_F32 ? as<float>((i < 4 ? low : high).words[i % 4])
                                          : widen_as(dtype == KILN_BF16 ? KILN_BF16 : KILN_F16,
                                                     halves.words[i / 2] >> i % 2 * 16);
    }
};

DEVICE void store_run(const convert_view &view, int64_t index, const float *values) {
    if (view.dtype == KILN_F32) {
        store(view.address + index * 4, Quad{{values[0], values[1], values[2], values[3]}});
        return store(view.address + index * 4 + sizeof(Quad),
                     Quad{{values[4], values[5], values[6], values[7]}});
    }
    Vector halves;
#pragma unroll
    for (int i = 0; i < 4; i++)
        halves.words[i] = narrow_as(view.dtype, values[2 * i], values[2 * i + 1]);
    store(view.address + index * 2, halves);
}

DEVICE void dequantize_run(const dequantize_args &args, int64_t batch, int row, int first_col) {
    const convert_problem &problem = args.problem;
    const convert_view &codes = problem.codes, &plain = problem.plain;
    const Origins origins(problem, batch);
    const int count = tile::min<int>(DEQUANTIZE_RUN, problem.columns - first_col);
    const bool is_vector = args.has_vectors && count == DEQUANTIZE_RUN;
#pragma unroll 1
    for (int col = first_col; col < first_col + (is_vector ? 1 : count); col++) {
        const int64_t from = origins.codes + offset_in(codes, row, col),
                      to = origins.plain + offset_in(plain, row, col);
        if (problem.step == CONVERT_COPY) {
            store_bits(plain, to, load_bits(bits_of(codes.dtype), codes.address, from));
            continue;
        }
        const RunCodes run(codes, from, is_vector);
        const Affine affine(problem, origins, row, col);
        if (is_vector) {
            float values[DEQUANTIZE_RUN];
            run.decode(codes.dtype, values);
            transform<DEQUANTIZE_RUN>(values, affine);
            store_run(plain, to, values);
        } else {
            const float value = affine(codes.dtype ? load_number(codes.dtype, codes.address, from) : 1);
            store_bits(plain, to, float_bits(plain.dtype, value));
        }
    }
}

DEVICE void dequantize(const gate &gate, const dequantize_args &args) {
    SHARED uint32_t spare;
    const convert_problem &problem = args.problem;
    const int runs_across = int(divide_up<uint32_t>(problem.columns, DEQUANTIZE_RUN));
    const int64_t runs = problem.batch * problem.rows * runs_across;
    for_each_tile(
        gate, args.workers, divide_up<int64_t>(runs, args.tile_runs), &spare, [&](int64_t tile_index) {
            const int64_t first = tile_index * args.tile_runs, end = tile::min(first + args.tile_runs, runs);
#pragma unroll 1
            for (int64_t run = first + thread(); run < end; run += PORTABLE_THREADS) {
                int64_t index = run;
                const int col = peel(index, runs_across) * DEQUANTIZE_RUN, row = peel(index, problem.rows);
                dequantize_run(args, index, row, col);
            }
        });
}

KERNEL(quantize_vectors, PORTABLE_THREADS, 3, quantize_args, quantize<QUANTIZE_RUN_BYTES / 4>)
KERNEL(quantize_elements, PORTABLE_THREADS, 3, quantize_args, quantize<1>)
KERNEL(dequantize_runs, PORTABLE_THREADS, 4, dequantize_args, dequantize)
