/* The `plan` functions of the four families' variants, whose `detail` is a quant_kernels. */
#ifndef KILN_KERNELS_CPU_QUANT_PLANS_H
#define KILN_KERNELS_CPU_QUANT_PLANS_H

#include "kernels/core/variant.h"

enum {
    QUANT_MAX_BLOCK_COLS = 2048
};

bool quant_product_fits(const struct variant *variant, const void *problem, const int *knobs,
                        struct error *why);
/* Its knobs, mc and nc, limit a block's rows and columns where they are not 0. Neither changes the bits. */
bool plan_quant_product(const struct variant *variant, struct device *device, const void *problem,
                        const int *knobs, struct plan *plan, struct error *error);
bool plan_routing(const struct variant *variant, struct device *device, const void *problem, const int *knobs,
                  struct plan *plan, struct error *error);
bool plan_convert(const struct variant *variant, struct device *device, const void *problem, const int *knobs,
                  struct plan *plan, struct error *error);
bool plan_unblock(const struct variant *variant, struct device *device, const void *problem, const int *knobs,
                  struct plan *plan, struct error *error);

#endif
