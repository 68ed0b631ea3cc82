/* Rounds that break the rules on their own connection. These actors have no marks, so any mark that they find
 * is a leak. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "tests/chaos/rounds.h"
#include "tests/system/raw.h"

static void open_alone(struct task *task, struct actor *actor, const struct task_kind *kind) {
    task_open(task, actor, connect_to(actor->daemon), kind);
}

static void leave(struct task *task) {
    task_close(task);
    kiln_disconnect(task->client);
}

/* Gives the last job. */
static kiln_job submit_several(const struct task *task) {
    for (int more = pick(task->actor, 0, 15); more > 0; more--)
        task_submit(task, 0);
    return task_submit(task, 0);
}

static void linger(struct actor *actor, int most_us) {
    usleep((useconds_t)pick(actor, 0, most_us));
}

/* Mostly on the entries that were just written, and on the positions and flags ahead of them. */
static void scribble_once(struct actor *actor, kiln_client *client) {
    struct ring_segment *segment = client->segment;
    volatile unsigned char *bytes = (unsigned char *)segment;
    int entries = (int)offsetof(struct ring_segment, submission_data);
    const int places[] = {entries + pick(actor, 0, (int)client->submissions.position - 1),
                          entries + pick(actor, 0, (int)client->submissions.position - 1),
                          64 * pick(actor, 0, 5) + pick(actor, 0, 7), pick(actor, 0, entries),
                          pick(actor, 0, (int)sizeof *segment - 1)};
    bytes[pick_from(actor, places)] = (unsigned char)pick(actor, 0, UINT8_MAX);
    if (pick(actor, 0, 15) == 0)
        segment->submissions.written += (uint64_t)pick(actor, -64, 64) * RING_ALIGNMENT;
}

void scribble(struct actor *actor) {
    struct task task;
    open_alone(&task, actor, NULL);
    submit_several(&task);
    for (int bursts = pick(actor, 1, 8); bursts > 0; bursts--) {
        for (int bytes = pick(actor, 1, 8); bytes > 0; bytes--)
            scribble_once(actor, task.client);
        bell_ring(task.client->bell_fd);
        linger(actor, 2000);
    }
    for (int i = 0; i < task.operand_count; i++) {
        const kiln_buffer *buffer = task.operands[i].buffer;
        if (buffer->data)
            assert_no_foreign_mark(actor, buffer->data, buffer->size, "an operand of a scribbled job");
    }
    assert_no_foreign_mark(actor, task.client->segment->completion_data, RING_BYTES, "the completion ring");
    leave(&task);
}

/* Valid, just past the end, within reach of a neighbour's memory, or extreme. */
static int32_t wild_index(struct actor *actor) {
    const int32_t values[] = {pick(actor, 0, 3),
                              pick(actor, -8, 128),
                              pick(actor, 0, 512),
                              pick(actor, -4096, 4096),
                              pick(actor, 0, 1 << 20),
                              INT32_MAX,
                              INT32_MIN};
    return pick_from(actor, values);
}

/* Until the jobs have completed, the index flickers between its right value and others. */
static void flicker(struct actor *actor, kiln_client *client, volatile int32_t *index, int32_t right) {
    for (kiln_job done = 0; done < client->submitted;) {
        linger(actor, 200);
        for (int flips = pick(actor, 1, 64); flips > 0; flips--)
            *index = pick(actor, 0, 2) ? wild_index(actor) : right;
        assert_ok(kiln_poll(client, &done));
    }
    *index = right;
}

static void assert_ok_or(kiln_status status, kiln_status other) {
    ck_assert_msg(status == KILN_OK || status == other, "wanted ok or %s, got %s: %s",
                  kiln_status_name(other), kiln_status_name(status), kiln_last_error());
}

static void assert_only_bad_indices(kiln_client *client, kiln_job first) {
    for (kiln_job job = first; job <= client->submitted; job++)
        assert_ok_or(kiln_wait(client, job, -1), KILN_BAD_INDEX);
}

static void rewrite_indices_of(struct actor *actor, const struct task_kind *kind) {
    struct task task;
    open_alone(&task, actor, kind);
    for (int i = 0; i < 4 * task.operand_count; i++) {
        const struct task_operand *operand = &task.operands[i % task.operand_count];
        if (!operand->indices)
            continue;
        int32_t *index = &operand->indices[pick(actor, 0, (int)operand->count - 1)], right = *index;
        *index = pick(actor, 0, 1) ? wild_index(actor) : right;
        kiln_job first = task_submit(&task, 0);
        task_submit(&task, 0);
        flicker(actor, task.client, index, right);
        assert_only_bad_indices(task.client, first);
        task_search(&task);
    }
    task_run(&task);
    leave(&task);
}

void rewrite_indices(struct actor *actor) {
    for (int i = 0; i < TASK_KIND_COUNT; i++)
        if (TASK_KINDS[i].has_indices)
            rewrite_indices_of(actor, &TASK_KINDS[i]);
}

static void search_buffer(const struct actor *actor, kiln_buffer *buffer, const char *place) {
    void *bytes = read_whole(buffer);
    assert_no_foreign_mark(actor, bytes, kiln_buffer_size(buffer), place);
    free(bytes);
}

/* These steps share passes with those of the honest, whose logits and caches would show any harm. */
void rewrite_decode_indices(struct actor *actor) {
    struct llama llama = open_sequence(actor, pick(actor, 0, SEQUENCES - 1));
    struct llama_inputs *inputs = llama.inputs;
    int32_t *const fields[] = {(int32_t *)inputs->slots, inputs->tokens, inputs->positions,
                               &inputs->kv_len,          inputs->table,  inputs->q_offsets};
    for (int step = 0; step < SEQUENCE_STEPS; step++) {
        llama_prepare(&llama, pick(actor, 0, 3) ? 1 : 2);
        int32_t *field = pick_from(actor, fields), *index = &field[pick(actor, 0, 1)];
        llama_submit(&llama);
        flicker(actor, llama.client, index, *index);
        assert_only_bad_indices(llama.client, llama.job);
    }
    search_buffer(actor, llama.logits, "the logits");
    search_buffer(actor, llama.cache, "a cache");
    kiln_disconnect(llama.client);
}

static void assert_no_such(kiln_client *client, const char *request, const char *field, uint64_t id) {
    struct writer *writer = raw_request(request, 1);
    struct error error;
    put_uint(writer, field, id);
    assert_fails(raw_call(client, writer, NULL, &error), KILN_BAD_HANDLE, "");
}

static void try_buffer(kiln_client *client, kiln_buffer *own, uint64_t id) {
    kiln_buffer guessed = {.client = client, .id = id, .size = own->size};
    kiln_tensor mine = kiln_matrix(own, 0, KILN_F32, 1, 1), theirs = kiln_matrix(&guessed, 0, KILN_F32, 1, 1);
    float value = 0;
    assert_status(kiln_buffer_read(&guessed, 0, &value, sizeof value), KILN_BAD_HANDLE, "");
    assert_status(kiln_buffer_write(&guessed, 0, &value, sizeof value), KILN_BAD_HANDLE, "");
    assert_status(kiln_linear(client, &theirs, &theirs, NULL, NULL, &mine, NULL), KILN_BAD_HANDLE, "");
    assert_status(kiln_linear(client, &mine, &mine, NULL, NULL, &theirs, NULL), KILN_BAD_HANDLE, "");
    assert_no_such(client, "release", "buffer", id);
}

static void try_program(kiln_client *client, uint64_t id) {
    kiln_program guessed = {.client = client, .id = id, .max_rows = 1};
    assert_status(kiln_program_run(&guessed, 1, NULL, NULL), KILN_BAD_HANDLE, "");
    assert_no_such(client, "describe_program", "program", id);
    assert_no_such(client, "release_program", "program", id);
}

/* It has one buffer and no program, and its tenant has published nothing. */
void guess_handles(struct actor *actor) {
    kiln_client *client = connect_to(actor->daemon);
    kiln_buffer *own = make_buffer(client, SHARED, NULL, sizeof(float)), *attached = NULL;
    char name[32];
    for (int i = 0; i < 4; i++) {
        uint64_t near = own->id + (uint64_t)pick(actor, -64, 64), small = (uint64_t)pick(actor, 1, 16),
                 id = i % 2 ? near : small;
        if (id != own->id)
            try_buffer(client, own, id);
        try_program(client, id ? id : 1);
        snprintf(name, sizeof name, "model-%d", pick(actor, 0, MOST_ACTORS));
        assert_status(kiln_weights_attach(client, name, &attached), KILN_NOT_FOUND, "");
    }
    assert_zeros(actor, own->data, own->size, "the output of a job with guessed handles");
    kiln_disconnect(client);
}

/* The child holds the connection's descriptors and mappings, often for longer than its parent does. */
static _Noreturn void live_as_child(struct task *task) {
    assert_status(kiln_finish(task->client), KILN_INVALID_ARGUMENT, "fork");
    assert_served(connect_to(task->actor->daemon));
    linger(task->actor, 50000);
    _exit(0);
}

void fork_midway(struct actor *actor) {
    struct task task;
    open_alone(&task, actor, NULL);
    submit_several(&task);
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0)
        live_as_child(&task);
    assert_ok(kiln_finish(task.client));
    task_check(&task);
    leave(&task);
    ck_assert_int_eq(wait_for_exit(child), 0);
}

void cancel(struct actor *actor) {
    struct task task;
    open_alone(&task, actor, NULL);
    for (int i = 0; i < 6; i++) {
        bool by_deadline = pick(actor, 0, 1);
        task_reset(&task);
        kiln_job job = task_submit(&task, by_deadline ? (uint64_t)pick(actor, 1, 3000) : 0);
        linger(actor, 1000);
        if (!by_deadline)
            assert_ok(kiln_cancel(task.client, job));
        kiln_status status = kiln_wait(task.client, job, -1);
        assert_ok_or(status, by_deadline ? KILN_DEADLINE_EXCEEDED : KILN_CANCELLED);
        (status == KILN_OK ? task_check : task_search)(&task);
    }
    task_run(&task);
    leave(&task);
}

void release_early(struct actor *actor) {
    struct task task;
    open_alone(&task, actor, NULL);
    submit_several(&task);
    task_release_inputs(&task);
    if (pick(actor, 0, 2)) {
        assert_ok(kiln_finish(task.client));
        task_check(&task);
    } else {
        assert_ok(kiln_buffer_release(task.out->buffer));
    }
    leave(&task);
}

void get_evicted(struct actor *actor) {
    kiln_client *evicter = connect_to(actor->daemon);
    struct task task;
    open_alone(&task, actor, NULL);
    submit_several(&task);
    administer_with(evicter, "evict", "pid", getpid());
    ck_assert_int_ne(kiln_device_create(task.client, 1, &(kiln_buffer *){NULL}), KILN_OK);
    leave(&task);
    kiln_disconnect(evicter);
}

/* Refusals have long messages, and so soon fill the completion ring. Then the other ring fills too. */
void never_listen(struct actor *actor) {
    kiln_client *client = connect_to(actor->daemon);
    struct product good = product_create(client, SHARED), bad = good;
    bad.a.shape[1]++;
    for (int pauses = 0; pauses < 10; pauses++) {
        while (raw_submit(client, ENTRY_JOB, 0, raw_product(pick(actor, 0, 15) ? &bad : &good))) {
        }
        linger(actor, 20000);
    }
    kiln_disconnect(client);
}

void exhaust_quota(struct actor *actor) {
    kiln_client *client = connect_to(actor->daemon);
    kiln_status (*create)(kiln_client *, size_t, kiln_buffer **) =
        pick(actor, 0, 1) ? kiln_device_create : kiln_shared_create;
    kiln_buffer *buffer;
    kiln_status status;
    while ((status = create(client, (size_t)pick(actor, 1, 256) << 10, &buffer)) == KILN_OK)
        search_buffer(actor, buffer, "a new buffer");
    assert_status(status, KILN_QUOTA_EXCEEDED, "");
    kiln_disconnect(client);
    linger(actor, 20000);
}
