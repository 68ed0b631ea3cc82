#include "server/notify.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/clock.h"
#include "protocol/transport.h"
#include "server/log.h"

static struct sockaddr_un address = {.sun_family = AF_UNIX};
static socklen_t address_size;
static int manager_fd = -1;

void notify_open(void) {
    const char *path = getenv("NOTIFY_SOCKET");
    size_t length = path ? strlen(path) : 0;
    if (length == 0 || length > sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, length);
    if (path[0] == '@') /* the abstract namespace */
        address.sun_path[0] = '\0';
    address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    manager_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

void notify_service_manager(const char *format, ...) {
    static atomic_bool was_failing;
    char state[2 * ERROR_MESSAGE_SIZE];
    va_list arguments;
    if (address_size == 0)
        return;
    va_start(arguments, format);
    vsnprintf(state, sizeof state, format, arguments);
    va_end(arguments);
    bool failed =
        sendto(manager_fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address, address_size) < 0;
    if (!atomic_exchange(&was_failing, failed) && failed)
        log_line("cannot send %s to NOTIFY_SOCKET: %s", state, strerror(errno));
}

int64_t notify_watchdog_ns(void) {
    const char *period = getenv("WATCHDOG_USEC"), *pid = getenv("WATCHDOG_PID");
    if (address_size == 0 || !period || (pid && strtol(pid, NULL, 10) != getpid()))
        return 0;
    int64_t us = strtoll(period, NULL, 10);
    return us > 0 && us < INT64_MAX / NS_PER_US ? us * NS_PER_US : 0;
}
