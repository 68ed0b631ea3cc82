/* Elements of arrays in host memory, in any dtype that is not complex. An index may be negative. */
#ifndef KILN_PROTOCOL_ELEMENT_H
#define KILN_PROTOCOL_ELEMENT_H

#include "protocol/kiln_types.h"

/* Exact, except for an i64 past 2^53. */
double element_get(const void *data, kiln_dtype dtype, int64_t index);

/* Rounds once, to nearest even. 8 and 4 bits saturate as in narrow.h; i32 and i64 take only what they hold.
 */
void element_set(void *data, kiln_dtype dtype, int64_t index, double value);

#endif
