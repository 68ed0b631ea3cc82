/* An operand X with its X_scale, X_zero and X_block. A value is (code - zero) * scale. Blocks cover the last
 * two axes, and an operand with fewer is one row. */
#ifndef KILN_KERNELS_SCALED_H
#define KILN_KERNELS_SCALED_H

#include "kernels/ops/call.h"
#include "protocol/dtype.h"

enum {
    DTYPES_SCALE = DTYPES_PLAIN | DTYPES_FP8 | DTYPE_BIT(KILN_E8M0)
};

struct scaled {
    const char *name;                           /* of the operand: "k_cache" */
    const char *prefix;                         /* of its three companions: "k_cache_" */
    const struct tensor *values, *scale, *zero; /* never NULL, but the last two may be absent */
    int64_t block_rows, block_columns;          /* as given: 0 is the whole axis */
};

/* For an op's description. An operand's companions follow it. */
#define SCALED_COMPANIONS(name)                                                                              \
    {name "_scale", "one for each block", "f32, f16, bf16, e8m0 or fp8", .optional = true}, {                \
        name "_zero", name "_scale's", "any dtype that is not complex", .optional = true                     \
    }
#define SCALED_BLOCK_PARAM(prefix)                                                                           \
    {                                                                                                        \
        prefix "block", "the rows and columns that share a scale; 0 is the whole axis", PARAM_PAIR, "0,0",   \
            .min = 0, .max = TENSOR_MAX_DIM                                                                  \
    }
#define SCALED_OUT_DTYPE_PARAM                                                                               \
    {                                                                                                        \
        .name = "out_dtype",                                                                                 \
        .summary = "f16, bf16 or f32; by default that of out, or else of the first operand, or bf16 if "     \
                   "that is quantized",                                                                      \
        .type = PARAM_DTYPE                                                                                  \
    }

/* The operand at that index, with the two that follow it. */
struct scaled scaled_of(const struct call *call, int operand, const char *prefix, int block_param);
struct scaled unscaled(const char *name, const struct tensor *values);

static inline bool is_scaled(const struct scaled *operand) {
    return tensor_present(operand->scale) || tensor_present(operand->zero);
}

static inline kiln_dtype plain_dtype_for(kiln_dtype dtype) {
    return dtype_in(dtype, DTYPES_PLAIN) ? dtype : KILN_BF16;
}

/* Replaces the default in `*dtype` with that of the parameter or of the output, whichever is given. */
bool choose_out_dtype(const struct call *call, int out, int param, unsigned allowed, kiln_dtype *dtype,
                      struct error *error);

/* For an op's cost. An absent tensor has none. */
double stored_bytes(const struct tensor *tensor);
double scaled_bytes(const struct scaled *operand);

/* Checks the dtypes of scale and zero against two sets, and their shapes. Each has the operand's rank and one
 * element a block, except that any axis may have size 1 if it is not among the last two. An operand with one
 * block a matrix may also have a scale of one element in any rank, and an empty one any that is empty. */
bool scaled_check(const struct scaled *operand, unsigned scale_dtypes, unsigned zero_dtypes,
                  struct error *error);

/* For by_rows, where `operands` is its argument: the operand has the rows, and its scale and zero either have
 * them too, with no block across rows, or are the same for any rows. */
bool scaled_by_rows(const struct call *call, uint32_t operands, const struct scaled *operand);

/* The size of the axis that is `back` places from the end, where the last is 1; 1 if there is no such axis.
 */
int64_t size_from_end(const struct tensor *tensor, int back);

/* How many rows or columns share a scale: from 1 to the axis, or 1 when that is empty. */
int64_t scaled_block_rows(const struct scaled *operand);
int64_t scaled_block_columns(const struct scaled *operand);

/* The full shape of the operand's scale. */
struct tensor scaled_scale_shape(const struct scaled *operand);

/* The offset in the scale or the zero of the block that holds the operand's `index`th element in row-major
 * order. */
int64_t scaled_block_offset(const struct scaled *operand, const struct tensor *scale, int64_t index);

/* Dequantizes `count` elements of one row in host memory, from the `first`th in row-major order. */
void scaled_load(const struct scaled *operand, int64_t first, int64_t count, double *values);
/* The same, with each code first rounded to `precision`. */
void scaled_load_rounded(const struct scaled *operand, kiln_dtype precision, int64_t first, int64_t count,
                         double *values);

/* Fails with "NAME is f64 but must be f16, bf16 or f32". An absent tensor passes. */
bool check_dtype_in(const char *name, kiln_dtype dtype, unsigned set, struct error *error);

#endif
