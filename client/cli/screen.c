#include "client/cli/screen.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "protocol/clock.h"

#define ALTERNATE_WITHOUT_CURSOR "\033[?1049h\033[?25l"
#define USUAL_WITH_CURSOR "\033[?25h\033[?1049l"
#define HOME "\033[H"
#define CLEAR_LINE "\033[2K"
#define CLEAR_BELOW "\033[J"

static const int LEAVING_SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};

static struct termios usual;
static volatile sig_atomic_t entered, has_keys;

static void switch_to(const char *sequence, const struct termios *mode) {
    if (has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, mode);
    while (write(STDOUT_FILENO, sequence, strlen(sequence)) < 0 && errno == EINTR)
        continue;
}

static void take_over(void) {
    struct termios keys = usual;
    keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    keys.c_cc[VMIN] = 1;
    switch_to(ALTERNATE_WITHOUT_CURSOR, &keys);
}

static void handle(int number, void (*handler)(int)) {
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_NODEFER | SA_RESTART}, NULL);
}

/* Only a stop comes back from the signal's default action. */
static void on_leaving(int number) {
    int cause = errno;
    switch_to(USUAL_WITH_CURSOR, &usual);
    handle(number, SIG_DFL);
    raise(number);
    handle(number, on_leaving);
    take_over();
    errno = cause;
}

static void interrupt_the_wait(int number) {
    (void)number;
}

static void handle_leaving(void (*handler)(int)) {
    for (size_t i = 0; i < sizeof LEAVING_SIGNALS / sizeof *LEAVING_SIGNALS; i++)
        handle(LEAVING_SIGNALS[i], handler);
}

void screen_enter(void) {
    entered = true;
    has_keys = tcgetattr(STDIN_FILENO, &usual) == 0;
    handle_leaving(on_leaving);
    handle(SIGWINCH, interrupt_the_wait);
    take_over();
}

void screen_leave(void) {
    fflush(stdout);
    switch_to(USUAL_WITH_CURSOR, &usual);
    handle_leaving(SIG_DFL);
    entered = false;
}

struct screen_size screen_size(void) {
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return (struct screen_size){size.ws_row ? size.ws_row : 24, size.ws_col ? size.ws_col : 80};
}

/* No character is wider than it has bytes. */
static int fitting_bytes(const char *line, int length, int columns) {
    if (length <= columns)
        return length;
    while (columns > 0 && ((unsigned char)line[columns] & 0xc0) == 0x80)
        columns--;
    return columns;
}

void screen_show(const char *lines) {
    struct screen_size size = screen_size();
    int row = 0;
    fputs(HOME, stdout);
    for (; *lines && row < size.rows; row++) {
        int length = (int)strcspn(lines, "\n");
        printf("%s" CLEAR_LINE "%.*s", row ? "\n" : "", fitting_bytes(lines, length, size.columns), lines);
        lines += length + (lines[length] == '\n');
    }
    fputs(row < size.rows ? "\n" CLEAR_BELOW : "", stdout);
    fflush(stdout);
}

enum screen_event screen_wait(int64_t deadline) {
    for (int64_t left; (left = deadline - clock_ns()) > 0;) {
        struct pollfd keys = {.fd = entered && has_keys ? STDIN_FILENO : -1, .events = POLLIN};
        int ready = ppoll(&keys, 1, &(struct timespec){left / NS_PER_S, left % NS_PER_S}, NULL);
        char key;
        if (ready < 0 && entered)
            return SCREEN_STALE;
        if (ready > 0 && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q'))
            return SCREEN_QUIT;
    }
    return SCREEN_DUE;
}
