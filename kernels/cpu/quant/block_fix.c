/* Makes the rows of a that block_fixed.h describes. */
#include "kernels/cpu/quant/block_fixed.h"

#ifdef HAS_SHORT_PRODUCTS
enum {
    EXPONENT_ONE = 1 << 23,
    INFINITE = 0xff * EXPONENT_ONE,
    LEAST_EXPONENT = 23 * EXPONENT_ONE, /* keeps the unit normal */
    INTEGER_BITS = 15,
};

INLINE vec round_to_bf16(vec value) {
    const vec_bits bits = (vec_bits)value, sizes = bits & 0x7fffffff;
    return vec_select((vec_mask)sizes > INFINITE, value,
                      (vec)((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000));
}

/* Returns the bits of the largest power of two that a value reaches. */
INLINE int32_t load_run(kiln_dtype dtype, vec *values, const char *from, int64_t count) {
    vec largest = (vec)((vec_mask){0} + LEAST_EXPONENT);
    for (int64_t i = 0; i < count / LANES; i++) {
        values[i] = vec_load(dtype, from + i * LANES * float_size(dtype));
        if (dtype == KILN_F32)
            values[i] = round_to_bf16(values[i]);
        largest = vec_max((vec)((vec_mask)values[i] & INFINITE), largest);
    }
    int32_t exponent = 0;
    UNROLL
    for (int lane = 0; lane < LANES; lane++)
        exponent = (int32_t)larger(exponent, ((vec_mask)largest)[lane]);
    return exponent;
}

/* Leaves in `totals` vectors whose lanes add up to each part's sum. */
static void fix_parts(struct fixed_run *run, vec totals[PARTS], const vec *values, int64_t parts,
                      float inverse, bool deals) {
    for (int64_t part = 0; part < parts; part++) {
        vec_mask total = {0};
        UNROLL
        for (int i = 0; i < PART_VECTORS; i++, values += 2) {
            const vec_mask low = vec_nearest_ints(values[0] * inverse),
                           high = vec_nearest_ints(values[1] * inverse);
            run->integers[part][i] = vec_join_shorts(low, high);
            total += low + high;
        }
        totals[part] = vec_from_ints(total);
#if LANES == 8
        if (deals)
            vec_deal_shorts(run->integers[part]);
#else
        (void)deals;
#endif
    }
}

static void fix_run(struct fixed_run *run, const vec *values, int64_t count, int32_t exponent,
                    kiln_dtype of_b) {
    const uint32_t unit = (uint32_t)exponent - (INTEGER_BITS - 1) * EXPONENT_ONE;
    const float growth = deals_codes(of_b) ? 256 : 1;
    vec totals[PARTS];
    fix_parts(run, totals, values, count / PART, block_float(2 * 127 * EXPONENT_ONE - unit),
              deals_codes(of_b));
    run->unit = block_float(unit) / growth;
    if (!has_offsets(of_b))
        return;
    const quad sums[LANES / 4] = {vec_sums(totals[0], totals[1], totals[2], totals[3]),
                                  vec_sums(totals[4], totals[5], totals[6], totals[7])};
    run->totals = vec_load(KILN_F32, sums) * -growth;
}

bool ISA_SYMBOL(quant_fix_row)(const struct block_product *product, int64_t row, const struct block *a) {
    struct fixed_run *run = (struct fixed_run *)product->fixed + fixed_row_index(product, row);
    for (int64_t k = 0; k < product->depth; k += BLOCK_LARGE, run += FIXED_PANEL) {
        const int64_t count = smaller(product->depth - k, BLOCK_LARGE);
        vec values[BLOCK_LARGE / LANES];
        const int32_t exponent = WITH_DTYPE(a->dtype, load_run, values, a->data + k * a->col_stride, count);
        if (exponent == INFINITE)
            return false;
        fix_run(run, values, count, exponent, product->b.dtype);
    }
    return true;
}
#endif
