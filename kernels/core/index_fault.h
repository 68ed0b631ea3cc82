/* Indices that live in tensors can change at any moment, so only a launch can check them: it copies each
 * once, bounds the copy, and reports a bad one here. That stops its queue as a yield does, so nothing behind
 * it runs. Device code includes this file too. */
#ifndef KILN_KERNELS_INDEX_FAULT_H
#define KILN_KERNELS_INDEX_FAULT_H

#include <stdint.h>

enum index_operand {
    INDEX_NONE,
    INDEX_BLOCK_TABLE,
    INDEX_KV_LENS,
    INDEX_Q_OFFSETS,
    INDEX_BLOCK_INDICES,
    INDEX_SLOTS,
    INDEX_OFFSETS,
    INDEX_SIZES,
    INDEX_IDS,
    INDEX_BLAS_STATUS, /* no index: the vendor's BLAS refused a call, and `value` is its status */
};

enum {
    INDEX_MAX_RANK = 4
};

/* "block_table[3, 7] is 99 but must be from 0 to 63" */
struct index_fault {
    int32_t operand; /* an index_operand */
    int32_t rank;
    int32_t position[INDEX_MAX_RANK];
    int64_t value, least, most;
};

#ifndef __cplusplus
struct error;

/* Sets KILN_BAD_INDEX and that message. */
void index_fault_explain(const struct index_fault *fault, struct error *error);
#endif

#endif
