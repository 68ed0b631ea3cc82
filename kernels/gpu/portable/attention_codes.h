// Turning the codes of an 8-bit cache into q's dtype. A vector of codes has eight in its first two words.
#pragma once

#include "kernels/gpu/portable/attention_keys.h"

// A scale or a zero, in any of their dtypes.
DEVICE float load_factor(const attention_view &view, int64_t offset, float if_absent) {
    if (!view.dtype)
        return if_absent;
    if (view.dtype == KILN_I32)
        return float(tile::load<int32_t>(view.address + offset * 4));
    if (view.dtype == KILN_F32 || view.dtype == KILN_F16 || view.dtype == KILN_BF16)
        return load_float(view, offset);
    const uint8_t code = tile::load<uint8_t>(view.address + offset);
    return view.dtype == KILN_E8M0 ? decode_e8m0(code) : float(view.dtype == KILN_I8 ? int8_t(code) : code);
}

// What a cache's scale leaves to the scores or to the result.
DEVICE float scale_of_head(const cache_reading &reading, int kv_head) {
    const attention_view &scale = reading.cache.scale;
    if (!scale.dtype || reading.scaling != SCALED_BY_HEAD)
        return 1;
    const uint32_t block = uint32_t(kv_head) / tile::opaque_uniform(reading.cache.block_heads);
    return load_factor(scale, block * scale.strides[AXIS_HEAD], 1);
}

DEVICE float f16_at(const tile::Vector &vector, int index) {
    return tile::widen<KILN_F16>(uint16_t(vector.words[index / 2] >> index % 2 * 16));
}

DEVICE tile::Vector narrow_all(kiln_dtype dtype, const float (&values)[8]) {
    tile::Vector vector;
#pragma unroll
    for (int i = 0; i < 4; i++)
        vector.words[i] = narrow_as(dtype, values[2 * i], values[2 * i + 1]);
    return vector;
}

// f16 and bf16 hold every code, so only a scale by vector rounds them. It is in a vector's third word. Codes
// that are scaled by element stay in f16, for scale_elements.
template <int COUNT>
DEVICE void expand(tile::Vector (&vectors)[COUNT], const cache_reading &reading, kiln_dtype dtype) {
    float scales[COUNT];
    auto for_each = [&](auto work) {
#pragma unroll
        for (int n = 0; n < COUNT; n++)
            work(vectors[n], scales[n]);
    };
    for_each([](tile::Vector &vector, float &scale) { scale = tile::as<float>(vector.words[2]); });
    with_8_bit(reading.cache.values.dtype, [&](auto q) {
        for_each([](tile::Vector &vector, float) {
            vector = widen_eight_bytes<KILN_F16>(decltype(q)::IS, {{vector.words[0], vector.words[1]}});
        });
    });
    if (reading.scaling == SCALED_BY_HEAD && dtype == KILN_BF16)
        for_each([](tile::Vector &vector, float) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                vector.words[i] = exact_bf16_pair(f16_at(vector, 2 * i), f16_at(vector, 2 * i + 1));
        });
    if (reading.scaling == SCALED_BY_VECTOR)
        for_each([&](tile::Vector &vector, float scale) {
            float values[8];
#pragma unroll
            for (int e = 0; e < 8; e++)
                values[e] = f16_at(vector, e) * scale;
            vector = narrow_all(dtype, values);
        });
}

DEVICE tile::Vector scale_elements(tile::Vector halves, const attention_cache &cache, kiln_dtype dtype,
                                   KeyPlace place, int kv_head, int col) {
    const int head = uint32_t(kv_head) / tile::opaque_uniform(cache.block_heads);
    const uint32_t width = tile::opaque_uniform(cache.block_columns);
    int block = col / width, left = 0;
    float values[8], zero = 0, scale = 1;
#pragma unroll
    for (int e = 0; e < 8; e++)
        values[e] = f16_at(halves, e);
#pragma unroll 1
    for (int e = 0; e < 8; e++, left--) {
        if (left == 0) {
            zero = load_factor(cache.zero, offset_of(cache.zero, place, head, block), 0);
            scale = load_factor(cache.scale, offset_of(cache.scale, place, head, block), 1);
            left = ++block * width - (col + e);
        }
        push_back(values, (values[0] - zero) * scale);
    }
    return narrow_all(dtype, values);
}
