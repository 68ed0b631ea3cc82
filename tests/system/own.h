/* For tests that each have a daemon of their own, and may play its service manager. */
#ifndef KILN_TESTS_SYSTEM_OWN_H
#define KILN_TESTS_SYSTEM_OWN_H

#include "tests/system/fixture.h"

#define MIB ((size_t)1 << 20)

/* After each test of such a group, the daemon must stop cleanly if it still runs. */
extern struct kilnd own;
TCase *own_tests(const char *name);

/* Starts it on the CPU, and connects. */
kiln_client *own_start(const char *config);

/* Replaces a file in its root folder. */
void kilnd_write(const struct kilnd *daemon, const char *name, const char *text);

#define assert_log_has(daemon, part)                                                                         \
    ck_assert_msg(strstr(kilnd_log(daemon), part), "the log lacks \"%s\": %.1000s", part, kilnd_log(daemon))

/* Binds NOTIFY_SOCKET for the daemons that start from now on. */
int manager_open(const struct kilnd *daemon);

/* Waits for the next message, which is valid until the next call. */
const char *manager_hear(int manager);

/* Passes over all others. */
void await_message(int manager, const char *wanted);

#endif
