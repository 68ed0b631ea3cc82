#include "server/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "protocol/error.h"

/* It takes no lock, since a thread that crashed may hold any. */
void log_line(const char *format, ...) {
    char line[2 * ERROR_MESSAGE_SIZE], raw[sizeof line + sizeof "kilnd: \n"];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape(line, sizeof line, raw);
    int size = snprintf(raw, sizeof raw, "kilnd: %s\n", line);
    ssize_t written = write(STDERR_FILENO, raw, (size_t)size);
    (void)written;
}
