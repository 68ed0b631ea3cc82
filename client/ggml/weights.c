#include "client/ggml/weights.h"

#include <stdio.h>

enum {
    SMALL_BYTES = 2048, /* the host keeps a copy of these, such as rope's factors */
    MEMBER_ALIGNMENT = 16,
    MOST_MEMBERS = 3
};

/* A hint only: products are joined by where their weights lie, whatever those are called. */
static const char *const FAMILIES[][MOST_MEMBERS] = {
    {".attn_q.", ".attn_k.", ".attn_v."},
    {".ffn_gate.", ".ffn_up."},
    {".ffn_gate_shexp.", ".ffn_up_shexp."},
};

/* The bytes of one kiln buffer. Until they are complete, and again after a partial write, only `copy` has
 * them. */
struct bundle {
    size_t size;
    kiln_buffer *buffer;
    char *copy;
    int members, awaited;
    bool is_private;
};

struct weight {
    size_t offset, size;
    char name[GG_NAME_BYTES];
    enum gg_type type;
    int64_t width; /* of a matrix; 0 for a vector, and -1 for more axes */
    struct bundle *bundle;
    size_t place;
    bool has_arrived;
};

static uint64_t generation;

uint64_t weights_generation(void) {
    return generation;
}

static struct weight *holder_of(const struct weights *weights, size_t offset, size_t size) {
    size_t low = 0, high = weights->tensors.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (weights->tensors.items[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    struct weight *found = low ? &weights->tensors.items[low - 1] : NULL;
    return found && offset + size <= found->offset + found->size ? found : NULL;
}

void weights_note(struct weights *weights, const struct gg_tensor *tensor, size_t offset, size_t size) {

    struct weight weight = {.offset = offset, .size = size, .type = tensor->type};
    if (size == 0 || holder_of(weights, offset, size))
        return;
    memcpy(weight.name, tensor->name, sizeof weight.name - 1);
    weight.width = tensor->ne[2] * tensor->ne[3] > 1 ? -1 : tensor->ne[1] > 1 ? tensor->ne[0] : 0;
    weights->is_irregular |= offset < weights->end || !array_push(&weights->tensors, weight);
    weights->end = offset + size;
}

static void join(struct bundle *bundle, struct weight *weight) {
    weight->bundle = bundle;
    weight->place = bundle->size;
    bundle->size += weight->size;
    bundle->awaited = ++bundle->members;
}

/* Gathers, in the family's order, the like tensors whose names differ from this one's only in that part. */
static void join_family(struct weights *weights, const struct weight *weight, const char *const *family,
                        const char *part, struct bundle *bundle) {
    const char *at = strstr(weight->name, part);
    for (int i = 0; i < MOST_MEMBERS && family[i]; i++) {
        char name[2 * GG_NAME_BYTES];
        snprintf(name, sizeof name, "%.*s%s%s", (int)(at - weight->name), weight->name, family[i],
                 at + strlen(part));
        for (size_t j = 0; j < weights->tensors.count; j++) {
            struct weight *other = &weights->tensors.items[j];
            if (!other->bundle && other->type == weight->type && other->width == weight->width &&
                other->size % MEMBER_ALIGNMENT == 0 && strcmp(other->name, name) == 0)
                join(bundle, other);
        }
    }
}

static bool make_bundle(struct weights *weights, struct weight *weight, struct error *error) {
    struct bundle *bundle = calloc(1, sizeof *bundle);
    if (!bundle)
        return no_memory(error);
    for (size_t i = 0; i < sizeof FAMILIES / sizeof *FAMILIES && weight->width >= 0; i++)
        for (int j = 0; j < MOST_MEMBERS && FAMILIES[i][j]; j++)
            if (strstr(weight->name, FAMILIES[i][j]))
                join_family(weights, weight, FAMILIES[i], FAMILIES[i][j], bundle);
    if (!weight->bundle)
        join(bundle, weight);
    return true;
}

/* `place` gets the range's offset in the bundle. */
static struct weight *locate(struct weights *weights, size_t offset, size_t size, size_t *place,
                             struct error *error) {
    struct weight *weight = holder_of(weights, offset, size);
    if (!weight)
        error_set(error, KILN_OUT_OF_BOUNDS, "%zu bytes at %zu lie in no one tensor of the weights", size,
                  offset);
    if (!weight || (!weight->bundle && !make_bundle(weights, weight, error)))
        return NULL;
    *place = weight->place + (offset - weight->offset);
    return weight;
}

static void unbind(struct bundle *bundle) {
    generation += bundle->buffer != NULL;
    kiln_buffer_release(bundle->buffer);
    bundle->buffer = NULL;
}

static void drop_copy(struct bundle *bundle) {
    free(bundle->copy);
    bundle->copy = NULL;
}

static bool fetch_copy(struct bundle *bundle, struct error *error) {
    if (bundle->copy)
        return true;
    bundle->copy = calloc(1, bundle->size);
    if (!bundle->copy)
        return no_memory(error);
    if (!bundle->buffer || done(kiln_buffer_read(bundle->buffer, 0, bundle->copy, bundle->size), error))
        return true;
    drop_copy(bundle);
    return false;
}

static bool upload(struct bundle *bundle, const void *data, struct error *error) {
    bool uploaded = done(kiln_weights_create(session_client(), data, bundle->size, &bundle->buffer), error);
    if (bundle->size > SMALL_BYTES)
        drop_copy(bundle);
    return uploaded;
}

static bool make_private(struct bundle *bundle, struct error *error) {
    if (!fetch_copy(bundle, error))
        return false;
    unbind(bundle);
    bundle->is_private = done(kiln_device_create(session_client(), bundle->size, &bundle->buffer), error) &&
                         done(kiln_buffer_write(bundle->buffer, 0, bundle->copy, bundle->size), error);
    if (bundle->is_private)
        drop_copy(bundle);
    else
        unbind(bundle);
    return bundle->is_private;
}

static bool write_bundle(struct weight *weight, size_t place, const void *data, size_t size,
                         struct error *error) {
    struct bundle *bundle = weight->bundle;
    if (bundle->is_private)
        return done(kiln_buffer_write(bundle->buffer, place, data, size), error);
    if (size == bundle->size && size > SMALL_BYTES) {
        unbind(bundle);
        return upload(bundle, data, error);
    }
    if (!fetch_copy(bundle, error))
        return false;
    unbind(bundle);
    memcpy(bundle->copy + place, data, size);
    if (size < weight->size || weight->has_arrived)
        return true;
    weight->has_arrived = true;
    return --bundle->awaited > 0 || upload(bundle, bundle->copy, error);
}

bool weights_write(struct weights *weights, size_t offset, const void *data, size_t size,
                   struct error *error) {
    size_t place;
    struct weight *weight = locate(weights, offset, size, &place, error);
    return weight && write_bundle(weight, place, data, size, error);
}

bool weights_read(struct weights *weights, size_t offset, void *data, size_t size, struct error *error) {
    size_t place;
    const struct weight *weight = locate(weights, offset, size, &place, error);
    if (!weight)
        return false;
    if (weight->bundle->copy)
        memcpy(data, weight->bundle->copy + place, size);
    else if (!weight->bundle->buffer)
        memset(data, 0, size);
    else
        return done(kiln_buffer_read(weight->bundle->buffer, place, data, size), error);
    return true;
}

bool weights_fill(struct weights *weights, size_t offset, uint8_t value, size_t size, struct error *error) {
    bool filled = true;
    for (size_t i = 0; filled && i < weights->tensors.count; i++) {
        const struct weight *weight = &weights->tensors.items[i];
        size_t first = weight->offset > offset ? weight->offset : offset;
        size_t end =
            weight->offset + weight->size < offset + size ? weight->offset + weight->size : offset + size;
        if (first >= end || (value == 0 && !weight->bundle))
            continue;
        char *bytes = malloc(end - first);
        filled = bytes ? weights_write(weights, first, memset(bytes, value, end - first), end - first, error)
                       : no_memory(error);
        free(bytes);
    }
    return filled;
}

bool weights_find(struct weights *weights, size_t offset, size_t size, bool for_writing, struct home *home,
                  struct error *error) {
    size_t place;
    const struct weight *weight = locate(weights, offset, size, &place, error);
    struct bundle *bundle = weight ? weight->bundle : NULL;
    if (!bundle || (for_writing && !bundle->is_private && !make_private(bundle, error)) ||
        (!bundle->buffer && !(fetch_copy(bundle, error) && upload(bundle, bundle->copy, error))))
        return false;
    *home =
        (struct home){bundle->buffer, place, bundle->copy ? bundle->copy + place : NULL, !bundle->is_private};
    return true;
}

void weights_clear(struct weights *weights) {
    for (size_t i = 0; i < weights->tensors.count; i++) {
        struct bundle *bundle = weights->tensors.items[i].bundle;
        if (bundle && --bundle->members == 0) {
            unbind(bundle);
            drop_copy(bundle);
            free(bundle);
        }
    }
    free(weights->tensors.items);
    *weights = (struct weights){0};
}
