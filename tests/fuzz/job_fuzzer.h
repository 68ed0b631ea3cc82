/* libFuzzer's entry: any bytes as the body of a ring entry, through the decoder and call_check. It aborts if
 * an accepted job could touch memory that is not its own, or if a refusal is not fit to print. */
#ifndef KILN_TESTS_FUZZ_JOB_FUZZER_H
#define KILN_TESTS_FUZZ_JOB_FUZZER_H

#include <stddef.h>
#include <stdint.h>

/* Buffers 1 to FUZZ_BUFFERS exist, and the last holds weights. */
enum {
    FUZZ_BUFFERS = 4,
    FUZZ_BUFFER_BYTES = 1 << 16,
    FUZZ_STATUSES = 64
};

/* How many inputs ended with each status. */
extern size_t fuzz_outcomes[FUZZ_STATUSES];

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
