#include "kernels/cpu/attention/isa.h"

const struct attention_kernels WIDE_SYMBOL(attention_kernels) = {
    .panel_rows = PANEL_ROWS,
    .block_floats = BLOCK_FLOATS,
    .narrow = ISA_SYMBOL(attention_narrow),
    .wide = WIDE_SYMBOL(attention_wide),
    .merge = ISA_SYMBOL(attention_merge),
    .finish = ISA_SYMBOL(attention_finish),
};
