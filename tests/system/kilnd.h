/* Runs the kilnd that was built with this executable, always on a fresh private folder. Nothing here asserts,
 * so main may use it too. A daemon dies with the process that started it. */
#ifndef KILN_TESTS_SYSTEM_KILND_H
#define KILN_TESTS_SYSTEM_KILND_H

#include <stdbool.h>
#include <sys/types.h>

struct kilnd {
    char root[40]; /* holds the configuration, the log and `dir` */
    char dir[200];
    const char *program; /* relative to this executable */
    pid_t pid;
    bool may_restart; /* otherwise kilnd_finish fails if it did */
};

/* $KILN_TEST_DEVICE, or "cpu". */
const char *test_device(void);
bool testing_cpu(void);

/* Makes the folder and writes the configuration. */
bool kilnd_prepare(struct kilnd *daemon, const char *config);

/* The second also waits until it takes connections. */
void kilnd_spawn(struct kilnd *daemon, const char *device);
bool kilnd_start(struct kilnd *daemon, const char *device);

/* Returns once SIGSTOP has taken effect. */
void kilnd_pause(const struct kilnd *daemon);

/* Sends the signal, unless it is 0, and gives the exit status, or 128 plus the signal that ended it. */
int kilnd_end(struct kilnd *daemon, int signal);

/* The last 64 KiB that daemons on this folder have logged. Valid until the next call. */
const char *kilnd_log(const struct kilnd *daemon);

/* Ends it with SIGTERM if it runs, and removes the folder. False, with its log printed, unless it exited 0.
 */
bool kilnd_finish(struct kilnd *daemon);

/* A sanitizer holds on to freed memory, so the daemon's resident size then shows nothing. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define KILND_IS_SANITIZED true
#else
#define KILND_IS_SANITIZED false
#endif

/* A number of /proc/PID/status, such as "Threads:". */
int64_t kilnd_status(const struct kilnd *daemon, const char *key);

int kilnd_descriptors(const struct kilnd *daemon);
int kilnd_memfd_mappings(const struct kilnd *daemon);

/* Not counting . and .. */
int count_files(const char *dir);

/* As kilnd_end. */
int wait_for_exit(pid_t pid);

#endif
