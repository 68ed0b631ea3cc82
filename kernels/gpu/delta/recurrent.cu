// The delta rule token by token, in f32. The state stays in registers: a thread
// has WIDTH neighbouring columns of every 16th row. The threads that share a column are in one wave.
#include "kernels/gpu/delta/span.h"

using namespace tile;

template <int KEY_SIZE, int WIDTH> struct Recurrence {
    static constexpr int ROWS = KEY_SIZE / RECURRENT_ROW_LANES;
    static constexpr int COLUMNS = RECURRENT_THREADS / RECURRENT_ROW_LANES * WIDTH;
    static constexpr int BATCH = 4; // tokens that are fetched together

    struct Inputs {
        float q[BATCH][KEY_SIZE], k[BATCH][KEY_SIZE], v[BATCH][COLUMNS];
        float decay[BATCH], beta[BATCH];
    };

    const delta_args &args;
    const Span &span;
    Inputs &inputs;
    // Neighbouring lanes fill 32 bytes of a row.
    const int row_lane = opaque(thread()) / 2 % RECURRENT_ROW_LANES;
    const int own_column = (thread() / (2 * RECURRENT_ROW_LANES) * 2 + thread() % 2) * WIDTH;

    // A thread's part of a row, which is contiguous and aligned.
    struct alignas(WIDTH * sizeof(float)) Part {
        float values[WIDTH];
    };

    Part state[ROWS] = {};

    template <bool OUTWARDS> DEVICE void move_state(const attention_view &view) {
        const int column = span.column + own_column;
        const int rows_left = column < args.problem.value_size ? args.problem.key_size - row_lane : 0;
        uint64_t address = view.address + offset_of(view, span.row(row_lane), column) * 4;
#pragma unroll
        for (int row = 0; row < ROWS; row++, address += RECURRENT_ROW_LANES * view.strides[AXIS_TOKEN] * 4) {
            if (row * RECURRENT_ROW_LANES >= rows_left)
                continue;
            if (OUTWARDS)
                store(address, state[row]);
            else
                state[row] = load<Part>(address);
        }
    }

    // Zeros past `size`.
    template <int SIZE>
    DEVICE void fetch_rows(float (&to)[BATCH][SIZE], const attention_view &view, int turn, int first,
                           int count, int column, int size) {
#pragma unroll 1
        for (int i = turn; i < count * SIZE; i += RECURRENT_THREADS) {
            const int token = i / SIZE, place = i % SIZE;
            store_shared<float>(
                &to[token][place],
                column + place < size
                    ? load_float(view, offset_of(view, span.row(first + token), column + place))
                    : 0);
        }
    }

    // Each part starts in another wave, so that a lone token's loads wait side by side.
    DEVICE void fetch(int first, int count) {
        const delta_problem &problem = args.problem;
        constexpr int QUARTER = RECURRENT_THREADS / 4;
        fetch_rows(inputs.q, problem.q, thread(), first, count, 0, problem.key_size);
        fetch_rows(inputs.k, problem.k, thread() ^ 2 * QUARTER, first, count, 0, problem.key_size);
        fetch_rows(inputs.v, problem.v, thread(), first, count, span.column, problem.value_size);
        if (const int token = thread() ^ 2 * QUARTER; token < count)
            store_shared(&inputs.decay[token], load_decay(problem, span.row(first + token)));
        if (const int token = thread() ^ 3 * QUARTER; token < count)
            store_shared(&inputs.beta[token],
                         load_float(problem.beta, offset_of(problem.beta, span.row(first + token))));
    }

    // S^T times a vector in shared memory.
    DEVICE void recall(const float *vector, float (&sums)[WIDTH]) const {
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const float factor = load_shared<float>(vector + row * RECURRENT_ROW_LANES + row_lane);
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                sums[i] = __builtin_fmaf(factor, state[row].values[i], sums[i]);
        }
#pragma unroll
        for (int lanes = 2; lanes <= RECURRENT_ROW_LANES; lanes *= 2)
#pragma unroll
            for (float &sum : sums)
                sum += shuffle_xor(sum, lanes);
    }

    DEVICE void step(int first, int token) {
        const delta_problem &problem = args.problem;
        const float decay = load_shared<float>(&inputs.decay[token]),
                    beta = load_shared<float>(&inputs.beta[token]);
        float changes[WIDTH] = {}, outputs[WIDTH] = {};
        recall(inputs.k[token], changes);
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            changes[i] = beta * __builtin_fmaf(-decay, changes[i],
                                               load_shared<float>(&inputs.v[token][own_column + i]));
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const float key = load_shared<float>(&inputs.k[token][row * RECURRENT_ROW_LANES + row_lane]);
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                state[row].values[i] = __builtin_fmaf(key, changes[i], decay * state[row].values[i]);
        }
        recall(inputs.q[token], outputs);
        // Lane i stores column i. nvcc turns a plainer choice into an array in memory.
#pragma unroll
        for (int bit = WIDTH / 2; bit > 0; bit /= 2)
#pragma unroll
            for (int i = 0; i < bit; i++)
                outputs[i] = row_lane & bit ? +outputs[i + bit] : +outputs[i];
        const int column = span.column + own_column + row_lane;
        if (row_lane >= WIDTH || column >= problem.value_size)
            return;
        const int64_t offset = offset_of(problem.out, span.row(first + token), column);
        if (problem.out.dtype == KILN_F32)
            store(problem.out.address + offset * 4, problem.scale * outputs[0]);
        else
            store(problem.out.address + offset * 2,
                  narrow_either(problem.out.dtype, problem.scale * outputs[0]));
    }

    DEVICE void run() {
        if (state_before(args.problem, span).dtype)
            move_state<false>(state_before(args.problem, span));
#pragma unroll 1
        for (int first = span.first; first < span.end; first += BATCH) {
            const int count = min(BATCH, span.end - first);
            fetch(first, count);
            barrier();
#pragma unroll 1
            for (int token = 0; token < count; token++)
                step(first, token);
            barrier();
        }
        if (args.problem.state_out.dtype)
            move_state<true>(args.problem.state_out);
    }
};

template <int KEY_SIZE, int WIDTH> DEVICE void recurrent(const gate &gate, const delta_args &args) {
    using Work = Recurrence<KEY_SIZE, WIDTH>;
    SHARED typename Work::Inputs inputs;
    for_each_span<Work::COLUMNS, RECURRENT_SPAN>(gate, args, &inputs, [&](const Span &span) {
        Work{args, span, inputs}.run();
    });
}

KERNEL(delta_recurrent_128, RECURRENT_THREADS, 2, delta_args, recurrent<128, 4>)
KERNEL(delta_recurrent_256, RECURRENT_THREADS, 1, delta_args, recurrent<256, 4>)
KERNEL(delta_recurrent_576, RECURRENT_THREADS, 1, delta_args, recurrent<576, 1>)
