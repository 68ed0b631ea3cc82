/* Integer helpers for cutting work into blocks. */
#ifndef KILN_KERNELS_ARITHMETIC_H
#define KILN_KERNELS_ARITHMETIC_H

#include <stdint.h>

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return larger(low, smaller(value, high));
}

static inline int64_t divide_up(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

static inline int64_t round_up(int64_t value, int64_t unit) {
    return divide_up(value, unit) * unit;
}

#endif
