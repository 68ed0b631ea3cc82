/* Staging, for a device that cannot read host memory. A job's shared operands are packed into one image in
 * its scratch: first inputs, then views that are both read and written, then outputs. The image travels in
 * pieces. */
#ifndef KILN_SERVER_DISPATCH_STAGING_H
#define KILN_SERVER_DISPATCH_STAGING_H

#include "kernels/ops/call.h"
#include "server/dispatch/mirror.h"

enum {
    STAGING_PIECE_BYTES = 512 << 10,
    STAGING_MOST_OVERLAPPING_OUTPUTS = 256 /* different views, in one mirror */
};

enum {
    STAGING_READ = 1,
    STAGING_WRITTEN = 2
};

static inline unsigned staging_use(const struct operand_spec *spec) {
    return (spec->is_output ? STAGING_WRITTEN : 0) | (operand_needs_content(spec) ? STAGING_READ : 0);
}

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
        download_start;             /* it goes up from 0 to one, and comes down from the other to its end */
    struct mirrored_view *mirrored; /* in the same allocation */
    size_t mirrored_count;
    int view_count;
    struct staged_view views[];
};

/* Lays out an image at `address` for the operands of a checked call that are marked in `on_host`, and points
 * the call at it. Broadcast axes, the order of axes, and operands that are the same view all stay so. The
 * caller frees *staging. */
bool staging_create(struct call *call, const bool *on_host, uint64_t address, struct staging **staging,
                    struct error *error);

/* A shared operand of a program's op, with at least one element. */
struct run_operand {
    struct tensor tensor;
    size_t op;
    int index;
    unsigned use;
};

/* The same for all those of a run, which may overlap in any way. */
bool staging_create_run(struct run_operand *operands, size_t count, uint64_t address,
                        struct staging **staging, struct error *error);

/* For those two. Describes a tensor that has elements, and gives it its packed strides. */
struct staged_view staging_pack(struct tensor *tensor);

size_t staging_piece_count(const struct staging *staging, enum copy_direction direction);
struct piece staging_piece(const struct staging *staging, enum copy_direction direction, size_t index);

/* Copy between the host views and one piece at `pinned`. Only the views' own elements are touched. */
void staging_gather(const struct staging *staging, struct piece piece, void *pinned);
void staging_scatter(const struct staging *staging, struct piece piece, void *pinned);

#endif
