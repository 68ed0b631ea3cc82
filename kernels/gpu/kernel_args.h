/* Arguments that the host and every kernel share. A kernel takes a gate, then one struct of its own. */
#ifndef KILN_GPU_KERNEL_ARGS_H
#define KILN_GPU_KERNEL_ARGS_H

#include "kernels/core/index_fault.h"

/* One per queue, in device memory. The first three stay set until the host reopens the queue. */
struct gate_words {
    uint32_t yield_requested;
    uint32_t stopped_by; /* the tag of the launch that left tiles undone; launches behind it do nothing */
    uint32_t faults;     /* how many threads have come to report a bad index: the first one does */
    uint32_t claimed, departed; /* for a launch whose workers share a counter: it leaves both at 0 */
};

/* One per queue, in pinned memory. The host reads it once the launch that wrote it has ended. */
struct gate_report {
    uint32_t stopped_by;
    struct index_fault fault;
};

/* Worker w of W takes tiles w, w + W, ..., one a round, and may stop between rounds. */
struct gate {
    uint64_t words;
    uint64_t request; /* yield_requested, or a word in pinned memory that takes its place */
    uint64_t report;  /* a gate_report */
    uint64_t cursors; /* a uint32 for each worker: the rounds that it has done */
    uint32_t tag;     /* never 0 */
    uint32_t resume;
};

/* Opaque: a descriptor for Hopper's tensor copy engine. */
struct tensor_map {
    uint64_t words[16];
} __attribute__((aligned(64)));

#endif
