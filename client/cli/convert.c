#include "client/cli/convert.h"

#include <math.h>

#include "protocol/dtype.h"
#include "protocol/half.h"

static bool is_real(kiln_dtype dtype) {
    return dtype == KILN_F16 || dtype == KILN_BF16 || dtype == KILN_F32 || dtype == KILN_F64;
}

static bool is_complex(kiln_dtype dtype) {
    return dtype == KILN_C64 || dtype == KILN_C128;
}

static kiln_dtype component_of(kiln_dtype dtype) {
    return dtype == KILN_C64 ? KILN_F32 : dtype == KILN_C128 ? KILN_F64 : dtype;
}

bool convert_supported(kiln_dtype from, kiln_dtype to) {
    return (is_real(from) && is_real(to)) || (is_complex(from) && is_complex(to));
}

/* Truncates, and keeps "inexact" in the last bit, so that the next rounding sees no false tie. */
static float round_to_odd(double value) {
    float nearest = (float)value;
    if (nearest == value || isnan(value))
        return nearest;
    return f32_from_bits((f32_to_bits(nearest) - (fabsf(nearest) > fabs(value))) | 1);
}

double float_get(const void *data, kiln_dtype dtype, size_t index) {
    switch (dtype) {
    case KILN_F16:
        return f16_to_f32(((const uint16_t *)data)[index]);
    case KILN_BF16:
        return bf16_to_f32(((const uint16_t *)data)[index]);
    case KILN_F32:
        return ((const float *)data)[index];
    default:
        return ((const double *)data)[index];
    }
}

void float_set(void *data, kiln_dtype dtype, size_t index, double value) {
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
    default:
        ((double *)data)[index] = value;
    }
}

void convert(const void *in, kiln_dtype from, void *out, kiln_dtype to, size_t count) {
    if (from == to) {
        memcpy(out, in, count * (size_t)dtype_size(from));
        return;
    }
    size_t components = is_complex(from) ? 2 * count : count;
    for (size_t i = 0; i < components; i++)
        float_set(out, component_of(to), i, float_get(in, component_of(from), i));
}
