/* What a graph does with each of its tensors: who reads it, in which dtype, and whether it must reach memory.
 */
#ifndef KILN_GGML_VALUES_H
#define KILN_GGML_VALUES_H

#include "client/ggml/buffer.h"
#include "client/ggml/lower.h"

struct value {
    const struct gg_tensor *tensor;
    struct value *root;      /* which owns the memory: itself, unless it is a view */
    const struct rule *rule; /* NULL unless it is a node with work to do */
    int index;               /* in the graph; -1 for a leaf, or a node of another part */
    int uses;                /* by this part's nodes */

    /* Of roots */
    int writers, readers; /* nodes with work */
    const struct value *reader;
    int last_write;   /* the index of its last writer */
    kiln_dtype dtype; /* to keep it in */
    bool escapes;     /* someone may read it after the graph */
    bool has_home;    /* it lies in its ggml buffer. Otherwise it is only a temporary. */
    bool is_crowded;  /* ggml gave its memory to another such value too, and the graph writes one of them */
    struct home home;

    /* The lowering's own */
    kiln_tensor storage; /* its buffer, offset and dtype; no dtype until it has one */
    int64_t pitch;       /* of its rows in the storage, if that is not ne[0] */
    kiln_tensor result;  /* of an op in place, before it is copied there */
    const struct gg_tensor *written_by;
    size_t first_op, end_op;
    bool is_absorbed, is_sent;
};

struct values {
    struct value *items; /* the nodes in order, then each other tensor after one that names it */
    size_t count, node_count;
    int32_t *slots;
    size_t slot_mask;
    int64_t tokens; /* the rows of its first product with weights, or 0 */
};

/* Clear them whatever the outcome. */
bool values_analyse(struct values *values, const struct gg_graph *graph, struct error *error);
void values_clear(struct values *values);

/* For a node, or a tensor that one names. */
struct value *values_find(const struct values *values, const struct gg_tensor *tensor);

#endif
