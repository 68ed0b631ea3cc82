#include "kernels/ops/block_data.h"

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/block_decode.h"
#include "kernels/core/random.h"
#include "protocol/half.h"

/* Of any dtype but mxfp4. An offset follows it. */
static uint16_t *scale_of(void *block, kiln_dtype dtype) {
    return (uint16_t *)((char *)block + (dtype == KILN_Q6_K ? offsetof(struct block_q6_k, scale) : 0));
}

static bool has_offset(kiln_dtype dtype) {
    return dtype == KILN_Q4_K || dtype == KILN_Q5_K;
}

/* About the most that a block's scale is multiplied by. */
static float reach_of(kiln_dtype dtype) {
    static const float REACHES[] = {[KILN_Q8_0] = 128,  [KILN_Q4_0] = 8,    [KILN_Q5_0] = 16,
                                    [KILN_Q4_K] = 1024, [KILN_Q5_K] = 2048, [KILN_Q6_K] = 4096};
    return REACHES[dtype];
}

static void set_random_scales(uint8_t *block, kiln_dtype dtype, uint64_t *random_state) {
    if (dtype == KILN_MXFP4) {
        *block = (uint8_t)random_between(random_state, 122, 125);
        return;
    }
    /* As in a real file, the offset takes the codes' mean to about 0. */
    const float scale = random_value(random_state);
    uint16_t *scales = scale_of(block, dtype);
    scales[0] = f16_from_f32(scale / reach_of(dtype));
    if (has_offset(dtype))
        scales[1] = f16_from_f32(scale * (1 + random_value(random_state) / 4) / 128);
}

void blocks_fill_random(void *blocks, kiln_dtype dtype, int64_t count, uint64_t *random_state) {
    const int size = block_bytes(dtype);
    for (uint8_t *block = blocks; count > 0; count--, block += size) {
        for (int i = 0; i < size; i += 8) { /* the last word overlaps the one before */
            uint64_t bits = random_bits(random_state);
            memcpy(block + smaller(i, size - 8), &bits, sizeof bits);
        }
        set_random_scales(block, dtype, random_state);
    }
}

void block_multiply(void *block, kiln_dtype dtype, float factor) {
    uint8_t *exponent = block;
    if (dtype == KILN_MXFP4) {
        *exponent = (uint8_t)(isnormal(factor) ? clamp(*exponent + ilogbf(factor), 0, UINT8_MAX) : *exponent);
        return;
    }
    uint16_t *scales = scale_of(block, dtype);
    for (int i = 0; i <= has_offset(dtype); i++)
        scales[i] = f16_from_f32(f16_to_f32(scales[i]) * factor);
}
