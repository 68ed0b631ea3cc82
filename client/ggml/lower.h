/* Turning one node of a ggml graph into kiln ops.
 *
 * An op has one function, which either records its ops or returns false. ggml's question whether an op is
 * supported is answered by a trial of that same function, on a node that may have no memory yet, so the two
 * cannot disagree. A function must therefore decline by the node's types, shapes, strides and parameters
 * alone, and must decline whatever the daemon would refuse. It is called only when the node and its sources
 * have elements, and layouts that kiln can express. */
#ifndef KILN_GGML_LOWER_H
#define KILN_GGML_LOWER_H

#include "client/ggml/cells.h"
#include "client/ggml/view.h"

struct lowering;

struct rule {
    const char *name; /* as ggml_op_desc gives it: "MUL_MAT", and "SILU" or "SWIGLU" for UNARY and GLU */
    bool (*lower)(struct lowering *lowering, const struct gg_tensor *node); /* NULL if it only makes a view */

    /* May be NULL. The 16-bit dtype that the node would round an f32 source to anyway, or else KILN_F32. If
     * all its readers agree, the source is made in that dtype. `own` is what the node's result is made in. */
    kiln_dtype (*rounds)(const struct gg_tensor *node, int source, kiln_dtype own);

    bool any_dtype; /* it can write an f32 result as f16 or bf16 */
};

/* From the table in rules.c, or NULL. */
const struct rule *rule_of(const struct gg_tensor *node);

/* Views. Those of tensors have rank 4, as [ne[3], ne[2], ne[1], ne[0]], and strides that need not be ggml's.
 * Their `buffer` means something only to the functions here. */

/* A tensor's present value: to read, or to write a part of. It has the tensor's dtype, unless `rounds`
 * agreed. */
kiln_tensor lower_view(struct lowering *lowering, const struct gg_tensor *tensor);

/* Before lower_view, for a mask. A pass carries little of a member's shared memory, so the host copies a
 * large input to the device first. */
void lower_send_ahead(struct lowering *lowering, const struct gg_tensor *tensor);

/* Where to write all of a node's result. It is dense and overlaps no source, even for an op in place. */
kiln_tensor lower_output(struct lowering *lowering, const struct gg_tensor *node);

kiln_tensor lower_temporary(struct lowering *lowering, kiln_dtype dtype, uint32_t rank, const int64_t *shape);

/* A vector that becomes weights, so that the ops which read it can merge. */
kiln_tensor lower_constant(struct lowering *lowering, kiln_dtype dtype, int64_t count, const void *data);

/* The view itself if it has the dtype, or else a copy. */
kiln_tensor lower_convert(struct lowering *lowering, kiln_tensor view, kiln_dtype dtype);

/* The view itself if it is dense, or else a copy. */
kiln_tensor lower_dense(struct lowering *lowering, kiln_tensor view);

/* Recording. Lists end with an entry that has no name, which the macros add. An operand whose view is {0} is
 * left out. Parameters' texts must be static. Both functions return true, for `return lower_...`. */

enum {
    OPERAND_WRITTEN = 1,
    /* The op holds for any size of the first axis, if all such operands have it. Where that size is the
     * graph's count of tokens, it becomes KILN_ROWS, and other processes' tokens can join the op. */
    OPERAND_BY_ROWS = 2,
};

struct operand {
    const char *name;
    kiln_tensor view;
    unsigned role;
};

/* clang-format off */
#define IN(name, view) {name, view, 0}
#define OUT(name, view) {name, view, OPERAND_WRITTEN}
#define IN_ROWS(name, view) {name, view, OPERAND_BY_ROWS}
#define OUT_ROWS(name, view) {name, view, OPERAND_WRITTEN | OPERAND_BY_ROWS}
#define OPERANDS(...) ((const struct operand[]){__VA_ARGS__, {0}})

#define INTEGER(name, number) {name, KILN_VALUE_INT, 0, {.integer = (number)}}
#define REAL(name, number) {name, KILN_VALUE_REAL, 0, {.real = (number)}}
#define TEXT(name, string) {name, KILN_VALUE_TEXT, 0, {.text = (string)}}
#define PARAMS(...) ((const kiln_param[]){__VA_ARGS__, {0}})
/* clang-format on */

/* Records the op with its views as they are. `params` may be NULL. */
bool lower_emit(struct lowering *lowering, const char *op, const struct operand *operands,
                const kiln_param *params);

/* For an op that takes any axes before its last: element-wise ops, norms, softmax, linear. The operands by
 * rows have one rank, and may broadcast. Their axes of size 1 are dropped so that the tokens come first. */
bool lower_map(struct lowering *lowering, const char *op, const struct operand *operands,
               const kiln_param *params);

bool lower_copy(struct lowering *lowering, kiln_tensor from, kiln_tensor to);

/* The graph's tokens, if they are few enough to merge. Otherwise, and in a trial, 0. */
int64_t lower_tokens(const struct lowering *lowering);

/* Doing several nodes at once. In a trial these find nothing, so each node must also work alone. */

/* The node `distance` places after this one in the graph, if it is still to be lowered; otherwise NULL. */
const struct gg_tensor *lower_ahead(struct lowering *lowering, const struct gg_tensor *node, int distance);

/* Whether only this graph sees the node's result, and nothing writes to it but the node. */
bool lower_is_internal(struct lowering *lowering, const struct gg_tensor *node);

/* The one node that reads an internal node, itself or through views, if that is no op in place. Or NULL. */
const struct gg_tensor *lower_sole_reader(struct lowering *lowering, const struct gg_tensor *node);

/* How many of the first columns of a node's result anything may read. */
int64_t lower_columns_read(struct lowering *lowering, const struct gg_tensor *node);

/* Whether the tensor already has the value that it keeps to the end of the graph. */
bool lower_is_settled(struct lowering *lowering, const struct gg_tensor *tensor);

/* The caller has done the work of this later node, into its lower_output or lower_place if anything reads it.
 */
void lower_absorb(struct lowering *lowering, const struct gg_tensor *node);

/* The dtype that the node's result is to be made in. */
kiln_dtype lower_dtype(struct lowering *lowering, const struct gg_tensor *node);

/* Instead of lower_output: an internal node's rows are those of this matrix, in a temporary. */
void lower_place(struct lowering *lowering, const struct gg_tensor *node, kiln_tensor matrix);

/* The latest node so far to write to the tensor's memory, or NULL. */
const struct gg_tensor *lower_last_writer(struct lowering *lowering, const struct gg_tensor *tensor);

/* Whether an earlier node's ops could as well come last. If so, they can be moved there, or be taken back. */
bool lower_can_wait(struct lowering *lowering, const struct gg_tensor *node);
void lower_postpone(struct lowering *lowering, const struct gg_tensor *node);
void lower_retract(struct lowering *lowering, const struct gg_tensor *node);

/* What the host knows. In a trial, nothing. */

bool lower_is_weights(struct lowering *lowering, const struct gg_tensor *tensor);

/* The first byte of small weights, which cannot change under a program. Otherwise NULL. */
const void *lower_peek_weights(struct lowering *lowering, const struct gg_tensor *tensor);

/* The first byte of an input that the host can read before each run. Otherwise NULL. */
const void *lower_peek_input(struct lowering *lowering, const struct gg_tensor *tensor);

/* Whether a vector of i32 is an input that holds 0, 1, 2 and so on. The graph is lowered again when that
 * changes. */
bool lower_counts_up(struct lowering *lowering, const struct gg_tensor *vector);

/* Not in a trial. The graph is lowered again when the paging no longer suits. `lists` gets what
 * cells_describe writes before each run. */
struct paging lower_cells(struct lowering *lowering, const struct cells *cells, kiln_tensor *lists);

/* Not in a trial. Up to 4 numbers that may differ between processes whose programs merge. */
kiln_tensor lower_private_list(struct lowering *lowering, int64_t count, const int32_t *numbers);

#endif
