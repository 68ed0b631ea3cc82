#include "client/ggml/session.h"

#include <pthread.h>
#include <stdio.h>

#include "client/ggml/list.h"

enum {
    MOST_CONSTANTS = 256
};

struct constant {
    void *data;
    kiln_buffer *buffer;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static kiln_client *client;
static char description[160];
static size_t device_bytes;
static ARRAY_OF(struct constant) constants;

/* What follows the first key of that name. The plugin may need only libc, and Debian's static Jansson cannot
 * go into a shared object. */
static const char *value_of(const char *json, const char *key) {
    char quoted[64];
    size_t length = (size_t)snprintf(quoted, sizeof quoted, "\"%s\":", key);
    const char *found = json ? strstr(json, quoted) : NULL;
    return found ? found + length + strspn(found + length, " \"") : "";
}

static size_t number_of(const char *json, const char *key) {
    return strtoull(value_of(json, key), NULL, 10);
}

bool session_open(struct error *error) {
    char *json;
    if (client)
        return true;
    if (!done(kiln_connect(NULL, &client), error) || !done(kiln_query(client, "device", &json), error)) {
        kiln_disconnect(client);
        client = NULL;
        return false;
    }
    const char *name = value_of(json, "name");
    snprintf(description, sizeof description, "%.*s through kiln", (int)strcspn(name, "\""), name);
    device_bytes = number_of(json, "memory_bytes");
    free(json);
    return true;
}

kiln_client *session_client(void) {
    return client;
}

const char *session_description(void) {
    return description;
}

void session_lock(void) {
    pthread_mutex_lock(&lock);
}

void session_unlock(void) {
    pthread_mutex_unlock(&lock);
}

/* The tenant's quota, or 0. */
static size_t quota(void) {
    char *json = NULL;
    kiln_query(client, "tenant", &json);
    const char *entry = value_of(json, "device_memory"), *limit = value_of(entry, "limit");
    size_t bytes = *limit && limit < entry + strcspn(entry, "}") ? strtoull(limit, NULL, 10) : 0;
    free(json);
    return bytes;
}

void session_memory(size_t *free_bytes, size_t *total_bytes) {
    char *json = NULL;
    kiln_query(client, "stats", &json);
    size_t taken = number_of(json, "device_bytes") + number_of(json, "scratch_bytes"), allowed = quota();
    size_t limit = number_of(json, "device_memory_limit");
    free(json);
    *total_bytes = limit ? limit : device_bytes;
    *free_bytes = *total_bytes > taken ? *total_bytes - taken : 0;
    if (allowed && allowed < *free_bytes)
        *free_bytes = allowed;
}

bool session_constant(const void *data, size_t size, uint64_t *buffer, struct error *error) {
    for (const struct constant *known = constants.items; known < constants.items + constants.count; known++) {
        *buffer = kiln_buffer_id(known->buffer);
        if (kiln_buffer_size(known->buffer) == size && memcmp(known->data, data, size) == 0)
            return true;
    }
    struct constant made = {.data = malloc(size)};
    if (made.data ? done(kiln_weights_create(client, data, size, &made.buffer), error) : no_memory(error)) {
        memcpy(made.data, data, size);
        *buffer = kiln_buffer_id(made.buffer);
        if (array_push(&constants, made) || no_memory(error))
            return true;
    }
    kiln_buffer_release(made.buffer);
    free(made.data);
    return false;
}

/* Programs keep the memory of those that they name. */
void session_trim_constants(void) {
    if (constants.count <= MOST_CONSTANTS)
        return;
    while (constants.count) {
        struct constant *last = &constants.items[--constants.count];
        kiln_buffer_release(last->buffer);
        free(last->data);
    }
}
