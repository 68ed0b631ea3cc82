/* The element-wise functions on integers, and copies that keep the bits. */
#include <string.h>

#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/memory.h"
#include "protocol/element.h"

#define COPY_EACH(type)                                                                                      \
    for (int64_t i = 0; i < count; i++)                                                                      \
    memcpy(to + i * to_stride, from + i * from_stride, sizeof(type))

static void copy_bits(int size, const char *from, int64_t from_stride, char *to, int64_t to_stride,
                      int64_t count) {
    if (from_stride == size && to_stride == size)
        memcpy(to, from, (size_t)(count * size));
    else if (size == 1)
        COPY_EACH(uint8_t);
    else if (size == 2)
        COPY_EACH(uint16_t);
    else if (size == 4)
        COPY_EACH(uint32_t);
    else
        COPY_EACH(uint64_t);
}

static void *element_at(const struct walk_view *view, uint64_t address, int64_t column) {
    return memory_at(address + (uint64_t)(column * view->strides[0]));
}

static int64_t read_integer(const struct elementwise_problem *problem, const uint64_t *addresses, int input,
                            int64_t column) {
    const struct walk_view *view = &problem->walk.views[input];
    const void *from = element_at(view, addresses[input], column);
    switch (view->dtype) {
    case KILN_I64:
        return *(const int64_t *)from;
    case KILN_I32:
        return *(const int32_t *)from;
    case KILN_I8:
        return *(const int8_t *)from;
    case KILN_U8:
        return *(const uint8_t *)from;
    default:
        return problem->integers[input];
    }
}

static void write_integer(int size, void *to, int64_t value) {
    if (size == 8)
        *(int64_t *)to = value;
    else if (size == 4)
        *(uint32_t *)to = (uint32_t)value;
    else
        *(uint8_t *)to = (uint8_t)value;
}

void integer_stretch(const struct elementwise_problem *problem, const uint64_t addresses[WALK_VIEWS],
                     int64_t count) {
    const struct walk_view *a = &problem->walk.views[WALK_A], *out = &problem->walk.views[WALK_OUT];
    const int function = problem->function;
    if ((function == ELEMENT_COPY || function == ELEMENT_LOOK_UP) && a->dtype == out->dtype) {
        copy_bits(a->size, memory_at(addresses[WALK_A]), a->strides[0], memory_at(addresses[WALK_OUT]),
                  out->strides[0], count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        void *to = element_at(out, addresses[WALK_OUT], i);
        if (function == ELEMENT_TO_FLOAT)
            element_set(to, out->dtype, 0, (float)read_integer(problem, addresses, WALK_A, i));
        else if (function == ELEMENT_TO_INTEGER)
            write_integer(
                out->size, to,
                truncated((float)element_get(element_at(a, addresses[WALK_A], i), a->dtype, 0), out));
        else
            write_integer(out->size, to,
                          integer_result(function, read_integer(problem, addresses, WALK_A, i),
                                         read_integer(problem, addresses, WALK_B, i),
                                         read_integer(problem, addresses, WALK_C, i)));
    }
}
