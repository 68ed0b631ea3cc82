/* Requests about the kernel tables: what they choose, and what they have been asked. */
#include <stdlib.h>
#include <string.h>

#include "kernels/measure/cell.h"
#include "kernels/table/explain.h"
#include "server/daemon.h"

enum {
    MOST_LISTED_SHAPES = 1024,
    SHAPE_OVERHEAD_BYTES = 64, /* of a line's keys and numbers */
};

static void put_condition(struct writer *writer, const struct family_key *key,
                          const struct condition *condition) {
    if (!condition->choices) {
        put_array(writer, key->name, 2);
        put_int(writer, NULL, condition->min);
        condition->max == INT64_MAX ? put_nil(writer, NULL) : put_int(writer, NULL, condition->max);
        return;
    }
    put_array(writer, key->name, (size_t)__builtin_popcountll(condition->choices));
    for (int i = 0; key->choices[i]; i++)
        if (condition->choices >> i & 1)
            put_text(writer, NULL, key->choices[i]);
}

/* The caller writes `more` further fields. */
static void put_row(struct writer *writer, const char *key, const struct table_row *row, size_t more) {
    const struct variant *variant = row->variant;
    const char *measured_on = row->origin.measured_on;
    put_map(writer, key, 7 + (measured_on != NULL) + more);
    put_text(writer, "file", row->origin.path);
    put_uint(writer, "number", row->origin.number);
    put_bool(writer, "site", row->origin.is_site);
    put_map(writer, "when", (size_t)row->condition_count);
    for (int i = 0; i < row->condition_count; i++)
        put_condition(writer, &variant->family->keys[row->conditions[i].key], &row->conditions[i]);
    put_text(writer, "variant", variant->name);
    put_map(writer, "launch", (size_t)variant_knob_count(variant));
    for (int i = 0; i < variant_knob_count(variant); i++)
        put_int(writer, variant->knobs[i].name, row->knobs.values[i]);
    put_text(writer, "source", measured_on ? "measured" : "derived");
    if (measured_on)
        put_text(writer, "measured_on", measured_on);
}

static void put_step(struct writer *writer, const struct explained_step *step) {
    const struct family *family = step->family;
    size_t listed = step->refused < EXPLAINED_REFUSALS ? step->refused : EXPLAINED_REFUSALS;
    put_map(writer, NULL, 5 + (step->row != NULL));
    put_text(writer, "kernel", family->name);
    put_map(writer, "keys", (size_t)family->key_count);
    for (int i = 0; i < family->key_count; i++) {
        const struct family_key *key = &family->keys[i];
        key->choices ? put_text(writer, key->name, key->choices[step->keys[i]])
                     : put_int(writer, key->name, step->keys[i]);
    }
    put_uint(writer, "unmatched", step->unmatched);
    put_uint(writer, "refused", step->refused);
    put_array(writer, "refusals", listed);
    for (size_t i = 0; i < listed; i++) {
        put_row(writer, NULL, step->refusals[i].row, 1);
        put_text(writer, "reason", step->refusals[i].why.message);
    }
    if (step->row)
        put_row(writer, "row", step->row, 0);
}

static const char *why_not(void *engine, size_t index) {
    const char *reason;
    engine_variant_state(engine, index, &reason);
    return reason;
}

struct inquiry {
    char text[CELL_TEXT_SIZE];
    struct cell cell;
    struct explanation explanation;
};

static bool put_explanation(struct request *request, struct inquiry *inquiry) {
    struct engine *engine = request->daemon->resources.engine;
    const struct call *call = &inquiry->cell.call;
    bool explained = explain_call(engine_hold_table(engine), (struct availability){why_not, engine}, call,
                                  &inquiry->explanation, &request->error);
    if (explained) {
        struct writer *writer = request_result(request);
        cell_format(&inquiry->cell, inquiry->text);
        put_map(writer, NULL, 3);
        put_text(writer, "cell", inquiry->text);
        put_text(writer, "arch", engine_device(engine)->info.arch);
        put_array(writer, "steps", (size_t)inquiry->explanation.step_count);
        for (int i = 0; i < inquiry->explanation.step_count; i++)
            put_step(writer, &inquiry->explanation.steps[i]);
    }
    engine_release_table(engine);
    return explained;
}

bool start_explain(struct request *request) {
    struct error *error = &request->error;
    const msgpack_object *text = NULL;
    if (!message_read(&request->message.data, error, REQUIRED("cell", FIELD_TEXT, &text)))
        return false;
    if (text->via.str.size >= CELL_TEXT_SIZE)
        return fail(error, KILN_LIMIT_EXCEEDED, "the cell has %u bytes; the limit is %d", text->via.str.size,
                    CELL_TEXT_SIZE - 1);
    if (memchr(text->via.str.ptr, 0, text->via.str.size))
        return fail(error, KILN_BAD_MESSAGE, "the cell holds a NUL");
    struct inquiry *inquiry = calloc(1, sizeof *inquiry);
    if (!inquiry)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for an explanation");
    memcpy(inquiry->text, text->via.str.ptr, text->via.str.size);
    bool explained = cell_parse(inquiry->text, &inquiry->cell, error) && put_explanation(request, inquiry);
    free(inquiry);
    if (explained)
        request_succeed(request);
    return explained;
}

static void put_shapes(void *request, const struct census_line *lines, size_t count) {
    struct writer *writer = request_result(request);
    size_t listed = 0, bytes = SHAPE_OVERHEAD_BYTES;
    while (listed < count && listed < MOST_LISTED_SHAPES &&
           (bytes += strlen(lines[listed].cell) + SHAPE_OVERHEAD_BYTES) <= LIMIT_REPLY_BYTES)
        listed++;
    put_map(writer, NULL, 2);
    put_uint(writer, "left_out", count - listed);
    put_array(writer, "shapes", listed);
    for (size_t i = 0; i < listed; i++) {
        put_map(writer, NULL, 3);
        put_text(writer, "cell", lines[i].cell);
        put_uint(writer, "calls", lines[i].calls);
        put_real(writer, "seconds", (double)lines[i].ns / 1e9);
    }
}

bool start_shapes(struct request *request) {
    if (!request_check_administrator(request, "see every tenant's shapes"))
        return false;
    if (!census_read(&request->daemon->resources.census, put_shapes, request))
        return fail(&request->error, KILN_OUT_OF_MEMORY, "no host memory for the list of shapes");
    request_succeed(request);
    return true;
}
