/* The problem behind the element-wise ops, fill, copy and the look-ups: out = function(a, b, c). Device
 * code includes this file too. An element's bits depend on its own inputs alone, wherever they lie. */
#ifndef KILN_KERNELS_ELEMENTWISE_PROBLEM_H
#define KILN_KERNELS_ELEMENTWISE_PROBLEM_H

#include "kernels/core/anywhere.h"
#include "kernels/core/index_fault.h"
#include "kernels/ops/walk.h"

enum element_function {
    /* On floats or on integers. */
    ELEMENT_COPY,
    /* A copy, with a and out moved by c times the strides in `ids`. c holds i32 or i64 ids, one for each row
     * in row-major order. They are untrusted, and a bad one is never followed. */
    ELEMENT_LOOK_UP,
    ELEMENT_ADD, /* a + c * b */
    ELEMENT_MUL,
    ELEMENT_MAXIMUM, /* these two propagate NaN */
    ELEMENT_MINIMUM,
    ELEMENT_WHERE, /* c ? a : b, where c is u8 */

    /* On integers, of which one side holds the bits of a float. */
    ELEMENT_TO_FLOAT,   /* through f32 */
    ELEMENT_TO_INTEGER, /* toward zero and saturating; NaN gives 0 */

    /* On floats. */
    ELEMENT_ACTIVATE, /* act(a) */
    ELEMENT_GATE,     /* act(a) * b */
    ELEMENT_CLAMP,    /* minimum(maximum(a, b), c) */
    /* g * sigmoid(reals[WALK_A] * g) * (u + 1), where g is a up to c, and u is b from -c to c */
    ELEMENT_CLAMPED_GATE,
    ELEMENT_DIV,
    ELEMENT_POW,
    ELEMENT_CUBE,
    ELEMENT_SIGMOID,
    ELEMENT_TANH,
    ELEMENT_EXP,
    ELEMENT_LOG,
    ELEMENT_NEG,
    ELEMENT_ABS,
    ELEMENT_SQRT,
    ELEMENT_RSQRT,
    ELEMENT_RECIPROCAL,
    ELEMENT_SIN,
    ELEMENT_COS,
};

enum bad_id_rule {
    BAD_ID_IS_REPORTED, /* and its row is not written */
    BAD_ID_IS_SKIPPED,
    BAD_ID_GIVES_ONES, /* in every bit, which is NaN or -1 */
};

struct id_range {
    int64_t stride, out_stride; /* of a and of out, in bytes */
    int64_t count;
    int32_t if_bad;
    int32_t rank, shape[INDEX_MAX_RANK]; /* for a report; ids with more axes count as one */
};

/* On floats, views are f16, bf16 or f32, and arithmetic is in f32. On integers, an element of any dtype is
 * read as a signed integer of its size, or as u8; arithmetic is in i64 and wraps, and the low bytes are
 * stored. */
struct elementwise_problem {
    int32_t function, act;
    int32_t on_integers;
    float reals[WALK_OUT]; /* these stand for absent inputs */
    int64_t integers[WALK_OUT];
    struct id_range ids;
    struct walk walk;
};

/* For the functions that take floats or integers. */
ANYWHERE int64_t integer_result(int function, int64_t a, int64_t b, int64_t c) {
    switch (function) {
    case ELEMENT_ADD:
        return (int64_t)((uint64_t)a + (uint64_t)c * (uint64_t)b);
    case ELEMENT_MUL:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case ELEMENT_MAXIMUM:
        return a > b ? a : b;
    case ELEMENT_MINIMUM:
        return a < b ? a : b;
    case ELEMENT_WHERE:
        return c ? a : b;
    default:
        return a;
    }
}

/* ELEMENT_TO_INTEGER. */
ANYWHERE int64_t truncated(float value, const struct walk_view *out) {
    const int is_signed = out->dtype != KILN_U8;
    const int64_t most = (int64_t)(~(uint64_t)0 >> (64 - 8 * out->size + is_signed)),
                  least = is_signed ? -most - 1 : 0;
    if (value > (float)least && value < (float)most)
        return (int64_t)value;
    return value > 0 ? most : value < 0 ? least : 0;
}

ANYWHERE struct index_fault bad_id(const struct id_range *ids, int64_t row, int64_t id) {
    struct index_fault fault = {INDEX_IDS, ids->rank, {0, 0, 0, 0}, id, 0, ids->count - 1};
    uint32_t left = (uint32_t)row;
    for (int axis = INDEX_MAX_RANK - 1; axis >= 0; axis--) {
        fault.position[axis] = (int32_t)(left % (uint32_t)ids->shape[axis]);
        left /= (uint32_t)ids->shape[axis];
    }
    return fault;
}

#ifndef __cplusplus
extern const struct family elementwise_family;
#endif

#endif
