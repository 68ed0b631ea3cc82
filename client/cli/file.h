/* Reading parts of files, and replacing files whole. Messages leave the path to file_blame. */
#ifndef KILN_CLI_FILE_H
#define KILN_CLI_FILE_H

#include <stdio.h>

#include "protocol/error.h"

struct file {
    int fd;
    uint64_t size;
};

/* Opens a regular file. On failure there is nothing to close. */
bool file_open(const char *path, struct file *file, struct error *error);
void file_close(struct file *file);

/* Reads exactly `size` bytes. */
bool file_read(const struct file *file, uint64_t offset, void *out, size_t size, struct error *error);

/* The absolute path, with links followed, that file_replace can write. `resolved` holds PATH_MAX bytes. */
bool file_resolve_output(const char *path, char *resolved, struct error *error);

/* A writer may ignore its stream's errors. */
typedef bool file_writer(FILE *stream, const void *content, struct error *error);

/* Afterwards the path holds either all the new content or what it held before. */
bool file_replace(const char *resolved, file_writer *write, const void *content, struct error *error);

/* For a writer that takes long: fails at once on a full disk, or when a signal waits to end the process. */
bool file_write_at(FILE *stream, uint64_t offset, const void *data, size_t size, struct error *error);

/* Puts the operand and its path before the message, and returns false. */
bool file_blame(const char *operand, const char *path, struct error *error);

#endif
