// The 8-bit and 4-bit dtypes on the device. Decoding is exact, and encoding rounds to nearest even and
// saturates. A dtype may be a run-time value, the same for a whole wave; a constant one costs no branch.
#pragma once

#include "kernels/gpu/tile/tile.h"

DEVICE constexpr bool is_4_bit(kiln_dtype dtype) {
    return dtype >= KILN_I4;
}

DEVICE constexpr int bits_of(kiln_dtype dtype) {
    return dtype == KILN_F32 || dtype == KILN_I32    ? 32
           : dtype == KILN_F16 || dtype == KILN_BF16 ? 16
           : dtype == KILN_F64 || dtype == KILN_I64  ? 64
           : is_4_bit(dtype)                         ? 4
                                                     : 8;
}

DEVICE constexpr bool is_fnuz(kiln_dtype dtype) {
    return dtype == KILN_E4M3FNUZ || dtype == KILN_E5M2FNUZ;
}

DEVICE constexpr bool is_small_integer(kiln_dtype dtype) {
    return dtype == KILN_I8 || dtype == KILN_U8 || dtype == KILN_I4 || dtype == KILN_U4;
}

struct CodeFormat {
    int bits, mantissa, bias; // an integer has neither of the last two
    float least, most;
};

// Not for e8m0.
DEVICE constexpr CodeFormat format_of(kiln_dtype dtype) {
    return dtype == KILN_E4M3       ? CodeFormat{8, 3, 7, -448, 448}
           : dtype == KILN_E5M2     ? CodeFormat{8, 2, 15, -57344, 57344}
           : dtype == KILN_E4M3FNUZ ? CodeFormat{8, 3, 8, -240, 240}
           : dtype == KILN_E5M2FNUZ ? CodeFormat{8, 2, 16, -57344, 57344}
           : dtype == KILN_E2M1     ? CodeFormat{4, 1, 1, -6, 6}
           : dtype == KILN_I8       ? CodeFormat{8, 0, 0, -128, 127}
           : dtype == KILN_U8       ? CodeFormat{8, 0, 0, 0, 255}
           : dtype == KILN_I4       ? CodeFormat{4, 0, 0, -8, 7}
                                    : CodeFormat{4, 0, 0, 0, 15};
}

DEVICE float power_of_two(int exponent) {
    return tile::as<float>(uint32_t(exponent + 127) << 23);
}

DEVICE float decode_e8m0(uint32_t code) {
    return tile::as<float>(code == 0 || code == 255 ? code << 23 | 1 << 22 : code << 23); // 2^-127, and NaN
}

// One code, with no bits above it.
DEVICE float decode(kiln_dtype dtype, uint32_t code) {
    if (dtype == KILN_E8M0)
        return decode_e8m0(code);
    const CodeFormat format = format_of(dtype);
    const uint32_t sign = code >> (format.bits - 1), magnitude = code - (sign << (format.bits - 1));
    if (is_small_integer(dtype))
        return float(int(format.least < 0 ? code - (sign << format.bits) : code));
    float value = magnitude >> format.mantissa
                      ? tile::as<float>((magnitude << (23 - format.mantissa)) + ((127 - format.bias) << 23))
                      : float(magnitude) * power_of_two(1 - format.bias - format.mantissa);
    if (is_fnuz(dtype) ? code == 0x80 : value > format.most)
        value = tile::as<float>(dtype == KILN_E5M2 && magnitude == 0x7c ? 0x7f800000 : 0x7fc00000);
    return tile::as<float>(tile::as<uint32_t>(value) | sign << 31);
}

// Of f32, or of f16 or bf16 in the low half.
DEVICE float float_from_bits(kiln_dtype dtype, uint32_t bits) {
    return dtype == KILN_F16 ? tile::widen<KILN_F16>(uint16_t(bits))
                             : tile::as<float>(bits << (dtype == KILN_F32 ? 0 : 16));
}

// Element `index`, which may be negative, among those of `width` bits, at most 32, from `base` on.
DEVICE uint32_t load_bits(int width, uint64_t base, int64_t index) {
    if (width == 32)
        return tile::load<uint32_t>(base + index * 4);
    if (width == 16)
        return tile::load<uint16_t>(base + index * 2);
    if (width == 8)
        return tile::load<uint8_t>(base + index);
    return tile::load<uint8_t>(base + (index >> 1)) >> (index & 1) * 4 & 15;
}

// The same as a number, in any real dtype.
DEVICE float load_number(kiln_dtype dtype, uint64_t base, int64_t index) {
    if (dtype == KILN_I64)
        return float(tile::load<int64_t>(base + index * 8));
    if (dtype == KILN_F64)
        return float(tile::load<double>(base + index * 8));
    const uint32_t bits = load_bits(bits_of(dtype), base, index);
    return dtype == KILN_I32    ? float(int(bits))
           : bits_of(dtype) > 8 ? float_from_bits(dtype, bits)
                                : decode(dtype, bits);
}

DEVICE float saturate(const CodeFormat &format, float value) {
    return __builtin_fmaxf(__builtin_fminf(value, format.most), format.least);
}

// Neither of these two takes NaN. In both, adding a float whose last place is the code's does the rounding.
DEVICE uint32_t encode_integer(const CodeFormat &format, float value) {
    return tile::as<uint32_t>(saturate(format, value) + 0x1.8p23F) & ((1U << format.bits) - 1);
}

DEVICE uint32_t encode_float(const CodeFormat &format, bool is_fnuz, float value) {
    using tile::as;
    const float magnitude = __builtin_fminf(__builtin_fabsf(value), format.most);
    const float least_normal = power_of_two(1 - format.bias);
    const uint32_t binade = as<uint32_t>(__builtin_fmaxf(magnitude, least_normal)) & 0x7f800000;
    const uint32_t rounder = binade + ((23 - format.mantissa) << 23);
    const uint32_t code = as<uint32_t>(magnitude + as<float>(rounder)) - rounder +
                          ((binade - as<uint32_t>(least_normal)) >> (23 - format.mantissa));
    return code == 0 && is_fnuz ? 0 : code | as<uint32_t>(value) >> 31 << (format.bits - 1);
}

// 0 for a dtype that has no NaN.
DEVICE constexpr uint32_t nan_code(kiln_dtype dtype) {
    return is_fnuz(dtype) ? 0x80 : dtype == KILN_E4M3 || dtype == KILN_E5M2 ? 0x7f : 0;
}

// Infinity saturates too. Not for e8m0.
DEVICE uint32_t encode(kiln_dtype dtype, float value) {
    const CodeFormat format = format_of(dtype);
    const uint32_t code =
        is_small_integer(dtype) ? encode_integer(format, value) : encode_float(format, is_fnuz(dtype), value);
    return value == value ? code : nan_code(dtype);
}

// Four codes side by side, the first lowest: a word of 8-bit ones, or half a word of 4-bit ones.
DEVICE uint32_t encode_four(kiln_dtype dtype, const float *values) {
#ifdef TILE_CONVERTS_OCP
    if (dtype == KILN_E4M3 || dtype == KILN_E5M2)
        return tile::ocp_from_f32(dtype, values[0], values[1]) |
               tile::ocp_from_f32(dtype, values[2], values[3]) << 16;
#endif
    uint32_t codes = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        codes |= encode(dtype, values[i]) << i * format_of(dtype).bits;
    return codes;
}

DEVICE constexpr uint32_t twice(uint32_t half) {
    return half * 0x10001;
}

// Of floats that bf16 holds exactly.
DEVICE uint32_t exact_bf16_pair(float low, float high) {
    return tile::pick_bytes(tile::as<uint32_t>(low), tile::as<uint32_t>(high), 0x7632);
}

DEVICE uint32_t exact_bf16_pair(uint32_t f16_pair) {
    return exact_bf16_pair(tile::widen<KILN_F16>(uint16_t(f16_pair)),
                           tile::widen<KILN_F16>(uint16_t(f16_pair >> 16)));
}

// Bytes 2 * HALF and 2 * HALF + 1 of an 8-bit dtype, as a pair of f16.
template <kiln_dtype Q, int HALF> DEVICE uint32_t f16_pair(uint32_t word) {
    using namespace tile;
    if constexpr (Q == KILN_I8 || Q == KILN_U8) { // 1024 + n has n in its low bits
        constexpr uint32_t OFFSET = Q == KILN_I8 ? 0x80 : 0;
        return add2<KILN_F16>(pick_bytes(word ^ OFFSET * 0x01010101, 0x64, HALF ? 0x4342 : 0x4140),
                              twice(0xe400 + OFFSET));
    }
#ifdef TILE_CONVERTS_OCP
    if constexpr (Q == KILN_E4M3)
        return e4m3_to_f16(uint16_t(word >> 16 * HALF));
#endif
    const uint32_t codes = pick_bytes(word, 0, HALF ? 0x3424 : 0x1404), signs = codes & twice(0x8000);
    const uint32_t halved = codes >> 1 & twice(0x3f80);
    if constexpr (Q == KILN_E5M2)
        return codes;
    if constexpr (Q == KILN_E4M3) // only NaN carries into the exponent's top bit
        return multiply_f16(signs | halved | ((halved + twice(0x80)) & twice(0x4000)), twice(0x5c00));
    const uint32_t is_nan = signs & ~(halved + twice(0x7fff)), nan = is_nan - (is_nan >> 6);
    if constexpr (Q == KILN_E4M3FNUZ)
        return multiply_f16(signs | halved | nan, twice(0x5800));
    // e5m2fnuz is half of the f16 with its bits, whose top exponent is not finite: that one is lowered first.
    const uint32_t is_top = ((codes & twice(0x7c00)) + twice(0x400)) >> 5 & twice(0x400);
    return multiply_f16((codes - is_top) | nan, twice(0x3800) + is_top);
}

// The four codes of a word of 8-bit ones.
template <kiln_dtype Q> DEVICE tile::Quad decode_bytes(uint32_t word) {
    using namespace tile;
    const uint32_t pairs[] = {f16_pair<Q, 0>(word), f16_pair<Q, 1>(word)};
    Quad quad;
#pragma unroll
    for (int i = 0; i < 4; i++)
        quad.values[i] = widen<KILN_F16>(uint16_t(pairs[i / 2] >> i % 2 * 16));
    return quad;
}

// The same as four 16-bit floats.
template <kiln_dtype Q, kiln_dtype D> DEVICE tile::HalfVector widen_bytes(uint32_t word) {
    if constexpr (D == KILN_F16)
        return {{f16_pair<Q, 0>(word), f16_pair<Q, 1>(word)}};
    const tile::Quad quad = decode_bytes<Q>(word);
    return {
        {exact_bf16_pair(quad.values[0], quad.values[1]), exact_bf16_pair(quad.values[2], quad.values[3])}};
}

// The bits of the D whose last place is 1, so that a 4-bit integer can be or-ed in, and its value.
template <kiln_dtype D> constexpr uint32_t NIBBLE_BASE_BITS = D == KILN_F16 ? 0x6400 : 0x4300;
template <kiln_dtype D> constexpr float NIBBLE_BASE = D == KILN_F16 ? 1024 : 128;

// NIBBLE_BASE plus each of a word's eight u4.
template <kiln_dtype D> DEVICE tile::Vector raised_nibbles(uint32_t word) {
    tile::Vector vector;
#pragma unroll
    for (int i = 0; i < 4; i++)
        vector.words[i] =
            (tile::pick_bytes(word, word >> 4, 0x0400 + 0x0101 * i) & twice(15)) | twice(NIBBLE_BASE_BITS<D>);
    return vector;
}

// A word's eight u4, each less `zero`: an integer that leaves them from -256 to 256.
template <kiln_dtype D> DEVICE tile::Vector lowered_nibbles(uint32_t word, float zero) {
    using namespace tile;
    Vector vector = raised_nibbles<D>(word);
    auto lowered = [&](uint32_t bytes, int index) { // 2^23 + n has n in its low bits
        return as<float>(pick_bytes(bytes & 0x0f0f0f0f, 0x4b000000, 0x7440 + index)) - (0x1p23F + zero);
    };
#pragma unroll
    for (int i = 0; i < 4; i++)
        vector.words[i] = D == KILN_F16 ? add2<D>(vector.words[i],
                                                  narrow<D>(-NIBBLE_BASE<D> - zero, -NIBBLE_BASE<D> - zero))
                                        : exact_bf16_pair(lowered(word, i), lowered(word >> 4, i));
    return vector;
}

// The eight codes of a word of 4-bit ones, as 16-bit floats.
template <kiln_dtype Q, kiln_dtype D> DEVICE tile::Vector widen_nibbles(uint32_t word) {
    using namespace tile;
    constexpr uint32_t OFFSET = Q == KILN_I4 ? 8 : 0;
    Vector vector = raised_nibbles<D>(word ^ OFFSET * 0x11111111);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if constexpr (Q == KILN_E2M1) { // with these bits, an f16 is 2^-14 of the value
            const uint32_t codes = pick_bytes(word, word >> 4, 0x0400 + 0x0101 * i);
            const uint32_t pair =
                multiply_f16((codes << 9 & twice(0x0e00)) | (codes << 12 & twice(0x8000)), twice(0x7400));
            vector.words[i] = D == KILN_F16 ? pair : exact_bf16_pair(pair);
        } else {
            vector.words[i] = add2<D>(vector.words[i], twice(0x8000 + NIBBLE_BASE_BITS<D> + OFFSET));
        }
    }
    return vector;
}

template <kiln_dtype Q> struct Dtype { static constexpr kiln_dtype IS = Q; };

// Calls `work(Dtype<dtype>())` for an fp8 dtype, so that one branch serves many codes.
template <class Work> DEVICE void with_fp8(kiln_dtype dtype, Work work) {
    if (dtype == KILN_E4M3)
        work(Dtype<KILN_E4M3>());
    else if (dtype == KILN_E5M2)
        work(Dtype<KILN_E5M2>());
    else if (dtype == KILN_E4M3FNUZ)
        work(Dtype<KILN_E4M3FNUZ>());
    else
        work(Dtype<KILN_E5M2FNUZ>());
}

// The same for fp8, i8 and u8.
template <class Work> DEVICE void with_8_bit(kiln_dtype dtype, Work work) {
    if (dtype == KILN_I8)
        work(Dtype<KILN_I8>());
    else if (dtype == KILN_U8)
        work(Dtype<KILN_U8>());
    else
        with_fp8(dtype, work);
}

template <class Work> DEVICE void with_4_bit(kiln_dtype dtype, Work work) {
    if (dtype == KILN_U4)
        work(Dtype<KILN_U4>());
    else if (dtype == KILN_I4)
        work(Dtype<KILN_I4>());
    else
        work(Dtype<KILN_E2M1>());
}

// Eight codes of an 8-bit dtype, as 16-bit floats.
template <kiln_dtype D> DEVICE tile::Vector widen_eight_bytes(kiln_dtype dtype, tile::HalfVector codes) {
    tile::HalfVector low, high;
    with_8_bit(dtype, [&](auto q) {
        low = widen_bytes<decltype(q)::IS, D>(codes.words[0]);
        high = widen_bytes<decltype(q)::IS, D>(codes.words[1]);
    });
    return {{low.words[0], low.words[1], high.words[0], high.words[1]}};
}

// Eight codes of an 8-bit dtype, or of a 4-bit one in the first word.
DEVICE tile::Vector widen_to_f16(kiln_dtype dtype, tile::HalfVector codes) {
    if (!is_4_bit(dtype))
        return widen_eight_bytes<KILN_F16>(dtype, codes);
    tile::Vector halves;
    with_4_bit(dtype, [&](auto q) { halves = widen_nibbles<decltype(q)::IS, KILN_F16>(codes.words[0]); });
    return halves;
}
