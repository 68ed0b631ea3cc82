/* Valid jobs, recordings and requests, for the targets that take them alone or inside other messages. */
#ifndef KILN_TESTS_FUZZ_SEEDS_H
#define KILN_TESTS_FUZZ_SEEDS_H

#include "protocol/writer.h"

/* They use buffers 1 to FUZZ_BUFFERS, of which the last holds weights. */
enum {
    FUZZ_BUFFERS = 4,
    FUZZ_BUFFER_BYTES = 1 << 16,
    JOB_SEEDS = 34,
    CONVERSATIONS = 7,
    RECORDING_PREFIX_BYTES = 3
};

/* `id_base` is added to each buffer's id. */
void put_job_seed(struct writer *writer, const char *key, int number, int64_t distortions, uint64_t id_base);

/* Random ops on odd views of a few temporaries, which are often valid. Three bytes come first: max_rows, and
 * the counts of ops and temporaries. */
size_t write_random_recording(unsigned char *out);

/* The steps of control.c. */
size_t write_conversation(unsigned char *input, int number, int64_t distortions);

#endif
