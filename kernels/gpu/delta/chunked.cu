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
        uint32_t pairs[SUMS / 2];
        with_16_bit(dtype, [&](auto d) {
#pragma unroll
            for (int s = 0; s < SUMS; s += 2)
                pairs[s / 2] = narrow<decltype(d)::IS>(sums.values[s], sums.values[s + 1]);
        });
#pragma unroll
        for (int s = 0; s < SUMS; s++)
            store_shared(&rows[column + sum_col(s)][row + sum_row(s)], uint16_t(pairs[s / 2] >> s % 2 * 16));
    }
};

template <int KEY_SIZE> struct Chunks {
    static constexpr int BLOCKS = KEY_SIZE / 16 / CHUNKED_WAVES; // of a wave's rows of the state
    static constexpr int ROW_BYTES = CHUNK * 2;
    static constexpr int SLABS_AT_ONCE = SLAB_VECTORS > 2 ? 1 : 4;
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

    // Past the end it repeats the last token, to which the record gives no weight. A thread keeps to one
    // column, and past the last its vectors stay zeros.
    DEVICE void fetch_keys(int first) {
        static_assert(CHUNKED_THREADS % Keys::ACROSS == 0, "a thread keeps to one column");
        const int64_t chunk =
            (int64_t{span.sequence} * problem.heads + span.head) * args.chunks + first / CHUNK;
        Record::for_share([&](int i, int row, int column) {
            next_record[i] =
                load<Vector>(args.records + chunk * sizeof(chunk_record) + row * ROW_BYTES + column * 2);
        });
        const int column = opaque(thread()) % Keys::ACROSS * 8;
        if (column >= problem.key_size)
            return;
        const uint64_t q = problem.q.address + (offset_of(problem.q, span.row(0)) + column) * 2;
        const uint64_t k = problem.k.address + (offset_of(problem.k, span.row(0)) + column) * 2;
        Keys::for_share([&](int i, int row, int) {
            const uint32_t token = min(first + row, problem.tokens - 1);
            next_q[i] = load<Vector>(q + token * (problem.q.strides[AXIS_TOKEN] * 2));
            next_k[i] = load<Vector>(k + token * (problem.k.strides[AXIS_TOKEN] * 2));
        });
    }

    // Likewise, and it repeats the last column too.
    DEVICE void fetch_values(int first) {
        const attention_view &v = problem.v;
        const uint64_t head = v.address + offset_of(v, span.row(0)) * 2;
        const int top = opaque(first + block_row() + sum_row(0)),
                  left = opaque(span.column + block_column() + sum_col(0));
#pragma unroll
        for (int s = 0; s < SUMS; s++) {
            const uint32_t token = min(top + sum_row(s) - sum_row(0), problem.tokens - 1);
            const uint32_t column = min(left + sum_col(s) - sum_col(0), problem.value_size - 1);
            next_v[s] = load<uint16_t>(head + token * (v.strides[AXIS_TOKEN] * 2) +
                                       column * (v.strides[AXIS_COLUMN] * 2));
        }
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
        with_16_bit(dtype, [&](auto d) {
#pragma unroll SLABS_AT_ONCE
            for (int k = 0; k < KEY_SIZE; k += SLAB_K)
                multiply<decltype(d)::IS>(sums, shared.keys.slab(block_row(), k),
                                          shared.state.slab(block_column(), k));
        });
        apply_decays(offsetof(chunk_record, since_start), sums);
        return sums;
    }

    DEVICE void find_errors() {
        Sums errors = recall();
        with_16_bit(dtype, [&](auto d) {
#pragma unroll
            for (int s = 0; s < SUMS; s++)
                errors.values[s] = widen<decltype(d)::IS>(uint16_t(next_v[s])) - errors.values[s];
        });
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
        const attention_view &out = problem.out;
        const auto store_all = [&](auto convert) {
            for_block(out, first + block_row(), problem.tokens, block_column(), [&](int s, int64_t offset) {
                const auto value = convert(problem.scale * outputs.values[s]);
                store(out.address + offset * sizeof value, value);
            });
        };
        if (out.dtype == KILN_F32)
            store_all([](float value) { return value; });
        else
            store_all([&](float value) { return narrow_either(out.dtype, value); });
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
