/* What the drivers of the fuzz entries share. */
#ifndef KILN_TESTS_FUZZ_MUTATION_H
#define KILN_TESTS_FUZZ_MUTATION_H

#include "kernels/core/random.h"
#include "protocol/error.h"

#define COUNT(array) ((int64_t)(sizeof(array) / sizeof *(array)))
#define PICK(array) (array)[random_between(&fuzz_state, 0, COUNT(array) - 1)]

extern uint64_t fuzz_state;

/* Puts an odd number into one field. */
void distort(kiln_tensor *view);

/* Changes, drops or moves some bytes, and returns the new size, which may be up to twice the old. */
size_t damage(unsigned char *input, size_t size);

void try_input(const unsigned char *input, size_t size);
bool save_input(const char *dir, int number, const unsigned char *input, size_t size);

/* Prints how often each status came. */
bool all_occurred(const kiln_status *statuses, size_t count);

#endif
