/* What someone who named an unknown op may have meant. */
#ifndef KILN_KERNELS_OPS_NEAR_OPS_H
#define KILN_KERNELS_OPS_NEAR_OPS_H

#include "kernels/core/name_list.h"

/* The ops that other libraries call so, or else those whose names are closest. It may be empty. */
struct name_list near_ops(const char *name);

#endif
