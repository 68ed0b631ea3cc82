/* Rounds that keep to the rules. Every call must succeed, and every result be right. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/chaos/rounds.h"
#include "tests/system/raw.h"

enum {
    PROMPT_ROWS = 3,
    COMMON_BYTES = 2 << 20, /* one piece of an upload */
    GAP_BYTES = 4096,
    TAIL_BYTES = 8192,
    UPLOAD_BYTES = COMMON_BYTES + GAP_BYTES + TAIL_BYTES
};

void run_tasks(struct actor *actor) {
    kiln_client *client = connect_to(actor->daemon);
    for (int tasks = pick(actor, 1, 3); tasks > 0; tasks--) {
        struct task task;
        task_open(&task, actor, client, NULL);
        for (int runs = pick(actor, 1, 6); runs > 0; runs--) {
            for (int ahead = pick(actor, -2, 3); ahead > 0; ahead--)
                task_submit(&task, 0);
            task_run(&task);
        }
        assert_ok(kiln_finish(client));
        if (pick(actor, 0, 1))
            task_release_inputs(&task);
        task_close(&task);
    }
    kiln_disconnect(client);
}

struct llama open_sequence(const struct actor *actor, int sequence) {
    return llama_open(actor->daemon, (struct llama_options){.seed = sequence + 1,
                                                            .history = 11 * sequence,
                                                            .pages = 4 + sequence,
                                                            .max_rows = PROMPT_ROWS + sequence,
                                                            .shift = sequence,
                                                            .output = sequence % 2 ? SHARED : DEVICE});
}

static struct llama_result take_step(struct llama *llama, int step) {
    return llama_run(llama, step == 0 ? PROMPT_ROWS : 1);
}

void decode(struct actor *actor) {
    int sequence = pick(actor, 0, SEQUENCES - 1);
    struct llama llama = open_sequence(actor, sequence);
    for (int step = 0; step < SEQUENCE_STEPS; step++, board->results[actor->index]++)
        assert_same_bits(take_step(&llama, step), board->alone[sequence][step]);
    kiln_disconnect(llama.client);
}

static kiln_buffer *upload_with_gap(kiln_client *client, char *bytes) {
    const uint64_t tail = COMMON_BYTES + GAP_BYTES;
    struct error error;
    kiln_buffer *buffer = NULL;
    int fd = -1;
    assert_passes(memfd_make("model", UPLOAD_BYTES, &fd, &error));
    ck_assert(pwrite(fd, bytes, UPLOAD_BYTES, 0) == UPLOAD_BYTES);
    const kiln_extent extents[] = {{fd, 0, 0, COMMON_BYTES}, {fd, tail, tail, TAIL_BYTES}};
    kiln_upload plan = {sizeof plan, .size = UPLOAD_BYTES, .extents = extents,
                        .extent_count = COUNT(extents)};
    assert_ok(kiln_weights_upload(client, &plan, &buffer));
    close(fd);
    return buffer;
}

/* All uploads begin alike and so follow each other, until half of them part at a tail of marks. */
void upload(struct actor *actor) {
    kiln_client *client = connect_to(actor->daemon);
    char *bytes = memset(calloc(1, UPLOAD_BYTES), 7, COMMON_BYTES), name[32];
    if (pick(actor, 0, 1))
        fill_with_marks(actor, bytes + COMMON_BYTES + GAP_BYTES, TAIL_BYTES);
    kiln_buffer *attached = NULL, *buffer = pick(actor, 0, 1)
                                                ? make_buffer(client, WEIGHTS, bytes, UPLOAD_BYTES)
                                                : upload_with_gap(client, bytes);
    snprintf(name, sizeof name, "model-%d", actor->index);
    assert_ok(kiln_weights_publish(buffer, name, NULL));
    assert_ok(kiln_weights_attach(client, name, &attached));
    assert_ok(kiln_buffer_release(buffer));
    char *stored = read_whole(attached);
    assert_no_foreign_mark(actor, stored + COMMON_BYTES, GAP_BYTES + TAIL_BYTES, "the end of an upload");
    ck_assert_msg(memcmp(stored, bytes, UPLOAD_BYTES) == 0,
                  "a wrong result: weights differ from their upload");
    board->results[actor->index]++;
    free(stored);
    free(bytes);
    kiln_disconnect(client);
}

/* Leaves the buffer's bytes in scratch, and gives it those of a temporary that nothing has written. */
static void swap_with_scratch(kiln_client *client, kiln_buffer *buffer) {
    const int64_t floats = (int64_t)(kiln_buffer_size(buffer) / sizeof(float));
    struct script script = {.client = client};
    assert_ok(kiln_program_create(client, NULL, &script.program));
    kiln_tensor whole = kiln_matrix(buffer, 0, KILN_F32, 1, floats), kept = temporary(&script, 1, floats),
                unwritten = temporary(&script, 1, floats);
    issue(&script, "copy", "", {"x", &whole}, {"out", &kept});
    issue(&script, "sub", "", {"a", &kept}, {"b", &whole}, {"out", &whole});
    issue(&script, "add", "", {"a", &unwritten}, {"b", &whole}, {"out", &whole});
    assert_ok(kiln_program_finish(script.program));
    assert_ok(kiln_program_run(script.program, 1, NULL, NULL));
}

void inspect_fresh_memory(struct actor *actor) {
    kiln_client *client = connect_to(actor->daemon);
    for (int i = 0; i < 3; i++) {
        size_t size = (size_t)pick(actor, 1, 64) << pick(actor, 4, 11);
        kiln_buffer *buffer = make_buffer(client, i ? DEVICE : SHARED, NULL, size);
        void *bytes = read_whole(buffer);
        assert_zeros(actor, bytes, size, "a new buffer");
        fill_with_marks(actor, bytes, size);
        assert_ok(kiln_buffer_write(buffer, 0, bytes, size));
        swap_with_scratch(client, buffer);
        assert_ok(kiln_buffer_read(buffer, 0, bytes, size));
        assert_zeros(actor, bytes, size, "a new temporary");
        fill_with_marks(actor, bytes, size);
        assert_ok(kiln_buffer_write(buffer, 0, bytes, size));
        free(bytes);
        board->results[actor->index]++;
    }
    kiln_disconnect(client);
}

void do_any_work(struct actor *actor) {
    static void (*const ROUNDS[])(struct actor *) = {run_tasks, run_tasks, run_tasks, run_tasks,
                                                     decode,    decode,    upload,    inspect_fresh_memory};
    pick_from(actor, ROUNDS)(actor);
}

static void ask_as_monitor(const struct kilnd *daemon, const char *topic) {
    static char reply[LIMIT_REPLY_BYTES];
    struct requester monitor = {.fd = -1};
    struct writer *writer = raw_request("query", 1);
    struct error error;
    size_t size = 0;
    put_text(writer, "topic", topic);
    assert_passes(requester_open(&monitor, daemon->dir, CONTROL_SOCKET, NO_DEADLINE, &error) &&
                  requester_call(&monitor, writer->data, writer->size, reply, &size, NO_DEADLINE, &error) &&
                  raw_verdict(reply, size, NULL, &error));
    close_fd(&monitor.fd);
}

/* Replaces the settings that follow the test's own, in one step. */
static void change_settings(struct actor *actor) {
    static char text[4096];
    char path[PATH_MAX], draft[PATH_MAX];
    snprintf(path, sizeof path, "%s/kilnd.conf", actor->daemon->root);
    snprintf(draft, sizeof draft, "%s/draft.conf", actor->daemon->root);
    FILE *old = fopen(path, "r"), *new = fopen(draft, "w");
    ck_assert(old && new);
    text[fread(text, 1, sizeof text - 1, old)] = '\0';
    const char *changing = strstr(text, CHANGING_SETTINGS);
    ck_assert(changing);
    fprintf(new, "%.*s" CHANGING_SETTINGS, (int)(changing - text), text);
    fprintf(new, "[tenant t0]\nweight = %d\n", pick(actor, 1, 8));
    fprintf(new, "device_memory = %d GiB\n", pick(actor, 1, 2));
    fprintf(new, "[dispatch]\nmerge_wait_us = %d\n", pick(actor, 0, 10000));
    fprintf(new, "[limits]\ncached_plans = %d\n", pick(actor, 1, 16));
    ck_assert(fclose(old) == 0 && fclose(new) == 0 && rename(draft, path) == 0);
}

static kiln_status trace(kiln_client *client, const char *action) {
    return kiln_administer(client, "trace", &(kiln_param){"action", KILN_VALUE_TEXT, 0, {.text = action}}, 1,
                           NULL);
}

/* The trace is read only in part, and the rest goes with the connection. */
void administer(struct actor *actor) {
    static const char *const TOPICS[] = {"health",  "stats",  "device",  "tenant",
                                         "weights", "shapes", "tenants", "copies"};
    kiln_client *client = connect_to(actor->daemon);
    for (int i = 0; i < COUNT(TOPICS); i++)
        json_decref(query(client, TOPICS[i]));
    ask_as_monitor(actor->daemon, "metrics");
    assert_eventually(trace(client, "start") == KILN_OK); /* once the last round's has gone */
    if (pick(actor, 0, 3) == 0)
        administer_with(client, "evict_weights", "all", 1);
    change_settings(actor);
    if (pick(actor, 0, 1))
        assert_ok(kiln_reload(client, NULL));
    else
        kill(actor->daemon->pid, SIGHUP);
    usleep((useconds_t)pick(actor, 0, 300000));
    assert_ok(trace(client, "read"));
    kiln_disconnect(client);
}

void rehearse(struct actor *actor) {
    for (int sequence = 0; sequence < SEQUENCES; sequence++) {
        struct llama llama = open_sequence(actor, sequence);
        for (int step = 0; step < SEQUENCE_STEPS; step++)
            board->alone[sequence][step] = take_step(&llama, step);
        kiln_disconnect(llama.client);
    }
    kiln_client *client = connect_to(actor->daemon);
    for (int i = 0; i < TASK_KIND_COUNT; i++) {
        struct task task;
        task_open(&task, actor, client, &TASK_KINDS[i]);
        task_run(&task);
        task_close(&task);
    }
    kiln_disconnect(client);
    upload(actor);
    inspect_fresh_memory(actor);
}
