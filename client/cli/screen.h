/* The terminal on standard output, for a view that fills it. Signals that end or stop the process put it back
 * as it was. */
#ifndef KILN_CLI_SCREEN_H
#define KILN_CLI_SCREEN_H

#include <stdbool.h>
#include <stdint.h>

struct screen_size {
    int rows, columns;
};

void screen_enter(void);
void screen_leave(void);

/* 24 by 80 if the terminal does not say. */
struct screen_size screen_size(void);

/* Replaces what it shows by these lines of printable text, cut to fit. */
void screen_show(const char *lines);

enum screen_event {
    SCREEN_DUE,
    SCREEN_STALE, /* it must be shown again */
    SCREEN_QUIT
};

/* Until that time on the monotonic clock. Without screen_enter it only sleeps. */
enum screen_event screen_wait(int64_t deadline);

#endif
