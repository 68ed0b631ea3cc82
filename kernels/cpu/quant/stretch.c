#include "kernels/cpu/quant/stretch.h"

#include "protocol/dtype.h"

struct stretch stretch_of(const struct quant_kernels *kernels, const struct quant_factor *factor,
                          int64_t group, int64_t k, int64_t depth) {
    int64_t phase = k % factor->block_k;
    return (struct stretch){.kernels = kernels,
                            .factor = factor,
                            .group = group,
                            .k = k,
                            .depth = depth,
                            .first_block = k / factor->block_k,
                            .blocks = divide_up(phase + depth, factor->block_k),
                            .block = factor->block_k,
                            .phase = (int32_t)phase};
}

struct coded_row *stretch_carve_rows(const struct stretch *stretch, int64_t count, char **workspace) {
    const struct strip absent = {0};
    struct coded_row *rows = carve(workspace, count * (int64_t)sizeof *rows);
    for (int64_t i = 0; i < count; i++) {
        rows[i] = (struct coded_row){
            .values.dtype = stretch->factor->values.dtype, .block = stretch->block, .phase = stretch->phase};
        rows[i].scales = carve_floats(workspace, stretch->blocks + ROW_PADDING);
        rows[i].zeros = carve_floats(workspace, stretch->blocks + ROW_PADDING);
        stretch->kernels->read(rows[i].scales, &absent, stretch->blocks, 1);
        stretch->kernels->read(rows[i].zeros, &absent, stretch->blocks, 0);
    }
    return rows;
}

void stretch_open_row(const struct stretch *stretch, int64_t row, struct coded_row *to) {
    const struct row_strips strips = stretch_strips(stretch, row);
    to->values = strips.values;
    if (strips.scales.dtype != KILN_DTYPE_NONE)
        stretch->kernels->read(to->scales, &strips.scales, stretch->blocks, 1);
    if (strips.zeros.dtype != KILN_DTYPE_NONE)
        stretch->kernels->read(to->zeros, &strips.zeros, stretch->blocks, 0);
}

void prefetch_codes(const struct coded_row *row, int64_t first, int64_t count, uintptr_t ahead) {
    const int64_t size = dtype_bytes(row->values.dtype, count), cache_line = 64;
    uintptr_t start = (uintptr_t)row->values.data +
                      (uintptr_t)dtype_bytes(row->values.dtype, row->values.offset + first) + ahead;
    for (int64_t byte = 0; row->values.stride == 1 && byte < size; byte += cache_line)
        __builtin_prefetch((const void *)(start + (uintptr_t)byte), 0, 2);
}

struct block plain_block(const struct quant_view *view, int64_t group, int64_t row, int64_t k) {
    if (view->dtype == KILN_DTYPE_NONE)
        return (struct block){0};
    int64_t size = dtype_size(view->dtype), offset = strip_at(view, group, row, k).offset * size;
    return (struct block){memory_at(view->address + (uint64_t)offset), view->row_stride * size,
                          view->col_stride * size, view->dtype};
}

bool is_plain(const struct quant_factor *factor) {
    return dtype_in(factor->values.dtype, DTYPES_PLAIN) && factor->scale.dtype == KILN_DTYPE_NONE &&
           factor->zero.dtype == KILN_DTYPE_NONE;
}
