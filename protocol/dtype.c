#include "protocol/dtype.h"

#include <float.h>
#include <strings.h>

#define TORCH_PREFIX "torch."

static const struct {
    const char *name;
    int bits;
    int digits;         /* of a float's significand; 0 for an integer */
    int least_exponent; /* of a normal float */
    double least, most;
} DTYPES[] = {
    [KILN_DTYPE_NONE] = {"unknown", 0, 0, 0, 0, 0},
    [KILN_F16] = {"f16", 16, 11, -14, -65504, 65504},
    [KILN_BF16] = {"bf16", 16, 8, -126, -0x1.fep127, 0x1.fep127},
    [KILN_F32] = {"f32", 32, 24, -126, -FLT_MAX, FLT_MAX},
    [KILN_F64] = {"f64", 64, 53, -1022, -DBL_MAX, DBL_MAX},
    [KILN_C64] = {"c64", 64, 24, -126, -FLT_MAX, FLT_MAX},
    [KILN_C128] = {"c128", 128, 53, -1022, -DBL_MAX, DBL_MAX},
    [KILN_I8] = {"i8", 8, 0, 0, INT8_MIN, INT8_MAX},
    [KILN_U8] = {"u8", 8, 0, 0, 0, UINT8_MAX},
    [KILN_I32] = {"i32", 32, 0, 0, INT32_MIN, INT32_MAX},
    [KILN_I64] = {"i64", 64, 0, 0, -0x1p63, 0x1p63},
    [KILN_E4M3] = {"e4m3", 8, 4, -6, -448, 448},
    [KILN_E5M2] = {"e5m2", 8, 3, -14, -57344, 57344},
    [KILN_E4M3FNUZ] = {"e4m3fnuz", 8, 4, -7, -240, 240},
    [KILN_E5M2FNUZ] = {"e5m2fnuz", 8, 3, -15, -57344, 57344},
    [KILN_E8M0] = {"e8m0", 8, 1, -127, 0x1p-127, 0x1p127},
    [KILN_I4] = {"i4", 4, 0, 0, -8, 7},
    [KILN_U4] = {"u4", 4, 0, 0, 0, 15},
    [KILN_E2M1] = {"e2m1", 4, 2, 0, -6, 6},
};
enum {
    DTYPE_COUNT = sizeof DTYPES / sizeof *DTYPES
};

const char *dtype_name(kiln_dtype dtype) {
    return DTYPES[(unsigned)dtype < DTYPE_COUNT ? dtype : KILN_DTYPE_NONE].name;
}

/* As numpy, ml_dtypes and torch spell them. */
static const char *const LONG_NAMES[DTYPE_COUNT] = {
    [KILN_F16] = "float16",
    [KILN_BF16] = "bfloat16",
    [KILN_F32] = "float32",
    [KILN_F64] = "float64",
    [KILN_C64] = "complex64",
    [KILN_C128] = "complex128",
    [KILN_I8] = "int8",
    [KILN_U8] = "uint8",
    [KILN_I32] = "int32",
    [KILN_I64] = "int64",
    [KILN_E4M3] = "float8_e4m3fn",
    [KILN_E5M2] = "float8_e5m2",
    [KILN_E4M3FNUZ] = "float8_e4m3fnuz",
    [KILN_E5M2FNUZ] = "float8_e5m2fnuz",
    [KILN_E8M0] = "float8_e8m0fnu",
};

kiln_dtype dtype_from_name(const char *name) {
    if (strncasecmp(name, TORCH_PREFIX, sizeof TORCH_PREFIX - 1) == 0)
        name += sizeof TORCH_PREFIX - 1;
    for (int dtype = 1; dtype < DTYPE_COUNT; dtype++)
        if (strcasecmp(name, DTYPES[dtype].name) == 0 ||
            (LONG_NAMES[dtype] && strcasecmp(name, LONG_NAMES[dtype]) == 0))
            return (kiln_dtype)dtype;
    return KILN_DTYPE_NONE;
}

int dtype_bits(kiln_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? DTYPES[dtype].bits : 0;
}

bool dtype_is_integer(kiln_dtype dtype) {
    return dtype_bits(dtype) && DTYPES[dtype].digits == 0;
}

double dtype_least(kiln_dtype dtype) {
    return DTYPES[dtype].least;
}

double dtype_most(kiln_dtype dtype) {
    return DTYPES[dtype].most;
}

int dtype_digits(kiln_dtype dtype) {
    return DTYPES[dtype].digits;
}

int dtype_least_exponent(kiln_dtype dtype) {
    return DTYPES[dtype].least_exponent;
}
