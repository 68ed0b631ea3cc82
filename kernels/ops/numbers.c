#include "kernels/ops/numbers.h"

#include "kernels/ops/estimate.h"

/* The ratio of the two roundoffs, with room for the reference's own. */
static const double F64_SLACK = 0x1p-27;

double complex host_factor(const struct tensor *tensor, int64_t offset, kiln_dtype precision) {
    if (dtype_parts(tensor->dtype) == 2)
        return __builtin_complex(host_part(tensor, offset, 0), host_part(tensor, offset, 1));
    return tensor->dtype == precision ? host_value(tensor, offset)
                                      : round_to_dtype(precision, host_load(tensor, offset));
}

void expect_number(struct expected *expected, int64_t index, kiln_dtype dtype, double complex value,
                   double slack) {
    const int64_t parts = dtype_parts(dtype);
    slack *= (double)parts * (part_dtype(dtype) == KILN_F64 ? F64_SLACK : 1);
    for (int part = 0; part < parts; part++) {
        struct estimate x =
            estimate_rounded((struct estimate){part ? cimag(value) : creal(value), slack}, part_dtype(dtype));
        expected->values[index * parts + part] = x.value;
        expected->bounds[index * parts + part] = x.bound;
    }
}
