#include "client/cli/packed_layer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/dtype.h"

enum {
    WORD_BITS = 32,
    AWQ_BITS = 4,
    MAX_INPUTS = 1 << 20, /* as many as a product takes */
};

const char *const PACKED_FORMAT_NAMES[] = {"unknown", "gptq", "gptq_v2", "awq", NULL};

static int prefix_before(const char *name, const char *part) {
    const char *dot = strrchr(name, '.'), *last = dot ? dot + 1 : name;
    return strcmp(last, part) == 0 ? (int)(last - name) : -1;
}

int packed_layer_prefix(const char *name) {
    return prefix_before(name, "qweight");
}

static char *sibling(const char *name, int prefix, const char *part) {
    char *text;
    return asprintf(&text, "%.*s%s", prefix, name, part) < 0 ? NULL : text;
}

static bool has_sibling(const struct safetensors *file, const char *name, int prefix, const char *part) {
    char *other = sibling(name, prefix, part);
    bool found = other && json_object_get(file->tensors, other);
    free(other);
    return found;
}

bool packed_layer_owns(const struct safetensors *file, const char *name) {
    static const char *const PARTS[] = {"qweight", "qzeros", "scales", "g_idx"};
    for (size_t i = 0; i < sizeof PARTS / sizeof *PARTS; i++) {
        int prefix = prefix_before(name, PARTS[i]);
        if (prefix >= 0)
            return has_sibling(file, name, prefix, "qweight");
    }
    return false;
}

static bool find_part(const struct safetensors *file, const char *qweight, const char *part, unsigned dtypes,
                      uint32_t rank, struct stored_array *array, struct error *error) {
    int prefix = packed_layer_prefix(qweight);
    if (!has_sibling(file, qweight, prefix, part))
        return fail(error, KILN_BAD_FILE, "its %s is not in this file", part);
    char *name = sibling(qweight, prefix, part);
    bool ok = name ? safetensors_array(file, name, array, error)
                   : fail(error, KILN_OUT_OF_MEMORY, "no memory for a name");
    free(name);
    if (ok && (!dtype_in(array->tensor.dtype, dtypes) || array->tensor.rank != rank ||
               array_count(&array->tensor) == 0))
        ok = fail(error, KILN_BAD_FILE, "it is %s with %u axes and %zu elements, unlike GPTQ's and AWQ's",
                  dtype_name(array->tensor.dtype), array->tensor.rank, array_count(&array->tensor));
    if (!ok)
        error_prefix(error, "its %s", part);
    return ok;
}

/* GPTQ and AWQ pack along different axes, so the shapes tell them apart. */
static bool read_shapes(struct packed_layer *layer, enum packed_format hint, struct error *error) {
    const int64_t *weight = layer->qweight.tensor.shape, *zeros = layer->qzeros.tensor.shape;
    layer->groups = layer->scales.tensor.shape[0];
    layer->n = layer->scales.tensor.shape[1];
    int64_t bits = zeros[1] * WORD_BITS / layer->n;
    bool is_gptq = weight[1] == layer->n, is_awq = weight[1] == zeros[1] && bits == AWQ_BITS;
    if (zeros[0] != layer->groups || zeros[1] * WORD_BITS != bits * layer->n || !(is_gptq || is_awq))
        return fail(error, KILN_UNSUPPORTED,
                    "qweight is [%" PRId64 ", %" PRId64 "], qzeros [%" PRId64 ", %" PRId64
                    "] and scales [%" PRId64 ", %" PRId64
                    "], which is neither GPTQ's layout nor AWQ's GEMM layout; GEMV and Marlin are not read",
                    weight[0], weight[1], zeros[0], zeros[1], layer->groups, layer->n);
    if (bits != 4 && bits != 8)
        return fail(error, KILN_UNSUPPORTED, "it has %" PRId64 " bits a weight, and only 4 and 8 are read",
                    bits);
    if (hint && (hint == FORMAT_AWQ) != is_awq)
        return fail(error, KILN_BAD_FILE, "it has the shapes of %s, but the format is given as %s",
                    is_awq ? "AWQ" : "GPTQ", PACKED_FORMAT_NAMES[hint]);
    layer->format = hint ? hint : is_awq ? FORMAT_AWQ : FORMAT_GPTQ;
    layer->bits = (int)bits;
    layer->k = is_awq ? weight[0] : weight[0] * (WORD_BITS / bits);
    if (layer->k > MAX_INPUTS || layer->groups > layer->k)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "it has %" PRId64 " inputs in %" PRId64
                    " groups; the limit is %d inputs, and a group needs one",
                    layer->k, layer->groups, MAX_INPUTS);
    return true;
}

static bool gives_groups(const struct packed_layer *layer, int64_t size) {
    return size > 0 && (layer->k - 1) / size + 1 == layer->groups;
}

/* A last group may be partial, so the shapes alone do not always settle the size. */
static bool guess_group_size(struct packed_layer *layer, int64_t hint, struct error *error) {
    int64_t even = layer->k / layer->groups, power = 1;
    while (power * layer->groups < layer->k)
        power *= 2;
    bool divides = layer->k % layer->groups == 0;
    if (gives_groups(layer, hint))
        layer->group_size = hint;
    else if (divides && (layer->groups == 1 || even == power || !gives_groups(layer, power)))
        layer->group_size = even;
    else
        return fail(error, KILN_BAD_FILE,
                    "%" PRId64 " inputs in %" PRId64
                    " groups leave the group size open; put the checkpoint's config.json beside the file",
                    layer->k, layer->groups);
    return true;
}

/* Sorts the inputs by group. `counts` has a zeroed count for each group. */
static bool sort_inputs(struct packed_layer *layer, const int32_t *groups, int64_t *counts,
                        struct error *error) {
    for (int64_t input = 0; input < layer->k; input++) {
        if (groups[input] < 0 || groups[input] >= layer->groups)
            return fail(error, KILN_BAD_FILE, "g_idx[%" PRId64 "] is %d, but there are %" PRId64 " groups",
                        input, groups[input], layer->groups);
        layer->group_size += groups[input] == 0;
    }
    if (!gives_groups(layer, layer->group_size))
        return fail(error, KILN_UNSUPPORTED, "its g_idx gives the groups unequal sizes");
    for (int64_t input = 0; input < layer->k; input++) {
        int64_t rank = counts[groups[input]]++, column = groups[input] * layer->group_size + rank;
        if (rank == layer->group_size || column >= layer->k)
            return fail(error, KILN_UNSUPPORTED, "its g_idx gives the groups unequal sizes");
        layer->order[column] = (int32_t)input;
    }
    return true;
}

static bool read_order(struct packed_layer *layer, const struct file *file, const struct stored_array *g_idx,
                       struct error *error) {
    if (g_idx->tensor.shape[0] != layer->k)
        return fail(error, KILN_BAD_FILE, "its g_idx has %" PRId64 " entries for %" PRId64 " inputs",
                    g_idx->tensor.shape[0], layer->k);
    int32_t *groups = calloc((size_t)layer->k, sizeof *groups);
    int64_t *counts = calloc((size_t)layer->groups, sizeof *counts);
    layer->order = calloc((size_t)layer->k, sizeof *layer->order);
    bool ok = groups && counts && layer->order
                  ? file_read(file, g_idx->offset, groups, (size_t)layer->k * sizeof *groups, error) &&
                        sort_inputs(layer, groups, counts, error)
                  : fail(error, KILN_OUT_OF_MEMORY, "no memory for its g_idx");
    free(groups);
    free(counts);
    return ok;
}

/* Drops an order that changes nothing. */
static bool check_order(struct packed_layer *layer, bool reorder, struct error *error) {
    for (int64_t column = 0; column < layer->k; column++)
        if (layer->order[column] != column)
            return reorder || fail(error, KILN_UNSUPPORTED,
                                   "it uses act-order (desc_act), so a group's inputs are not neighbours. "
                                   "--reorder sorts them, "
                                   "and activations must then be gathered by the layer's weight_order");
    free(layer->order);
    layer->order = NULL;
    return true;
}

bool packed_layer_open(struct packed_layer *layer, const struct rewrite *rewrite, const char *qweight,
                       const struct packed_hints *hints, struct error *error) {
    const struct safetensors *file = &rewrite->input;
    int prefix = packed_layer_prefix(qweight);
    *layer = (struct packed_layer){.name = sibling(qweight, prefix, "weight")};
    if (!layer->name)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for a name");
    if (!find_part(file, qweight, "qweight", DTYPE_BIT(KILN_I32), 2, &layer->qweight, error) ||
        !find_part(file, qweight, "qzeros", DTYPE_BIT(KILN_I32), 2, &layer->qzeros, error) ||
        !find_part(file, qweight, "scales", DTYPES_PLAIN, 2, &layer->scales, error) ||
        !read_shapes(layer, hints->format, error))
        return false;
    bool needs_order = hints->has_act_order && layer->groups > 1;
    if (!needs_order && !has_sibling(file, qweight, prefix, "g_idx"))
        return guess_group_size(layer, hints->group_size, error);
    struct stored_array g_idx;
    return find_part(file, qweight, "g_idx", DTYPE_BIT(KILN_I32), 1, &g_idx, error) &&
           read_order(layer, &rewrite->file, &g_idx, error) && check_order(layer, hints->reorder, error);
}

void packed_layer_close(struct packed_layer *layer) {
    free(layer->name);
    free(layer->order);
}
