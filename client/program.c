/* Programs: a recording grows here, and goes to the daemon in one memfd. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "client/client.h"
#include "protocol/transport.h"

enum {
    FIRST_CAPACITY = 32 << 10
};

/* So that no two programs of a process give a temporary the same id. */
static _Atomic uint64_t programs_made;

void program_forget(kiln_program *program) {
    LIST_REMOVE(program, link);
    free(program->recording);
    free(program);
}

static bool create(kiln_client *client, const kiln_program_options *options, kiln_program **program) {
    if (!check_struct(options, sizeof *options, "kiln_program_options"))
        return false;
    if (options->flags)
        return fail(last_error(), KILN_INVALID_ARGUMENT, "the program has unknown flags: 0x%x",
                    options->flags);
    if (options->max_rows < 0 || options->max_rows > LIMIT_PROGRAM_ROWS)
        return fail(last_error(), options->max_rows < 0 ? KILN_INVALID_ARGUMENT : KILN_LIMIT_EXCEEDED,
                    "max_rows is %" PRId64 " but must be from 0 to %d", options->max_rows,
                    LIMIT_PROGRAM_ROWS);
    kiln_program *created = malloc(sizeof *created);
    if (!created)
        return fail(last_error(), KILN_OUT_OF_MEMORY, "no memory for a program");
    *created = (kiln_program){
        .client = client,
        .max_rows = options->max_rows ? options->max_rows : 1,
        .first_temporary = FIRST_TEMPORARY_ID + programs_made++ * LIMIT_PROGRAM_TEMPORARIES,
    };
    LIST_INSERT_HEAD(&client->programs, created, link);
    *program = created;
    return true;
}

kiln_status kiln_program_create(kiln_client *client, const kiln_program_options *options,
                                kiln_program **program) {
    const kiln_program_options defaults = {.struct_size = sizeof defaults};
    if (program)
        *program = NULL;
    return status_of(given(client) && given(program) && client_usable(client) &&
                     create(client, options ? options : &defaults, program));
}

static bool is_recording(const kiln_program *program) {
    return given(program) && client_usable(program->client) &&
           (!program->id || fail(last_error(), KILN_INVALID_ARGUMENT, "the program is already finished"));
}

static bool is_finished(const kiln_program *program) {
    return given(program) && client_usable(program->client) &&
           (program->id ||
            fail(last_error(), KILN_INVALID_ARGUMENT, "the program has not passed kiln_program_finish"));
}

static bool has_room(size_t count, const char *what, int limit) {
    return count < (size_t)limit ||
           fail(last_error(), KILN_LIMIT_EXCEEDED, "the program already has %d %s, its limit", limit, what);
}

static bool append(kiln_program *program, enum entry_kind kind, const struct writer *body) {
    struct entry_header header = {(uint32_t)body->size, (uint16_t)kind, 0};
    if (!writer_finish(body, last_error()))
        return false;
    size_t size = program->size + sizeof header + body->size;
    if (size > LIMIT_RECORDING_BYTES)
        return fail(last_error(), KILN_LIMIT_EXCEEDED, "the recording would take %zu bytes; the limit is %d",
                    size, LIMIT_RECORDING_BYTES);
    if (size > program->capacity) {
        size_t capacity = program->capacity ? 2 * program->capacity : FIRST_CAPACITY;
        char *grown = realloc(program->recording, capacity);
        if (!grown)
            return fail(last_error(), KILN_OUT_OF_MEMORY, "no memory for a recording of %zu bytes", size);
        program->recording = grown;
        program->capacity = capacity;
    }
    memcpy(program->recording + program->size, &header, sizeof header);
    memcpy(program->recording + program->size + sizeof header, body->data, body->size);
    program->size = size;
    return true;
}

static bool add_temporary(kiln_program *program, kiln_tensor view, kiln_tensor *tensor) {
    struct writer writer;
    writer_init(&writer, program->client->message, LIMIT_JOB_BYTES);
    if (view.rank > KILN_MAX_RANK)
        return fail(last_error(), KILN_BAD_SHAPE, "the temporary has rank %u; the limit is %d", view.rank,
                    KILN_MAX_RANK);
    view.buffer = program->first_temporary + program->temporary_count;
    if (!put_view(&writer, NULL, &view, last_error()) || !append(program, ENTRY_TEMPORARY, &writer))
        return false;
    program->temporary_count++;
    *tensor = view;
    return true;
}

kiln_status kiln_program_temporary(kiln_program *program, kiln_dtype dtype, uint32_t rank,
                                   const int64_t *shape, kiln_tensor *tensor) {
    return status_of(is_recording(program) && (rank == 0 || given(shape)) && given(tensor) &&
                     has_room(program->temporary_count, "temporaries", LIMIT_PROGRAM_TEMPORARIES) &&
                     add_temporary(program, kiln_dense(NULL, 0, dtype, rank, shape), tensor));
}

static bool add_op(kiln_program *program, const kiln_request *request) {
    struct writer writer;
    writer_init(&writer, program->client->message, LIMIT_JOB_BYTES);
    if (!put_request(&writer, NULL, request))
        return false;
    if (request->flags || request_deadline_us(request))
        return fail(last_error(), KILN_INVALID_ARGUMENT,
                    "a recorded op takes no flags and no deadline: give them to kiln_program_run");
    if (!append(program, ENTRY_JOB, &writer))
        return false;
    program->op_count++;
    return true;
}

kiln_status kiln_program_add(kiln_program *program, const kiln_request *request) {
    return status_of(is_recording(program) && given(request) &&
                     has_room(program->op_count, "ops", LIMIT_PROGRAM_OPS) && add_op(program, request));
}

static bool load(kiln_program *program, int memfd) {
    struct control control;
    control_start(&control, program->client, "load_program", 6);
    put_uint(&control.writer, "size", program->size);
    put_uint(&control.writer, "max_rows", (uint64_t)program->max_rows);
    put_uint(&control.writer, "ops", program->op_count);
    put_uint(&control.writer, "temporaries", program->temporary_count);
    put_uint(&control.writer, "first_temporary", program->first_temporary);
    if (!control_put_memfd(&control, memfd) || !control_call(&control))
        return false;
    bool named = message_read(control.result, last_error(), REQUIRED("program", FIELD_UINT, &program->id));
    control_end(&control);
    return named;
}

static bool finish(kiln_program *program) {
    int memfd = -1;
    bool loaded = memfd_make("kiln-recording", program->size, &memfd, last_error()) &&
                  copy_through_memfd(memfd, true, program->recording, program->size) && load(program, memfd);
    close_fd(&memfd);
    if (!loaded)
        return false;
    free(program->recording);
    program->recording = NULL;
    return true;
}

kiln_status kiln_program_finish(kiln_program *program) {
    return status_of(is_recording(program) && finish(program));
}

static void start_request(struct control *control, const kiln_program *program, const char *request) {
    control_start(control, program->client, request, 1);
    put_uint(&control->writer, "program", program->id);
}

kiln_status kiln_program_describe(kiln_program *program, char **json) {
    struct control control;
    if (json)
        *json = NULL;
    if (!is_finished(program) || !given(json))
        return status_of(false);
    start_request(&control, program, "describe_program");
    return status_of(control_call_for_json(&control, json));
}

static bool submit_run(kiln_program *program, int64_t rows, const kiln_run_options *options, kiln_job *job) {
    struct run_entry entry = {program->id, rows};
    if (!check_struct(options, sizeof *options, "kiln_run_options"))
        return false;
    if (options->flags & ~(uint32_t)KILN_CHAIN)
        return fail(last_error(), KILN_INVALID_ARGUMENT, "the run has unknown flags: 0x%x", options->flags);
    return client_submit(program->client, ENTRY_RUN, options->flags, options->deadline_us, &entry,
                         sizeof entry, job);
}

kiln_status kiln_program_run(kiln_program *program, int64_t rows, const kiln_run_options *options,
                             kiln_job *job) {
    static const kiln_run_options defaults = {.struct_size = sizeof defaults};
    kiln_job own = 0;
    if (!is_finished(program) || !submit_run(program, rows, options ? options : &defaults, job ? job : &own))
        return status_of(false);
    return job ? KILN_OK : kiln_wait(program->client, own, -1);
}

kiln_status kiln_program_release(kiln_program *program) {
    if (!program)
        return KILN_OK;
    bool released = !program->id || client_usable(program->client);
    if (released && program->id) {
        struct control control;
        start_request(&control, program, "release_program");
        released = control_run(&control);
    }
    program_forget(program);
    return status_of(released);
}
