/* A parsed JSON value can take a hundred times its text, so a limit on a file's size is none on memory. */
#ifndef KILN_PROTOCOL_JSON_COUNT_H
#define KILN_PROTOCOL_JSON_COUNT_H

#include "protocol/error.h"

enum {
    LIMIT_JSON_VALUES = 1 << 21
};

/* For any bytes, before they are parsed. Keys count as values, and an empty list or object as two. */
static inline bool json_check_count(const char *text, size_t size, struct error *error) {
    size_t count = 1;
    bool in_string = false;
    for (size_t i = 0; i < size && count <= LIMIT_JSON_VALUES; i++) {
        char byte = text[i];
        in_string ^= byte == '"';
        i += in_string && byte == '\\';
        count += !in_string && (byte == ',' || byte == ':' || byte == '[' || byte == '{');
    }
    return count <= LIMIT_JSON_VALUES ||
           fail(error, KILN_LIMIT_EXCEEDED, "its JSON is over the limit of %d values", LIMIT_JSON_VALUES);
}

#endif
