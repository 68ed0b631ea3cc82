#include "protocol/element.h"

#include <math.h>

#include "protocol/dtype.h"
#include "protocol/half.h"
#include "protocol/narrow.h"

double element_get(const void *data, kiln_dtype dtype, int64_t index) {
    switch (dtype) {
    case KILN_F16:
        return f16_to_f32(((const uint16_t *)data)[index]);
    case KILN_BF16:
        return bf16_to_f32(((const uint16_t *)data)[index]);
    case KILN_F32:
        return ((const float *)data)[index];
    case KILN_F64:
        return ((const double *)data)[index];
    case KILN_I32:
        return ((const int32_t *)data)[index];
    case KILN_I64:
        return (double)((const int64_t *)data)[index];
    default:
        return narrow_decode(dtype, dtype_bits(dtype) == 4 ? packed_get(data, index)
                                                           : ((const uint8_t *)data)[index]);
    }
}

/* Truncates, and keeps "inexact" in the last bit, so that the next rounding sees no false tie. */
static float round_to_odd(double value) {
    float nearest = (float)value;
    if (nearest == value || isnan(value))
        return nearest;
    return f32_from_bits((f32_to_bits(nearest) - (fabsf(nearest) > fabs(value))) | 1);
}

void element_set(void *data, kiln_dtype dtype, int64_t index, double value) {
    switch (dtype) {
    case KILN_F16:
        ((uint16_t *)data)[index] = f16_from_f32(round_to_odd(value));
        break;
    case KILN_BF16:
        ((uint16_t *)data)[index] = bf16_from_f32(round_to_odd(value));
        break;
    case KILN_F32:
        ((float *)data)[index] = (float)value;
        break;
    case KILN_F64:
        ((double *)data)[index] = value;
        break;
    case KILN_I32:
        ((int32_t *)data)[index] = (int32_t)value;
        break;
    case KILN_I64:
        ((int64_t *)data)[index] = (int64_t)value;
        break;
    default:
        if (dtype_bits(dtype) == 4)
            packed_set(data, index, narrow_encode(dtype, round_to_odd(value)));
        else
            ((uint8_t *)data)[index] = narrow_encode(dtype, round_to_odd(value));
    }
}
