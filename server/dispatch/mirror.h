/* A mirror is a range of host memory with the same layout in a staging image, so that views of it which
 * differ stay coherent on the device. */
#ifndef KILN_SERVER_DISPATCH_MIRROR_H
#define KILN_SERVER_DISPATCH_MIRROR_H

#include "kernels/core/tensor.h"

struct piece {
    uint64_t offset; /* in the image */
    size_t size;
};

/* Elements of a mirror that travel one way. */
struct mirrored_view {
    struct tensor tensor; /* on the host, with falling strides, all positive */
    int64_t start;        /* the lowest element, counted from the tensor's address */
    uint64_t offset;      /* of that address in the image */
    bool written;         /* it comes down; otherwise it goes up */
};

/* For a view with elements, whose address lies at `offset` in the image. */
struct mirrored_view mirror_describe(const struct tensor *tensor, uint64_t offset, bool written);

/* Copies the view's elements that lie in the piece, to the host if it is written and from it otherwise. */
void mirror_copy(const struct mirrored_view *view, struct piece piece, char *pinned);

#endif
