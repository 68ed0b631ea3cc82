/* The first launch, which alone reads the index operands. Tile 0 describes the sequences; a second stage
 * copies the pages in use, or the lists of blocks. */
#include <string.h>

#include "kernels/cpu/attention/job.h"

enum {
    TILE_ENTRIES = 1 << 16,
    LIST_OVERHEAD = 16, /* in entries */
    WORD_BITS = 64,
};

_Static_assert(ATTENTION_MAX_KEYS / 8 <= CPU_WORKSPACE_SIZE, "a bit for each block must fit in a workspace");

/* Reads the entry once, since its owner may be changing it. `fault` has the operand, position and bounds. */
static bool read_index(const struct attention_view *view, int64_t offset, struct index_fault fault,
                       int32_t *index) {
    const void *entries = memory_at(view->address);
    fault.value = view->dtype == KILN_I64 ? ((const volatile int64_t *)entries)[offset]
                                          : ((const volatile int32_t *)entries)[offset];
    if (fault.value < fault.least || fault.value > fault.most) {
        cpu_report_bad_index(fault);
        return false;
    }
    *index = (int32_t)fault.value;
    return true;
}

static bool read_of_sequence(const struct attention_view *view, enum index_operand operand, int32_t sequence,
                             int64_t least, int64_t most, int32_t *index) {
    struct index_fault fault = {operand, 1, {sequence}, .least = least, .most = most};
    return read_index(view, sequence * view->strides[AXIS_SEQUENCE], fault, index);
}

static bool read_queries(const struct attention_problem *p, struct sequence *sequences) {
    int32_t start = 0, end = 0;
    if (!read_of_sequence(&p->q_offsets, INDEX_Q_OFFSETS, 0, 0, 0, &start))
        return false;
    for (int32_t s = 0; s < p->batch; s++, start = end) {
        int64_t least = s + 1 == p->batch ? p->queries : start;
        if (!read_of_sequence(&p->q_offsets, INDEX_Q_OFFSETS, s + 1, least, p->queries, &end))
            return false;
        sequences[s].first_token = start;
        sequences[s].queries = end - start;
    }
    return true;
}

static void describe_sequences(const struct attention_layout *layout) {
    const struct attention_problem *p = &layout->problem;
    for (int32_t s = 0; s < p->batch; s++)
        layout->sequences[s] = (struct sequence){.queries = p->queries, .keys = p->keys};
    if (p->q_offsets.dtype && !read_queries(p, layout->sequences))
        return;
    int64_t tiles = 0;
    for (int32_t s = 0; s < p->batch; s++) {
        struct sequence *sequence = &layout->sequences[s];
        if (p->kv_lens.dtype && !read_of_sequence(&p->kv_lens, INDEX_KV_LENS, s, 0, p->keys, &sequence->keys))
            return;
        sequence->first_tile = tiles;
        sequence->division = attention_divide(layout, sequence->queries, sequence->keys);
        tiles += division_tiles(&sequence->division);
    }
    *layout->tiles = tiles;
    for (int64_t slot = 0; layout->slot_size && slot < layout->wave; slot++)
        atomic_init(&layout->arrivals[slot], 0);
}

/* Those in use among the table's entries from `first` up to `end`, counted row after row. */
static void copy_pages(const struct attention_layout *layout, int64_t first, int64_t end) {
    const struct attention_problem *p = &layout->problem;
    const int64_t width = layout->table_width, *strides = p->block_table.strides;
    for (int64_t s = first / width; s * width < end; s++) {
        const struct sequence *sequence = &layout->sequences[s];
        int64_t entry = window_start(p, sequence->keys - sequence->queries) / p->page_size;
        int64_t used = sequence->queries ? divide_up(sequence->keys, p->page_size) : 0;
        for (entry = larger(entry, first - s * width); entry < smaller(used, end - s * width); entry++) {
            struct index_fault fault = {
                INDEX_BLOCK_TABLE, 2, {(int32_t)s, (int32_t)entry}, .most = p->pages - 1};
            if (!read_index(&p->block_table, s * strides[AXIS_SEQUENCE] + entry * strides[AXIS_TOKEN], fault,
                            &layout->pages[s * width + entry]))
                return;
        }
    }
}

static int64_t key_blocks(const struct attention_problem *p) {
    return divide_up(p->keys, p->block_size);
}

static int64_t entries_per_list(const struct attention_problem *p) {
    return p->block_indices.strides[AXIS_COLUMN] ? p->list_length : smaller(p->list_length, 1);
}

/* A bit for each block puts them in order and drops the duplicates. */
static bool copy_list(const struct attention_layout *layout, int32_t sequence, int32_t span, int32_t head,
                      uint64_t *listed) {
    const struct attention_problem *p = &layout->problem;
    const int64_t *strides = p->block_indices.strides, words = divide_up(key_blocks(p), WORD_BITS);
    int64_t start =
        sequence * strides[AXIS_SEQUENCE] + span * strides[AXIS_TOKEN] + head * strides[AXIS_HEAD];
    struct index_fault fault = {
        INDEX_BLOCK_INDICES, 4, {sequence, head, span}, .least = -1, .most = key_blocks(p) - 1};
    memset(listed, 0, (size_t)words * sizeof *listed);
    for (int32_t i = 0, block = 0; i < entries_per_list(p); i++) {
        fault.position[3] = i;
        if (!read_index(&p->block_indices, start + i * strides[AXIS_COLUMN], fault, &block))
            return false;
        if (block >= 0)
            listed[block / WORD_BITS] |= UINT64_C(1) << block % WORD_BITS;
    }
    int32_t *list = block_list(layout, sequence, span, head), length = 0;
    for (int64_t word = 0; word < words; word++)
        for (uint64_t bits = listed[word]; bits; bits &= bits - 1)
            list[++length] = (int32_t)(word * WORD_BITS + __builtin_ctzll(bits));
    list[0] = length;
    return true;
}

static void copy_lists(const struct attention_layout *layout, int64_t first, int64_t end, void *workspace) {
    const int64_t spans = layout->lists[AXIS_TOKEN], heads = layout->lists[AXIS_HEAD];
    for (int64_t i = first; i < end; i++)
        if (!copy_list(layout, (int32_t)(i / spans / heads), (int32_t)(i % spans),
                       (int32_t)(i / spans % heads), workspace))
            return;
}

/* The second stage's entries or lists. */
struct copies {
    int64_t count, per_tile;
};

static struct copies count_copies(const struct attention_layout *layout) {
    const struct attention_problem *p = &layout->problem;
    if (!p->block_indices.dtype)
        return (struct copies){p->batch * layout->table_width, TILE_ENTRIES};
    int64_t work = entries_per_list(p) + key_blocks(p) / WORD_BITS + LIST_OVERHEAD;
    return (struct copies){list_count(layout), divide_up(TILE_ENTRIES, work)};
}

static void run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct attention_layout *layout = &((const struct attention_launch *)launch)->layout;
    struct copies copies = count_copies(layout);
    int64_t first = (tile - 1) * copies.per_tile, end = smaller(first + copies.per_tile, copies.count);
    if (tile == 0)
        describe_sequences(layout);
    else if (layout->problem.block_indices.dtype)
        copy_lists(layout, first, end, workspace);
    else
        copy_pages(layout, first, end);
}

static int64_t stage_end(const struct cpu_launch *launch, int64_t tile) {
    return tile == 0 ? 1 : launch->tiles;
}

void attention_prepare_indices(struct attention_launch *launch) {
    struct copies copies = count_copies(&launch->layout);
    int64_t tiles = 1 + divide_up(copies.count, copies.per_tile);
    launch->base = (struct cpu_launch){
        .tiles = tiles, .run_tile = run_tile, .stage_end = stage_end, .is_tiny = tiles <= 2};
}
