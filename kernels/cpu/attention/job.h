/* An attention problem cut into tiles.
 *
 * A first launch copies and bounds the indices, and leaves a descriptor for each sequence in scratch. The
 * second has a tile for each item (a block of rows of some KV heads) and each chunk of its keys. An item of
 * one chunk goes straight to the output. The tiles of a longer one leave their states in slots, and the last
 * to end merges them in order. Tiles run in waves, which bound the slots; an item that spans two is carried
 * over.
 *
 * Only the kernel and the chunk length affect a row's bits, and both follow from its sequence's own shape. */
#ifndef KILN_KERNELS_CPU_ATTENTION_JOB_H
#define KILN_KERNELS_CPU_ATTENTION_JOB_H

#include <stdatomic.h>

#include "kernels/cpu/attention/kernels.h"
#include "kernels/cpu/launch.h"

/* How one sequence is cut. A span is the queries that share a list of blocks: all of them, without lists. */
struct division {
    bool is_narrow;
    int32_t heads_per_item, head_items;
    int32_t span_queries, spans;
    int32_t block_rows, blocks_per_span;
    int32_t chunk_length, chunks; /* an item with fewer leaves its last tiles idle */
};

struct sequence {
    int64_t first_tile;
    int32_t first_token, queries, keys;
    struct division division;
};

struct attention_layout {
    struct attention_problem problem;
    const struct attention_kernels *kernels;
    int64_t threads, most_rows;
    /* Heads that see the same keys form a set. With lists of blocks, each head is alone. */
    int64_t group, sets;

    int64_t table_width;             /* entries of `pages` for each sequence */
    int64_t lists[3], list_capacity; /* lists along sequences, spans and heads: 1 where they are shared */
    int64_t wave, slot_size;         /* slot_size is 0 when no item can have several chunks */

    /* In scratch. */
    int64_t *tiles;
    struct sequence *sequences;
    int32_t *pages;
    int32_t *blocks;      /* for each list its length, then its blocks, rising and distinct */
    char *slots;          /* a wave's, and two for carrying */
    atomic_int *arrivals; /* for each slot; 0 between waves */
};

/* Either launch. */
struct attention_launch {
    struct cpu_launch base;
    struct attention_layout layout;
};

/* Fills in the counts of a layout that has its problem, kernels and threads, and those of the second launch.
 * `rows` limits a block of the wide kernel; 0 leaves that to the shape. */
void attention_lay_out(struct attention_layout *layout, int rows, struct cpu_launch *launch);

struct division attention_divide(const struct attention_layout *layout, int64_t queries, int64_t keys);

static inline int64_t division_tiles(const struct division *d) {
    return (int64_t)d->spans * d->blocks_per_span * d->head_items * d->chunks;
}

static inline int64_t list_count(const struct attention_layout *layout) {
    return layout->lists[AXIS_SEQUENCE] * layout->lists[AXIS_TOKEN] * layout->lists[AXIS_HEAD];
}

static inline int32_t *block_list(const struct attention_layout *layout, int64_t sequence, int64_t span,
                                  int64_t head) {
    const int64_t *lists = layout->lists;
    int64_t list = (sequence % lists[0] * lists[1] + span % lists[1]) * lists[2] + head % lists[2];
    return layout->blocks + list * (1 + layout->list_capacity);
}

/* These give each launch its functions, and the first its count of tiles. */
void attention_prepare_indices(struct attention_launch *launch);
void attention_prepare_tiles(struct attention_launch *launch);

#endif
