#include "protocol/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const STATUS_NAMES[] = {
    [KILN_OK] = "ok",
    [KILN_INVALID_ARGUMENT] = "invalid_argument",
    [KILN_UNKNOWN_OP] = "unknown_op",
    [KILN_BAD_OPERAND] = "bad_operand",
    [KILN_BAD_PARAMETER] = "bad_parameter",
    [KILN_BAD_SHAPE] = "bad_shape",
    [KILN_BAD_DTYPE] = "bad_dtype",
    [KILN_BAD_HANDLE] = "bad_handle",
    [KILN_OUT_OF_BOUNDS] = "out_of_bounds",
    [KILN_MISALIGNED] = "misaligned",
    [KILN_OVERLAP] = "overlap",
    [KILN_READ_ONLY] = "read_only",
    [KILN_BAD_VARIANT] = "bad_variant",
    [KILN_UNSUPPORTED] = "unsupported",
    [KILN_BAD_MESSAGE] = "bad_message",
    [KILN_VERSION_MISMATCH] = "version_mismatch",
    [KILN_LIMIT_EXCEEDED] = "limit_exceeded",
    [KILN_OUT_OF_MEMORY] = "out_of_memory",
    [KILN_PERMISSION_DENIED] = "permission_denied",
    [KILN_NO_DAEMON] = "no_daemon",
    [KILN_DISCONNECTED] = "disconnected",
    [KILN_TIMEOUT] = "timeout",
    [KILN_CANCELLED] = "cancelled",
    [KILN_SHUTTING_DOWN] = "shutting_down",
    [KILN_NO_DEVICE] = "no_device",
    [KILN_DEVICE_ERROR] = "device_error",
    [KILN_BAD_FILE] = "bad_file",
    [KILN_SYSTEM_ERROR] = "system_error",
    [KILN_BAD_INDEX] = "bad_index",
    [KILN_NOT_FOUND] = "not_found",
    [KILN_QUOTA_EXCEEDED] = "quota_exceeded",
    [KILN_DEADLINE_EXCEEDED] = "deadline_exceeded",
    [KILN_EVICTED] = "evicted",
    [KILN_IN_USE] = "in_use",
};

const char *status_name(kiln_status status) {
    return (size_t)status < sizeof STATUS_NAMES / sizeof *STATUS_NAMES ? STATUS_NAMES[status] : "unknown";
}

size_t printable_length(const unsigned char *text) {
    if (text[0] < 0x80)
        return text[0] >= 0x20 && text[0] != 0x7f;
    if (text[0] < 0xc2 || text[0] > 0xf4)
        return 0;
    size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    /* Below these are the C1 controls and the overlong forms. */
    static const uint32_t SMALLEST[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    bool reorders_text = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code < SMALLEST[length] || code > 0x10ffff || surrogate || reorders_text ? 0 : length;
}

void text_escape(char *out, size_t size, const char *text) {
    const unsigned char *next = (const unsigned char *)text;
    size_t used = 0;
    while (*next) {
        size_t length = printable_length(next);
        size_t written = length ? length : strlen("\\xNN");
        if (used + written >= size)
            break;
        if (length)
            memcpy(out + used, next, length);
        else
            snprintf(out + used, size - used, "\\x%02x", *next);
        used += written;
        next += length ? length : 1;
    }
    out[used] = '\0';
}

void error_set(struct error *error, kiln_status status, const char *format, ...) {
    char raw[2 * ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    error->status = status;
    text_escape(error->message, sizeof error->message, raw);
}

void error_prefix(struct error *error, const char *format, ...) {
    char context[ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    error_set(error, error->status, "%s: %s", context, error->message);
}
