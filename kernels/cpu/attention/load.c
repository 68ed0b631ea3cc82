/* Finds keys, and converts operands of any dtype and strides to rows of f32. */
#include "kernels/cpu/attention/isa.h"
#include "kernels/cpu/simd/bytes.h"
#include "protocol/element.h"

enum {
    ROWS_AHEAD = 8 /* a cache's rows lie too far apart for the processor to see them coming */
};

void ISA_SYMBOL(attention_locate)(struct key_block *block, const struct attention_task *task, int64_t step,
                                  int64_t length) {
    const struct key_walk *walk = &task->walk;
    int64_t unit = ATTENTION_MAX_KEYS;
    if (walk->pages || walk->blocks)
        unit = walk->pages ? task->problem->page_size : task->problem->block_size;
    int64_t entry = step / unit, offset = step % unit;
    block->count = smaller(walk->end - step, length - step % length);
    for (int64_t i = 0; i < block->count; i++) {
        block->keys[i] = (int32_t)((walk->blocks ? walk->blocks[entry] : entry) * unit + offset);
        block->pages[i] = walk->pages ? walk->pages[entry] : (int32_t)task->sequence;
        block->tokens[i] = walk->pages ? (int32_t)offset : block->keys[i];
        if (++offset == unit) {
            offset = 0;
            entry++;
        }
    }
}

float ISA_SYMBOL(attention_load_one)(kiln_dtype dtype, const char *from) {
    if (dtype != KILN_F32)
        return (float)element_get(from, dtype, 0);
    float value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void load_floats(kiln_dtype dtype, float *to, const char *from, int64_t step, int64_t size) {
    int64_t column = 0;
    if (step == float_size(dtype))
        for (; column + LANES <= size; column += LANES)
            vec_store(KILN_F32, to + column, vec_load(dtype, from + column * float_size(dtype)));
    for (; column < size; column += LANES)
        vec_store(KILN_F32, to + column, vec_gather(dtype, from + column * step, step, size - column));
}

INLINE void load_bytes(kiln_dtype dtype, float *to, const char *from, int64_t size) {
    for (int64_t column = 0; column < size; column += LANES)
        vec_store(KILN_F32, to + column, vec_load_bytes(dtype, from + column));
}

static void load_byte_row(kiln_dtype dtype, float *to, const char *from, int64_t step, int64_t size) {
    char gathered[ATTENTION_MAX_SIZE + LANES];
    if (step != 1 || size % LANES) {
        for (int64_t column = 0; column < size; column++)
            gathered[column] = from[column * step];
        memset(gathered + size, 0, LANES);
        from = gathered;
    }
    WITH_BYTE_DTYPE(dtype, load_bytes, to, from, size);
}

void ISA_SYMBOL(attention_load_row)(float *to, const struct attention_view *view, const char *from,
                                    int64_t size) {
    if (element_size(view->dtype) == 1)
        load_byte_row(view->dtype, to, from, view_step(view), size);
    else
        WITH_DTYPE(view->dtype, load_floats, to, from, view_step(view), size);
    if (round_up(size, LANES) % LINE)
        vec_store(KILN_F32, to + round_up(size, LANES), vec_splat(0));
}

static float block_factor(const struct attention_view *view, const struct key_block *block, int64_t index,
                          int64_t head, int64_t column, float absent) {
    if (!view->dtype)
        return absent;
    return ISA_SYMBOL(attention_load_one)(view->dtype,
                                          cache_row(view, block, index, head) + column * view_step(view));
}

static void dequantize_row(float *row, const struct attention_cache *cache, int64_t size,
                           const struct key_block *block, int64_t index, int64_t scale_head) {
    for (int64_t column = 0, part = 0; column < size; part++) {
        float scale = block_factor(&cache->scale, block, index, scale_head, part, 1);
        float zero = block_factor(&cache->zero, block, index, scale_head, part, 0);
        int64_t end = smaller(column + cache->block_columns, size);
        for (; column + LANES <= end; column += LANES)
            vec_store(KILN_F32, row + column, (vec_load(KILN_F32, row + column) - zero) * scale);
        for (; column < end; column++)
            row[column] = (row[column] - zero) * scale;
    }
}

void ISA_SYMBOL(attention_load_cache)(float *to, int64_t stride, const struct attention_cache *cache,
                                      int64_t size, const struct key_block *block, int64_t kv_head) {
    const struct attention_view *view = &cache->values;
    const bool is_scaled = cache->scale.dtype || cache->zero.dtype;
    const int64_t bytes = size * element_size(view->dtype);
    const int64_t scale_head = is_scaled ? kv_head / cache->block_heads : 0;
    for (int64_t i = 0; i < block->count && size; i++, to += stride) {
        if (i + ROWS_AHEAD < block->count)
            prefetch_row(cache_row(view, block, i + ROWS_AHEAD, kv_head), bytes);
        ISA_SYMBOL(attention_load_row)(to, view, cache_row(view, block, i, kv_head), size);
        if (is_scaled)
            dequantize_row(to, cache, size, block, i, scale_head);
    }
}

void ISA_SYMBOL(attention_load_mask)(float *to, const struct attention_task *task, struct attention_row row,
                                     const struct key_block *block) {
    const struct attention_view *mask = &task->problem->mask;
    const char *from = query_row(task, mask, row);
    if (block->keys[block->count - 1] - block->keys[0] == block->count - 1) {
        ISA_SYMBOL(attention_load_row)(to, mask, from + block->keys[0] * view_step(mask), block->count);
        return;
    }
    for (int64_t i = 0; i < block->count; i++)
        to[i] = ISA_SYMBOL(attention_load_one)(mask->dtype, from + block->keys[i] * view_step(mask));
}
