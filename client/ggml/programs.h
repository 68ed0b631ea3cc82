/* The programs that scripts have become. Graphs that differ, as they do when a context grows, often share
 * one. */
#ifndef KILN_GGML_PROGRAMS_H
#define KILN_GGML_PROGRAMS_H

#include <sys/queue.h>

#include "client/ggml/script.h"

struct program {
    TAILQ_ENTRY(program) link;
    uint64_t *words;
    size_t word_count, op_count, buffer_bytes;
    int64_t rows;
    kiln_program *handle;               /* NULL if it has no ops */
    kiln_buffer *buffers[SITE_BUFFERS]; /* or NULL */
};

/* Finds or makes the program of a finished script. To make room it may release others, after telling
 * `evicted`. */
struct program *programs_get(struct script *script, void (*evicted)(const struct program *),
                             struct error *error);

bool program_run(struct program *program, struct error *error);
void programs_clear(void);

#endif
