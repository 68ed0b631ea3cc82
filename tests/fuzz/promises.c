#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/dtype.h"
#include "tests/fuzz/job_fuzzer.h"

size_t fuzz_outcomes[FUZZ_STATUSES];

void require(bool holds, const char *promise) {
    if (!holds) {
        fprintf(stderr, "broken promise: %s\n", promise);
        abort();
    }
}

/* In arithmetic too wide to overflow, apart from the daemon's own. */
void require_inside(const struct tensor *tensor, uint64_t base, uint64_t size) {
    int bits = dtype_bits(tensor->dtype);
    __int128 low = ((__int128)tensor->address - base) * 8, high = low + bits;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == 0)
            return;
    for (int axis = 0; axis < tensor->rank; axis++) {
        __int128 reach = (__int128)(tensor->shape[axis] - 1) * tensor->strides[axis] * bits;
        *(reach < 0 ? &low : &high) += reach;
    }
    require(low >= 0 && high <= (__int128)size * 8, "an operand lies inside its buffer");
    require(tensor->address * 8 % (uint64_t)bits == 0, "an operand is aligned");
}

static void check_refusal(const struct error *error) {
    require(error->status != KILN_OUT_OF_MEMORY, "msgpack-c decodes whatever passes the check");
    require(error->status != KILN_OK && strcmp(status_name(error->status), "unknown") != 0,
            "a refusal is named");
    require(*error->message, "a refusal has a message");
    for (const char *c = error->message; *c; c++)
        require((unsigned char)*c >= ' ', "a message holds no control character");
}

void fuzz_count(bool accepted, const struct error *error) {
    if (!accepted)
        check_refusal(error);
    fuzz_outcomes[accepted ? KILN_OK : error->status]++;
}
