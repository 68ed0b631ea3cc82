/* Compiled once per instruction set. */
#include "kernels/core/arithmetic.h"
#include "kernels/cpu/append/append.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/simd/encode.h"
#include "kernels/ops/attention_view.h"
#include "protocol/element.h"

/* A head of a token, in the source and in the cache. Steps are in bytes. */
struct row {
    const char *from;
    char *to;
    int64_t from_step, to_step;
    int64_t page, token, head;
};

static void convert_row(const struct append_side *side, const struct row *row) {
    kiln_dtype from = side->source.dtype, to = side->cache.values.dtype;
    if (from == to && row->from_step == float_size(from) && row->to_step == row->from_step) {
        memcpy(row->to, row->from, (size_t)(side->columns * row->from_step));
        return;
    }
    for (int64_t c = 0; c < side->columns; c += LANES)
        vec_scatter(to, row->to + c * row->to_step, row->to_step, side->columns - c,
                    vec_gather(from, row->from + c * row->from_step, row->from_step, side->columns - c));
}

static float block_number(const struct attention_cache *cache, const struct attention_view *view,
                          const struct row *row, int64_t block, float absent) {
    if (view->dtype == KILN_DTYPE_NONE)
        return absent;
    int64_t offset = view_row(view, row->page, row->token, row->head / cache->block_heads);
    return (float)element_get(memory_at(view->address), view->dtype,
                              offset + block * view->strides[AXIS_COLUMN]);
}

static void encode_row(const struct append_side *side, const struct code_format *format,
                       const struct row *row) {
    const struct attention_cache *cache = &side->cache;
    for (int64_t first = 0, block = 0; first < side->columns; first += cache->block_columns, block++) {
        float scale = block_number(cache, &cache->scale, row, block, 1);
        float zero =
            block_number(cache, &cache->zero, row, block, -0.0F); /* which keeps the sign of a zero */
        int64_t end = smaller(first + cache->block_columns, side->columns);
        for (int64_t c = first; c < end; c += LANES) {
            vec value =
                vec_gather(side->source.dtype, row->from + c * row->from_step, row->from_step, end - c);
            vec_scatter_codes(row->to + c * row->to_step, row->to_step, end - c,
                              vec_encode(format, value / scale + zero));
        }
    }
}

static void append_side(const struct append_problem *problem, const struct append_side *side, int64_t token,
                        int64_t slot) {
    const struct attention_view *source = &side->source, *cache = &side->cache.values;
    int64_t from_size = dtype_size(source->dtype), to_size = dtype_size(cache->dtype);
    struct code_format format = to_size == 1 ? code_format_of(cache->dtype) : (struct code_format){0};
    struct row row = {.from_step = source->strides[AXIS_COLUMN] * from_size,
                      .to_step = cache->strides[AXIS_COLUMN] * to_size,
                      .page = slot / problem->page_size,
                      .token = slot % problem->page_size};
    for (; side->columns && row.head < problem->heads; row.head++) {
        row.from =
            (const char *)memory_at(source->address) + view_row(source, 0, token, row.head) * from_size;
        row.to = (char *)memory_at(cache->address) + view_row(cache, row.page, row.token, row.head) * to_size;
        if (to_size == 1)
            encode_row(side, &format, &row);
        else
            convert_row(side, &row);
    }
}

void ISA_SYMBOL(append_token)(const struct append_problem *problem, int64_t token, int64_t slot) {
    append_side(problem, &problem->sides[0], token, slot);
    append_side(problem, &problem->sides[1], token, slot);
}
