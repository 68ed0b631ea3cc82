/* Reading a parameter's value, in whichever form it was sent. */
#ifndef KILN_KERNELS_PARAM_H
#define KILN_KERNELS_PARAM_H

#include "kernels/ops/call.h"

/* Fails with KILN_BAD_PARAMETER, or KILN_BAD_DTYPE for an unknown dtype. Leaves `given` alone. */
bool param_read(const struct param_spec *spec, const kiln_param *param, struct param_value *value,
                struct error *error);

/* Refuses the value with "NAME is VALUE but must be WANTED". Returns false. */
bool param_refuse(const kiln_param *param, const char *wanted, struct error *error);

#endif
