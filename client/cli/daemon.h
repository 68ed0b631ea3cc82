/* libkiln's calls in the terms of struct error, and the daemon's answers as JSON values. */
#ifndef KILN_CLI_DAEMON_H
#define KILN_CLI_DAEMON_H

#include <jansson.h>

#include "client/cli/command.h"
#include "client/include/kiln.h"
#include "protocol/json_member.h"

/* Wraps a libkiln call. */
static inline bool succeeded(kiln_status status, struct error *error) {
    return status == KILN_OK || fail(error, status, "%s", kiln_last_error());
}

/* Runs `work` on a connection that lasts as long as it does. */
bool daemon_session(const struct arguments *arguments,
                    bool (*work)(kiln_client *, const struct arguments *, struct error *),
                    struct error *error);

/* The caller releases the answer with json_decref. The first frees `text`. */
bool daemon_parse(char *text, json_t **answer, struct error *error);
bool daemon_query(kiln_client *client, const char *topic, json_t **answer, struct error *error);
bool daemon_administer(kiln_client *client, const char *request, const kiln_param *fields, size_t count,
                       json_t **answer, struct error *error);

/* Finds an op, by name or alias, in the answer to "ops", which goes on owning it. */
bool daemon_find_op(kiln_client *client, const json_t *answer, const char *name, json_t **op,
                    struct error *error);

/* The object with that "name" in a list, or NULL. */
json_t *find_named(const json_t *list, const char *name);

/* Writes "a, b, c" from a list of strings or of objects with a "name", cut to fit. */
void join_names(const json_t *list, char *out, size_t size);

void print_json(const json_t *value);

#endif
