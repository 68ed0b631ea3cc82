#include "tests/fuzz/mutation.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/job_fuzzer.h"

uint64_t fuzz_state = 1;

static int64_t odd_number(void) {
    static const int64_t EDGES[] = {
        0, 2, 4, 8, FUZZ_BUFFER_BYTES, INT32_MAX, INT64_C(1) << 32, INT64_C(1) << 62, INT64_MAX};
    uint64_t number = (uint64_t)PICK(EDGES) + (uint64_t)random_between(&fuzz_state, -2, 2);
    return (int64_t)(random_bits(&fuzz_state) % 4 ? number : -number);
}

void distort(kiln_tensor *view) {
    int64_t axis = random_between(&fuzz_state, 0, 2), field = random_between(&fuzz_state, 0, 7);
    if (field == 0)
        view->buffer = (uint64_t)random_between(&fuzz_state, 0, FUZZ_BUFFERS + 1);
    else if (field == 1)
        view->dtype = (kiln_dtype)random_between(&fuzz_state, 0, KILN_MXFP4 + 2);
    else if (field == 2)
        view->rank = (uint32_t)random_between(&fuzz_state, 0, KILN_MAX_RANK);
    else if (field == 3)
        view->offset = (uint64_t)odd_number();
    else
        (field == 4 ? view->shape : view->strides)[axis] = odd_number();
}

size_t damage(unsigned char *input, size_t size) {
    size_t at = random_bits(&fuzz_state) % size, from = random_bits(&fuzz_state) % size;
    switch (random_bits(&fuzz_state) % 8) {
    case 0:
        return at + 1;
    case 1:
        memmove(input + at, input + from, size - from);
        return at + size - from;
    case 2:
    case 3:
        input[at] = (unsigned char)random_bits(&fuzz_state);
        return size;
    default:
        input[at] ^= 1U << random_bits(&fuzz_state) % 8;
        return size;
    }
}

/* In memory of its exact size, so that a sanitizer sees any read past it. */
void try_input(const unsigned char *input, size_t size) {
    uint8_t *copy = malloc(size);
    LLVMFuzzerTestOneInput(memcpy(copy, input, size), size);
    free(copy);
}

bool save_input(const char *dir, int number, const unsigned char *input, size_t size) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d", dir, number);
    FILE *file = fopen(path, "w");
    if (file)
        fwrite(input, 1, size, file);
    if (file && fclose(file) == 0)
        return true;
    perror(path);
    return false;
}

bool all_occurred(const kiln_status *statuses, size_t count) {
    bool all = true;
    for (size_t i = 0; i < count; i++) {
        printf("%-14s %zu\n", status_name(statuses[i]), fuzz_outcomes[statuses[i]]);
        all &= fuzz_outcomes[statuses[i]] > 0;
    }
    return all;
}
