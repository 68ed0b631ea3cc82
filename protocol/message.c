#include "protocol/message.h"

#include <string.h>

static const struct {
    msgpack_object_type type;
    const char *name;
} FIELD_TYPES[] = {
    [FIELD_UINT] = {MSGPACK_OBJECT_POSITIVE_INTEGER, "an integer from 0 up"},
    [FIELD_NAME] = {MSGPACK_OBJECT_STR, "text"},
    [FIELD_TEXT] = {MSGPACK_OBJECT_STR, "text"},
    [FIELD_BYTES] = {MSGPACK_OBJECT_BIN, "binary data"},
    [FIELD_ARRAY] = {MSGPACK_OBJECT_ARRAY, "an array"},
    [FIELD_MAP] = {MSGPACK_OBJECT_MAP, "a map"},
};

bool message_open(msgpack_unpacked *message, const void *data, size_t size, struct error *error) {
    if (!message_check(data, size, error))
        return false;
    size_t offset = 0;
    msgpack_unpacked_init(message);
    if (msgpack_unpack_next(message, data, size, &offset) == MSGPACK_UNPACK_SUCCESS)
        return true;
    msgpack_unpacked_destroy(message);
    return fail(error, KILN_OUT_OF_MEMORY, "no host memory to decode a message of %zu bytes", size);
}

void message_close(msgpack_unpacked *message) {
    msgpack_unpacked_destroy(message);
}

bool message_copy_text(const msgpack_object *text, const char *what, char *out, size_t size,
                       struct error *error) {
    const msgpack_object_str *from = &text->via.str;
    if (from->size >= size)
        return fail(error, KILN_LIMIT_EXCEEDED, "%s is %u bytes long; the limit is %zu", what, from->size,
                    size - 1);
    if (from->size)
        memcpy(out, from->ptr, from->size);
    out[from->size] = '\0';
    return true;
}

static bool store(const struct field *field, const msgpack_object *value, struct error *error) {
    if (value->type != FIELD_TYPES[field->type].type)
        return fail(error, KILN_BAD_MESSAGE, "'%s' must be %s", field->key, FIELD_TYPES[field->type].name);
    if (field->type == FIELD_NAME)
        return message_copy_text(value, field->key, field->value, sizeof(wire_name), error);
    if (field->type == FIELD_UINT)
        *(uint64_t *)field->value = value->via.u64;
    else
        *(const msgpack_object **)field->value = value;
    return true;
}

static bool read_field(const msgpack_object_map *map, const struct field *field, struct error *error) {
    const msgpack_object *value = NULL;
    size_t length = strlen(field->key);
    for (uint32_t i = 0; i < map->size; i++) {
        const msgpack_object_str *key = &map->ptr[i].key.via.str;
        if (key->size != length || memcmp(key->ptr, field->key, length) != 0)
            continue;
        if (value)
            return fail(error, KILN_BAD_MESSAGE, "'%s' is given twice", field->key);
        value = &map->ptr[i].val;
    }
    if (value)
        return store(field, value, error);
    return field->optional || fail(error, KILN_BAD_MESSAGE, "'%s' is missing", field->key);
}

bool message_read_fields(const msgpack_object *map, const struct field *fields, struct error *error) {
    if (map->type != MSGPACK_OBJECT_MAP)
        return fail(error, KILN_BAD_MESSAGE, "expected a map with '%s'", fields->key);
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_str *key = &map->via.map.ptr[i].key.via.str;
        if (key->size && key->ptr[0] == '!')
            return fail(error, KILN_UNSUPPORTED, "kiln " KILN_VERSION " does not know the key '%.*s'",
                        (int)key->size, key->ptr);
    }
    for (const struct field *field = fields; field->key; field++)
        if (!read_field(&map->via.map, field, error))
            return false;
    return true;
}

bool message_read_reply(const msgpack_object *reply, const msgpack_object **result, struct error *error) {
    uint64_t status = 0;
    const msgpack_object *text = NULL;
    if (!message_read(reply, error, REQUIRED("status", FIELD_UINT, &status)))
        return false;
    if (status == KILN_OK)
        return message_read(reply, error, REQUIRED("result", FIELD_MAP, result));
    if (!message_read(reply, error, REQUIRED("message", FIELD_TEXT, &text)))
        return false;
    return fail(error, status < KILN_STATUS_RESERVED ? (kiln_status)status : KILN_STATUS_RESERVED, "%.*s",
                (int)text->via.str.size, text->via.str.ptr);
}
