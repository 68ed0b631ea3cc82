// Memory would stand idle while the short kernels ahead of a decode run, so one warp of each block has the L2
// fetch keys and values until its first job comes. It goes no faster than memory can: a backlog there would
// hold up those kernels. The index operands are not final yet, and nothing here trusts them or keeps a
// result.
#pragma once

#include "kernels/gpu/hopper/attention_stages.cuh"

// One key, in all its heads.
template <class Shape> DEVICE void prefetch_key(const attention_view &view, Row row, int heads, int columns) {
    constexpr int BYTES = Shape::HAS_BYTES ? 1 : 2;
    const bool is_one_span = heads == 1 || view.strides[AXIS_HEAD] == columns;
#pragma unroll 1
    for (; row.head < (is_one_span ? 1 : heads); row.head++)
        ptx::prefetch_span(view.address + offset_of(view, row) * BYTES,
                           (is_one_span ? heads : 1) * columns * BYTES);
}

// Blocks start evenly over the first few sequences.
template <class Shape> DEVICE void prefetch_until_first_job(const hopper_attention_args &args) {
    constexpr int MOST_SEQUENCES = 8;
    const attention_problem &problem = args.common.problem;
    const int sequences = tile::min(problem.batch, MOST_SEQUENCES), sequence = tile::block() % sequences;
    const int64_t length = load_entry(problem.kv_lens, sequence, 0);
    const int keys = uniform(length > 0 && length <= problem.keys ? int(length) : 0);
    const int first = attention_first_key(&problem, keys - 1);
    const int share =
        tile::divide_up<uint32_t>(keys - first, tile::divide_up<uint32_t>(args.common.workers, sequences));
    const int begin = first + tile::block() / sequences * share;
    const int count = tile::min(tile::min(share, args.prefetch_keys), keys - begin);
    auto page_of = [&](int index) {
        const Row entry = {sequence, (begin + index) / problem.page_size, 0};
        const int64_t page =
            index < count ? load_index(problem.block_table, offset_of(problem.block_table, entry)) : -1;
        return page < problem.pages ? int(max(page, int64_t{-1})) : -1;
    };
    int pages = 0;
    uint32_t last = 0;
#pragma unroll 1
    for (int index = 0; index < count && !__any_sync(~0u, JobCursor().is_full()); index++) {
        if (index % tile::WAVE == 0)
            pages = page_of(index + tile::lane());
        const Row row = {__shfl_sync(~0u, pages, index), (begin + index) % problem.page_size, 0};
        while (__any_sync(~0u, index && uint32_t(clock()) - last < args.prefetch_clocks)) {
        }
        last = uint32_t(clock());
        if (row.sequence >= 0 && ptx::elect_one()) {
            prefetch_key<Shape>(problem.k.values, row, problem.kv_heads, problem.qk_size);
            if (Shape::IS_LATENT)
                prefetch_key<Shape>(problem.k_rope, row, 1, problem.rope_size);
            else
                prefetch_key<Shape>(problem.v.values, row, problem.kv_heads, problem.v_size);
        }
    }
}
