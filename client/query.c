/* Queries, with the reply turned into JSON here so that the library needs nothing but libc. */
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/client.h"
#include "protocol/clock.h"

/* A tenant may name weights with any bytes. Those beyond ASCII that are not printable UTF-8 read \xNN. */
static void print_text(FILE *out, const msgpack_object_str *text) {
    fputc('"', out);
    for (size_t at = 0, length; at < text->size; at += length ? length : 1) {
        unsigned char next[4] = {0};
        memcpy(next, text->ptr + at, text->size - at < sizeof next ? text->size - at : sizeof next);
        length = printable_length(next);
        if (*next == '"' || *next == '\\')
            fputc('\\', out);
        if (length)
            fwrite(next, 1, length, out);
        else
            fprintf(out, *next < 0x80 ? "\\u%04x" : "\\\\x%02x", *next);
    }
    fputc('"', out);
}

/* The caller's locale may write a decimal comma. */
static void print_real(FILE *out, double value) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), previous = uselocale(plain);
    if (isfinite(value))
        fprintf(out, "%.15g", value);
    else
        fputs("null", out);
    uselocale(previous);
    if (plain)
        freelocale(plain);
}

/* Recurses no deeper than LIMIT_DEPTH. */
static void print_value(FILE *out, const msgpack_object *value) {
    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        fputs(value->via.boolean ? "true" : "false", out);
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        fprintf(out, "%" PRIu64, value->via.u64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        fprintf(out, "%" PRId64, value->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        print_real(out, value->via.f64);
        break;
    case MSGPACK_OBJECT_STR:
        print_text(out, &value->via.str);
        break;
    case MSGPACK_OBJECT_ARRAY:
        fputc('[', out);
        for (uint32_t i = 0; i < value->via.array.size; i++) {
            fputs(i ? "," : "", out);
            print_value(out, &value->via.array.ptr[i]);
        }
        fputc(']', out);
        break;
    case MSGPACK_OBJECT_MAP:
        fputc('{', out);
        for (uint32_t i = 0; i < value->via.map.size; i++) {
            fputs(i ? "," : "", out);
            print_text(out, &value->via.map.ptr[i].key.via.str);
            fputc(':', out);
            print_value(out, &value->via.map.ptr[i].val);
        }
        fputc('}', out);
        break;
    default:
        fputs("null", out);
    }
}

static bool to_json(const msgpack_object *value, char **json) {
    size_t size;
    FILE *out = open_memstream(json, &size);
    if (out) {
        print_value(out, value);
        bool whole = !ferror(out);
        if (fclose(out) == 0 && whole)
            return true;
        free(*json);
    }
    *json = NULL;
    return fail(last_error(), KILN_OUT_OF_MEMORY, "no memory for the answer to a query");
}

bool control_call_for_json(struct control *control, char **json) {
    if (!control_call(control))
        return false;
    bool converted = to_json(control->result, json);
    control_end(control);
    return converted;
}

static bool ask(kiln_client *client, const char *request, const char *key, const char *text, char **json) {
    struct control control;
    control_start(&control, client, request, 1);
    put_text(&control.writer, key, text);
    control.deadline = deadline_after(client->timeout_ms);
    return control_call_for_json(&control, json);
}

kiln_status kiln_query(kiln_client *client, const char *topic, char **json) {
    if (json)
        *json = NULL;
    return status_of(given(client) && given(topic) && given(json) && client_usable(client) &&
                     ask(client, "query", "topic", topic, json));
}

kiln_status kiln_explain(kiln_client *client, const char *cell, char **json) {
    if (json)
        *json = NULL;
    return status_of(given(client) && given(cell) && given(json) && client_usable(client) &&
                     ask(client, "explain", "cell", cell, json));
}

static bool administer(kiln_client *client, const char *request, const kiln_param *fields, size_t count,
                       char **json) {
    struct control control;
    control_start(&control, client, request, count);
    for (size_t i = 0; i < count; i++)
        if (!given(fields[i].name) || !put_param(&control.writer, &fields[i], last_error()))
            return false;
    return json ? control_call_for_json(&control, json) : control_run(&control);
}

kiln_status kiln_administer(kiln_client *client, const char *request, const kiln_param *fields,
                            size_t field_count, char **json) {
    if (json)
        *json = NULL;
    return status_of(given(client) && given(request) && (!field_count || given(fields)) &&
                     client_usable(client) && administer(client, request, fields, field_count, json));
}

kiln_status kiln_reload(kiln_client *client, char **json) {
    return kiln_administer(client, "reload", NULL, 0, json);
}
