/* The GPU's GEMM variants, and the steps that they share. */
#ifndef KILN_GPU_GEMM_VARIANTS_H
#define KILN_GPU_GEMM_VARIANTS_H

#include "kernels/core/arithmetic.h"
#include "kernels/gpu/gpu.h"
#include "kernels/ops/gemm_problem.h"

/* Each ends with a variant that has no name. */
extern const struct variant PORTABLE_GEMM_VARIANTS[];
extern const struct variant PORTABLE_LARGE_GEMM_VARIANTS[];
extern const struct variant PORTABLE_MULTI_VARIANTS[];
extern const struct variant HOPPER_GEMM_VARIANTS[];
extern const struct variant HOPPER_GATED_VARIANTS[];
extern const struct variant HOPPER_MULTI_VARIANTS[];

/* Every variant's first launch parameter: into how many parts K is cut when the request leaves that open. */
#define GEMM_SPLITS_KNOB                                                                                     \
    { "splits", 1, 1, GEMM_MAX_SPLITS }
enum {
    KNOB_SPLITS
};

enum gemm_axis {
    ALONG_ROWS,
    ALONG_COLS
}; /* the index that changes between neighbours in memory */

/* Whether a rows x cols matrix is contiguous that way, with every line on a 16-byte boundary. */
bool gemm_has_aligned_lines(const struct gemm_matrix *matrix, int32_t rows, int32_t cols,
                            enum gemm_axis axis);

static inline void gemm_transpose(struct gemm_matrix *matrix) {
    int64_t row_stride = matrix->row_stride;
    matrix->row_stride = matrix->col_stride;
    matrix->col_stride = row_stride;
}

/* The rows to budget for. Few all count as GEMM_INVARIANT_ROWS, so that their number changes no choice that
 * would change their bits. */
static inline int64_t gemm_budgeted_rows(const struct gemm_problem *problem) {
    int64_t rows = gemm_rows(problem);
    return larger(rows, GEMM_INVARIANT_ROWS) * (problem->batch * problem->m / rows);
}

/* Adds the main kernel. Its problem has `a` in b's dtype, and split_k >= 1 with each split written apart. */
typedef bool gemm_main_step(const struct variant *variant, struct gpu *gpu,
                            const struct gemm_problem *problem, const int *knobs, struct plan *plan,
                            struct error *error);

/* Plans `main_step` with what it needs around it: before, a copy of `a` with aligned rows, if `copy_a` or if
 * `a` must be rounded; after, the sum of the splits. */
bool gemm_plan_steps(const struct variant *variant, struct device *device, const struct gemm_problem *problem,
                     const int *knobs, bool copy_a, gemm_main_step *main_step, struct plan *plan,
                     struct error *error);

/* Makes a product write the plain sums of its split_k parts to scratch. Returns the problem for
 * gemm_add_finish, which then does what the product no longer does. */
struct gemm_problem gemm_divert_to_partials(struct gemm_problem *product, struct plan *plan);

/* out = act(alpha * (the sum of split_k matrices from a on) + beta * c + bias) */
bool gemm_add_finish(struct gpu *gpu, const struct gemm_problem *problem, struct plan *plan,
                     struct error *error);

/* Replaces the problem's b by a copy in scratch, in aligned lines along K or along N. */
bool gemm_add_copy_of_b(struct gpu *gpu, struct gemm_problem *problem, bool along_k, struct plan *plan,
                        struct error *error);

struct portable_gemm_args gemm_portable_args(const struct gemm_problem *problem, uint32_t workers);

/* Adds a kernel from portable/ that works through `tiles`. */
bool gemm_add_portable(struct gpu *gpu, const char *source, const char *name,
                       const struct gemm_problem *problem, int64_t tiles, struct plan *plan,
                       struct error *error);

#endif
