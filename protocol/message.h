/* Reads untrusted msgpack messages, for both planes. Thread-safe.
 *
 * A message is one map. Keys are text. A reader ignores a key that it does not know, unless the key begins
 * with '!', which marks one that changes the meaning: that gets KILN_UNSUPPORTED. */
#ifndef KILN_PROTOCOL_MESSAGE_H
#define KILN_PROTOCOL_MESSAGE_H

#include <msgpack.h>

#include "protocol/bounds.h"
#include "protocol/error.h"

/* Walks the bytes without allocating or recursing. What passes is one well-formed map within the limits, with
 * text for keys, no NUL in any text, and no extension type. */
bool message_check(const void *data, size_t size, struct error *error);

/* message_check, then decodes into message->data, which points into `data`. Close it only after a success. */
bool message_open(msgpack_unpacked *message, const void *data, size_t size, struct error *error);
void message_close(msgpack_unpacked *message);

typedef char wire_name[LIMIT_NAME_BYTES + 1];

enum field_type {
    FIELD_UINT, /* into a uint64_t */
    FIELD_NAME, /* into a wire_name */
    /* The rest go into a const msgpack_object pointer. */
    FIELD_TEXT,
    FIELD_BYTES,
    FIELD_ARRAY,
    FIELD_MAP,
};

struct field {
    const char *key;
    enum field_type type;
    void *value; /* left alone when an optional key is absent */
    bool optional;
};

#define REQUIRED(key, type, value) ((struct field){(key), (type), (value), false})
#define OPTIONAL(key, type, value) ((struct field){(key), (type), (value), true})

/* Takes the given fields out of a map. A missing, repeated or mistyped one is KILN_BAD_MESSAGE. */
#define message_read(map, error, ...)                                                                        \
    message_read_fields((map), (const struct field[]){__VA_ARGS__, {0}}, (error))
bool message_read_fields(const msgpack_object *map, const struct field *fields, struct error *error);

/* Copies a text value with its NUL. `what` names it when it is too long. */
bool message_copy_text(const msgpack_object *text, const char *what, char *out, size_t size,
                       struct error *error);

/* Gives a reply's result map, or fails with the status and message that it carries. */
bool message_read_reply(const msgpack_object *reply, const msgpack_object **result, struct error *error);

#endif
