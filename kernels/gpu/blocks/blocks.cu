// The kernels for the block dtypes.
#include "kernels/gpu/blocks/product.h"
#include "kernels/gpu/blocks/unblock.h"

[[maybe_unused]] constexpr int RESIDENT = WAVE == 32 ? 2 : 1;

KERNEL(blocks_8x128, BLOCKS_THREADS, RESIDENT, blocks_args, blocks_product<BLOCKS_WAVE_ROWS, ThinFinish>)
KERNEL(blocks_64x128, BLOCKS_THREADS, PADS_QUADS ? 1 : RESIDENT, blocks_args,
       blocks_product<BLOCKS_ROWS, WideFinish>)
KERNEL(unblock, PORTABLE_THREADS, 4, unblock_args, unblock_rows)
