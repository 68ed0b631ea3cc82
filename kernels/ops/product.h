/* A matrix product as its ops see it: out = act(alpha * a * b + beta * c + bias), with numpy.matmul's shapes.
 * An op such as gemm or linear only says which of its operands and parameters play which part. */
#ifndef KILN_KERNELS_PRODUCT_H
#define KILN_KERNELS_PRODUCT_H

#include "kernels/ops/call.h"
#include "kernels/ops/gemm_problem.h"

struct factor {
    const char *name;
    const struct tensor *tensor;
    bool transposed; /* its last two axes; a vector has none to swap */
    bool conjugated;
};

struct product {
    struct factor a, b;
    const struct tensor *bias, *c, *out; /* never NULL, but each may be absent */
    double alpha, beta;
    double alpha_imaginary, beta_imaginary;
    enum activation act;
    int split_k;
    bool skip_reduce;
    kiln_dtype out_dtype; /* KILN_DTYPE_NONE when the request names none */
};

/* The choices of `act`, in the order of enum activation. */
extern const char *const ACTIVATION_NAMES[];
/* The choices of a transpose; all but the first swap the axes. */
extern const char *const TRANSPOSE_NAMES[];

/* `trans` is the index of one of those. */
static inline struct factor product_factor(const char *name, const struct tensor *tensor, int64_t trans) {
    return (struct factor){name, tensor, .transposed = trans != 0, .conjugated = trans == 2};
}

static inline bool product_reads_c(const struct product *product) {
    return product->beta != 0 || product->beta_imaginary != 0;
}

#define PRODUCT_ACT_PARAM                                                                                    \
    {                                                                                                        \
        .name = "act", .summary = "activation, applied last", .type = PARAM_CHOICE, .fallback = "none",      \
        .choices = ACTIVATION_NAMES                                                                          \
    }
#define PRODUCT_OUT_DTYPE_PARAM                                                                              \
    {                                                                                                        \
        .name = "out_dtype",                                                                                 \
        .summary = "f16, bf16 or f32; by default that of out, or else of the first operand",                 \
        .type = PARAM_DTYPE                                                                                  \
    }

/* out = a * b, to which an op may add. */
static inline struct product product_plain(const struct tensor *a, const struct tensor *b,
                                           const struct tensor *out) {
    static const struct tensor ABSENT;
    return (struct product){.a = {.name = "a", .tensor = a},
                            .b = {.name = "b", .tensor = b},
                            .bias = &ABSENT,
                            .c = &ABSENT,
                            .out = out,
                            .alpha = 1};
}

/* The `detail` of an op that is a product. */
struct product_reader {
    struct product (*read)(const struct call *call);
};

static inline struct product product_read(const struct call *call) {
    return ((const struct product_reader *)call->op->detail)->read(call);
}

/* The shape rule, to which an op adds checks of its own. It accepts DTYPES_BLAS too, if all operands agree.
 */
bool product_infer(const struct product *product, struct tensor *out, struct error *error);

/* A bias or the like must be absent or broadcast to the result. */
bool product_check_addend(const char *name, const struct tensor *addend, const struct tensor *out,
                          struct error *error);

/* For by_rows, where `operands` is its argument. Whether each row of the call is one row of this factor, and
 * whether a bias or the like is absent, the same for all rows, or has the call's rows. */
bool product_factor_by_rows(const struct call *call, uint32_t operands, const struct tensor *factor);
bool product_addend_by_rows(const struct call *call, uint32_t operands, const struct tensor *addend,
                            const struct tensor *out);

/* Of a checked product whose out is not empty. */
struct gemm_problem product_problem(const struct product *product);

/* Hands a checked product to the family for its dtype. */
bool product_solve(const struct product *product, struct planner *planner, struct error *error);

/* The other functions of such an op. */
bool product_by_rows(const struct call *call, uint32_t operands);
struct op_cost product_cost(const struct call *call);
bool product_lower(const struct call *call, struct planner *planner, struct error *error);
bool product_reference(const struct call *call, struct expected *outputs, struct error *error);

#endif
