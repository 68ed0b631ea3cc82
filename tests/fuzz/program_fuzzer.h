/* libFuzzer's entry for programs: three bytes give max_rows and the counts of ops and temporaries, and the
 * rest is a recording. It aborts if, at some row count, an accepted program could touch memory that is not
 * its own or read scratch that it has not written. The buffers are those of job_fuzzer.h. */
#ifndef KILN_TESTS_FUZZ_PROGRAM_FUZZER_H
#define KILN_TESTS_FUZZ_PROGRAM_FUZZER_H

#include "tests/fuzz/job_fuzzer.h"

enum {
    FUZZ_PREFIX_BYTES = 3
};

/* Of the accepted programs, how many had an op folded away, and how many a fill added. */
extern size_t fuzz_fused, fuzz_filled;

#endif
