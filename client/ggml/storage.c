/* Where each value lies while its program runs.
 *
 * ggml reuses memory within a graph, which is safe only in its own order of ops and would keep programs from
 * merging. So an input that the graph overwrites is copied to the annex first, and a result whose memory is
 * contested is made in a temporary and copied home in its turn. */
#include "client/ggml/lowering.h"

#include "client/ggml/host.h"

enum {
    LARGE_INPUT_BYTES = 4096, /* a quarter of what a pass carries for a member */
    MOST_SENDING_TOKENS = 16  /* more are a prompt, which gains little by merging */
};

static kiln_tensor at_home(const struct value *root) {
    return (kiln_tensor){.buffer =
                             kiln_buffer_id(root->home.buffer) | (root->home.is_weights ? SCRIPT_WEIGHTS : 0),
                         .offset = root->home.offset,
                         .dtype = root->dtype};
}

static kiln_tensor shaped_like(kiln_tensor view, const struct gg_tensor *tensor) {
    return view_reshape(view, SHAPE(tensor->ne[3], tensor->ne[2], tensor->ne[1], tensor->ne[0]));
}

static kiln_tensor temporary_like(struct lowering *lowering, const struct gg_tensor *tensor,
                                  kiln_dtype dtype) {
    return lower_temporary(lowering, dtype,
                           SHAPE(tensor->ne[3], tensor->ne[2], tensor->ne[1], tensor->ne[0]));
}

/* Whether it is made in a temporary although it has a home. Crowded inputs are out of its way, in the annex.
 */
static bool is_displaced(const struct lowering *lowering, const struct value *root) {
    const struct values *values = &lowering->values;
    if (!root->is_crowded || !root->rule)
        return false;
    for (const struct value *other = values->items; other < values->items + values->count; other++)
        if (other != root && other->is_crowded && other->writers)
            return true;
    return false;
}

static kiln_tensor set_aside(struct lowering *lowering, const struct value *root, enum site site) {
    struct chore chore = {site == SITE_DEPOT ? CHORE_SEND : CHORE_COPY, root->home.host,
                          .size = (int64_t)host.size_of(root->tensor)};
    chore.target = script_area(&lowering->script, site, KILN_U8, SHAPE(chore.size));
    lowering_add_chore(lowering, chore);
    chore.target.dtype = root->dtype;
    return chore.target;
}

static void give_storage(struct lowering *lowering, struct value *root) {
    if (root->storage.dtype)
        return;
    if (!root->has_home || is_displaced(lowering, root))
        root->storage = temporary_like(lowering, root->tensor, root->dtype);
    else
        root->storage =
            root->is_crowded && !root->writers ? set_aside(lowering, root, SITE_ANNEX) : at_home(root);
}

void lower_send_ahead(struct lowering *lowering, const struct gg_tensor *tensor) {
    if (!lower_peek_input(lowering, tensor) || lower_tokens(lowering) == 0 ||
        lower_tokens(lowering) > MOST_SENDING_TOKENS)
        return;
    struct value *root = values_find(&lowering->values, tensor)->root;
    if (!root->is_sent && host.size_of(root->tensor) > LARGE_INPUT_BYTES) {
        root->storage = set_aside(lowering, root, SITE_DEPOT);
        root->is_sent = true;
    }
}

/* Moves a view from rows of `width` elements to rows `pitch` apart. False if it runs across their ends. */
static bool spread(kiln_tensor *view, int64_t *first, int64_t width, int64_t pitch) {
    int64_t last_column = *first % width;
    for (uint32_t axis = 0; axis < view->rank; axis++) {
        if (view->strides[axis] % width == 0)
            view->strides[axis] = view->strides[axis] / width * pitch;
        else
            last_column += (view->shape[axis] - 1) * view->strides[axis];
    }
    *first = *first / width * pitch + *first % width;
    return last_column < width;
}

kiln_tensor lower_view(struct lowering *lowering, const struct gg_tensor *tensor) {
    kiln_tensor view;
    node_layout(tensor, &view);
    if (lowering->is_trial)
        return view;
    struct value *root = values_find(&lowering->values, tensor)->root;
    int64_t offset = tensor->data - root->tensor->data;
    give_storage(lowering, root);
    kiln_tensor storage = root->storage;
    if (root->pitch || storage.dtype != node_dtype(root->tensor)) {
        int64_t first = offset / dtype_size(view.dtype);
        kiln_tensor spread_view = view;
        int64_t spread_first = first;
        if (root->pitch && spread(&spread_view, &spread_first, root->tensor->ne[0], root->pitch)) {
            view = spread_view;
            first = spread_first;
        } else if (root->pitch) {
            storage = lower_dense(lowering, storage);
        }
        view.dtype = storage.dtype;
        offset = bytes_of(view.dtype, first);
    }
    view.buffer = storage.buffer;
    view.offset = storage.offset + (uint64_t)offset;
    return view;
}

kiln_tensor lower_output(struct lowering *lowering, const struct gg_tensor *node) {
    if (lowering->is_trial)
        return temporary_like(lowering, node, node_dtype(node));
    kiln_tensor view = lower_view(lowering, node);
    struct value *value = values_find(&lowering->values, node);
    if (node->view_src || !view_is_dense(&view))
        return value->result = temporary_like(lowering, node, view.dtype);
    return view;
}

void lower_place(struct lowering *lowering, const struct gg_tensor *node, kiln_tensor matrix) {
    struct value *value = values_find(&lowering->values, node);
    value->storage = matrix;
    value->pitch = view_is_dense(&matrix) ? 0 : matrix.strides[0];
}

void lowering_store_result(struct lowering *lowering, struct value *node) {
    const struct value *root = node->root;
    if (node->result.dtype)
        lower_copy(lowering, node->result, lower_view(lowering, node->tensor));
    if (root->has_home && is_displaced(lowering, root))
        lower_copy(lowering, root->storage, shaped_like(at_home(root), root->tensor));
}

kiln_tensor lower_temporary(struct lowering *lowering, kiln_dtype dtype, uint32_t rank,
                            const int64_t *shape) {
    return lowering->is_trial ? view_reshape((kiln_tensor){.dtype = dtype}, rank, shape)
                              : script_area(&lowering->script, SITE_TEMPORARY, dtype, rank, shape);
}

kiln_tensor lower_constant(struct lowering *lowering, kiln_dtype dtype, int64_t count, const void *data) {
    kiln_tensor view = view_reshape((kiln_tensor){.dtype = dtype}, SHAPE(count));
    if (!lowering->is_trial && !lowering->failure.status)
        session_constant(data, (size_t)bytes_of(dtype, count), &view.buffer, &lowering->failure);
    view.buffer |= SCRIPT_WEIGHTS;
    return view;
}

static kiln_tensor copy_of(struct lowering *lowering, kiln_tensor view, kiln_dtype dtype) {
    kiln_tensor copy = lower_temporary(lowering, dtype, view.rank, view.shape);
    lower_copy(lowering, view, copy);
    return copy;
}

kiln_tensor lower_convert(struct lowering *lowering, kiln_tensor view, kiln_dtype dtype) {
    return view.dtype == dtype ? view : copy_of(lowering, view, dtype);
}

kiln_tensor lower_dense(struct lowering *lowering, kiln_tensor view) {
    return view_is_dense(&view) ? view : copy_of(lowering, view, view.dtype);
}
