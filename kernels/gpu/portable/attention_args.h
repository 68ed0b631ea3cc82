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

/* What a tile needs besides its plain loads. */
enum cache_work {
    GATHERS = 1,
    EXPANDS = 2,
    FETCHES_SCALES = 4,
};

/* All that the main loop asks. Of the two counts of columns that load as vectors, at least one is 0. */
struct cache_fetch {
    int32_t half_columns, byte_columns;
    int32_t rope_from; /* the first of half_columns that comes from k_rope */
    int32_t work;      /* cache_work */
} __attribute__((aligned(16)));

/* How a kernel reads the keys or the values. */
struct cache_reading {
    struct cache_fetch fetch;
    struct attention_cache cache;
    int32_t columns;
    int32_t element_size;
    int32_t has_whole_vectors; /* that the main loop can fetch; otherwise they are gathered */
    int32_t scaling;           /* a cache_scaling */
    int32_t block_shift;       /* by vector: from a column to its block */
    int32_t rope_columns;      /* those that follow `columns`, from k_rope */
};

struct flash_args {
    struct attention_args common;
    struct cache_reading readings[2]; /* of keys, then values */
    int32_t list;                     /* an attention_list */
    int32_t has_whole_queries;        /* q and q_rope are in aligned vectors */
    int32_t values_are_keys;          /* their first columns, as in absorbed MLA: one read serves both */
};

#endif
