#include "server/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "protocol/error.h"

void log_line(const char *format, ...) {
    char raw[2 * ERROR_MESSAGE_SIZE], line[2 * ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape(line, sizeof line, raw);
    fprintf(stderr, "kilnd: %s\n", line);
}
