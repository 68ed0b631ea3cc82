/* Random changes to inputs, from a fixed seed. */
#ifndef KILN_TESTS_FUZZ_MUTATION_H
#define KILN_TESTS_FUZZ_MUTATION_H

#include "protocol/error.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define PICK(array) (array)[between(0, COUNT(array) - 1)]

/* Both ends included. */
int64_t between(int64_t lowest, int64_t highest);
bool one_in(int64_t count);

/* Near 0, a power of 2 or the end of a type. */
int64_t odd_number(void);

/* Puts an odd number into one field. */
void distort(kiln_tensor *view);

/* Copies the text without its NUL, with odd numbers in place of some of its own, and returns the size. */
size_t distort_text(unsigned char *out, const char *text, int64_t distortions);

/* Changes, drops or moves some bytes, and returns the new size, which may be up to twice the old. */
size_t damage(unsigned char *input, size_t size);

#endif
