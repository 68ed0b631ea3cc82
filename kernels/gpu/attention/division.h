/* Dividing one sequence into items. The host does it when it knows the lengths, and a kernel otherwise. */
#ifndef KILN_GPU_ATTENTION_DIVISION_H
#define KILN_GPU_ATTENTION_DIVISION_H

#include "kernels/core/anywhere.h"
#include "kernels/gpu/attention/schedule.h"

enum {
    SECTION_BYTES = 16 << 20
};

ANYWHERE uint32_t pieces_of(uint32_t count, uint32_t size) {
    return (count + size - 1) / size;
}

ANYWHERE int attention_list_of(const struct attention_problem *problem, int32_t queries) {
    return queries <= ATTENTION_DECODE_QUERIES && !problem->block_indices.dtype ? LIST_SHORT : LIST_LONG;
}

ANYWHERE uint64_t pages_of(const struct attention_schedule *schedule, int sequence) {
    return schedule->pages + (uint64_t)sequence * schedule->table_width * sizeof(int32_t);
}

/* The first key that a query at this position may see. */
ANYWHERE int32_t attention_first_key(const struct attention_problem *problem, int32_t position) {
    return problem->window && position >= problem->window ? position - problem->window + 1 : 0;
}

/* This decides a short sequence's order of summation, so only its own shape may enter. */
ANYWHERE void attention_choose_splits(const struct attention_args *args,
                                      struct attention_sequence *sequence) {
    const struct attention_problem *problem = &args->problem;
    const struct attention_schedule *schedule = &args->schedule;
    uint32_t rows = sequence->queries * schedule->group;
    uint32_t span = sequence->keys - sequence->origin, least = schedule->least_chunk;
    uint32_t most = schedule->most_long_splits;
    if (attention_list_of(problem, sequence->queries) == LIST_SHORT) {
        most = ATTENTION_MAX_SPLITS;
        least = least > rows * ATTENTION_KEYS_PER_ROW ? least : rows * ATTENTION_KEYS_PER_ROW;
    }
    uint32_t chunk = span;
    if (rows && span > least) {
        uint32_t wanted = schedule->spread / (problem->kv_heads * pieces_of(rows, ATTENTION_SPREAD_ROWS));
        chunk = pieces_of(span, wanted > most ? most : wanted + !wanted);
    }
    chunk = pieces_of(chunk > least ? chunk : least, schedule->key_tile) * schedule->key_tile;
    sequence->chunk = (int32_t)chunk;
    sequence->splits = span > chunk ? (int32_t)pieces_of(span, chunk) : 1;
}

ANYWHERE int32_t attention_section_heads(const struct attention_problem *problem, int32_t keys) {
    int64_t head_bytes = (int64_t)keys * (problem->qk_size + problem->rope_size + problem->v_size) * 2;
    int32_t heads = problem->kv_heads;
    while (heads > 1 && heads * head_bytes > SECTION_BYTES)
        heads = heads % 2 ? 1 : heads / 2;
    return heads;
}

/* Completes a sequence that has its `queries` and `keys`, and returns its own tally. */
ANYWHERE struct attention_tally attention_divide(const struct attention_args *args,
                                                 struct attention_sequence *sequence) {
    const struct attention_problem *problem = &args->problem;
    int list = attention_list_of(problem, sequence->queries);
    struct attention_tiling tiling = args->schedule.tilings[LIST_LONG];
    if (list == LIST_SHORT)
        tiling = args->schedule.tilings[LIST_SHORT];
    int32_t first_key = attention_first_key(problem, sequence->keys - sequence->queries);
    sequence->origin = first_key & -args->schedule.origin_grain;
    attention_choose_splits(args, sequence);
    sequence->token_tiles = problem->block_indices.dtype
                                ? args->schedule.query_blocks * tiling.block_tiles
                                : (int32_t)pieces_of(sequence->queries, tiling.tokens);
    sequence->section_heads = sequence->token_tiles > 1
                                  ? attention_section_heads(problem, sequence->keys - sequence->origin)
                                  : problem->kv_heads;

    uint32_t items = sequence->token_tiles * sequence->splits * problem->kv_heads * tiling.head_tiles;
    uint32_t split_rows = sequence->splits > 1 ? sequence->queries * problem->heads : 0;
    struct attention_tally tally = {{list == LIST_LONG ? items : 0, list == LIST_SHORT ? items : 0,
                                     pieces_of(split_rows * (problem->v_size / 4), ATTENTION_STEP_THREADS)},
                                    split_rows * sequence->splits};
    return tally;
}

#endif
