/* systemd's notify protocol, without libsystemd. */
#ifndef KILN_SERVER_NOTIFY_H
#define KILN_SERVER_NOTIFY_H

#include <stdint.h>

/* Before any other thread starts. The socket stays open, since descriptors may run out later. */
void notify_open(void);

/* Sends lines such as "READY=1" to $NOTIFY_SOCKET, if that is set. It never waits; any thread may call it. */
void notify_service_manager(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The longest that the manager waits for WATCHDOG=1, or 0 if it expects none from this process. */
int64_t notify_watchdog_ns(void);

#endif
