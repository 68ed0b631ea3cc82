/* What the host and the Hopper attention kernels agree on. */
#ifndef KILN_GPU_HOPPER_ATTENTION_ARGS_H
#define KILN_GPU_HOPPER_ATTENTION_ARGS_H

#include "kernels/gpu/attention/schedule.h"
#include "kernels/gpu/hopper/gemm_args.h"

/* X(name, rows, qk, v, keys, groups, Q stages, K stages, V stages, bytes in an element of the caches): an
 * item has that many rows, and a stage that many keys. Two groups on 64 rows each take half of the values.
 * Without V stages, the values are the keys' first columns, and the keys' last 64 are the rope part.
 *
 * Kernels for the same head size agree on `keys`, so a row has the same bits in each. The one for small
 * sparse blocks does not. The one for e4m3 takes only the short list. */
#define HOPPER_ATTENTION_KERNELS(X)                                                                          \
    X(hopper_attention_64x64, 64, 64, 64, 128, 1, 2, 5, 5, 2)                                                \
    X(hopper_attention_128x64, 128, 64, 64, 128, 2, 2, 5, 5, 2)                                              \
    X(hopper_attention_192x64, 192, 64, 64, 128, 3, 2, 5, 5, 2)                                              \
    X(hopper_attention_128x96, 128, 96, 96, 128, 2, 2, 3, 2, 2)                                              \
    X(hopper_attention_64x128, 64, 128, 128, 128, 1, 2, 3, 2, 2)                                             \
    X(hopper_attention_128x128, 128, 128, 128, 128, 2, 2, 3, 2, 2)                                           \
    X(hopper_attention_e4m3, 16, 128, 128, 128, 1, 2, 5, 5, 1)                                               \
    X(hopper_attention_blocks, 64, 128, 128, 64, 1, 2, 2, 2, 2)                                              \
    X(hopper_attention_128x256, 128, 256, 256, 80, 2, 1, 2, 2, 2)                                            \
    X(hopper_attention_64x512, 64, 512, 512, 64, 2, 1, 1, 1, 2)                                              \
    X(hopper_attention_32x576, 32, 576, 512, 64, 2, 2, 2, 0, 2)                                              \
    X(hopper_attention_64x576, 64, 576, 512, 64, 2, 1, 2, 0, 2)

enum {
    PANEL_COLUMNS = 64, /* tiles lie in panels, a swizzled line wide */
    ATTENTION_CONTROL_BYTES = 2048,
    NARROW_ROWS = 16,
    TOKEN_SHIFT = 16,
};

#define ATTENTION_PANELS(bytes) (((bytes) + HOPPER_LINE_BYTES - 1) / HOPPER_LINE_BYTES)

/* What the large boxes leave of a tile comes in small ones, so that nothing past a sequence is read. */
struct box_maps {
    struct tensor_map large, small;
};

struct hopper_attention_args {
    struct attention_args common;
    struct divisor large_keys, small_keys; /* in a box of keys or values */
    struct divisor page_size;
    struct divisor tiles_per_block; /* of keys, in a sparse problem */
    int32_t token_multiplier;       /* a tile's row times this, less TOKEN_SHIFT bits, is its token */
    int32_t prefetch_keys;          /* the most for a block */
    uint32_t prefetch_clocks;       /* from one to the next */
    int32_t adjusts_scores;         /* by more than a positive scale */
    float exponent_scale;           /* from a score, adjusted or not, to base 2 */
    /* Queries go by (column, head, token, sequence), and keys by (column, token, head, page or sequence). */
    struct box_maps q, k;
    union {
        struct box_maps v, k_rope;
    };
    struct box_maps q_rope;
};

#endif
