/* A child process for work that may crash or hang, such as trying a driver. For a parent with one thread. */
#ifndef KILN_PROTOCOL_CHILD_H
#define KILN_PROTOCOL_CHILD_H

#include <sys/types.h>

#include "protocol/error.h"

/* As fork, but the child dies with its parent. -1 sets `error`. */
pid_t child_fork(struct error *error);

/* From a status of waitpid: "the process exited with 3", or the signal that it died of. */
void child_describe_end(int status, struct error *how);

/* A child that reports in lines. */
struct reporter {
    pid_t pid;            /* 0 in the child */
    int fd;               /* each side's end of the pipe */
    double silence_limit; /* seconds */
    bool hung;
};

/* Returns in both processes. The parent must then call reporter_end. */
bool reporter_start(struct reporter *reporter, double silence_limit, struct error *error);

/* Gives a line without its newline, cut to fit. False once the child has closed its end, or has hung. */
bool reporter_read_line(struct reporter *reporter, char *line, size_t size);

/* Kills it if it hung. Says how it ended, and returns whether that was an exit with 0. */
bool reporter_end(struct reporter *reporter, struct error *how);

#endif
