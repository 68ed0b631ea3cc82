/* What the host and the portable attention kernels agree on. */
#ifndef KILN_GPU_PORTABLE_ATTENTION_ARGS_H
#define KILN_GPU_PORTABLE_ATTENTION_ARGS_H

#include "kernels/gpu/attention/schedule.h"
#include "kernels/gpu/kernel_args.h"

enum {
    PREFILL_THREADS = 256,
    DECODE_WAVES = 4,
    DECODE_ROWS = 16,
    /* The rows of a prefill tile, by the widest head that its kernel takes. */
    PREFILL_ROWS_64 = 128,
    PREFILL_ROWS_128 = 128,
    PREFILL_ROWS_256 = 64,
    PREFILL_ROWS_576 = 32,
};

/* A vector is eight neighbouring columns of a key. */
enum cache_scaling {
    SCALED_BY_HEAD, /* or not at all: the scale joins the scores' or the result's */
    SCALED_BY_VECTOR,
    SCALED_BY_ELEMENT, /* and whatever has a zero, or a scale that does not load with its vector */
};

/* How a kernel reads the keys or the values. */
struct cache_reading {
    struct attention_cache cache;
    int32_t columns;
    int32_t element_size;
    int32_t has_whole_vectors; /* contiguous and aligned; otherwise they are gathered */
    int32_t scaling;           /* a cache_scaling */
    int32_t block_shift;       /* by vector: from a column to its block */
    int32_t rope_columns;      /* those that follow `columns`, from k_rope */
    int32_t fetches_rope;      /* with the keys; otherwise it is gathered */
};

struct flash_args {
    struct attention_args common;
    struct cache_reading readings[2]; /* of keys, then values */
    int32_t list;                     /* an attention_list */
    int32_t has_whole_queries;        /* as has_whole_vectors, for q and q_rope */
    int32_t values_are_keys;          /* their first columns, as in absorbed MLA: one read serves both */
};

#endif
