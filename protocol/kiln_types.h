/* The types that clients and the daemon agree on. Every number here is on the wire: append, never change. */
#ifndef KILN_TYPES_H
#define KILN_TYPES_H

#include <stdint.h>

typedef enum kiln_status {
    KILN_OK = 0,
    KILN_INVALID_ARGUMENT = 1, /* a library call was misused */
    KILN_UNKNOWN_OP = 2,
    KILN_BAD_OPERAND = 3, /* missing, unknown or given twice */
    KILN_BAD_PARAMETER = 4,
    KILN_BAD_SHAPE = 5,
    KILN_BAD_DTYPE = 6,
    KILN_BAD_HANDLE = 7,    /* not a live buffer of this connection */
    KILN_OUT_OF_BOUNDS = 8, /* a view or a range leaves its buffer */
    KILN_MISALIGNED = 9,    /* an offset is not a multiple of the element size */
    KILN_OVERLAP = 10,      /* an output shares elements with itself or another operand */
    KILN_READ_ONLY = 11,    /* a write to weights */
    KILN_BAD_VARIANT = 12,  /* the requested kernel is unknown, disabled or unfit */
    KILN_UNSUPPORTED = 13,
    KILN_BAD_MESSAGE = 14,
    KILN_VERSION_MISMATCH = 15,
    KILN_LIMIT_EXCEEDED = 16,
    KILN_OUT_OF_MEMORY = 17,
    KILN_PERMISSION_DENIED = 18,
    KILN_NO_DAEMON = 19,
    KILN_DISCONNECTED = 20,
    KILN_TIMEOUT = 21,
    KILN_CANCELLED = 22,
    KILN_SHUTTING_DOWN = 23,
    KILN_NO_DEVICE = 24,
    KILN_DEVICE_ERROR = 25,
    KILN_BAD_FILE = 26,
    KILN_SYSTEM_ERROR = 27,
    KILN_BAD_INDEX = 28, /* a value in an index operand was out of range when the job ran */
    KILN_NOT_FOUND = 29, /* nothing that this tenant may see has that name */
    KILN_QUOTA_EXCEEDED = 30,
    KILN_DEADLINE_EXCEEDED = 31,
    KILN_EVICTED = 32,                /* an administrator ended the connection */
    KILN_IN_USE = 33,                 /* weights that are held or preloaded cannot be evicted */
    KILN_STATUS_RESERVED = 0x7fffffff /* a newer daemon may send codes that this header lacks */
} kiln_status;

/* A dtype names its bits. The 4-bit ones pack two to a byte along the last axis, low nibble first. */
typedef enum kiln_dtype {
    KILN_DTYPE_NONE = 0,
    KILN_F16 = 1,
    KILN_BF16 = 2,
    KILN_F32 = 3,
    KILN_F64 = 4,
    KILN_C64 = 5,
    KILN_C128 = 6,
    KILN_I8 = 7,
    KILN_U8 = 8,
    KILN_I32 = 9,
    KILN_I64 = 10,
    KILN_E4M3 = 11,
    KILN_E5M2 = 12,
    KILN_E4M3FNUZ = 13,
    KILN_E5M2FNUZ = 14,
    KILN_E8M0 = 15,
    KILN_I4 = 16,
    KILN_U4 = 17,
    KILN_E2M1 = 18,
    /* GGUF's block formats, byte for byte: docs/quantization.md. A view's last axis has stride 1, and its
     * size and the other strides are multiples of the block's 32 or 256 elements. */
    KILN_Q8_0 = 19,
    KILN_Q4_0 = 20,
    KILN_Q5_0 = 21,
    KILN_Q4_K = 22,
    KILN_Q5_K = 23,
    KILN_Q6_K = 24,
    KILN_MXFP4 = 25,
    KILN_DTYPE_RESERVED = 0x7fffffff
} kiln_dtype;

#define KILN_MAX_RANK 8

/* In a program, as the size of a view's first axis: the number of rows that each run gives. */
#define KILN_ROWS (-1)

/* A view of a buffer. Strides count elements and may be zero or negative. */
typedef struct kiln_tensor {
    uint64_t buffer; /* from kiln_buffer_id */
    uint64_t offset; /* bytes from the buffer's start to element [0, ..., 0] */
    kiln_dtype dtype;
    uint32_t rank;
    int64_t shape[KILN_MAX_RANK];
    int64_t strides[KILN_MAX_RANK];
} kiln_tensor;

typedef enum kiln_value_type {
    KILN_VALUE_INT = 1,
    KILN_VALUE_REAL = 2,
    KILN_VALUE_COMPLEX = 3,
    KILN_VALUE_TEXT = 4,
    KILN_VALUE_INTS = 5,
    KILN_VALUE_RESERVED = 0x7fffffff
} kiln_value_type;

/* A named parameter. Any parameter may be given as text: "0.5", "1+2j", "1,128", "gelu". */
typedef struct kiln_param {
    const char *name;
    kiln_value_type type;
    uint32_t count; /* of `ints` */
    union {
        int64_t integer;
        double real;
        double parts[2]; /* real, imaginary */
        const char *text;
        const int64_t *ints;
    } value;
} kiln_param;

#endif
