// The chunked delta rule on matrix cores. A block keeps 32 columns of a state in f32 sums, and rounds a copy
// to q's dtype for each chunk's products. It fetches the next chunk while it works on this one.
#include "kernels/gpu/delta/prepare.h"

using namespace tile;

// Rows of 16-bit operands in shared memory, padded to spread them over the banks.
template <int ROWS, int LENGTH> struct Operand {
    static constexpr int ACROSS = LENGTH / 8, SHARE = (ROWS * ACROSS + CHUNKED_THREADS - 1) / CHUNKED_THREADS;
    alignas(16) uint16_t rows[ROWS][LENGTH + 8];

    // Calls `visit(i, row, column)` for each of this thread's SHARE vectors.
    template <class Visit> static DEVICE void for_share(Visit visit) {
        const int first = opaque(thread());
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            const int index = first + i * CHUNKED_THREADS;
            if ((i + 1) * CHUNKED_THREADS <= ROWS * ACROSS || index < ROWS * ACROSS)
                visit(i, uint32_t(index) / ACROSS, uint32_t(index) % ACROSS * 8);
        }
    }

    DEVICE void fill(const Vector (&share)[SHARE]) {
        for_share([&](int i, int row, int column) { store_shared(&rows[row][column], share[i]); });
    }

    DEVICE Slab slab(int row, int k = 0) const {
        Slab slab;
#pragma unroll
        for (int i = 0; i < SLAB_VECTORS; i++)
            slab.vectors[i] = load_shared<Vector>(&rows[row + slab_row(i)][k + slab_k(i)]);
        return slab;
    }

    // A slab whose rows are 16 columns of this.
    DEVICE Slab transposed_slab(int column) const {
        Slab slab;
#pragma unroll
        for (int i = 0; i < SLAB_VECTORS * 4; i++) {
            const int k = slab_k(i / 4) + i % 4 * 2, place = column + slab_row(i / 4);
            slab.vectors[i / 4].words[i % 4] = load_shared<uint16_t>(&rows[k][place]) |
                                               uint32_t{load_shared<uint16_t>(&rows[k + 1][place])} << 16;
        }
        return slab;
    }

    // The block of sums at [row, column] becomes that at [column, row] of this.
    DEVICE void store_transposed(kiln_dtype dtype, int row, int column, const Sums &sums) {
#pragma unroll
        for (int s = 0; s < SUMS; s += 2) {
            const uint32_t pair = narrow_as(dtype, sums.values[s], sums.values[s + 1]);
            store_shared(&rows[column + sum_col(s)][row + sum_row(s)], uint16_t(pair));
            store_shared(&rows[column + sum_col(s + 1)][row + sum_row(s + 1)], uint16_t(pair >> 16));
        }
    }
};

template <int KEY_SIZE> struct Chunks {
    static constexpr int BLOCKS = KEY_SIZE / 16 / CHUNKED_WAVES; // of a wave's rows of the state
    static constexpr int ROW_BYTES = CHUNK * 2;
    using Keys = Operand<CHUNK, KEY_SIZE>;
    using Record = Operand<sizeof(chunk_record) / ROW_BYTES, CHUNK>;

    struct Shared {
        Keys keys; // the chunk's q, and then its k
        Record record;
        Operand<CHUNKED_COLUMNS, KEY_SIZE> state;
        Operand<CHUNKED_COLUMNS, CHUNK> errors, changes, decayed_changes;
    };

    const delta_args &args;
    const delta_problem &problem;
    const Span &span;
    Shared &shared;
    const kiln_dtype dtype = problem.q.dtype;
    Sums state[BLOCKS * 2] = {}; // the two halves of the columns in turn
    Vector next_q[Keys::SHARE] = {}, next_k[Keys::SHARE] = {}, next_record[Record::SHARE] = {};
    uint32_t next_v[SUMS] = {};

    static DEVICE int state_row(int block) {
        return (block * CHUNKED_WAVES + wave()) * 16;
    }

    // Calls `visit(s, offset)` for this lane's elements of a view's 16 x 16 block that lie inside it.
    template <class Visit>
    DEVICE void for_block(const attention_view &view, int row, int rows, int column, Visit visit) const {
        row = opaque(row + sum_row(0));
        column = opaque(span.column + column + sum_col(0));
        const int64_t corner = offset_of(view, span.row(row), column);
#pragma unroll
        for (int s = 0; s < SUMS; s++) {
            const int down = sum_row(s) - sum_row(0), across = sum_col(s) - sum_col(0);
            if (row + down < rows && column + across < problem.value_size)
                visit(s, corner + down * view.strides[AXIS_TOKEN] + across * view.strides[AXIS_COLUMN]);
        }
    }

    // Registers cannot be indexed, so the blocks go round: unrolling would repeat all the address arithmetic.
    template <bool OUTWARDS> DEVICE void move_state(const attention_view &view) {
#pragma unroll 1
        for (int i = 0; i < BLOCKS * 2; i++) {
            Sums block = state[0];
            for_block(view, state_row(i / 2), problem.key_size, i % 2 * 16, [&](int s, int64_t offset) {
                if (OUTWARDS)
                    store<float>(view.address + offset * 4, block.values[s]);
                else
                    block.values[s] = load<float>(view.address + offset * 4);
            });
#pragma unroll
            for (int j = 0; j < BLOCKS * 2; j++)
                state[j] = j + 1 < BLOCKS * 2 ? state[j + 1] : block;
        }
    }

    DEVICE void fetch_keys(int first) {
        const int64_t chunk =
            (int64_t{span.sequence} * problem.heads + span.head) * args.chunks + first / CHUNK;
        Keys::for_share([&](int i, int token, int column) {
            next_q[i] = load_keys(problem, problem.q, span.row(first + token), column);
            next_k[i] = load_keys(problem, problem.k, span.row(first + token), column);
        });
        Record::for_share([&](int i, int row, int column) {
            next_record[i] =
                load<Vector>(args.records + chunk * sizeof(chunk_record) + row * ROW_BYTES + column * 2);
        });
    }

    DEVICE void fetch_values(int first) {
#pragma unroll
        for (uint32_t &value : next_v)
            value = 0;
        for_block(problem.v, first + block_row(), problem.tokens, block_column(),
                  [&](int s, int64_t offset) { next_v[s] = load<uint16_t>(problem.v.address + offset * 2); });
    }

    // One of the record's lists of decays, from its offset there.
    DEVICE float decay(size_t list, int token) const {
        const size_t byte = list + token * sizeof(float);
        return load_shared<float>(&shared.record.rows[byte / ROW_BYTES][byte % ROW_BYTES / 2]);
    }

    DEVICE void apply_decays(size_t list, Sums &sums) const {
#pragma unroll
        for (int s = 0; s < SUMS; s++)
            sums.values[s] *= decay(list, block_row() + sum_row(s));
    }

    // decay(i, -1) times the rows in `keys` times the state.
    DEVICE Sums recall() const {
        Sums sums = {};
#pragma unroll 2
        for (int k = 0; k < problem.key_size; k += SLAB_K)
            multiply_as(dtype, sums, shared.keys.slab(block_row(), k), shared.state.slab(block_column(), k));
        apply_decays(offsetof(chunk_record, since_start), sums);
        return sums;
    }

    DEVICE void find_errors() {
        Sums errors = recall();
#pragma unroll
        for (int s = 0; s < SUMS; s++)
            errors.values[s] = widen_as(dtype, next_v[s]) - errors.values[s];
        shared.errors.store_transposed(dtype, block_row(), block_column(), errors);
    }

    DEVICE void find_changes() {
        Sums changes = {};
        multiply_as(dtype, changes, shared.record.slab(block_row()), shared.errors.slab(block_column()));
        shared.changes.store_transposed(dtype, block_row(), block_column(), changes);
        apply_decays(offsetof(chunk_record, until_end), changes);
        shared.decayed_changes.store_transposed(dtype, block_row(), block_column(), changes);
    }

    DEVICE void finish_outputs(int first, Sums outputs) const {
        multiply_as(dtype, outputs,
                    shared.record.slab(offsetof(chunk_record, scores) / ROW_BYTES + block_row()),
                    shared.changes.slab(block_column()));
        for_block(problem.out, first + block_row(), problem.tokens, block_column(),
                  [&](int s, int64_t offset) { store_output(problem, offset, outputs.values[s]); });
    }

    DEVICE void update_state() {
        const float kept = decay(offsetof(chunk_record, since_start), CHUNK - 1);
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            if (state_row(block) >= problem.key_size)
                continue;
            const Slab keys = shared.keys.transposed_slab(state_row(block));
#pragma unroll
            for (int half = 0; half < 2; half++) {
#pragma unroll
                for (int s = 0; s < SUMS; s++)
                    state[2 * block + half].values[s] *= kept;
                multiply_as(dtype, state[2 * block + half], keys, shared.decayed_changes.slab(half * 16));
            }
        }
    }

    DEVICE void take_chunk(int first) {
        const bool has_next = first + CHUNK < span.end;
#pragma unroll
        for (int i = 0; i < BLOCKS * 2; i++)
            shared.state.store_transposed(dtype, state_row(i / 2), i % 2 * 16, state[i]);
        shared.keys.fill(next_q);
        shared.record.fill(next_record);
        barrier();
        const Sums outputs = recall();
        barrier();
        shared.keys.fill(next_k);
        if (has_next)
            fetch_keys(first + CHUNK);
        barrier();
        find_errors();
        if (has_next)
            fetch_values(first + CHUNK);
        barrier();
        find_changes();
        barrier();
        finish_outputs(first, outputs);
        update_state();
        barrier();
    }

    DEVICE void run() {
        if (state_before(problem, span).dtype)
            move_state<false>(state_before(problem, span));
        fetch_keys(span.first);
        fetch_values(span.first);
#pragma unroll 1
        for (int first = span.first; first < span.end; first += CHUNK)
            take_chunk(first);
        if (problem.state_out.dtype)
            move_state<true>(problem.state_out);
    }
};

template <int KEY_SIZE> DEVICE void chunked(const gate &gate, const delta_args &args) {
    using Work = Chunks<KEY_SIZE>;
    SHARED typename Work::Shared shared;
    for_each_span<CHUNKED_COLUMNS, CHUNKED_SPAN>(gate, args, &shared, [&](const Span &span) {
        Work{args, args.problem, span, shared}.run();
    });
}

KERNEL(delta_prepare, CHUNKED_THREADS, 4, delta_args, prepare)
KERNEL(delta_chunked_128, CHUNKED_THREADS, 2, delta_args, chunked<128>)
KERNEL(delta_chunked_256, CHUNKED_THREADS, 1, delta_args, chunked<256>)
