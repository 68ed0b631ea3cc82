/* What the Hopper variants of the quant_gemm family share on the host. */
#ifndef KILN_GPU_HOPPER_QUANT_HOST_H
#define KILN_GPU_HOPPER_QUANT_HOST_H

#include "kernels/gpu/hopper/gemm_host.h"
#include "kernels/gpu/hopper/quant_args.h"

/* Each ends with a variant that has no name. */
extern const struct variant HOPPER_STREAM_VARIANTS[];
extern const struct variant HOPPER_WIDE_QUANT_VARIANTS[];

/* What all of them need: floats out, one size for all groups, a b that a tensor map can describe, and partial
 * sums of a bearable size. */
bool hopper_quant_fits(const struct quant_gemm_problem *problem, int splits, struct error *why);

/* Whether hopper_factor_blocks can describe the scale and zero of the factor `name`. */
bool hopper_blocks_fit(const struct quant_factor *factor, const char *name, struct error *why);

struct factor_blocks hopper_factor_blocks(const struct quant_factor *factor);

/* Whether its scale and zero stay the same over each `length` of k. */
static inline bool has_blocks_of(const struct quant_factor *factor, int32_t k, int length) {
    return factor->block_k >= k || factor->block_k % length == 0;
}

/* The sizes, `a` and the epilogue of a problem. */
struct gemm_problem hopper_as_gemm(const struct quant_gemm_problem *problem);

/* Adds a launch that gathers a 16-bit a, whose k is a multiple of 8, into `rows` rows of scratch: in the
 * order in which codes of `bits` bits reach a wgmma, or with 0 in its own. */
bool hopper_can_copy_a(const struct quant_gemm_problem *problem, struct error *why);
bool hopper_add_copy_of_a(struct gpu *gpu, const struct quant_gemm_problem *problem, int bits, int64_t rows,
                          struct gemm_matrix *copy, struct plan *plan, struct error *error);

typedef bool hopper_quant_step(const struct variant *variant, struct gpu *gpu,
                               const struct quant_gemm_problem *problem, const struct gemm_problem *product,
                               const int *knobs, struct plan *plan, struct error *error);

/* Plans `step`, whose `product` comes from hopper_as_gemm and has the knob's splits, and then their sum. */
bool hopper_plan_quant(const struct variant *variant, struct device *device,
                       const struct quant_gemm_problem *problem, const int *knobs, hopper_quant_step *step,
                       struct plan *plan, struct error *error);

#endif
