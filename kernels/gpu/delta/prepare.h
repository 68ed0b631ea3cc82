// The first launch of the chunked delta rule: the record of every chunk, all at once.
#pragma once

#include "kernels/gpu/delta/span.h"
#include "kernels/gpu/portable/codecs.h"

constexpr int CHUNKED_THREADS = CHUNKED_WAVES * tile::WAVE;

// Each wave has one 16 x 16 block of a 32 x 32 product.
DEVICE int block_row() {
    return tile::wave() / 2 * 16;
}

DEVICE int block_column() {
    return tile::wave() % 2 * 16;
}

// One kernel serves both dtypes. With one wave on a SIMD a branch is slow, so each should cover much.
template <class Work> DEVICE void with_16_bit(kiln_dtype dtype, Work work) {
    if (dtype == KILN_F16)
        work(Dtype<KILN_F16>());
    else
        work(Dtype<KILN_BF16>());
}

DEVICE void multiply_as(kiln_dtype dtype, tile::Sums &sums, const tile::Slab &a, const tile::Slab &b) {
    with_16_bit(dtype, [&](auto d) { tile::multiply<decltype(d)::IS>(sums, a, b); });
}

struct Preparation {
    struct Shared {
        float pairs[CHUNK][CHUNK + 4]; // decay(i, j), and then that times k_i . k_j
        float decays[CHUNK], betas[CHUNK];
    };

    const delta_problem &problem;
    Shared &shared;
    const Row first;
    const uint64_t record;

    DEVICE Row row(int token) const {
        return {first.sequence, first.token + token, first.head};
    }

    // Past the end it repeats the last token, whose beta there is 0.
    DEVICE tile::Slab load_slab(const attention_view &view, int token, int column) const {
        tile::Slab slab = {};
#pragma unroll
        for (int i = 0; i < tile::SLAB_VECTORS; i++) {
            const Row place = {first.sequence,
                               tile::min(first.token + token + tile::slab_row(i), problem.tokens - 1),
                               first.head};
            const uint64_t address = view.address + (offset_of(view, place) + column + tile::slab_k(i)) * 2;
            if (column + tile::slab_k(i) < problem.key_size)
                slab.vectors[i] = tile::load<tile::Vector>(address);
        }
        return slab;
    }

    DEVICE void store_half(size_t matrix, int i, int j, float value) const {
        tile::store(record + matrix + (i * CHUNK + j) * 2, narrow_either(problem.q.dtype, value));
    }

    DEVICE void fetch_gates(int i) const {
        const bool inside = row(i).token < problem.tokens;
        tile::store_shared<float>(&shared.decays[i], inside ? load_decay(problem, row(i)) : 1);
        tile::store_shared<float>(&shared.betas[i],
                                  inside ? load_float(problem.beta, offset_of(problem.beta, row(i))) : 0);
    }

    DEVICE void multiply_decays(int j) const {
        float before = 1, after = 1;
#pragma unroll 4
        for (int i = 0; i < CHUNK; i++) {
            const float decay = tile::load_shared<float>(&shared.decays[i]);
            before *= i <= j ? decay : 1;
            after *= i <= j ? 1 : decay;
            tile::store_shared(&shared.pairs[i][j], after);
        }
        tile::store(record + offsetof(chunk_record, since_start) + j * 4, before);
        tile::store(record + offsetof(chunk_record, until_end) + j * 4, after);
    }

    DEVICE void take_dots(tile::Sums &of_keys, tile::Sums &of_queries) const {
#pragma unroll 1
        for (int column = 0; column < problem.key_size; column += tile::SLAB_K) {
            const tile::Slab earlier = load_slab(problem.k, block_column(), column);
            const tile::Slab keys = load_slab(problem.k, block_row(), column);
            const tile::Slab queries = load_slab(problem.q, block_row(), column);
            multiply_as(problem.q.dtype, of_keys, keys, earlier);
            multiply_as(problem.q.dtype, of_queries, queries, earlier);
        }
    }

    DEVICE void apply_decays(const tile::Sums &of_keys, const tile::Sums &of_queries) const {
#pragma unroll
        for (int s = 0; s < tile::SUMS; s++) {
            const int i = block_row() + tile::sum_row(s), j = block_column() + tile::sum_col(s);
            const float decay = tile::load_shared<float>(&shared.pairs[i][j]);
            tile::store_shared<float>(&shared.pairs[i][j], decay * of_keys.values[s]);
            store_half(offsetof(chunk_record, scores), i, j, j <= i ? decay * of_queries.values[s] : 0);
        }
    }

    // Column j of the solver, by forward substitution in f32.
    DEVICE void solve(int j) const {
        float column[CHUNK];
#pragma unroll
        for (int i = 0; i < CHUNK; i++) {
            float rest = i == j;
#pragma unroll
            for (int m = 0; m < i; m += 4) {
                const tile::Quad pairs = tile::load_shared<tile::Quad>(&shared.pairs[i][m]);
#pragma unroll
                for (int n = 0; n < 4; n++)
                    if (m + n < i)
                        rest = __builtin_fmaf(-pairs.values[n], column[m + n], rest);
            }
            column[i] = tile::load_shared<float>(&shared.betas[i]) * rest;
            store_half(offsetof(chunk_record, solver), i, j, column[i]);
        }
    }

    DEVICE void run() const {
        const int token = tile::opaque(tile::thread());
        tile::Sums of_keys = {}, of_queries = {};
        if (token < CHUNK)
            fetch_gates(token);
        if (block_column() <= block_row())
            take_dots(of_keys, of_queries);
        tile::barrier();
        if (token < CHUNK)
            multiply_decays(token);
        tile::barrier();
        apply_decays(of_keys, of_queries);
        tile::barrier();
        if (token < CHUNK)
            solve(token);
    }
};

DEVICE void prepare(const gate &gate, const delta_args &args) {
    alignas(16) SHARED Preparation::Shared shared;
    for_each_tile(gate, args.workers, args.tiles, &shared, [&](int64_t index) {
        const uint64_t record = args.records + index * sizeof(chunk_record);
        const int chunk = peel(index, args.chunks), head = peel(index, args.problem.heads);
        Preparation{args.problem, shared, {int(index), chunk * CHUNK, head}, record}.run();
    });
}
