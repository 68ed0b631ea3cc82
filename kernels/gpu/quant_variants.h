/* The GPU's variants for quantized and grouped products, and for the steps round them. */
#ifndef KILN_GPU_QUANT_VARIANTS_H
#define KILN_GPU_QUANT_VARIANTS_H

#include "kernels/core/arithmetic.h"
#include "kernels/gpu/amd/arch.h"
#include "kernels/gpu/gpu.h"
#include "kernels/gpu/portable/quant_args.h"
#include "kernels/ops/convert_problem.h"

/* Each ends with a variant that has no name. */
extern const struct variant PORTABLE_CONVERT_VARIANTS[];
extern const struct variant PORTABLE_QUANT_VARIANTS[];
extern const struct variant PORTABLE_MATRIX_VARIANTS[MATRIX_KINDS][5]; /* a device has one of these lists */
extern const struct variant PORTABLE_ROUTING_VARIANTS[];

/* Adds the launch for a problem whose step is not CONVERT_QUANTIZE. */
bool gpu_add_dequantize(struct gpu *gpu, const struct convert_problem *problem, struct plan *plan,
                        struct error *error);

/* Given its problem and splits, fills in the rest of what a portable product needs to divide K into whole
 * steps and to store its results. Returns the problem for gemm_add_finish, which must follow if there are
 * several. */
struct gemm_problem quant_divide_k(struct quant_gemm_args *args, int step, struct plan *plan);

/* gpu_find_workers for such a product. It also sets its workers. */
bool quant_find_workers(struct gpu *gpu, const char *source, const char *name, int tile_rows, int tile_cols,
                        struct quant_gemm_args *args, struct gpu_geometry *geometry, struct error *error);

#endif
