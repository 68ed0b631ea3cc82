#include "tests/cpu/random_gemm.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/memory.h"
#include "protocol/dtype.h"
#include "protocol/half.h"
#include "tests/cpu/fixture.h"

int random_below(int limit) {
    static unsigned short state[3] = {1, 2, 3};
    return (int)(erand48(state) * limit);
}

static void *element(const struct gemm_matrix *matrix, int64_t batch, int64_t row, int64_t col) {
    int64_t index = batch * matrix->batch_strides[0] + row * matrix->row_stride + col * matrix->col_stride;
    return memory_at(matrix->address + (uint64_t)index * (matrix->dtype == KILN_F32 ? 4 : 2));
}

static uint16_t narrow(kiln_dtype dtype, float value) {
    return dtype == KILN_F16 ? f16_from_f32(value) : bf16_from_f32(value);
}

static float widen(kiln_dtype dtype, uint16_t bits) {
    return dtype == KILN_F16 ? f16_to_f32(bits) : bf16_to_f32(bits);
}

static float read_as(kiln_dtype precision, const struct gemm_matrix *matrix, int64_t batch, int64_t row,
                     int64_t col) {
    const void *at = element(matrix, batch, row, col);
    if (matrix->dtype != KILN_F32)
        return widen(matrix->dtype, *(const uint16_t *)at);
    return precision == KILN_F32 ? *(const float *)at
                                 : widen(precision, narrow(precision, *(const float *)at));
}

static struct gemm_matrix random_matrix(kiln_dtype dtype, enum layout layout, int batch, int rows, int cols,
                                        size_t *size) {
    const int64_t strides[LAYOUT_COUNT][2] = {{cols + 3, 1}, {1, rows + 3}, {2 * cols + 1, 2}};
    int64_t span = larger((rows - 1) * strides[layout][0] + (cols - 1) * strides[layout][1] + 1, 1);
    *size = (size_t)(batch * span * dtype_size(dtype));
    void *data = malloc(*size);
    ck_assert_ptr_nonnull(data);
    memset(data, 0xff, *size);
    struct gemm_matrix matrix = {.address = (uintptr_t)data,
                                 .row_stride = rows > 1 ? strides[layout][0] : 0,
                                 .col_stride = cols > 1 ? strides[layout][1] : 0,
                                 .batch_strides = {span},
                                 .dtype = dtype};
    for (int64_t i = 0; i < (int64_t)batch * rows * cols; i++) {
        void *at = element(&matrix, i / cols / rows, i / cols % rows, i % cols);
        float value = (float)random_below(1 << 24) * 0x1p-23F - 1;
        if (dtype == KILN_F32)
            *(float *)at = value;
        else
            *(uint16_t *)at = narrow(dtype, value);
    }
    return matrix;
}

struct random_gemm random_gemm_create(const struct gemm_case *s) {
    struct random_gemm gemm = {.problem = {.m = s->m,
                                           .n = s->n,
                                           .k = s->k,
                                           .batch_rank = s->batch > 1,
                                           .batch = s->batch,
                                           .batch_shape = {s->batch},
                                           .alpha = 0.75F,
                                           .split_k = s->split_k,
                                           .skip_reduce = s->skip_reduce}};
    struct gemm_problem *p = &gemm.problem;
    size_t size = 0;
    p->a = random_matrix(s->a_dtype, s->a_layout, s->batch, s->m, s->k, &size);
    p->b = random_matrix(s->b_dtype, s->b_layout, s->batch, s->k, s->n, &size);
    if (s->has_c) {
        p->c = random_matrix(s->b_dtype, s->a_layout, s->batch, s->m, s->n, &size);
        p->beta = -0.5F;
    }
    int outputs = s->batch * (s->skip_reduce ? s->split_k : 1);
    p->out = random_matrix(KILN_F32, s->out_layout, outputs, s->m, s->n, &gemm.out_size);
    p->split_stride = s->batch * p->out.batch_strides[0];
    random_gemm_clear(&gemm);
    return gemm;
}

void random_gemm_destroy(struct random_gemm *gemm) {
    const struct gemm_problem *p = &gemm->problem;
    const uint64_t addresses[] = {p->a.address, p->b.address, p->c.address, p->out.address};
    for (size_t i = 0; i < sizeof addresses / sizeof *addresses; i++)
        free(memory_at(addresses[i]));
}

void *random_gemm_clear(const struct random_gemm *gemm) {
    return memset(memory_at(gemm->problem.out.address), 0xff, gemm->out_size);
}

static void check_element(const struct gemm_problem *p, int64_t output, int64_t row, int64_t col) {
    int64_t batch = output % p->batch, length = p->skip_reduce ? gemm_split_length(p->k, p->split_k) : p->k;
    int64_t first = output / p->batch * length;
    double want = 0;
    for (int64_t k = first; k < smaller(first + length, p->k); k++)
        want += (double)read_as(p->b.dtype, &p->a, batch, row, k) * read_as(KILN_F32, &p->b, batch, k, col);
    want *= p->alpha;
    if (p->c.dtype != KILN_DTYPE_NONE)
        want += p->beta * read_as(KILN_F32, &p->c, batch, row, col);
    /* Each of k additions rounds a sum of about sqrt(k) / 3, and the errors add up like a random walk. */
    float got = read_as(KILN_F32, &p->out, output, row, col);
    if (!(fabs(got - want) <= 2e-7 * (p->k + 4)))
        ck_abort_msg("%dx%dx%d: out[%ld, %ld, %ld] is %.9g, not %.9g", p->m, p->n, p->k, (long)output,
                     (long)row, (long)col, got, want);
}

void random_gemm_check(const struct random_gemm *gemm, int rows) {
    const struct gemm_problem *p = &gemm->problem;
    for (int64_t output = 0; output < p->batch * (p->skip_reduce ? p->split_k : 1); output++)
        for (int row = 0; row < rows; row++)
            for (int col = 0; col < p->n; col++)
                check_element(p, output, row, col);
}
