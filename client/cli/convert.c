#include "client/cli/convert.h"

#include <string.h>

#include "protocol/dtype.h"
#include "protocol/element.h"

static bool is_real(kiln_dtype dtype) {
    return dtype_in(dtype, DTYPES_REAL) && !dtype_is_integer(dtype);
}

static bool is_complex(kiln_dtype dtype) {
    return dtype == KILN_C64 || dtype == KILN_C128;
}

bool convert_supported(kiln_dtype from, kiln_dtype to) {
    return (is_real(from) && is_real(to)) || (is_complex(from) && is_complex(to));
}

void convert(const void *in, kiln_dtype from, void *out, kiln_dtype to, size_t count) {
    if (from == to) {
        memcpy(out, in, count * (size_t)dtype_size(from));
        return;
    }
    size_t components = is_complex(from) ? 2 * count : count;
    for (int64_t i = 0; i < (int64_t)components; i++)
        element_set(out, part_dtype(to), i, element_get(in, part_dtype(from), i));
}
