/* What ties a buffer of weights to a stored copy, and the upload that finds or fills that copy.
 *
 * An upload follows a copy whose hashes agree with its own so far. Each piece is either written by it or
 * compared with the copy in full, so hashes only steer. Where the two part, it moves to another copy or a new
 * one, and takes the earlier pieces from the one that it leaves. No upload leads, so none waits for another's
 * client.
 *
 * One thread at a time uses a buffer here. */
#ifndef KILN_SERVER_WEIGHTS_BINDING_H
#define KILN_SERVER_WEIGHTS_BINDING_H

#include "server/weights/catalog.h"

struct binding {
    struct catalog *catalog;
    struct tenant *tenant;
    struct weights *weights; /* held for the tenant; NULL before the first piece and after a failure */
    size_t pieces;           /* that are done */
    uint64_t mark;           /* of the latest of them */
    char *partial;           /* the start of the next one, if that has come */
    bool failed;
};

/* Each gives one reference. The first takes no device memory yet. */
bool binding_create(struct catalog *catalog, struct tenant *tenant, uint64_t size, struct buffer **buffer,
                    struct error *error);
bool binding_attach(struct catalog *catalog, struct tenant *tenant, const char *name, struct buffer **buffer,
                    struct error *error);

/* The next bytes of an upload, which stay within one piece. Nobody else can change `data`. */
struct part {
    const char *data;
    size_t size;
    bool hashed;
    uint64_t hash;
};

/* How many of `size` bytes at `offset` lie in one piece. */
static inline size_t part_size(uint64_t offset, uint64_t size) {
    uint64_t room = PIECE_BYTES - offset % PIECE_BYTES;
    return size < room ? size : room;
}

/* Optional, for threads that read ahead. */
void part_hash(struct part *part, const struct catalog *catalog);

/* Slow. Empty weights need one empty part. After the last part, jobs can name the buffer. */
bool binding_append(struct buffer *buffer, struct part part, struct error *error);

/* Ends an upload that failed, and lets go of its memory. */
void binding_abandon(struct buffer *buffer);

#endif
