/* ggml's types and shapes in kiln's terms, and arithmetic on views. A kiln view lists axes outermost first,
 * so ggml's ne[0] is its last. */
#ifndef KILN_GGML_VIEW_H
#define KILN_GGML_VIEW_H

#include "client/ggml/abi.h"
#include "protocol/dtype.h"

/* KILN_DTYPE_NONE for a type that kiln lacks. */
kiln_dtype node_dtype(const struct gg_tensor *node);

/* Whether it is present and its dtype is in the set. */
static inline bool node_in(const struct gg_tensor *node, unsigned dtypes) {
    return node && dtype_in(node_dtype(node), dtypes);
}

static inline const struct gg_tensor *node_root(const struct gg_tensor *node) {
    return node->view_src ? node->view_src : node;
}

int64_t node_elements(const struct gg_tensor *node);
bool node_same_shape(const struct gg_tensor *one, const struct gg_tensor *other);
float node_real(const struct gg_tensor *node, int param);

/* Its dtype, shape and strides, with rank 4. False if kiln cannot express them. */
bool node_layout(const struct gg_tensor *node, kiln_tensor *view);

/* The bytes of `count` elements, which are whole blocks. */
int64_t bytes_of(kiln_dtype dtype, int64_t count);

int64_t view_elements(const kiln_tensor *view);
int64_t view_span(const kiln_tensor *view); /* bytes from its first element to the end of its last */
bool view_is_dense(const kiln_tensor *view);

/* Only for a dense view with as many elements. */
kiln_tensor view_reshape(kiln_tensor view, uint32_t rank, const int64_t *shape);

kiln_tensor view_slice(kiln_tensor view, uint32_t axis, int64_t first, int64_t count);
kiln_tensor view_at(kiln_tensor view, uint32_t axis, int64_t index); /* without that axis */
kiln_tensor view_last(kiln_tensor view, uint32_t rank);              /* at index 0 of the axes before those */
kiln_tensor view_swap(kiln_tensor view, uint32_t one, uint32_t other);

/* With a new axis of stride 0 before `axis`. */
kiln_tensor view_repeat(kiln_tensor view, uint32_t axis, int64_t size);

/* With the axis as two, of which the second has the size `inner`. */
kiln_tensor view_split(kiln_tensor view, uint32_t axis, int64_t inner);

/* With each of its first two axes split, so that their inner parts have the sizes of the tile's. */
kiln_tensor view_in_tiles(kiln_tensor view, const kiln_tensor *tile);

#define SHAPE(...) sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), ((const int64_t[]){__VA_ARGS__})

#endif
