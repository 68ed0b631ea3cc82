#include "kernels/tune/progress.h"

#include <math.h>
#include <unistd.h>

#define TERMINAL_INTERVAL 0.25
#define PLAIN_INTERVAL 10.0
#define LEAST_FRACTION 0.005 /* from which to estimate */

static void print_time(FILE *stream, const char *before, double seconds, const char *after) {
    long whole = lround(fmax(seconds, 0));
    fprintf(stream, "%s%ld:%02ld%s", before, whole / 60, whole % 60, after);
}

void progress_show(struct progress *progress, double now, double fraction, const char *pass, int done,
                   int total) {
    FILE *stream = progress->stream;
    bool is_terminal = stream && isatty(fileno(stream));
    if (!stream ||
        (progress->shown && now - progress->shown < (is_terminal ? TERMINAL_INTERVAL : PLAIN_INTERVAL)))
        return;
    progress_clear(progress);
    double spent = now - progress->start;
    double left = fmin(fraction < LEAST_FRACTION ? INFINITY : spent * (1 - fraction) / fraction,
                       progress->deadline - now);
    fprintf(stream, "%s: %d of %d", pass, done, total);
    print_time(stream, ", ", spent, " spent");
    if (isfinite(left))
        print_time(stream, ", about ", left, " left");
    if (!is_terminal)
        fputc('\n', stream);
    fflush(stream);
    progress->shown = now;
    progress->is_drawn = is_terminal;
}

void progress_clear(struct progress *progress) {
    if (progress->is_drawn)
        fputs("\r\033[K", progress->stream);
    progress->is_drawn = false;
}
