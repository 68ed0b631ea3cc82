/* Finds keys, and converts operands of any dtype and strides to rows of f32. */
#include "kernels/cpu/attention/isa.h"
#include "kernels/cpu/simd/bytes.h"
#include "protocol/element.h"

void ISA_SYMBOL(attention_locate)(struct key_block *block, const struct attention_task *task, int64_t step,
                                  int64_t length) {
    const struct key_walk *walk = &task->walk;
    int64_t unit = ATTENTION_MAX_KEYS;
    if (walk->pages || walk->blocks)
        unit = walk->pages ? task->problem->page_size : task->problem->block_size;
    int64_t entry = step / unit, offset = step % unit;
    block->first_step = step;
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

INLINE void pad_row(float *row, int64_t size) {
    if (round_up(size, LANES) % LINE)
        vec_store(KILN_F32, row + round_up(size, LANES), vec_splat(0));
}

void ISA_SYMBOL(attention_load_row)(float *to, const struct attention_view *view, const char *from,
                                    int64_t size) {
    WITH_DTYPE(view->dtype, load_floats, to, from, view_step(view), size);
    pad_row(to, size);
}

/* One row of a cache's scales or zeros. */
struct factors {
    kiln_dtype dtype;
    const char *row;
    int64_t step;
};

INLINE struct factors factors_of(const struct attention_view *view, const struct key_block *block,
                                 int64_t index, int64_t head) {
    if (!view->dtype)
        return (struct factors){0};
    return (struct factors){view->dtype, cache_row(view, block, index, head), view_step(view)};
}

INLINE float factor_at(struct factors factors, int64_t part, float absent) {
    return factors.dtype ? ISA_SYMBOL(attention_load_one)(factors.dtype, factors.row + part * factors.step)
                         : absent;
}

/* Takes whole vectors, so each part of `length` columns may overwrite the start of the next. */
INLINE void dequantize(kiln_dtype dtype, float *to, const char *from, int64_t size, int64_t length,
                       struct factors scales, struct factors zeros) {
    for (int64_t start = 0, part = 0; start < size; start += length, part++) {
        const float scale = factor_at(scales, part, 1), zero = factor_at(zeros, part, 0);
        for (int64_t column = start; column < smaller(start + length, size); column += LANES)
            vec_store(KILN_F32, to + column, (vec_load_bytes(dtype, from + column) - zero) * scale);
    }
}

static void load_byte_row(float *to, const struct attention_cache *cache, const char *from, int64_t size,
                          struct factors scales, struct factors zeros) {
    const int64_t step = view_step(&cache->values), length = cache->block_columns;
    const bool is_ragged = step != 1 || size % LANES || length % LANES;
    char gathered[ATTENTION_MAX_SIZE + LANES];
    float converted[ATTENTION_MAX_SIZE + LANES];
    if (is_ragged) {
        for (int64_t column = 0; column < size; column++)
            gathered[column] = from[column * step];
        memset(gathered + size, 0, LANES);
    }
    WITH_BYTE_DTYPE(cache->values.dtype, dequantize, is_ragged ? converted : to, is_ragged ? gathered : from,
                    size, length, scales, zeros);
    if (is_ragged)
        load_floats(KILN_F32, to, (const char *)converted, sizeof(float), size);
    pad_row(to, size);
}

void ISA_SYMBOL(attention_load_cache)(float *to, int64_t stride, const struct attention_cache *cache,
                                      int64_t size, const struct key_block *block, int64_t kv_head) {
    const struct attention_view *view = &cache->values;
    const int64_t scale_head = kv_head / larger(cache->block_heads, 1);
    for (int64_t i = 0; i < block->count && size; i++, to += stride) {
        prefetch_ahead(view, size, block, i, kv_head);
        const char *from = cache_row(view, block, i, kv_head);
        if (element_size(view->dtype) == 1)
            load_byte_row(to, cache, from, size, factors_of(&cache->scale, block, i, scale_head),
                          factors_of(&cache->zero, block, i, scale_head));
        else
            ISA_SYMBOL(attention_load_row)(to, view, from, size);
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
