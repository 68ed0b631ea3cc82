/* One row of a against codes that are expanded in registers. It adds in the order of gemm/dot.c. */
#include "kernels/cpu/quant/isa.h"

INLINE void add_line(kiln_dtype dtype, vec sums[QUAD], const float *a, const struct decoder decoders[QUAD],
                     const char *const b[QUAD], int64_t offset) {
    const vec low = vec_to_decoded_order(dtype, vec_load(KILN_F32, a));
    const vec high = vec_to_decoded_order(dtype, vec_load(KILN_F32, a + LANES));
    UNROLL
    for (int j = 0; j < QUAD; j++) {
        vec weights[2];
        vec_decode(dtype, decoders[j], b[j] + offset, weights);
        sums[j] = vec_accumulate(high, weights[1], vec_accumulate(low, weights[0], sums[j]));
    }
}

INLINE quad multiply(kiln_dtype dtype, struct lines a, struct quad_product p) {
    const int64_t bits = code_bits(dtype), size = p.depth * bits / 8;
    const char *b[QUAD];
    vec sums[QUAD];
    UNROLL
    for (int j = 0; j < QUAD; j++) {
        b[j] = code_address(dtype, &p.b[j].values, p.first);
        sums[j] = vec_splat(0);
    }
    int64_t offset = 0;
    for (struct block_walk walk = start_walk(p.b, p.first); offset < size; walk = next_block(p.b, walk)) {
        struct decoder decoders[QUAD];
        UNROLL
        for (int j = 0; j < QUAD; j++)
            decoders[j] = make_decoder(dtype_in(dtype, ROW_ZERO_DTYPES) ? p.b[j].zeros[walk.block] : 0,
                                       p.b[j].scales[walk.block]);
        const int64_t end = smaller(offset + walk.left * bits / 8, size);
        for (; offset < end; offset += LINE * bits / 8, a.data += a.step) {
            UNROLL
            for (int j = 0; j < QUAD; j++)
                prefetch_to_l2((uintptr_t)b[j] + (uintptr_t)offset + p.ahead);
            add_line(dtype, sums, a.data, decoders, b, offset);
        }
    }
    UNROLL
    for (int j = 0; j < QUAD; j++)
        sums[j] = vec_from_decoded_order(dtype, sums[j]);
    return vec_sums(sums[0], sums[1], sums[2], sums[3]);
}

void ISA_SYMBOL(quant_multiply_row)(float sums[QUAD], struct lines a, const struct quad_product *product) {
    quad total;
    memcpy(&total, sums, sizeof total);
    for (int64_t done = 0; done < product->depth; done += DOT_CHUNK, a.data += DOT_CHUNK / LINE * a.step) {
        struct quad_product part = {product->b, product->first + done,
                                    smaller(product->depth - done, DOT_CHUNK), product->ahead};
        total += WITH_NARROW_DTYPE(part.b->values.dtype, multiply, a, part);
    }
    memcpy(sums, &total, sizeof total);
}
