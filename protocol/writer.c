#include "protocol/writer.h"

#include <string.h>

static int append(void *context, const char *data, size_t size) {
    struct writer *writer = context;
    if (size && writer->size <= writer->capacity && size <= writer->capacity - writer->size)
        memcpy(writer->data + writer->size, data, size);
    writer->size += size;
    return 0;
}

void writer_init(struct writer *writer, void *data, size_t capacity) {
    *writer = (struct writer){.data = data, .capacity = capacity};
    msgpack_packer_init(&writer->packer, writer, append);
}

bool writer_finish(const struct writer *writer, struct error *error) {
    if (writer->size > writer->capacity)
        return fail(error, KILN_LIMIT_EXCEEDED, "the message takes %zu bytes; the limit is %zu", writer->size,
                    writer->capacity);
    return true;
}

static msgpack_packer *after_key(struct writer *writer, const char *key) {
    if (key)
        msgpack_pack_str_with_body(&writer->packer, key, strlen(key));
    return &writer->packer;
}

void put_map(struct writer *writer, const char *key, size_t pairs) {
    msgpack_pack_map(after_key(writer, key), pairs);
}

void put_array(struct writer *writer, const char *key, size_t items) {
    msgpack_pack_array(after_key(writer, key), items);
}

void put_uint(struct writer *writer, const char *key, uint64_t value) {
    msgpack_pack_uint64(after_key(writer, key), value);
}

void put_int(struct writer *writer, const char *key, int64_t value) {
    msgpack_pack_int64(after_key(writer, key), value);
}

void put_ints(struct writer *writer, const char *key, const int64_t *values, size_t count) {
    put_array(writer, key, count);
    for (size_t i = 0; i < count; i++)
        put_int(writer, NULL, values[i]);
}

void put_real(struct writer *writer, const char *key, double value) {
    msgpack_pack_double(after_key(writer, key), value);
}

void put_nil(struct writer *writer, const char *key) {
    msgpack_pack_nil(after_key(writer, key));
}

void put_bool(struct writer *writer, const char *key, bool value) {
    (value ? msgpack_pack_true : msgpack_pack_false)(after_key(writer, key));
}

void put_text(struct writer *writer, const char *key, const char *text) {
    msgpack_pack_str_with_body(after_key(writer, key), text, strlen(text));
}

void put_bytes(struct writer *writer, const char *key, const void *data, size_t size) {
    msgpack_pack_bin_with_body(after_key(writer, key), data, size);
}

void put_success(struct writer *writer) {
    writer->size = 0;
    put_map(writer, NULL, 2);
    put_uint(writer, "status", KILN_OK);
    after_key(writer, "result");
}

void put_failure(struct writer *writer, const struct error *failure) {
    writer->size = 0;
    put_map(writer, NULL, 3);
    put_uint(writer, "status", failure->status);
    put_text(writer, "error", status_name(failure->status));
    put_text(writer, "message", failure->message);
}
