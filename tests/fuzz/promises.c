#include "tests/fuzz/promises.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "protocol/dtype.h"
#include "protocol/transport.h"

size_t fuzz_outcomes[FUZZ_STATUSES];
struct error fuzz_last_refusal;

void break_promise(const char *promise, const char *detail) {
    fprintf(stderr, "broken promise: %s\n%s\n", promise, detail);
    abort();
}

static void require_whole_blocks(const struct tensor *tensor) {
    const int block = dtype_block_elements(tensor->dtype), last = tensor->rank - 1;
    require(last >= 0 && tensor->strides[last] == 1 && tensor->shape[last] % block == 0,
            "rows are whole blocks");
    for (int axis = 0; axis < last; axis++)
        require(tensor->strides[axis] % block == 0, "a row starts on a block");
}

/* In arithmetic too wide to overflow, apart from the daemon's own. */
void require_inside(const struct tensor *tensor, uint64_t base, uint64_t size) {
    const int bytes = dtype_block_bytes(tensor->dtype), block = dtype_block_elements(tensor->dtype);
    __int128 low = ((__int128)tensor->address - base) * block, high = low + bytes; /* bytes times `block` */
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == 0)
            return;
    if (dtype_in(tensor->dtype, DTYPES_BLOCKED))
        require_whole_blocks(tensor);
    for (int axis = 0; axis < tensor->rank; axis++) {
        __int128 reach = (__int128)(tensor->shape[axis] - 1) * tensor->strides[axis] * bytes;
        *(reach < 0 ? &low : &high) += reach;
    }
    require(low >= 0 && high <= (__int128)size * block, "an operand lies inside its buffer");
    require(tensor->address % (uint64_t)(bytes & -bytes) == 0, "an operand is aligned");
}

static void check_refusal(const struct error *error) {
    require(error->status != KILN_OK && strcmp(status_name(error->status), "unknown") != 0,
            "a refusal is named");
    require(*error->message, "a refusal has a message");
    for (const char *c = error->message; *c; c++)
        require((unsigned char)*c >= ' ', "a message holds no control character");
    fuzz_last_refusal = *error;
}

void fuzz_count(bool accepted, const struct error *error) {
    if (!accepted)
        check_refusal(error);
    fuzz_outcomes[accepted ? KILN_OK : error->status]++;
}

int file_holding(const void *data, size_t size) {
    struct error error;
    int fd = -1;
    require_success(memfd_make("kiln-fuzz", size, &fd, &error));
    require(pwrite(fd, data, size, 0) == (ssize_t)size, "a file in memory can be written");
    return fd;
}
