/* How a GPU divides an attention problem, as the host and the kernels agree on it.
 *
 * An item is a tile of one sequence's rows that share a KV head, against a range of keys. A row is a token
 * and a head. Sequences of up to ATTENTION_DECODE_QUERIES queries put their items on the short list, and the
 * others on the long one. A sequence that has few tiles is split over its keys: each item then leaves a
 * partial result, and a last launch combines them in order. */
#ifndef KILN_GPU_ATTENTION_SCHEDULE_H
#define KILN_GPU_ATTENTION_SCHEDULE_H

#include "kernels/ops/attention_problem.h"

enum {
    ATTENTION_STEP_THREADS = 256,                     /* of the launches before and after a variant's own */
    ATTENTION_PAGE_TILE = 4 * ATTENTION_STEP_THREADS, /* the most entries of a block table in one tile */
    ATTENTION_MAX_SPLITS = 64,
    ATTENTION_SPREAD_ROWS = 128, /* the tile height by which splits are counted, whatever the variant's is */
    ATTENTION_KEYS_PER_ROW = 16, /* of a short sequence's chunk: partial results stay small beside the keys */
};

enum attention_list {
    LIST_LONG,
    LIST_SHORT,
    LIST_COMBINE /* tiles of ATTENTION_STEP_THREADS quads of split rows */
};

/* Running totals over sequences. */
struct attention_tally {
    uint32_t items[LIST_COMBINE + 1];
    uint32_t partial_rows;
} __attribute__((aligned(16)));

/* Row r of a tile is its token r / heads and its head r % heads. */
struct attention_tiling {
    int32_t tokens, heads;
    int32_t head_tiles;  /* in a group of heads */
    int32_t block_tiles; /* in a block of queries of a sparse problem */
};

/* All that kernels know of a sequence. Every number in it is bounded. */
struct attention_sequence {
    uint64_t pages; /* the address of its copy of the block table, in int32 */
    int32_t first_query, queries, keys;
    int32_t origin; /* tiles of keys count from here, just before the first that a query sees */
    int32_t splits, chunk;
    int32_t token_tiles;
    int32_t section_heads; /* KV heads whose items run together, so that their keys stay in the L2 */
    uint32_t first_partial;
    int32_t unused;
} __attribute__((aligned(16)));

struct attention_schedule {
    struct attention_tiling tilings[LIST_SHORT + 1];
    int32_t group;        /* heads / kv_heads */
    int32_t key_tile;     /* chunks are multiples of it */
    int32_t origin_grain; /* a power of 2 that divides the page size and key_tile */
    int32_t least_chunk, spread;
    int32_t most_long_splits;

    /* Without lengths, every sequence is like `uniform`. With them, there are [batch] attention_sequence and
     * [batch] attention_tally, up to and including each. */
    int32_t is_uniform;
    uint64_t sequences, tallies;
    struct attention_sequence uniform;
    struct attention_tally uniform_tally;

    uint64_t pages; /* [batch, table_width] int32, each a page of the caches */
    int32_t table_width;
    int32_t query_blocks;
    /* [batch, query_blocks, heads, 1 + list_length] int32: a count, then that many distinct key blocks in
     * rising order, without those that causality or the window hides from the whole block of queries. */
    uint64_t block_lists;

    /* Partial row r has v_size f32 of attention over its chunk alone, and the base-2 logarithm of that
     * softmax's denominator, without sinks. It is zeros and -inf when the row sees nothing there. */
    uint64_t partial_values, partial_logs;
};

struct attention_args {
    struct attention_problem problem;
    struct attention_schedule schedule;
    uint32_t workers;
};

#endif
