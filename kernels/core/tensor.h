/* A view resolved to an address, and the arithmetic on views. All of it is overflow-checked and thread-safe.
 */
#ifndef KILN_KERNELS_TENSOR_H
#define KILN_KERNELS_TENSOR_H

#include "protocol/error.h"

#define TENSOR_MAX_DIM INT64_C(0x7fff0000) /* leaves 32-bit kernels room to round up to a tile */
#define TENSOR_MAX_ELEMENTS (INT64_C(1) << 40)
#define TENSOR_MAX_REACH (INT64_C(1) << 52) /* beyond any buffer, and safe to scale and add */

struct tensor {
    uint64_t address; /* of element [0, ..., 0] */
    kiln_dtype dtype; /* KILN_DTYPE_NONE marks an absent operand */
    int rank;
    int64_t shape[KILN_MAX_RANK];
    int64_t strides[KILN_MAX_RANK];
    bool is_weights; /* no job writes it, so a kernel may read it before the one ahead has ended */
};

static inline bool tensor_present(const struct tensor *tensor) {
    return tensor->dtype != KILN_DTYPE_NONE;
}

/* Checks an untrusted view's dtype, rank, sizes and whole blocks, and copies it with address 0. Strides that
 * are never taken, on an axis of one element or in an empty view, become 0. */
bool tensor_describe(struct tensor *tensor, const kiln_tensor *view, struct error *error);

/* tensor_describe, then checks alignment and that every element lies in the `size` bytes at `base`.
 * An empty view has no element, so it lies anywhere; its address is `base`. */
bool tensor_resolve(struct tensor *tensor, const kiln_tensor *view, uint64_t base, uint64_t size,
                    struct error *error);

/* Checks the shape against TENSOR_MAX_DIM and TENSOR_MAX_ELEMENTS. */
bool tensor_check_size(const struct tensor *tensor, struct error *error);

/* Saturates at INT64_MAX. */
int64_t tensor_elements(const struct tensor *tensor);

/* The bytes from `low` up to `high`, counted from the address, hold every element. Both are 0 when empty. */
struct extent {
    int64_t low, high;
};

/* False when the view reaches further than TENSOR_MAX_REACH elements from its address. */
bool tensor_extent(const struct tensor *tensor, struct extent *extent);

/* The same bytes as u8, if the dtype is a block dtype; any other view as it is. It must have an extent. */
struct tensor tensor_as_bytes(const struct tensor *tensor);

/* Whether the shape of `tensor` broadcasts to that of `target`, by numpy's rule. */
bool tensor_broadcasts_to(const struct tensor *tensor, const struct tensor *target);

/* The stride of `tensor` along axis `axis` of a shape of rank `rank` to which it broadcasts. */
int64_t tensor_broadcast_stride(const struct tensor *tensor, int rank, int axis);

/* The tensor seen with the shape of `target`, to which it broadcasts. */
struct tensor tensor_spread(const struct tensor *tensor, const struct tensor *target);

/* The shape of `tensor` with another dtype, and no address or strides. */
struct tensor tensor_like(const struct tensor *tensor, kiln_dtype dtype);

/* Gives the tensor row-major strides without gaps, and returns its size in bytes. */
uint64_t tensor_make_dense(struct tensor *tensor);

struct shape_text {
    char text[KILN_MAX_RANK * 22 + 3];
};

/* "[4, 96]", for messages: shape_text(t).text */
struct shape_text shape_text(const struct tensor *tensor);
struct shape_text strides_text(const struct tensor *tensor);

#endif
