#include "tests/fuzz/mutation.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "kernels/core/random.h"
#include "tests/fuzz/seeds.h"

static uint64_t fuzz_state = 1;

int64_t between(int64_t lowest, int64_t highest) {
    return random_between(&fuzz_state, lowest, highest);
}

bool one_in(int64_t count) {
    return between(1, count) == 1;
}

int64_t odd_number(void) {
    static const int64_t EDGES[] = {
        0, 2, 4, 8, FUZZ_BUFFER_BYTES, INT32_MAX, INT64_C(1) << 32, INT64_C(1) << 62, INT64_MAX};
    uint64_t number = (uint64_t)PICK(EDGES) + (uint64_t)between(-2, 2);
    return (int64_t)(random_bits(&fuzz_state) % 4 ? number : -number);
}

void distort(kiln_tensor *view) {
    int64_t axis = between(0, 2), field = between(0, 7);
    if (field == 0)
        view->buffer = (uint64_t)between(0, FUZZ_BUFFERS + 1);
    else if (field == 1)
        view->dtype = (kiln_dtype)between(0, KILN_MXFP4 + 2);
    else if (field == 2)
        view->rank = (uint32_t)between(0, KILN_MAX_RANK);
    else if (field == 3)
        view->offset = (uint64_t)odd_number();
    else
        (field == 4 ? view->shape : view->strides)[axis] = odd_number();
}

size_t distort_text(unsigned char *out, const char *text, int64_t distortions) {
    static const char DIGITS[] = "0123456789";
    int64_t numbers = 1;
    for (const char *at = text; (at = strpbrk(at, DIGITS)); at += strspn(at, DIGITS))
        numbers++;
    char *end = (char *)out;
    while (*text) {
        size_t digits = strspn(text, DIGITS), length = digits ? digits : strcspn(text, DIGITS);
        if (digits && between(1, numbers) <= distortions)
            end += sprintf(end, "%" PRId64, odd_number());
        else
            end = mempcpy(end, text, length);
        text += length;
    }
    return (size_t)(end - (char *)out);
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
