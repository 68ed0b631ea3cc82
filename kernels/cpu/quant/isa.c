#include "kernels/cpu/quant/block_fixed.h"
#include "kernels/cpu/quant/integer.h"

const struct quant_kernels ISA_SYMBOL(quant_kernels) = {
    .gemm = &ISA_SYMBOL(gemm_kernels),
    .read = ISA_SYMBOL(quant_read),
    .expand = ISA_SYMBOL(quant_expand),
    .multiply_row = ISA_SYMBOL(quant_multiply_row),
#ifdef HAS_BYTE_PRODUCTS
    .split_size = sizeof(struct split_chunk),
    .split = ISA_SYMBOL(quant_split),
    .take_zeros = ISA_SYMBOL(quant_take_zeros),
    .multiply_split = ISA_SYMBOL(quant_multiply_split),
#endif
#ifdef HAS_SHORT_PRODUCTS
    .fix_row = ISA_SYMBOL(quant_fix_row),
    .multiply_fixed = ISA_SYMBOL(quant_multiply_fixed),
#endif
    .gate = ISA_SYMBOL(quant_gate),
    .add_weighted = ISA_SYMBOL(quant_add_weighted),
    .widen_ranges = ISA_SYMBOL(quant_widen_ranges),
    .join_ranges = ISA_SYMBOL(quant_join_ranges),
    .encode = ISA_SYMBOL(quant_encode),
};
