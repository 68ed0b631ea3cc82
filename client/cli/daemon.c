#include "client/cli/daemon.h"

#include <stdlib.h>
#include <string.h>

bool daemon_session(const struct arguments *arguments,
                    bool (*work)(kiln_client *, const struct arguments *, struct error *),
                    struct error *error) {
    kiln_connect_options options = {.struct_size = sizeof options, .socket_dir = arguments->socket_dir};
    kiln_client *client;
    if (!succeeded(kiln_connect(&options, &client), error))
        return false;
    bool ok = work(client, arguments, error);
    kiln_disconnect(client);
    return ok;
}

bool daemon_parse(char *text, json_t **answer, struct error *error) {
    json_error_t cause;
    *answer = json_loads(text, 0, &cause);
    free(text);
    return *answer || fail(error, KILN_BAD_MESSAGE, "the daemon's answer is not JSON: %s", cause.text);
}

bool daemon_query(kiln_client *client, const char *topic, json_t **answer, struct error *error) {
    char *text;
    return succeeded(kiln_query(client, topic, &text), error) && daemon_parse(text, answer, error);
}

bool daemon_administer(kiln_client *client, const char *request, const kiln_param *fields, size_t count,
                       json_t **answer, struct error *error) {
    char *text;
    return succeeded(kiln_administer(client, request, fields, count, &text), error) &&
           daemon_parse(text, answer, error);
}

bool daemon_find_op(kiln_client *client, const json_t *answer, const char *name, json_t **op,
                    struct error *error) {
    const json_t *ops = json_object_get(answer, "ops");
    size_t index;
    json_array_foreach(ops, index, *op) {
        if (strcmp(name, member_text(*op, "name")) == 0 ||
            (*name && strcmp(name, member_text(*op, "alias")) == 0))
            return true;
    }
    /* The daemon's refusal suggests others. */
    kiln_request request = {.struct_size = sizeof request, .op = name};
    if (kiln_infer(client, &request, "out", &(kiln_tensor){0}) == KILN_UNKNOWN_OP)
        return fail(error, KILN_UNKNOWN_OP, "%s", kiln_last_error());
    return fail(error, KILN_UNKNOWN_OP, "unknown op \"%.64s\"; `kiln ops` lists them all", name);
}

json_t *find_named(const json_t *list, const char *name) {
    size_t index;
    json_t *item;
    json_array_foreach(list, index, item) {
        if (strcmp(name, member_text(item, "name")) == 0)
            return item;
    }
    return NULL;
}

void join_names(const json_t *list, char *out, size_t size) {
    size_t index, used = 0;
    const json_t *item;
    out[0] = '\0';
    json_array_foreach(list, index, item) {
        const char *name = json_is_string(item) ? json_string_value(item) : member_text(item, "name");
        if (used < size)
            used += (size_t)snprintf(out + used, size - used, "%s%s", index ? ", " : "", name);
    }
}

void print_json(const json_t *value) {
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    putchar('\n');
}
