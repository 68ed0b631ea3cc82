/* The GPU's variants for quantized and grouped products, and for the steps round them. */
#ifndef KILN_GPU_QUANT_VARIANTS_H
#define KILN_GPU_QUANT_VARIANTS_H

#include "kernels/core/arithmetic.h"
#include "kernels/gpu/amd/arch.h"
#include "kernels/gpu/gpu.h"
#include "kernels/ops/convert_problem.h"

/* Each ends with a variant that has no name. */
extern const struct variant PORTABLE_CONVERT_VARIANTS[];
extern const struct variant PORTABLE_QUANT_VARIANTS[];
extern const struct variant PORTABLE_MATRIX_VARIANTS[MATRIX_KINDS][5]; /* a device has one of these lists */
extern const struct variant PORTABLE_ROUTING_VARIANTS[];

/* Adds the launch for a problem whose step is not CONVERT_QUANTIZE. */
bool gpu_add_dequantize(struct gpu *gpu, const struct convert_problem *problem, struct plan *plan,
                        struct error *error);

#endif
