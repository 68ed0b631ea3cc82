/* The second launch: from a tile's number to its task, and from its states to the output. */
#include <string.h>

#include "kernels/cpu/attention/job.h"

_Static_assert(WIDE_MAX_ROWS *(sizeof(struct row_state) + ATTENTION_MAX_SIZE * sizeof(float)) <=
                   CPU_WORKSPACE_SIZE - ATTENTION_KERNEL_WORKSPACE,
               "an item's states must fit behind the kernel's part of a workspace");

/* The last that starts at or before the tile, since a sequence with no queries has no tiles. */
static int64_t find_sequence(const struct attention_layout *layout, int64_t tile) {
    int64_t low = 0, high = layout->problem.batch;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(layout->sequences[middle].first_tile <= tile ? &low : &high) = middle;
    }
    return low;
}

/* How many keys before `key` the listed blocks hold. */
static int64_t listed_keys_before(const int32_t *list, int64_t block_size, int64_t key) {
    const int32_t *blocks = list + 1;
    int64_t low = 0, high = list[0];
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (blocks[middle] < key / block_size)
            low = middle + 1;
        else
            high = middle;
    }
    return low * block_size + (low < list[0] && blocks[low] == key / block_size ? key % block_size : 0);
}

/* All the keys that any of the task's rows may see. */
static struct key_walk find_walk(const struct attention_layout *layout, const struct attention_task *task,
                                 int64_t span) {
    const struct attention_problem *p = &layout->problem;
    struct key_walk walk = {.first = window_start(p, task_row(task, 0).position),
                            .end = layout->sequences[task->sequence].keys};
    if (p->causal)
        walk.end = larger(task_row(task, task->rows - 1).position + 1, 0);
    if (p->block_table.dtype)
        walk.pages = layout->pages + task->sequence * layout->table_width;
    if (p->block_indices.dtype) {
        const int32_t *list = block_list(layout, task->sequence, span, task->first_head);
        walk.blocks = list + 1;
        walk.first = listed_keys_before(list, p->block_size, walk.first);
        walk.end = listed_keys_before(list, p->block_size, walk.end);
    }
    return walk;
}

/* The last rows come first: under a causal mask they take longest. False for an item past the last row. */
static bool describe_item(const struct attention_layout *layout, int64_t index, int64_t item,
                          struct attention_task *task) {
    const struct attention_problem *p = &layout->problem;
    const struct sequence *sequence = &layout->sequences[index];
    const struct division *d = &sequence->division;
    int64_t set = item % d->head_items * d->heads_per_item;
    int64_t block = (int64_t)d->spans * d->blocks_per_span - 1 - item / d->head_items;
    int64_t span = block / d->blocks_per_span;
    int64_t first_row = span * d->span_queries * layout->group + block % d->blocks_per_span * d->block_rows;
    int64_t end_row = smaller((span + 1) * d->span_queries, sequence->queries) * layout->group;
    *task = (struct attention_task){.problem = p,
                                    .sequence = index,
                                    .first_token = sequence->first_token,
                                    .first_position = sequence->keys - sequence->queries,
                                    .first_head = set * layout->group,
                                    .group = layout->group,
                                    .first_kv_head = set / (layout->sets / p->kv_heads),
                                    .kv_heads = smaller(d->heads_per_item, layout->sets - set),
                                    .first_row = first_row,
                                    .rows = smaller(d->block_rows, end_row - first_row)};
    if (task->rows <= 0)
        return false;
    task->walk = find_walk(layout, task, span);
    return true;
}

static void *slot_of(const struct attention_layout *layout, int64_t tile) {
    return layout->slots + tile % layout->wave * layout->slot_size;
}

/* What the wave of that number starts from. One item may read its carry while another writes the next. */
static void *carry_into(const struct attention_layout *layout, int64_t wave) {
    return layout->slots + (layout->wave + wave % 2) * layout->slot_size;
}

/* The item's tiles run from `first` up to `end`. The last of this wave's to arrive merges them. */
static void arrive(const struct attention_layout *layout, const struct attention_task *task, int64_t tile,
                   int64_t first, int64_t end) {
    const int64_t wave = tile / layout->wave, wave_first = wave * layout->wave;
    const int64_t from = larger(first, wave_first), to = smaller(end, wave_first + layout->wave);
    atomic_int *arrivals = &layout->arrivals[from - wave_first];
    if (atomic_fetch_add(arrivals, 1) + 1 < to - from)
        return;
    atomic_store(arrivals, 0);
    void *states = first < from ? carry_into(layout, wave) : slot_of(layout, first);
    for (int64_t later = larger(first + 1, from); later < to; later++)
        layout->kernels->merge(task, states, slot_of(layout, later));
    if (to == end)
        layout->kernels->finish(task, states);
    else
        memcpy(carry_into(layout, wave + 1), states,
               (size_t)(task->kv_heads * task->rows * row_state_size(task->problem)));
}

static void run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct attention_layout *layout = &((const struct attention_launch *)launch)->layout;
    const int64_t index = find_sequence(layout, tile), within = tile - layout->sequences[index].first_tile;
    const struct division *d = &layout->sequences[index].division;
    struct attention_task task;
    if (!describe_item(layout, index, within / d->chunks, &task))
        return;
    const int64_t first_chunk = task.walk.first / d->chunk_length, chunk = within % d->chunks;
    const int64_t chunks = larger(divide_up(task.walk.end, d->chunk_length) - first_chunk, 1);
    if (chunk >= chunks)
        return;
    task.walk.first = larger(task.walk.first, (first_chunk + chunk) * d->chunk_length);
    task.walk.end = smaller(task.walk.end, (first_chunk + chunk + 1) * d->chunk_length);

    void *states = chunks == 1 ? (char *)workspace + ATTENTION_KERNEL_WORKSPACE : slot_of(layout, tile);
    (d->is_narrow ? layout->kernels->narrow : layout->kernels->wide)(&task, states, workspace);
    if (chunks == 1)
        layout->kernels->finish(&task, states);
    else
        arrive(layout, &task, tile, tile - chunk, tile - chunk + chunks);
}

static int64_t stage_end(const struct cpu_launch *launch, int64_t tile) {
    return round_up(tile + 1, ((const struct attention_launch *)launch)->layout.wave);
}

void attention_prepare_tiles(struct attention_launch *launch) {
    launch->base.run_tile = run_tile;
    launch->base.stage_end = stage_end;
    launch->base.live_tiles = launch->layout.tiles;
}
