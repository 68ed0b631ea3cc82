/* Views and parameters on the wire. */
#ifndef KILN_PROTOCOL_VALUES_H
#define KILN_PROTOCOL_VALUES_H

#include "protocol/message.h"
#include "protocol/writer.h"

/* A view's `buffer` from here up names a temporary of a program. */
#define FIRST_TEMPORARY_ID (UINT64_C(1) << 62)

/* These fail only on what cannot be written down; the reader judges the rest. */
bool put_view(struct writer *writer, const char *key, const kiln_tensor *view, struct error *error);
bool put_param(struct writer *writer, const kiln_param *param, struct error *error);

bool read_view(const msgpack_object *map, kiln_tensor *view, struct error *error);

/* A parameter, with the memory that it points to. */
struct stored_param {
    kiln_param param;
    wire_name name;
    char text[LIMIT_TEXT_BYTES + 1];
    int64_t ints[LIMIT_LIST_ITEMS];
};

bool read_param(const msgpack_object_kv *pair, struct stored_param *stored, struct error *error);

#endif
