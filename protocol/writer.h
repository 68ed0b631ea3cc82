/* Writes a msgpack message into the caller's memory. Only writer_finish can fail. */
#ifndef KILN_PROTOCOL_WRITER_H
#define KILN_PROTOCOL_WRITER_H

#include <msgpack.h>

#include "protocol/error.h"

/* It points to itself: do not copy it. */
struct writer {
    msgpack_packer packer;
    char *data;
    size_t capacity;
    size_t size; /* counts on past the capacity */
};

void writer_init(struct writer *writer, void *data, size_t capacity);

/* KILN_LIMIT_EXCEEDED if the message did not fit. */
bool writer_finish(const struct writer *writer, struct error *error);

/* Each writes `key` and then a value. A NULL key writes the value alone, at the top or in an array. */
void put_map(struct writer *writer, const char *key, size_t pairs);
void put_array(struct writer *writer, const char *key, size_t items);
void put_uint(struct writer *writer, const char *key, uint64_t value);
void put_int(struct writer *writer, const char *key, int64_t value);
void put_ints(struct writer *writer, const char *key, const int64_t *values, size_t count);
void put_real(struct writer *writer, const char *key, double value);
void put_nil(struct writer *writer, const char *key);
void put_bool(struct writer *writer, const char *key, bool value);
void put_text(struct writer *writer, const char *key, const char *text);
void put_bytes(struct writer *writer, const char *key, const void *data, size_t size);

/* Each starts the message afresh as a reply. After put_success, write the result: one map, with no key. */
void put_success(struct writer *writer);
void put_failure(struct writer *writer, const struct error *failure);

#endif
