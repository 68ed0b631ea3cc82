/* An input as a series of steps: each a letter and a body, ended by a mark. With no lengths to keep right, a
 * fuzzer can insert and delete freely. */
#ifndef KILN_TESTS_FUZZ_STEPS_H
#define KILN_TESTS_FUZZ_STEPS_H

#include <string.h>

#include "protocol/writer.h"
#include "tests/fuzz/target.h"

#define STEP_MARK "\xc1\xc1" /* msgpack gives this byte no meaning */

enum {
    STEP_MARK_SIZE = 2,
    MOST_STEPS = 48
};

struct steps {
    const uint8_t *rest;
    size_t rest_size;
    int count;
    /* The present one */
    unsigned char letter, body[FUZZ_INPUT_BYTES];
    size_t size;
};

static inline void steps_start(struct steps *steps, const uint8_t *data, size_t size) {
    steps->rest = data;
    steps->rest_size = size < FUZZ_INPUT_BYTES ? size : FUZZ_INPUT_BYTES;
    steps->count = 0;
}

static inline bool steps_next(struct steps *steps) {
    if (steps->rest_size == 0 || steps->count++ == MOST_STEPS)
        return false;
    const uint8_t *body = steps->rest + 1, *end = steps->rest + steps->rest_size;
    const uint8_t *mark = memmem(body, (size_t)(end - body), STEP_MARK, STEP_MARK_SIZE);
    steps->letter = *steps->rest;
    steps->size = (size_t)((mark ? mark : end) - body);
    memcpy(steps->body, body, steps->size);
    steps->rest = mark ? mark + STEP_MARK_SIZE : end;
    steps->rest_size = (size_t)(end - steps->rest);
    return true;
}

static inline void put_raw(struct writer *writer, const void *data, size_t size) {
    memcpy(writer->data + writer->size, data, size);
    writer->size += size;
}

/* Ends the step before, if there is one. */
static inline void put_step(struct writer *writer, char letter) {
    if (writer->size)
        put_raw(writer, STEP_MARK, STEP_MARK_SIZE);
    put_raw(writer, &letter, 1);
}

#endif
