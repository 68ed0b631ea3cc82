/* The one error type: a status, and a message that names the operand and the numbers. */
#ifndef KILN_PROTOCOL_ERROR_H
#define KILN_PROTOCOL_ERROR_H

#include <stdbool.h>
#include <stddef.h>

#include "protocol/kiln_types.h"

enum {
    ERROR_MESSAGE_SIZE = 480
};

struct error {
    kiln_status status;
    char message[ERROR_MESSAGE_SIZE];
};

/* Formats the message. Control characters and broken UTF-8 become \xNN, so it is safe to print. */
void error_set(struct error *error, kiln_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Puts "context: " before the message. */
void error_prefix(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Fallible functions return true on success and end with `return fail(error, ...)` otherwise. */
#define fail(...) (error_set(__VA_ARGS__), false)

/* "bad_shape"; "unknown" for a code that this build lacks. */
const char *status_name(kiln_status status);

/* The length of the printable UTF-8 character at `text`, or 0. */
size_t printable_length(const unsigned char *text);

/* Copies `text`, escaped as in error_set and cut to fit between characters. */
void text_escape(char *out, size_t size, const char *text);

#endif
