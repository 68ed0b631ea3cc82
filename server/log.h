/* The log: one line on standard error for each event, with control characters escaped. Any thread. */
#ifndef KILN_SERVER_LOG_H
#define KILN_SERVER_LOG_H

void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
