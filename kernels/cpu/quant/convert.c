/* Dequantizes and copies, and holds what quantize.c shares with them. */
#include "kernels/cpu/quant/convert.h"

#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/gemm/place.h"
#include "kernels/cpu/quant/plans.h"
#include "protocol/narrow.h"

enum {
    TINY_ELEMENTS = 1 << 17,
    ROW_OVERHEAD = 64, /* in elements */
};

struct cut cut_axis(int64_t length, int64_t block, int64_t limit) {
    struct cut cut = {length, block, .parts = divide_up(block, limit)};
    cut.size = cut.parts > 1 ? divide_up(block, cut.parts) : smaller(limit / block * block, length);
    cut.tiles = cut.parts > 1 ? divide_up(length, block) * cut.parts : divide_up(length, cut.size);
    return cut;
}

/* Returns where a tile starts. */
static int64_t find_part(const struct cut *cut, int64_t tile, int64_t *size) {
    const int64_t period = cut->parts > 1 ? cut->block : cut->size, origin = tile / cut->parts * period;
    const int64_t start = origin + tile % cut->parts * cut->size;
    *size = clamp(smaller(origin + period, cut->length) - start, 0, cut->size);
    return start;
}

struct rectangle find_rectangle(const struct convert_job *job, int64_t index) {
    const int64_t across = take_digit(&index, job->cols.tiles), down = take_digit(&index, job->rows.tiles);
    struct rectangle r = {.batch = index,
                          .starts_blocks = across % job->cols.parts == 0 && down % job->rows.parts == 0};
    r.row = find_part(&job->rows, down, &r.rows);
    r.col = find_part(&job->cols, across, &r.cols);
    return r;
}

struct strip convert_strip(const struct convert_problem *p, const struct convert_view *view, int64_t batch,
                           int64_t row, int64_t col) {
    int64_t offset = row * view->row_stride + col * view->col_stride;
    for (int axis = p->batch_rank - 1; axis >= 0; axis--)
        offset += take_digit(&batch, p->batch_shape[axis]) * view->batch_strides[axis];
    return (struct strip){memory_at(view->address), offset, view->col_stride, view->dtype};
}

static void store_nibble(void *data, int64_t index, uint8_t code) {
    atomic_uchar *byte = (atomic_uchar *)data + (index >> 1);
    const int shift = index & 1 ? 4 : 0;
    atomic_fetch_and_explicit(byte, (uint8_t)(0xf0 >> shift), memory_order_relaxed);
    atomic_fetch_or_explicit(byte, (uint8_t)(code << shift), memory_order_relaxed);
}

static void store_nibbles(struct strip to, const uint8_t *codes, int64_t count) {
    int64_t i = 0;
    if (to.stride == 1) {
        if (to.offset & 1)
            store_nibble(to.data, to.offset, codes[i++]);
        for (uint8_t *byte = (uint8_t *)to.data + ((to.offset + i) >> 1); i + 2 <= count; i += 2)
            *byte++ = (uint8_t)(codes[i] | codes[i + 1] << 4);
    }
    for (; i < count; i++)
        store_nibble(to.data, to.offset + i * to.stride, codes[i]);
}

static inline void copy_strided(const struct strip *to, const struct strip *from, int64_t count,
                                int64_t size) {
    char *target = (char *)to->data + to->offset * size;
    const char *source = (const char *)from->data + from->offset * size;
    const int64_t target_step = to->stride * size, source_step = from->stride * size;
    if (target_step == size && source_step == size)
        memcpy(target, source, (size_t)(count * size));
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(target + i * target_step, source + i * source_step, (size_t)size);
}

void store_codes(const struct strip *to, const uint8_t *codes, int64_t count) {
    if (dtype_bits(to->dtype) == 4)
        store_nibbles(*to, codes, count);
    else
        copy_strided(to, &(struct strip){(void *)codes, 0, 1, to->dtype}, count, 1);
}

static void copy_row(const struct strip *to, const struct strip *from, int64_t count, uint8_t *codes) {
    switch (dtype_bits(to->dtype)) {
    case 4:
        for (int64_t i = 0; i < count; i++)
            codes[i] = packed_get(from->data, from->offset + i * from->stride);
        store_nibbles(*to, codes, count);
        break;
    case 8:
        copy_strided(to, from, count, 1);
        break;
    case 16:
        copy_strided(to, from, count, 2);
        break;
    default:
        copy_strided(to, from, count, 4);
    }
}

static void copy_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct convert_job *job = (const struct convert_job *)launch;
    const struct convert_problem *p = &job->problem;
    const struct rectangle r = find_rectangle(job, tile);
    for (int64_t row = r.row; row < r.row + r.rows; row++) {
        struct strip to = convert_strip(p, &p->plain, r.batch, row, r.col);
        struct strip from = convert_strip(p, &p->codes, r.batch, row, r.col);
        copy_row(&to, &from, r.cols, workspace);
    }
}

/* Matrix `batch` is its group 1, since a packed matrix need not start on an address. */
static struct quant_view matrix_view(const struct convert_problem *p, const struct convert_view *view,
                                     int64_t batch) {
    return (struct quant_view){view->address, convert_strip(p, view, batch, 0, 0).offset, view->row_stride,
                               view->col_stride, .dtype = view->dtype};
}

static void dequantize_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct convert_job *job = (const struct convert_job *)launch;
    const struct convert_problem *p = &job->problem;
    const struct rectangle r = find_rectangle(job, tile);
    const struct quant_view out = matrix_view(p, &p->plain, r.batch);
    const struct quant_factor factor = {matrix_view(p, &p->codes, r.batch),
                                        matrix_view(p, &p->scale, r.batch), matrix_view(p, &p->zero, r.batch),
                                        p->block_rows, p->block_columns};
    const struct stretch stretch = stretch_of(job->kernels, &factor, 1, r.col, r.cols);
    char *rest = workspace;
    const struct lines values = {carve_floats(&rest, DOT_CHUNK), job->kernels->gemm->line};
    struct coded_row *codes = stretch_carve_rows(&stretch, 1, &rest);
    for (int64_t row = r.row; row < r.row + r.rows; row++) {
        stretch_open_row(&stretch, row, codes);
        for (int64_t first = 0; first < r.cols; first += DOT_CHUNK) {
            const int64_t count = smaller(r.cols - first, DOT_CHUNK);
            job->kernels->expand(values, codes, first, count);
            job->kernels->gemm->finish(&(struct epilogue){.rows = 1,
                                                          .cols = count,
                                                          .sums = values.data,
                                                          .alpha = 1,
                                                          .out = plain_block(&out, 1, row, r.col + first)});
        }
    }
}

bool plan_convert(const struct variant *variant, struct device *device, const void *problem, const int *knobs,
                  struct plan *plan, struct error *error) {
    (void)device;
    (void)knobs;
    const struct convert_problem *p = problem;
    struct convert_job *job = (struct convert_job *)plan_add_launch(plan, sizeof *job, error);
    if (!job)
        return false;
    job->problem = *p;
    job->kernels = variant->detail;
    if (p->step == CONVERT_QUANTIZE) {
        quantize_divide(job, plan);
    } else {
        job->cols = cut_axis(p->columns, 1, CONVERT_TILE_COLUMNS);
        job->rows = cut_axis(p->rows, 1, CONVERT_TILE_ELEMENTS / (job->cols.size + ROW_OVERHEAD));
        job->base.tiles = p->batch * job->rows.tiles * job->cols.tiles;
        job->base.run_tile = p->step == CONVERT_COPY ? copy_tile : dequantize_tile;
    }
    job->base.is_tiny = p->batch * p->rows * (p->columns + (int64_t)ROW_OVERHEAD) < TINY_ELEMENTS;
    job->base.grain = (int32_t)(TINY_ELEMENTS / 4 / (job->rows.size * (job->cols.size + ROW_OVERHEAD)));
    return true;
}
