/* The element-wise functions on floats. A batch of each input is widened into the L1, so that each function
 * and each dtype is compiled once. */
#include "kernels/core/arithmetic.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/simd/elementary.h"

enum {
    BATCH = 512
};

INLINE void widen_batch(kiln_dtype dtype, const char *from, int64_t stride, int64_t count, float *to) {
    int64_t i = 0;
    for (; stride == float_size(dtype) && i + LANES <= count; i += LANES)
        vec_store(KILN_F32, to + i, vec_load(dtype, from + i * stride));
    for (; i < count; i += LANES)
        vec_store(KILN_F32, to + i, vec_gather(dtype, from + i * stride, stride, count - i));
}

INLINE void narrow_batch(kiln_dtype dtype, const float *from, int64_t count, char *to, int64_t stride) {
    int64_t i = 0;
    for (; stride == float_size(dtype) && i + LANES <= count; i += LANES)
        vec_store(dtype, to + i * stride, vec_load(KILN_F32, from + i));
    for (; i < count; i += LANES)
        vec_scatter(dtype, to + i * stride, stride, count - i, vec_load(KILN_F32, from + i));
}

/* Whole vectors of f32: where they lie if they can be used there, or else in `room`. */
static const float *read_batch(const struct walk_view *view, uint64_t address, float constant, int64_t count,
                               float *room) {
    const char *from = memory_at(address);
    int64_t stride = view->strides[0];
    if (view->dtype == KILN_U8) {
        for (int64_t i = 0; i < round_up(count, LANES); i++)
            room[i] = i < count && from[i * stride] ? 1 : 0;
    } else if (stride == 0) {
        vec value = vec_splat(view->dtype ? WITH_DTYPE(view->dtype, vec_gather, from, 0, 1)[0] : constant);
        for (int64_t i = 0; i < count; i += LANES)
            vec_store(KILN_F32, room + i, value);
    } else if (view->dtype == KILN_F32 && stride == sizeof(float) && count % LANES == 0) {
        return memory_at(address);
    } else {
        WITH_DTYPE(view->dtype, widen_batch, from, stride, count, room);
    }
    return room;
}

INLINE vec greater(vec a, vec b) {
    return vec_select((a > b) | (a != a), a, b); /* NOLINT(misc-redundant-expression): the test for NaN */
}

INLINE vec lesser(vec a, vec b) {
    return -greater(-a, -b);
}

INLINE vec clamped_gate(vec gate, vec up, float alpha, vec limit) {
    const vec g = lesser(gate, limit);
    return g * vec_sigmoid(alpha * g) * (lesser(greater(up, -limit), limit) + 1.0F);
}

static void sine_batch(bool is_sine, const float *angles, int64_t count, float *out) {
    for (int64_t i = 0; i < count; i += LANES) {
        float cosines[LANES], sines[LANES];
        turn_lanes(angles + i, cosines, sines);
        memcpy(out + i, is_sine ? sines : cosines, sizeof sines);
    }
}

#define A vec_load(KILN_F32, inputs[WALK_A] + i)
#define B vec_load(KILN_F32, inputs[WALK_B] + i)
#define C vec_load(KILN_F32, inputs[WALK_C] + i)
#define EACH(expression)                                                                                     \
    for (int64_t i = 0; i < count; i += LANES)                                                               \
        vec_store(KILN_F32, out + i, (expression));                                                          \
    break

static void apply(const struct elementwise_problem *problem, const float *const *restrict inputs,
                  int64_t count, float *out) {
    const enum activation act = (enum activation)problem->act;
    const vec alpha = vec_splat(problem->reals[WALK_C]);
    switch (problem->function) {
    case ELEMENT_ADD:
        EACH(vec_fma(alpha, B, A));
    case ELEMENT_MUL:
        EACH(A * B);
    case ELEMENT_MAXIMUM:
        EACH(greater(A, B));
    case ELEMENT_MINIMUM:
        EACH(lesser(A, B));
    case ELEMENT_WHERE:
        EACH(vec_select(C != 0.0F, A, B));
    case ELEMENT_ACTIVATE:
        EACH(vec_activate(act, A));
    case ELEMENT_GATE:
        if (act == ACT_SILU) {
            EACH(vec_activate(ACT_SILU, A) * B);
        }
        EACH(vec_activate(act, A) * B);
    case ELEMENT_CLAMP:
        EACH(lesser(greater(A, B), C));
    case ELEMENT_CLAMPED_GATE:
        EACH(clamped_gate(A, B, problem->reals[WALK_A], C));
    case ELEMENT_DIV:
        EACH(A / B);
    case ELEMENT_CUBE:
        EACH(A * A * A);
    case ELEMENT_SIGMOID:
        EACH(vec_sigmoid(A));
    case ELEMENT_TANH:
        EACH(vec_tanh(A));
    case ELEMENT_EXP:
        EACH(vec_exponential(A));
    case ELEMENT_LOG:
        EACH(vec_logarithm(A));
    case ELEMENT_NEG:
        EACH(-A);
    case ELEMENT_ABS:
        EACH(vec_abs(A));
    case ELEMENT_SQRT:
        EACH(vec_sqrt(A));
    case ELEMENT_RSQRT:
        EACH(1.0F / vec_sqrt(A));
    case ELEMENT_RECIPROCAL:
        EACH(1.0F / A);
    case ELEMENT_POW:
        for (int64_t i = 0; i < round_up(count, LANES); i++)
            out[i] = powf(inputs[WALK_A][i], inputs[WALK_B][i]);
        break;
    case ELEMENT_SIN:
    case ELEMENT_COS:
        sine_batch(problem->function == ELEMENT_SIN, inputs[WALK_A], count, out);
        break;
    default:
        EACH(A);
    }
}

static int input_count(int function) {
    switch (function) {
    case ELEMENT_WHERE:
    case ELEMENT_CLAMP:
    case ELEMENT_CLAMPED_GATE:
        return 3;
    case ELEMENT_ADD:
    case ELEMENT_MUL:
    case ELEMENT_MAXIMUM:
    case ELEMENT_MINIMUM:
    case ELEMENT_GATE:
    case ELEMENT_DIV:
    case ELEMENT_POW:
        return 2;
    default:
        return 1;
    }
}

void ISA_SYMBOL(float_stretch)(const struct elementwise_problem *problem,
                               const uint64_t addresses[WALK_VIEWS], int64_t count) {
    _Alignas(vec) float rooms[WALK_VIEWS][BATCH];
    const struct walk_view *views = problem->walk.views, *out = &views[WALK_OUT];
    const int used = input_count(problem->function);
    for (int64_t first = 0; first < count; first += BATCH) {
        int64_t length = smaller(BATCH, count - first);
        const float *inputs[WALK_OUT] = {rooms[WALK_A], rooms[WALK_B], rooms[WALK_C]};
        for (int i = 0; i < used; i++)
            inputs[i] = read_batch(&views[i], addresses[i] + (uint64_t)(first * views[i].strides[0]),
                                   problem->reals[i], length, rooms[i]);
        void *to = memory_at(addresses[WALK_OUT] + (uint64_t)(first * out->strides[0]));
        bool is_direct = out->dtype == KILN_F32 && out->strides[0] == sizeof(float) && length % LANES == 0;
        apply(problem, inputs, length, is_direct ? to : rooms[WALK_OUT]);
        if (!is_direct)
            WITH_DTYPE(out->dtype, narrow_batch, rooms[WALK_OUT], length, to, out->strides[0]);
    }
}
