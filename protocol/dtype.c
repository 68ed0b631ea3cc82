#include "protocol/dtype.h"

#include <float.h>
#include <strings.h>

#include "protocol/blocks.h"

#define TORCH_PREFIX "torch."

static const struct {
    const char *name;
    int bits;
    int digits;         /* of a float's significand; 0 for an integer */
    int least_exponent; /* of a normal float */
    double least, most;
    int block_elements, block_bytes; /* of a block dtype */
} DTYPES[] = {
    [KILN_DTYPE_NONE] = {"unknown", 0, 0, 0, 0, 0, 0, 0},
    [KILN_F16] = {"f16", 16, 11, -14, -65504, 65504, 0, 0},
    [KILN_BF16] = {"bf16", 16, 8, -126, -0x1.fep127, 0x1.fep127, 0, 0},
    [KILN_F32] = {"f32", 32, 24, -126, -FLT_MAX, FLT_MAX, 0, 0},
    [KILN_F64] = {"f64", 64, 53, -1022, -DBL_MAX, DBL_MAX, 0, 0},
    [KILN_C64] = {"c64", 64, 24, -126, -FLT_MAX, FLT_MAX, 0, 0},
    [KILN_C128] = {"c128", 128, 53, -1022, -DBL_MAX, DBL_MAX, 0, 0},
    [KILN_I8] = {"i8", 8, 0, 0, INT8_MIN, INT8_MAX, 0, 0},
    [KILN_U8] = {"u8", 8, 0, 0, 0, UINT8_MAX, 0, 0},
    [KILN_I32] = {"i32", 32, 0, 0, INT32_MIN, INT32_MAX, 0, 0},
    [KILN_I64] = {"i64", 64, 0, 0, -0x1p63, 0x1p63, 0, 0},
    [KILN_E4M3] = {"e4m3", 8, 4, -6, -448, 448, 0, 0},
    [KILN_E5M2] = {"e5m2", 8, 3, -14, -57344, 57344, 0, 0},
    [KILN_E4M3FNUZ] = {"e4m3fnuz", 8, 4, -7, -240, 240, 0, 0},
    [KILN_E5M2FNUZ] = {"e5m2fnuz", 8, 3, -15, -57344, 57344, 0, 0},
    [KILN_E8M0] = {"e8m0", 8, 1, -127, 0x1p-127, 0x1p127, 0, 0},
    [KILN_I4] = {"i4", 4, 0, 0, -8, 7, 0, 0},
    [KILN_U4] = {"u4", 4, 0, 0, 0, 15, 0, 0},
    [KILN_E2M1] = {"e2m1", 4, 2, 0, -6, 6, 0, 0},
    [KILN_Q8_0] = {"q8_0", .block_elements = BLOCK_SMALL, sizeof(struct block_q8_0)},
    [KILN_Q4_0] = {"q4_0", .block_elements = BLOCK_SMALL, sizeof(struct block_q4_0)},
    [KILN_Q5_0] = {"q5_0", .block_elements = BLOCK_SMALL, sizeof(struct block_q5_0)},
    [KILN_Q4_K] = {"q4_k", .block_elements = BLOCK_LARGE, sizeof(struct block_q4_k)},
    [KILN_Q5_K] = {"q5_k", .block_elements = BLOCK_LARGE, sizeof(struct block_q5_k)},
    [KILN_Q6_K] = {"q6_k", .block_elements = BLOCK_LARGE, sizeof(struct block_q6_k)},
    [KILN_MXFP4] = {"mxfp4", .block_elements = BLOCK_SMALL, sizeof(struct block_mxfp4)},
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

int dtype_block_elements(kiln_dtype dtype) {
    int bits = dtype_bits(dtype);
    if (bits)
        return bits < 8 ? 8 / bits : 1;
    return (unsigned)dtype < DTYPE_COUNT ? DTYPES[dtype].block_elements : 0;
}

int dtype_block_bytes(kiln_dtype dtype) {
    return dtype_in(dtype, DTYPES_BLOCKED) ? DTYPES[dtype].block_bytes : (dtype_bits(dtype) + 7) / 8;
}

int64_t dtype_bytes(kiln_dtype dtype, int64_t elements) {
    int64_t block = dtype_block_elements(dtype);
    return block ? (elements / block + (elements % block > 0)) * dtype_block_bytes(dtype) : 0;
}

int dtype_alignment(kiln_dtype dtype) {
    int bytes = dtype_block_bytes(dtype);
    return bytes & -bytes;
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
