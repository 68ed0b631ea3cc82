/* The log: one line on standard error for each event, with control characters escaped. Any thread. */
#ifndef KILN_SERVER_LOG_H
#define KILN_SERVER_LOG_H

#include <stdbool.h>
#include <stdint.h>

void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

enum {
    LOG_LINES_A_MINUTE = 10
};

/* For a kind of line that a tenant can cause at will. It starts zeroed, and belongs to one thread. */
struct log_ration {
    int64_t renewed_ns;
    int lines;
    uint64_t withheld; /* since the last that was allowed; the caller reports and clears it */
};

bool log_ration_allows(struct log_ration *ration, int64_t now);

#endif
