/* Turns codes of any dtype and stride into f32. */
#include "kernels/cpu/quant/isa.h"
#include "protocol/dtype.h"
#include "protocol/element.h"
#include "protocol/narrow.h"

INLINE bool is_contiguous(const struct strip *strip, int64_t first) {
    return strip->stride == 1 && (code_bits(strip->dtype) > 4 || (strip->offset + first) % 2 == 0);
}

/* Makes up to LANES elements contiguous. */
static const char *gather(char to[sizeof(vec)], const struct strip *from, int64_t first, int64_t count) {
    const int64_t bits = code_bits(from->dtype);
    const char *data = from->data;
    memset(to, 0, sizeof(vec));
    for (int64_t i = 0, at = from->offset + first * from->stride; i < count; i++, at += from->stride) {
        if (bits == 4)
            packed_set(to, i, packed_get(data, at));
        else if (bits == 8)
            to[i] = data[at];
        else if (bits == 16)
            memcpy(to + i * 2, data + at * 2, 2);
        else
            memcpy(to + i * 4, data + at * 4, 4);
    }
    return to;
}

INLINE void read_codes(kiln_dtype dtype, float *to, const struct strip *from, int64_t count) {
    int64_t i = 0;
    if (is_contiguous(from, 0)) {
        const char *codes = code_address(dtype, from, 0);
        for (; i + LANES <= count; i += LANES, codes += LANES * code_bits(dtype) / 8) {
            prefetch_to_l2((uintptr_t)codes + READ_AHEAD);
            vec_store(KILN_F32, to + i, vec_load_codes(dtype, codes));
        }
    }
    char gathered[sizeof(vec)];
    for (; i < count; i += LANES)
        vec_store(KILN_F32, to + i,
                  vec_load_codes(dtype, gather(gathered, from, i, smaller(count - i, LANES))));
}

void ISA_SYMBOL(quant_read)(float *to, const struct strip *from, int64_t count, float absent) {
    if (from->dtype == KILN_DTYPE_NONE) {
        for (int64_t i = 0; i < count; i += LANES)
            vec_store(KILN_F32, to + i, vec_splat(absent));
    } else if (from->dtype == KILN_E8M0) {
        read_codes(KILN_E8M0, to, from, count);
    } else if (dtype_in(from->dtype, DTYPES_PLAIN | DTYPES_QUANTIZED)) {
        WITH_CODE_DTYPE(from->dtype, read_codes, to, from, count);
    } else {
        for (int64_t i = 0; i < count; i++)
            to[i] = (float)element_get(from->data, from->dtype, from->offset + i * from->stride);
    }
}

/* Whole lines, none of which crosses the edge of a block. */
INLINE void expand_lines(kiln_dtype dtype, struct lines to, const struct coded_row *row, int64_t first,
                         int64_t count) {
    const int64_t vector_bytes = LANES * code_bits(dtype) / 8;
    const char *codes = code_address(dtype, &row->values, first);
    for (struct block_walk walk = start_walk(row, first); count > 0; walk = next_block(row, walk)) {
        struct decoder decoder = make_decoder(row->zeros[walk.block], row->scales[walk.block]);
        const char *end = codes + smaller(walk.left, count) / LANES * vector_bytes;
        for (; codes < end; codes += 2 * vector_bytes, to.data += to.step) {
            vec values[2];
            vec_decode(dtype, decoder, codes, values);
            vec_store(KILN_F32, to.data, vec_from_decoded_order(dtype, values[0]));
            vec_store(KILN_F32, to.data + LANES, vec_from_decoded_order(dtype, values[1]));
        }
        count -= walk.left;
    }
}

static void expand_any(struct lines to, const struct coded_row *row, int64_t first, int64_t count) {
    float values[SPLIT_CHUNK];
    struct strip from = row->values;
    from.offset += first * from.stride;
    ISA_SYMBOL(quant_read)(values, &from, count, 1);
    int64_t i = 0;
    for (struct block_walk walk = start_walk(row, first); i < count; walk = next_block(row, walk)) {
        const float zero = row->zeros[walk.block], scale = row->scales[walk.block];
        const int64_t end = smaller(i + walk.left, count);
        for (; i + LANES <= end; i += LANES)
            vec_store(KILN_F32, values + i, (vec_load(KILN_F32, values + i) - zero) * scale);
        for (; i < end; i++)
            values[i] = (values[i] - zero) * scale;
    }
    memset(values + count, 0, (size_t)(round_up(count, LINE) - count) * sizeof(float));
    for (i = 0; i < count; i += LINE, to.data += to.step)
        memcpy(to.data, values + i, LINE * sizeof(float));
}

static bool has_whole_lines(const struct coded_row *row, int64_t first, int64_t count) {
    if (!dtype_in(row->values.dtype, DTYPES_PLAIN | DTYPES_QUANTIZED) || !is_contiguous(&row->values, first))
        return false;
    return (row->block % LINE == 0 && (first + row->phase) % LINE == 0) ||
           start_walk(row, first).left >= count;
}

void ISA_SYMBOL(quant_expand)(struct lines to, const struct coded_row *row, int64_t first, int64_t count) {
    if (dtype_in(row->values.dtype, DTYPES_BLOCKED)) {
        ISA_SYMBOL(quant_expand_blocks)(to, &row->values, first, count);
        return;
    }
    int64_t whole = has_whole_lines(row, first, count) ? count / LINE * LINE : 0;
    if (whole)
        WITH_CODE_DTYPE(row->values.dtype, expand_lines, to, row, first, whole);
    if (whole < count)
        expand_any((struct lines){to.data + whole / LINE * to.step, to.step}, row, first + whole,
                   count - whole);
}
