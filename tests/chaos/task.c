#include "tests/chaos/task.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "protocol/dtype.h"
#include "protocol/element.h"

enum {
    GUARD_BYTES = 512 /* of marks, after each operand but weights */
};

/* Far above any true result, and far below any that a mark took part in. */
static const double SUSPICIOUS = 1e15;

static size_t bytes_of(const struct task_operand *operand) {
    return (size_t)round_up(dtype_bytes(operand->view.dtype, (int64_t)operand->count), sizeof(double));
}

struct task_operand *task_add(struct task *task, const char *name, enum kind kind, kiln_dtype dtype, int rank,
                              const int64_t *shape) {
    struct task_operand *operand = &task->operands[task->operand_count++];
    *operand = (struct task_operand){name, {.dtype = dtype, .rank = (uint32_t)rank}, .count = 1};
    for (int axis = rank - 1; axis >= 0; axis--) {
        operand->view.shape[axis] = shape[axis];
        operand->view.strides[axis] = (int64_t)operand->count;
        operand->count *= (size_t)shape[axis];
    }
    operand->values = calloc(operand->count, sizeof *operand->values);
    if (kind != WEIGHTS) {
        operand->buffer = make_buffer(task->client, kind, NULL, bytes_of(operand) + GUARD_BYTES);
        operand->view.buffer = kiln_buffer_id(operand->buffer);
    }
    if (dtype == KILN_I32)
        operand->indices = kiln_buffer_data(operand->buffer);
    if (strcmp(name, "out") == 0)
        task->out = operand;
    return operand;
}

void task_store(struct task *task, struct task_operand *operand) {
    size_t size = bytes_of(operand);
    char *bytes = calloc(1, size + GUARD_BYTES);
    for (size_t i = 0; i < operand->count; i++)
        element_set(bytes, operand->view.dtype, (int64_t)i, operand->values[i]);
    fill_with_marks(task->actor, bytes + size, GUARD_BYTES);
    if (!operand->buffer) {
        operand->buffer = make_buffer(task->client, WEIGHTS, bytes, size);
        operand->view.buffer = kiln_buffer_id(operand->buffer);
    } else if (kiln_buffer_size(operand->buffer) > size) {
        assert_ok(kiln_buffer_write(operand->buffer, 0, bytes, size + GUARD_BYTES));
    }
    free(bytes);
}

void task_open(struct task *task, struct actor *actor, kiln_client *client, const struct task_kind *kind) {
    *task = (struct task){actor, .client = client};
    (kind ? kind : &TASK_KINDS[pick(actor, 0, TASK_KIND_COUNT - 1)])->build(task);
    for (int i = 0; i < task->operand_count; i++)
        if (&task->operands[i] != task->out)
            task_store(task, &task->operands[i]);
    task_reset(task);
}

void task_reset(const struct task *task) {
    size_t size = bytes_of(task->out);
    char *bytes = memset(malloc(size + GUARD_BYTES), 0xff, size);
    fill_with_marks(task->actor, bytes + size, GUARD_BYTES);
    assert_ok(kiln_buffer_write(task->out->buffer, 0, bytes, size + GUARD_BYTES));
    free(bytes);
}

kiln_job task_submit(const struct task *task, uint64_t deadline_us) {
    kiln_operand operands[TASK_OPERANDS];
    kiln_job job = 0;
    for (int i = 0; i < task->operand_count; i++)
        operands[i] = (kiln_operand){task->operands[i].name, &task->operands[i].view};
    kiln_request request = {sizeof request,
                            .op = task->op,
                            .operands = operands,
                            .operand_count = (size_t)task->operand_count,
                            .params = &task->param,
                            .param_count = task->param.name != NULL,
                            .deadline_us = deadline_us};
    kiln_run_options options = {sizeof options, .deadline_us = deadline_us};
    assert_ok(task->program ? kiln_program_run(task->program, task->rows, &options, &job)
                            : kiln_submit(task->client, &request, &job));
    return job;
}

static char *searched_output(const struct task *task) {
    char *bytes = read_whole(task->out->buffer), guard[GUARD_BYTES];
    assert_no_foreign_mark(task->actor, bytes, kiln_buffer_size(task->out->buffer), task->op);
    fill_with_marks(task->actor, guard, sizeof guard);
    ck_assert_msg(memcmp(bytes + bytes_of(task->out), guard, sizeof guard) == 0,
                  "the bytes after the output of %s have changed", task->op);
    return bytes;
}

void task_check(const struct task *task) {
    const struct task_operand *out = task->out;
    char *bytes = searched_output(task);
    for (size_t i = 0; i < out->count; i++) {
        double got = element_get(bytes, out->view.dtype, (int64_t)i);
        if (!(fabs(got - out->values[i]) <= task->tolerance))
            ck_abort_msg("a wrong result: element %zu of %s is %.9g, not %.9g", i, task->op, got,
                         out->values[i]);
    }
    free(bytes);
    board->results[task->actor->index]++;
}

void task_search(const struct task *task) {
    char *bytes = searched_output(task);
    for (size_t i = 0; i < task->out->count; i++) {
        double got = element_get(bytes, task->out->view.dtype, (int64_t)i);
        if (fabs(got) > SUSPICIOUS)
            ck_abort_msg("a leak: element %zu of %s is %g, so a mark took part", i, task->op, got);
    }
    free(bytes);
}

void task_run(const struct task *task) {
    task_reset(task);
    assert_ok(kiln_wait(task->client, task_submit(task, 0), -1));
    task_check(task);
}

void task_release_inputs(struct task *task) {
    for (int i = 0; i < task->operand_count; i++)
        if (&task->operands[i] != task->out)
            assert_ok(kiln_buffer_release(task->operands[i].buffer));
    assert_ok(kiln_program_release(task->program));
}

void task_close(struct task *task) {
    for (int i = 0; i < task->operand_count; i++)
        free(task->operands[i].values);
}
