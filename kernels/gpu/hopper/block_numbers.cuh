// Reading scales and zeros in two steps, so that a thread can have many loads in flight or work meanwhile.
#pragma once

#include "kernels/gpu/hopper/quant_args.h"
#include "kernels/gpu/portable/codecs.h"

DEVICE int quotient(uint32_t value, const divisor &by) {
    return int(uint64_t{value} * by.multiplier >> by.shift);
}

// One instruction. Written in any plainer way, it becomes three or four.
DEVICE uint64_t stepped(uint64_t address, int count, int stride) {
    asm("{ .reg .u32 low, high; mov.b64 {low, high}, %0;\n"
        "mad.lo.cc.s32 low, %1, %2, low; madc.hi.s32 high, %1, %2, high; mov.b64 %0, {low, high}; }"
        : "+l"(address)
        : "r"(count), "r"(stride));
    return address;
}

DEVICE uint64_t number_address(const block_numbers &numbers, int group, int row, int col) {
    return stepped(stepped(numbers.address + group * numbers.group_stride, col, numbers.col_stride), row,
                   numbers.row_stride);
}

// Calls `work(a word of the numbers' size)`, if there are any. One branch serves many loads: under predicates
// instead, each would wait for the one before it to the same register.
template <class Work> DEVICE void with_word_of(const block_numbers &numbers, Work work) {
    if (numbers.size == sizeof(uint32_t))
        work(uint32_t{});
    else if (numbers.size == sizeof(uint16_t))
        work(uint16_t{});
    else if (numbers.size)
        work(uint8_t{});
}

// Absent numbers decode as 1.
template <int COUNT, class Address>
DEVICE void fetch_numbers(const block_numbers &numbers, uint32_t (&bits)[COUNT], Address address_of) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        bits[i] = tile::as<uint32_t>(1.F);
    with_word_of(numbers, [&](auto word) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            bits[i] = tile::load<decltype(word)>(address_of(i));
    });
}

DEVICE float decode_float(const block_numbers &numbers, uint32_t bits) {
    return numbers.dtype == KILN_F16 ? tile::widen<KILN_F16>(uint16_t(bits))
                                     : tile::as<float>(bits << numbers.shift);
}

DEVICE float decode_scale(const block_numbers &scale, uint32_t bits) {
    const bool is_special = (scale.dtype == KILN_E8M0) & (bits - 1 >= 254); // 2^-127, and NaN
    return tile::as<float>(tile::as<uint32_t>(decode_float(scale, bits)) | (is_special ? 1 << 22 : 0));
}
