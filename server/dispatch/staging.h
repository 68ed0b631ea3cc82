/* Staging, for a device that cannot read host memory. A job's shared operands are packed into one image in
 * its scratch: first inputs, then views that are both read and written, then outputs. The image travels in
 * pieces. */
#ifndef KILN_SERVER_DISPATCH_STAGING_H
#define KILN_SERVER_DISPATCH_STAGING_H

#include "kernels/ops/call.h"

enum {
    STAGING_PIECE_BYTES = 512 << 10
};

/* A host view as rows, outermost axis first. In the image, rows lie `pitch` bytes apart. */
struct staged_view {
    char *host;
    int rank; /* at least 1: the last axis is the row */
    int64_t shape[KILN_MAX_RANK], strides[KILN_MAX_RANK];
    uint64_t element_bits, pitch;
    uint64_t offset, size; /* in the image */
};

struct staging {
    uint64_t address, size; /* of the image */
    uint64_t upload_end,
        download_start; /* it goes up from 0 to one, and comes down from the other to its end */
    int view_count;
    struct staged_view views[];
};

struct piece {
    uint64_t offset; /* in the image */
    size_t size;
};

/* Lays out an image at `address` for the operands of a checked call that are marked in `on_host`, and points
 * the call at it. Broadcast axes, the order of axes, and operands that are the same view all stay so. The
 * caller frees *staging. */
bool staging_create(struct call *call, const bool *on_host, uint64_t address, struct staging **staging,
                    struct error *error);

size_t staging_piece_count(const struct staging *staging, enum copy_direction direction);
struct piece staging_piece(const struct staging *staging, enum copy_direction direction, size_t index);

/* Copy between the host views and one piece at `pinned`. Only the views' own elements are touched. */
void staging_gather(const struct staging *staging, struct piece piece, void *pinned);
void staging_scatter(const struct staging *staging, struct piece piece, void *pinned);

#endif
