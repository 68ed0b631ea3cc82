/* The process's one connection. All of llama.cpp's contexts and threads use it, since only one connection can
 * name a model's buffers. Whatever touches the plugin's state holds the lock. */
#ifndef KILN_GGML_SESSION_H
#define KILN_GGML_SESSION_H

#include "client/include/kiln.h"
#include "protocol/error.h"

bool session_open(struct error *error);
kiln_client *session_client(void);
const char *session_description(void);

void session_lock(void);
void session_unlock(void);

/* Weights count as free: they may be the very ones that the caller wants to load. */
void session_memory(size_t *free_bytes, size_t *total_bytes);

/* Weights with these bytes, which last until session_trim_constants finds too many. */
bool session_constant(const void *data, size_t size, uint64_t *buffer, struct error *error);
void session_trim_constants(void);

/* Wraps a libkiln call. */
static inline bool done(kiln_status status, struct error *error) {
    return status == KILN_OK || fail(error, status, "%s", kiln_last_error());
}

static inline bool no_memory(struct error *error) {
    return fail(error, KILN_OUT_OF_MEMORY, "the plugin has no host memory left");
}

#endif
