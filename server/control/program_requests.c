/* Loading, describing and releasing programs. A recording is checked on libuv's pool. */
#include <inttypes.h>

#include "protocol/transport.h"
#include "server/control/connection.h"
#include "server/daemon.h"

static struct workspace *workspace_of(const struct request *request) {
    return &request->connection->lane->workspace;
}

static bool check_scratch(const struct loaded_program *loaded, uint64_t limit, struct error *error) {
    return loaded->temporary_size <= limit ||
           fail(error, KILN_LIMIT_EXCEEDED,
                "with %" PRId64 " rows, the program's temporaries take %" PRIu64
                " bytes of scratch; the limit is %" PRIu64,
                loaded->program.max_rows, loaded->temporary_size, limit);
}

static void load(uv_work_t *work) {
    struct request *request = work->data;
    struct resources *resources = &request->daemon->resources;
    struct recording *recording = &request->recording;
    void *mapped = NULL;
    request->succeeded = memfd_map(request->memfd, recording->size, &mapped, &request->error);
    recording->data = mapped;
    request->succeeded =
        request->succeeded &&
        loaded_create(recording, &workspace_of(request)->buffers, &request->program, &request->error) &&
        check_scratch(request->program, request->scratch_limit, &request->error);
    memfd_unmap(mapped, recording->size);
    struct loaded_program *loaded = request->program;
    if (request->succeeded)
        loaded->candidate =
            candidate_of_program(resources->merger, &loaded->program, loaded->buffers, &loaded->solo_reason);
}

static void after_load(uv_work_t *work, int status) {
    (void)status;
    struct request *request = work->data;
    if (!request->succeeded) {
        request_fail(request);
        return;
    }
    uint64_t id = program_table_add(&workspace_of(request)->programs, loaded_hold(request->program));
    struct writer *writer = request_result(request);
    put_map(writer, NULL, 1);
    put_uint(writer, "program", id);
    request_succeed(request);
}

bool start_load_program(struct request *request) {
    struct recording *recording = &request->recording;
    struct error *error = &request->error;
    if (!message_read(&request->message.data, error, REQUIRED("size", FIELD_UINT, &recording->size),
                      REQUIRED("max_rows", FIELD_UINT, &recording->max_rows),
                      REQUIRED("ops", FIELD_UINT, &recording->op_count),
                      REQUIRED("temporaries", FIELD_UINT, &recording->temporary_count),
                      REQUIRED("first_temporary", FIELD_UINT, &recording->first_temporary)) ||
        !recording_check_limits(recording, error) ||
        !program_table_has_room(&workspace_of(request)->programs, recording->op_count, error))
        return false;
    if (request->memfd < 0)
        return fail(error, KILN_BAD_MESSAGE, "a recording needs 'memfd'");
    request->scratch_limit = request->daemon->resources.config->scratch;
    request_run_on_pool(request, load, after_load);
    return true;
}

static size_t count_uses(const struct program *program, const struct op *op) {
    size_t count = 0;
    for (size_t i = 0; i < program->op_count; i++)
        count += program->ops[i].call.op == op;
    return count;
}

static void put_op_names(struct writer *writer, const struct program *program) {
    size_t kinds = 0;
    for (const struct op *const *op = OPS; *op; op++)
        kinds += count_uses(program, *op) > 0;
    put_map(writer, "op_names", kinds);
    for (const struct op *const *op = OPS; *op; op++) {
        size_t count = count_uses(program, *op);
        if (count)
            put_uint(writer, (*op)->name, count);
    }
}

static bool read_id(struct request *request, uint64_t *id) {
    return message_read(&request->message.data, &request->error, REQUIRED("program", FIELD_UINT, id));
}

bool start_describe_program(struct request *request) {
    uint64_t id = 0;
    if (!read_id(request, &id) || !program_table_find(&workspace_of(request)->programs, id, NEXT_JOB,
                                                      &request->program, &request->error))
        return false;
    const struct loaded_program *loaded = request->program;
    struct writer *writer = request_result(request);
    put_map(writer, NULL, 7);
    put_int(writer, "max_rows", loaded->program.max_rows);
    put_uint(writer, "ops_recorded", loaded->recorded_ops);
    put_uint(writer, "ops", loaded->program.op_count);
    put_op_names(writer, &loaded->program);
    put_uint(writer, "temporary_bytes", loaded->temporary_size);
    put_bool(writer, "merges", loaded->candidate != NULL);
    if (loaded->candidate)
        put_uint(writer, "ops_by_member", candidate_member_ops(loaded->candidate));
    else
        put_text(writer, "solo_reason", loaded->solo_reason.message);
    request_succeed(request);
    return true;
}

bool start_release_program(struct request *request) {
    uint64_t id = 0;
    if (!read_id(request, &id) ||
        !program_table_release(&workspace_of(request)->programs, id, request->after, &request->error))
        return false;
    dispatcher_release(request->connection->lane, NULL, request->after,
                       request_resume_with(request, request_succeed_plainly));
    return true;
}
