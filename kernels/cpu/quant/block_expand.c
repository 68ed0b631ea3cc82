/* Turns blocks into f32. */
#include "kernels/cpu/quant/block_parts.h"

#ifdef HAS_SHORT_PRODUCTS
INLINE void expand_block(kiln_dtype dtype, struct lines to, const uint8_t *block) {
    struct part_factors factors;
    read_factors(dtype, block, &factors);
    for (int64_t part = 0; part < block_elements(dtype) / PART; part++) {
        const part_bytes codes = part_codes(dtype, block, part);
        UNROLL
        for (int i = 0; i < PART; i += LANES) {
            vec values = vec_from_ints(vec_load_i8((const char *)&codes + i)) *
                         part_scale(dtype, block, &factors, part, 2 * i / PART);
            if (has_offsets(dtype))
                values -= factors.values[PARTS + part];
            vec_store(KILN_F32, to.data + (part * PART / LINE + i / LINE) * to.step + i % LINE, values);
        }
    }
}
#else
INLINE void expand_block(kiln_dtype dtype, struct lines to, const uint8_t *block) {
    for (int first = 0; first < block_elements(dtype); first += LINE, to.data += to.step) {
        const float scale = block_scale(dtype, block, first), offset = block_offset(dtype, block, first);
        for (int i = 0; i < LINE; i++)
            to.data[i] = scale * (float)block_code(dtype, block, first + i) - offset;
    }
}
#endif

INLINE void expand_blocks(kiln_dtype dtype, struct lines to, const uint8_t *block, int64_t count) {
    for (; count > 0; count -= block_elements(dtype), block += block_bytes(dtype)) {
        expand_block(dtype, to, block);
        to.data += block_elements(dtype) / LINE * to.step;
    }
}

void ISA_SYMBOL(quant_expand_blocks)(struct lines to, const struct strip *from, int64_t first,
                                     int64_t count) {
    WITH_BLOCK_DTYPE(from->dtype, expand_blocks, to, block_at(from->dtype, from->data, from->offset + first),
                     count);
}
