/* Operations are data: the server, the CLI, the harness and the docs are driven by these descriptions. */
#ifndef KILN_KERNELS_OP_H
#define KILN_KERNELS_OP_H

#include "kernels/core/tensor.h"

enum {
    OP_MAX_OPERANDS = 24,
    OP_MAX_PARAMS = 16
};

struct operand_spec {
    const char *name;
    const char *shape; /* for people: "[..., M, K]" */
    const char *summary;
    bool is_output;
    bool optional;
    const char *may_alias; /* of an output: the inputs that may be the very same view, as in "a b" */
    bool in_place; /* of an output: it is only partly written, and its view is given as an input's is */
    bool replaced; /* of one in place: it is written in full after all, and never read */
};

enum param_type {
    PARAM_INT,
    PARAM_COMPLEX,
    PARAM_CHOICE,
    PARAM_DTYPE,
    PARAM_REAL,
    PARAM_PAIR, /* of integers: "1,128" */
    PARAM_TEXT  /* printable ASCII, which the op parses; blanks are dropped */
};

struct param_spec {
    const char *name;
    const char *summary;
    enum param_type type;
    const char *fallback;       /* as text; NULL when the op works it out */
    int64_t min, max;           /* PARAM_INT, and each of a PARAM_PAIR */
    const char *const *choices; /* PARAM_CHOICE; ends with NULL */
    double least, most;         /* PARAM_REAL; with both infinite, NaN is valid too */
};

struct op_cost {
    double flops, bytes;
};

struct call;
struct expected;
struct family;
struct index_fault;
struct planner;
struct specimen;

struct op {
    const char *name;
    const char *alias;
    const char *summary;
    const struct operand_spec *operands;
    int operand_count;
    const struct param_spec *params;
    int param_count;
    bool is_product;    /* with few rows its time goes on reading a matrix, which merged rows share */
    bool has_host_step; /* its plan may have one, so no program can hold it */
    const void *detail; /* for its functions */
    /* For an op of several steps: the family that does most of the work. Launch parameters with no variant
     * go to its steps, and statistics count its variant. */
    const struct family *main_family;
    const struct specimen *specimen; /* optional: how to make and check a call of any size */

    /* The shape rule: checks the inputs and parameters, and gives each output's dtype and shape at its
     * operand's index. */
    bool (*infer)(const struct call *call, struct tensor *outputs, struct error *error);
    struct op_cost (*cost)(const struct call *call);
    /* Optional. `operands` has a bit for each whose first axis counts the same rows, every output included.
     * Says whether a row of the outputs follows from that row of those and the whole of the others, with the
     * same bits among any 64 rows or fewer, whatever the other rows hold and wherever the rows lie. */
    bool (*by_rows)(const struct call *call, uint32_t operands);
    /* For an op with by_rows that reports bad indices. If the operand holds some, sets the `operand`, `least`
     * and `most` of `range`, so that they can be checked before rows are merged. */
    bool (*index_range)(const struct call *call, int operand, struct index_fault *range);
    /* Lowers a checked call to problems for kernel families. */
    bool (*lower)(const struct call *call, struct planner *planner, struct error *error);
    /* Works out a checked call whose inputs are in host memory, plainly, in double precision and without
     * `lower`. An in-place output has its old content. Fills each output's entry at its operand's index: see
     * reference.h. */
    bool (*reference)(const struct call *call, struct expected *outputs, struct error *error);
};

static inline bool operand_is_read(const struct operand_spec *spec) {
    return !spec->is_output || spec->in_place;
}

/* Whether what the operand holds before the call can matter. */
static inline bool operand_needs_content(const struct operand_spec *spec) {
    return operand_is_read(spec) && !spec->replaced;
}

extern const struct op gemm_op, linear_op, gated_linear_op;
extern const struct op qkv_projection_op, einsum_op, factorized_matmul_op, gemm_multi_op;
extern const struct op attention_op, paged_attention_op, gated_attention_op, block_sparse_attention_op;
extern const struct op mla_decode_op, mla_decode_fused_op, kv_append_op, delta_rule_op;
extern const struct op gemm_quant_op, grouped_gemm_op, moe_op, quantize_op, dequantize_op;
extern const struct op rms_norm_op, layer_norm_op, softmax_op, log_softmax_op, sum_op, mean_op;
extern const struct op argmax_op, top_k_op, sample_op;
extern const struct op expert_gemm_op, gather_op, scatter_op, clamped_swiglu_op;
extern const struct op embedding_op, rope_op, gated_act_op, copy_op, fill_op, where_op, clamp_op;
extern const struct op add_op, sub_op, mul_op, div_op, maximum_op, minimum_op, pow_op;
extern const struct op relu_op, gelu_op, gelu_tanh_op, silu_op, sigmoid_op, tanh_op, exp_op, log_op;
extern const struct op neg_op, abs_op, sqrt_op, rsqrt_op, reciprocal_op, sin_op, cos_op;

/* Ends with NULL. */
extern const struct op *const OPS[];

/* By name or alias. Fails with KILN_UNKNOWN_OP and the list of ops. */
bool op_find(const char *name, const struct op **op, struct error *error);

/* -1 when the op has no operand of that name. */
int op_operand_index(const struct op *op, const char *name);

/* Whether the operand at `output` may be the very view of the one at `other`. */
bool op_may_alias(const struct op *op, int output, int other);

#endif
