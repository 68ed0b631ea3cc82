#include "server/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "protocol/clock.h"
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

bool log_ration_allows(struct log_ration *ration, int64_t now) {
    if (ration->lines == 0 || now - ration->renewed_ns >= 60 * NS_PER_S) {
        ration->renewed_ns = now;
        ration->lines = 0;
    }
    bool allowed = ration->lines < LOG_LINES_A_MINUTE;
    ration->lines += allowed;
    ration->withheld += !allowed;
    return allowed;
}
