/* libFuzzer's entry: any bytes as the body of a ring entry, through the decoder and call_check. It aborts if
 * an accepted job could touch memory that is not its own, or if a refusal is not fit to print. */
#ifndef KILN_TESTS_FUZZ_JOB_FUZZER_H
#define KILN_TESTS_FUZZ_JOB_FUZZER_H

#include "kernels/core/tensor.h"

/* Buffers 1 to FUZZ_BUFFERS exist, and the last holds weights. */
enum {
    FUZZ_BUFFERS = 4,
    FUZZ_BUFFER_BYTES = 1 << 16,
    FUZZ_STATUSES = 64
};

/* How many inputs ended with each status. */
extern size_t fuzz_outcomes[FUZZ_STATUSES];

/* These abort when a promise is broken. The last checks a refusal's message, and counts the outcome. */
void require(bool holds, const char *promise);
void require_inside(const struct tensor *tensor, uint64_t base, uint64_t size);
void fuzz_count(bool accepted, const struct error *error);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
