#include "client/ggml/programs.h"

#include <stdio.h>

enum {
    MOST_PROGRAMS = 256,
    MOST_OPS = 16384, /* half of what the daemon allows, which also counts the fills that it adds */
    MOST_BUFFER_BYTES = 64 << 20
};

/* The one used last comes first. */
static TAILQ_HEAD(program_list, program) programs = TAILQ_HEAD_INITIALIZER(programs);

static void release(struct program *program) {
    TAILQ_REMOVE(&programs, program, link);
    kiln_program_release(program->handle);
    for (int site = 0; site < SITE_BUFFERS; site++)
        kiln_buffer_release(program->buffers[site]);
    free(program->words);
    free(program);
}

static void make_room(const struct script *script, void (*evicted)(const struct program *)) {
    size_t count = 1, ops = script->live_ops, bytes = 0;
    for (struct program *program = TAILQ_FIRST(&programs), *next; program; program = next) {
        next = TAILQ_NEXT(program, link);
        ops += program->op_count;
        if (++count > MOST_PROGRAMS || ops > MOST_OPS || bytes > MOST_BUFFER_BYTES) {
            evicted(program);
            release(program);
        } else {
            bytes += program->buffer_bytes;
        }
    }
}

static void describe(const struct program *program) {
    const char *verbose = getenv("KILN_GGML_VERBOSE");
    char *json;
    if (verbose && strcmp(verbose, "1") == 0 && kiln_program_describe(program->handle, &json) == KILN_OK) {
        fprintf(stderr, "kiln: program %s\n", json);
        free(json);
    }
}

static bool record(struct program *program, const struct script *script, struct error *error) {
    kiln_program_options options = {.struct_size = sizeof options, .max_rows = program->rows};
    if (script->live_ops == 0)
        return true;
    const size_t *sizes = script->sizes;
    kiln_buffer **buffers = program->buffers;
    if ((sizes[SITE_ANNEX] &&
         !done(kiln_shared_create(session_client(), sizes[SITE_ANNEX], &buffers[SITE_ANNEX]), error)) ||
        (sizes[SITE_DEPOT] &&
         !done(kiln_device_create(session_client(), sizes[SITE_DEPOT], &buffers[SITE_DEPOT]), error)) ||
        !done(kiln_program_create(session_client(), &options, &program->handle), error) ||
        !script_record(script, program->handle, buffers, error) ||
        !done(kiln_program_finish(program->handle), error))
        return false;
    describe(program);
    return true;
}

struct program *programs_get(struct script *script, void (*evicted)(const struct program *),
                             struct error *error) {
    size_t count = script->words.count;
    struct program *program;
    for (program = TAILQ_FIRST(&programs); program; program = TAILQ_NEXT(program, link))
        if (program->word_count == count &&
            memcmp(program->words, script->words.items, count * sizeof(uint64_t)) == 0)
            return program;
    make_room(script, evicted);
    program = malloc(sizeof *program);
    if (!program) {
        no_memory(error);
        return NULL;
    }
    *program = (struct program){.words = script->words.items,
                                .word_count = count,
                                .op_count = script->live_ops,
                                .buffer_bytes = script->sizes[SITE_ANNEX] + script->sizes[SITE_DEPOT],
                                .rows = script->tokens ? script->tokens : 1};
    script->words.items = NULL;
    TAILQ_INSERT_HEAD(&programs, program, link);
    if (record(program, script, error))
        return program;
    release(program);
    return NULL;
}

bool program_run(struct program *program, struct error *error) {
    TAILQ_REMOVE(&programs, program, link);
    TAILQ_INSERT_HEAD(&programs, program, link);
    return !program->handle || done(kiln_program_run(program->handle, program->rows, NULL, NULL), error);
}

void programs_clear(void) {
    for (struct program *program = TAILQ_FIRST(&programs), *next; program; program = next) {
        next = TAILQ_NEXT(program, link);
        release(program);
    }
}
