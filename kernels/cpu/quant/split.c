/* Splits activations into the terms of integer.h. */
#include "kernels/cpu/quant/integer.h"

#ifdef HAS_BYTE_PRODUCTS
#include "kernels/cpu/simd/activation.h"

enum {
    EXPONENT_ONE = 1 << 23,
    /* Of a lane's largest activation. Beyond them, its unit or its sum could leave f32. */
    LEAST_EXPONENT = (127 - 80) * EXPONENT_ONE,
    MOST_EXPONENT = (127 + 100) * EXPONENT_ONE,
};

/* No 16-bit activation has a bit this far below its first. */
static const float NEGLIGIBLE = 0x1p-12F;

INLINE void load_run(vec values[2 * PER_LANE], struct lines a, bool short_blocks) {
    UNROLL
    for (int load = 0; load < 2; load++) {
        vec_bits words = words_of_load(short_blocks, load);
        UNROLL
        for (int lane = 0; lane < LANES; lane++) {
            int64_t k = words[lane] * PER_LANE;
            values[load * PER_LANE + lane] = vec_load(KILN_F32, a.data + k / LINE * a.step + k % LINE);
        }
        vec_transpose(values + load * PER_LANE);
    }
}

static vec_mask largest_exponent(const vec values[2 * PER_LANE]) {
    vec largest = (vec)((vec_mask){0} + LEAST_EXPONENT);
    UNROLL
    for (int i = 0; i < 2 * PER_LANE; i++) /* without its mantissa, NaN is infinity */
        largest = vec_max((vec)((vec_mask)values[i] & 0xff * EXPONENT_ONE), largest);
    return (vec_mask)largest;
}

/* Moves the leading bits of `values` into the term; false when nothing is left. */
static bool take_term(struct term *term, vec values[2 * PER_LANE], vec_mask exponent, kiln_dtype dtype) {
    const vec unit = (vec)(exponent - (DIGITS * DIGIT_BITS - 1) * EXPONENT_ONE),
              inverse = (vec)(2 * 127 * EXPONENT_ONE - (vec_mask)unit);
    vec_mask total = {0}, remains = {0};
    for (int i = 0; i < 4; i++) {
        const int load = i / 2, nibble = i % 2;
        vec_bits digits[DIGITS] = {{0}};
        UNROLL
        for (int byte = 0; byte < 4; byte++) {
            vec *value = &values[load * PER_LANE + byte * 2 + nibble];
            vec_mask units = __builtin_convertvector(*value * inverse, vec_mask);
            vec rest = vec_fma(vec_from_ints(units), -unit, *value);
            *value = vec_select(vec_abs(rest) > vec_abs(*value) * NEGLIGIBLE, rest, vec_splat(0));
            remains |= (vec_mask)*value;
            total += units;
            UNROLL
            for (int d = 0; d < DIGITS; d++) /* only the last digit has a sign */
                digits[d] |= ((vec_bits)units >> d * DIGIT_BITS & (d == DIGITS - 1 ? 0xff : 0x7f))
                             << byte * 8;
        }
        memcpy(term->digits[load][nibble], digits, sizeof digits);
    }
    term->total = (vec_bits)total * (dtype == KILN_U4 ? 1 : bias(dtype));
    term->unit = unit;
    return vec_any(remains);
}

/* Each run prefetches its share of the next four rows, one row after another, as memory likes it. */
static uintptr_t bytes_ahead(const struct quad_product *product, int64_t start) {
    const uint32_t position = (uint32_t)start * QUAD, depth = (uint32_t)product->depth;
    return product->ahead + position / depth * (uintptr_t)((intptr_t)product->ahead / QUAD) +
           position % depth / 2;
}

void ISA_SYMBOL(quant_split)(void *to, struct lines a, const struct quad_product *product) {
    struct split_chunk *chunk = to;
    int64_t count = 0;
    chunk->count = 0;
    for (int64_t start = 0; start < product->depth; start += RUN) {
        vec values[2 * PER_LANE];
        struct lines run = {a.data + start / LINE * a.step, a.step};
        if (has_short_blocks(product->b))
            load_run(values, run, true);
        else
            load_run(values, run, false);
        vec_mask exponent;
        do {
            exponent = largest_exponent(values);
            if (count == MAX_TERMS || vec_any(exponent > MOST_EXPONENT))
                return;
            chunk->terms[count].ahead = bytes_ahead(product, start);
            chunk->terms[count].offset = start / 2;
            chunk->terms[count].block = start_walk(product->b, product->first + start).block;
        } while (take_term(&chunk->terms[count++], values, exponent, product->b->values.dtype));
    }
    chunk->count = count;
}
#endif
