#include "protocol/dtype.h"

#include <strings.h>

static const struct {
    const char *name;
    int bits;
} DTYPES[] = {
    [KILN_DTYPE_NONE] = {"unknown", 0},
    [KILN_F16] = {"f16", 16},
    [KILN_BF16] = {"bf16", 16},
    [KILN_F32] = {"f32", 32},
    [KILN_F64] = {"f64", 64},
    [KILN_C64] = {"c64", 64},
    [KILN_C128] = {"c128", 128},
    [KILN_I8] = {"i8", 8},
    [KILN_U8] = {"u8", 8},
    [KILN_I32] = {"i32", 32},
    [KILN_I64] = {"i64", 64},
    [KILN_E4M3] = {"e4m3", 8},
    [KILN_E5M2] = {"e5m2", 8},
    [KILN_E4M3FNUZ] = {"e4m3fnuz", 8},
    [KILN_E5M2FNUZ] = {"e5m2fnuz", 8},
    [KILN_E8M0] = {"e8m0", 8},
    [KILN_I4] = {"i4", 4},
    [KILN_U4] = {"u4", 4},
    [KILN_E2M1] = {"e2m1", 4},
};
enum {
    DTYPE_COUNT = sizeof DTYPES / sizeof *DTYPES
};

const char *dtype_name(kiln_dtype dtype) {
    return DTYPES[(unsigned)dtype < DTYPE_COUNT ? dtype : KILN_DTYPE_NONE].name;
}

kiln_dtype dtype_from_name(const char *name) {
    for (int dtype = 1; dtype < DTYPE_COUNT; dtype++)
        if (strcasecmp(name, DTYPES[dtype].name) == 0)
            return (kiln_dtype)dtype;
    return KILN_DTYPE_NONE;
}

int dtype_bits(kiln_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? DTYPES[dtype].bits : 0;
}
