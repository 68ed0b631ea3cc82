/* Turns blocks into f32. */
#include "kernels/core/block_decode.h"
#include "kernels/cpu/quant/isa.h"

void ISA_SYMBOL(quant_expand_blocks)(struct lines to, const struct strip *from, int64_t first,
                                     int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to.data[i / LINE * to.step + i % LINE] =
            block_value(from->dtype, from->data, from->offset + first + i);
}
