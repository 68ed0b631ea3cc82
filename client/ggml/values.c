#include "client/ggml/values.h"

#include "client/ggml/host.h"
#include "client/ggml/rules.h"

static int32_t *slot_of(const struct values *values, const struct gg_tensor *tensor) {
    size_t slot = (uintptr_t)tensor * 0x9e3779b97f4a7c15U >> 40;
    for (;; slot++) {
        int32_t *entry = &values->slots[slot & values->slot_mask];
        if (!*entry || values->items[*entry - 1].tensor == tensor)
            return entry;
    }
}

struct value *values_find(const struct values *values, const struct gg_tensor *tensor) {
    return &values->items[*slot_of(values, tensor) - 1];
}

static struct value *add(struct values *values, const struct gg_tensor *tensor, int index) {
    values->items[values->count] = (struct value){.tensor = tensor, .index = index, .last_write = -1};
    *slot_of(values, tensor) = (int32_t)++values->count;
    return &values->items[values->count - 1];
}

static struct value *meet(struct values *values, const struct gg_tensor *tensor) {
    int32_t number = *slot_of(values, tensor);
    return number ? &values->items[number - 1] : add(values, tensor, -1);
}

static bool list_tensors(struct values *values, const struct gg_graph *graph, struct error *error) {
    size_t most = 1, slots = 2;
    for (int i = 0; i < graph->node_count; i++) {
        most += 2;
        for (int source = 0; source < GG_SOURCES; source++)
            most += graph->nodes[i]->src[source] ? 2 : 0;
    }
    while (slots <= most)
        slots *= 2;
    values->items = malloc(most * sizeof *values->items);
    values->slots = calloc(slots, sizeof *values->slots);
    values->slot_mask = slots - 1;
    if (!values->items || !values->slots)
        return no_memory(error);
    values->count = 0;
    for (int i = 0; i < graph->node_count; i++)
        add(values, graph->nodes[i], i);
    values->node_count = values->count;
    for (size_t i = 0; i < values->count; i++) {
        struct value *value = &values->items[i];
        value->root = value->tensor->view_src ? meet(values, value->tensor->view_src) : value;
        for (int source = 0; value->index >= 0 && source < GG_SOURCES; source++)
            if (value->tensor->src[source])
                meet(values, value->tensor->src[source])->uses++;
    }
    return true;
}

/* A cast names itself as a source. */
static struct value *source_of(const struct values *values, const struct value *node, int source) {
    const struct gg_tensor *tensor = node->tensor->src[source];
    return tensor && tensor != node->tensor ? values_find(values, tensor)->root : NULL;
}

static bool note_work(struct values *values, struct value *node, struct error *error) {
    const struct gg_tensor *tensor = node->tensor;
    if (!node_elements(tensor) || (host.marks_work && !(tensor->flags & GG_FLAG_COMPUTE)))
        return true;
    const struct rule *rule = rule_of(tensor);
    if (!rule)
        return fail(error, KILN_UNSUPPORTED, "%.*s is a %s, which kiln declines", GG_NAME_BYTES, tensor->name,
                    host.op_name(tensor));
    if (!rule->lower)
        return true;
    node->rule = rule;
    node->root->writers++;
    node->root->last_write = node->index;
    for (int source = 0; source < GG_SOURCES; source++) {
        struct value *read = source_of(values, node, source);
        if (read && read->reader != node) {
            read->readers++;
            read->reader = node;
        }
    }
    if (!values->tokens && rule->lower == lower_mul_mat && buffer_usage(tensor->src[0]) == GG_USAGE_WEIGHTS)
        values->tokens = tensor->ne[1] * tensor->ne[2] * tensor->ne[3];
    return true;
}

/* ggml reuses a node's memory once its readers have run, unless it is an output or has none. A callback on
 * the last node may also read that node's sources. Memory that ggml does not plan is its owner's to read at
 * any time. */
static void find_escapes(struct values *values, const struct gg_graph *graph) {
    for (struct value *node = values->items; node < values->items + values->node_count; node++) {
        int uses = host_uses(graph, node->tensor);
        bool is_last = node->index == graph->node_count - 1;
        node->root->escapes |= is_last || node->tensor->flags & GG_FLAG_OUTPUT || uses != node->uses ||
                               uses == (node->tensor->src[1] == node->tensor) ||
                               buffer_usage(node->root->tensor) != GG_USAGE_COMPUTE;
        for (int source = 0; is_last && source < GG_SOURCES; source++)
            if (source_of(values, node, source))
                source_of(values, node, source)->escapes = true;
    }
}

/* From the last node back, so that a node's readers have all spoken before it does. */
static void choose_dtypes(struct values *values) {
    for (size_t index = values->node_count; index-- > 0;) {
        struct value *node = &values->items[index];
        if (!node->rule)
            continue;
        kiln_dtype own = node_dtype(node->tensor);
        if (own != KILN_F32 || !node->dtype || node->root != node || node->escapes || node->writers > 1 ||
            !node->rule->any_dtype)
            node->dtype = own;
        for (int source = 0; source < GG_SOURCES; source++) {
            struct value *read = source_of(values, node, source);
            kiln_dtype wish =
                read && node->rule->rounds ? node->rule->rounds(node->tensor, source, node->dtype) : KILN_F32;
            if (read)
                read->dtype = read->dtype && read->dtype != wish ? KILN_F32 : wish;
        }
    }
}

static bool find_homes(struct values *values, bool written, struct error *error) {
    for (struct value *value = values->items; value < values->items + values->count; value++) {
        if (value->root != value || (value->writers > 0) != written || (!value->writers && !value->readers) ||
            (value->rule && !value->escapes))
            continue;
        value->has_home = true;
        value->dtype = node_dtype(value->tensor);
        if (!buffer_find(value->tensor, written, &value->home, error))
            return false;
    }
    return true;
}

static void find_crowds(struct values *values) {
    struct value *end = values->items + values->count;
    for (struct value *one = values->items; one < end; one++) {
        if (!one->has_home || !one->writers || buffer_usage(one->tensor) != GG_USAGE_COMPUTE)
            continue;
        for (struct value *other = values->items; other < end; other++)
            if (other != one && other->home.buffer == one->home.buffer &&
                one->home.offset < other->home.offset + host.size_of(other->tensor) &&
                other->home.offset < one->home.offset + host.size_of(one->tensor))
                one->is_crowded = other->is_crowded = true;
    }
}

bool values_analyse(struct values *values, const struct gg_graph *graph, struct error *error) {
    if (!list_tensors(values, graph, error))
        return false;
    for (size_t i = 0; i < values->node_count; i++)
        if (!note_work(values, &values->items[i], error))
            return false;
    find_escapes(values, graph);
    choose_dtypes(values);
    /* Writing to weights moves them, so that comes first. */
    if (!find_homes(values, true, error) || !find_homes(values, false, error))
        return false;
    find_crowds(values);
    return true;
}

void values_clear(struct values *values) {
    free(values->items);
    free(values->slots);
    *values = (struct values){0};
}
