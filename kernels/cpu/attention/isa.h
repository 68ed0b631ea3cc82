/* Shared by the files that are compiled once per instruction set: operands and entry points. */
#ifndef KILN_KERNELS_CPU_ATTENTION_ISA_H
#define KILN_KERNELS_CPU_ATTENTION_ISA_H

#include "kernels/cpu/attention/kernels.h"
#include "kernels/cpu/simd/vector.h"

/* The wide kernel is compiled once more for AMX, and shares the rest with AVX-512. */
#if defined(KILN_ISA_AMX)
#define WIDE_SYMBOL(name) name##_amx
#define PANEL_VECTORS 2
#define BLOCK_FLOATS (8192 * LANES)
#else
#define WIDE_SYMBOL(name) ISA_SYMBOL(name)
#define PANEL_VECTORS 3
#define BLOCK_FLOATS (6144 * LANES)
#endif

enum {
    LINE = 2 * LANES,
    CACHE_LINE = 64,
    ROWS_AHEAD = 8,
    PANEL_ROWS = PANEL_VECTORS * LANES,
};

INLINE int64_t element_size(kiln_dtype dtype) {
    if (dtype == KILN_F16 || dtype == KILN_BF16)
        return 2;
    return dtype == KILN_F32 || dtype == KILN_I32 ? 4 : 1;
}

/* The address of a row's column 0, and the bytes from one column to the next. */
INLINE char *view_row(const struct attention_view *view, int64_t sequence, int64_t token, int64_t head) {
    const int64_t *strides = view->strides;
    int64_t offset =
        sequence * strides[AXIS_SEQUENCE] + token * strides[AXIS_TOKEN] + head * strides[AXIS_HEAD];
    return memory_at(view->address + (uint64_t)(offset * element_size(view->dtype)));
}

INLINE int64_t view_step(const struct attention_view *view) {
    return view->strides[AXIS_COLUMN] * element_size(view->dtype);
}

INLINE char *query_row(const struct attention_task *task, const struct attention_view *view,
                       struct attention_row row) {
    return view_row(view, task->sequence, row.token, row.head);
}

/* Takes a piece from the front of a workspace, aligned to a cache line. */
INLINE void *carve(char **workspace, int64_t size) {
    void *piece = *workspace;
    *workspace += round_up(size, CACHE_LINE);
    return piece;
}

/* Consecutive steps of a walk: each one's key, and its place along a cache's first two axes. */
struct key_block {
    int64_t first_step, count;
    int32_t keys[KEY_BLOCK], pages[KEY_BLOCK], tokens[KEY_BLOCK];
};

INLINE const char *cache_row(const struct attention_view *view, const struct key_block *block, int64_t index,
                             int64_t kv_head) {
    return view_row(view, block->pages[index], block->tokens[index], kv_head);
}

/* An operand's rows lie too far apart for the processor to see them coming. */
INLINE void prefetch_row(const struct attention_view *view, const char *row, int64_t size) {
    for (int64_t byte = 0; byte < size * element_size(view->dtype); byte += CACHE_LINE)
        prefetch_to_l2((uintptr_t)row + (uintptr_t)byte);
}

INLINE void prefetch_ahead(const struct attention_view *view, int64_t size, const struct key_block *block,
                           int64_t index, int64_t kv_head) {
    if (index + ROWS_AHEAD < block->count)
        prefetch_row(view, cache_row(view, block, index + ROWS_AHEAD, kv_head), size);
}

/* The block from `step` up to the next multiple of `length` or the walk's end; empty at the end. */
void ISA_SYMBOL(attention_locate)(struct key_block *block, const struct attention_task *task, int64_t step,
                                  int64_t length);

/* These convert to f32. A row is padded with zeros to whole lines. */
float ISA_SYMBOL(attention_load_one)(kiln_dtype dtype, const char *from);
void ISA_SYMBOL(attention_load_row)(float *to, const struct attention_view *view, const char *from,
                                    int64_t size);
void ISA_SYMBOL(attention_load_cache)(float *to, int64_t stride, const struct attention_cache *cache,
                                      int64_t size, const struct key_block *block, int64_t kv_head);
void ISA_SYMBOL(attention_load_mask)(float *to, const struct attention_task *task, struct attention_row row,
                                     const struct key_block *block);

/* A value of `sinks` or `alibi_slopes`. */
INLINE float head_value(const struct attention_view *view, int64_t head, float absent) {
    return view->dtype ? ISA_SYMBOL(attention_load_one)(view->dtype, view_row(view, 0, 0, head)) : absent;
}

void ISA_SYMBOL(attention_narrow)(const struct attention_task *task, void *states, void *workspace);
void WIDE_SYMBOL(attention_wide)(const struct attention_task *task, void *states, void *workspace);
void ISA_SYMBOL(attention_merge)(const struct attention_task *task, void *states, void *later);
void ISA_SYMBOL(attention_finish)(const struct attention_task *task, void *states);

#endif
