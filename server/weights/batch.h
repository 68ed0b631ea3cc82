/* A batch: the next range of an upload, from a file or from memory. Files are read, never mapped, so one that
 * shrinks gives an error, and one that changes gives the bytes as they were read. */
#ifndef KILN_SERVER_WEIGHTS_BATCH_H
#define KILN_SERVER_WEIGHTS_BATCH_H

#include "server/weights/binding.h"

struct file_extent {
    uint64_t file_offset, offset, size;
};

struct batch {
    struct buffer *buffer;
    uint64_t size;     /* from the first byte that is still unwritten */
    const char *bytes; /* all of them; if NULL, they are the extents of `fd`, with zeros between */
    int fd;
    const struct file_extent *extents; /* in rising order, apart, and inside the range */
    size_t extent_count;
};

/* How many threads it could keep busy. */
static inline uint64_t batch_width(const struct batch *batch) {
    return batch->size / PIECE_BYTES + (batch->size < PIECE_BYTES);
}

/* Slow. Up to `threads`, the caller's among them, read and hash pieces at once. A failure ends the upload. */
bool batch_run(const struct batch *batch, int threads, struct error *error);

#endif
