/* Quantizes a band at a time: the rows of a tile that share their blocks.
 *
 * A tile that holds whole blocks measures them and encodes them while they are in cache. Larger blocks take
 * three stages: each tile leaves its ranges in scratch, the first tile of a block joins them, and each tile
 * encodes. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/cpu/quant/convert.h"
#include "protocol/dtype.h"
#include "protocol/element.h"
#include "protocol/half.h"

enum {
    TALLEST_PART = 128,
    E8M0_LEAST_EXPONENT = -127,
};

enum stage {
    STAGE_MEASURE,
    STAGE_JOIN,
    STAGE_ENCODE,
    STAGE_COUNT
};

struct band {
    const struct convert_job *job;
    struct rectangle r;
    int64_t blocks;
    float *values, *lows, *highs, *scales, *zeros; /* for each column */
    float *ranges;                                 /* a low and a high for each block */
    uint8_t *codes;
};

static struct band carve_band(const struct convert_job *job, struct rectangle r, char *workspace) {
    struct band band = {job, r, .blocks = divide_up(r.cols, job->cols.block)};
    float **arrays[] = {&band.values, &band.lows, &band.highs, &band.scales, &band.zeros};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        *arrays[i] = carve_floats(&workspace, r.cols + ROW_PADDING);
    band.ranges = carve_floats(&workspace, 2 * band.blocks);
    band.codes = carve(&workspace, r.cols + ROW_PADDING);
    return band;
}

static void read_row(const struct band *band, int64_t row) {
    const struct convert_problem *p = &band->job->problem;
    struct strip from = convert_strip(p, &p->plain, band->r.batch, row, band->r.col);
    band->job->kernels->read(band->values, &from, band->r.cols, 0);
}

static void measure(const struct band *band) {
    const struct quant_kernels *kernels = band->job->kernels;
    const struct rectangle *r = &band->r;
    const int64_t block = band->job->cols.block;
    memset(band->lows, 0, (size_t)r->cols * sizeof(float));
    memset(band->highs, 0, (size_t)r->cols * sizeof(float));
    for (int64_t row = r->row; row < r->row + r->rows; row++) {
        read_row(band, row);
        kernels->widen_ranges(band->lows, band->highs, band->values, r->cols);
    }
    for (int64_t i = 0, col = 0; i < band->blocks; i++, col += block)
        kernels->join_ranges(band->ranges + 2 * i, band->lows + col, band->highs + col,
                             smaller(r->cols - col, block));
}

static float clamp_float(float value, float least, float most) {
    return value < least ? least : value > most ? most : value;
}

/* As it is stored. */
static float choose_scale(const struct convert_problem *p, float low, float high, float least, float most) {
    const float absmax = -low > high ? -low : high;
    if (absmax > FLT_MAX)
        return NAN;
    if (absmax == 0)
        return 1;
    if (p->scale.dtype == KILN_E8M0)
        return ldexpf(1, (int)larger(ilogbf(absmax) - ilogbf(most), E8M0_LEAST_EXPONENT));
    float scale = p->zero.dtype == KILN_DTYPE_NONE ? absmax / most : (high - low) / (most - least);
    if (p->scale.dtype == KILN_F16)
        return f16_to_f32(f16_from_f32(clamp_float(scale, 0x1p-24F, 65504)));
    scale = clamp_float(scale, FLT_MIN, 0x1.fep127F);
    return p->scale.dtype == KILN_BF16 ? bf16_to_f32(bf16_from_f32(scale)) : scale;
}

static void fill(float *to, float value, int64_t count) {
    const float four[] = {value, value, value, value};
    for (int64_t i = 0; i < count; i += 4) /* what runs over is the next block's to write, or padding */
        memcpy(to + i, four, sizeof four);
}

static void choose_scales(const struct band *band) {
    const struct convert_problem *p = &band->job->problem;
    const struct rectangle *r = &band->r;
    const int64_t block = p->block_columns, block_row = r->row / p->block_rows;
    const struct strip scales = convert_strip(p, &p->scale, r->batch, block_row, r->col / block);
    const struct strip zeros = convert_strip(p, &p->zero, r->batch, block_row, r->col / block);
    const float least = (float)dtype_least(p->codes.dtype), most = (float)dtype_most(p->codes.dtype);
    const bool has_zero = zeros.dtype != KILN_DTYPE_NONE;
    for (int64_t i = 0, col = 0; i < band->blocks; i++, col += block) {
        const float low = band->ranges[2 * i],
                    scale = choose_scale(p, low, band->ranges[2 * i + 1], least, most);
        const float zero =
            has_zero && !isnan(scale) ? clamp_float(least - rintf(low / scale), least, most) : 0;
        fill(band->scales + col, scale, smaller(r->cols - col, block));
        fill(band->zeros + col, zero, smaller(r->cols - col, block));
        if (r->starts_blocks)
            element_set(scales.data, scales.dtype, scales.offset + i * scales.stride, scale);
        if (r->starts_blocks && has_zero)
            element_set(zeros.data, zeros.dtype, zeros.offset + i * zeros.stride, zero);
    }
}

static void encode(const struct band *band) {
    const struct convert_problem *p = &band->job->problem;
    const struct rectangle *r = &band->r;
    choose_scales(band);
    for (int64_t row = r->row; row < r->row + r->rows; row++) {
        struct strip to = convert_strip(p, &p->codes, r->batch, row, r->col);
        read_row(band, row);
        band->job->kernels->encode(band->codes, to.dtype, band->values, band->scales, band->zeros, r->cols);
        store_codes(&to, band->codes, r->cols);
    }
}

static void quantize_whole_blocks(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct convert_job *job = (const struct convert_job *)launch;
    struct band band = carve_band(job, find_rectangle(job, tile), workspace);
    for (const int64_t end = band.r.row + band.r.rows; band.r.row < end; band.r.row += band.r.rows) {
        band.r.rows = smaller(end - band.r.row, job->rows.block);
        measure(&band);
        encode(&band);
    }
}

/* Floats of scratch for each rectangle. */
static int64_t ranges_size(const struct convert_job *job) {
    return 2 * divide_up(job->cols.size, job->cols.block);
}

static void join(const struct band *band, int64_t first) {
    const struct convert_job *job = band->job;
    for (int64_t part = 1; part < job->rows.parts * job->cols.parts; part++) {
        const int64_t index = first + part / job->cols.parts * job->cols.tiles + part % job->cols.parts;
        const float *more = job->ranges + index * ranges_size(job);
        for (int64_t i = 0; i < 2 * band->blocks; i += 2) {
            band->ranges[i] = fminf(band->ranges[i], more[i]);
            band->ranges[i + 1] = fmaxf(band->ranges[i + 1], more[i + 1]);
        }
    }
}

/* Here a rectangle is one band. */
static void quantize_parts(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct convert_job *job = (const struct convert_job *)launch;
    const int64_t stage = tile / job->rectangles, index = tile % job->rectangles, across = job->cols.tiles;
    const int64_t first = index - index / across % job->rows.parts * across - index % job->cols.parts;
    struct band band = carve_band(job, find_rectangle(job, index), workspace);
    band.ranges = job->ranges + (stage == STAGE_MEASURE ? index : first) * ranges_size(job);
    if (stage == STAGE_MEASURE) {
        memset(band.ranges, 0, (size_t)ranges_size(job) * sizeof(float));
        if (band.r.cols > 0)
            measure(&band);
    } else if (stage == STAGE_JOIN) {
        if (index == first)
            join(&band, first);
    } else if (band.r.rows > 0 && band.r.cols > 0) {
        encode(&band);
    }
}

static int64_t stage_end(const struct cpu_launch *launch, int64_t tile) {
    return round_up(tile + 1, ((const struct convert_job *)launch)->rectangles);
}

void quantize_divide(struct convert_job *job, struct plan *plan) {
    const struct convert_problem *p = &job->problem;
    const int64_t widest =
        smaller(CONVERT_TILE_ELEMENTS / smaller(p->block_rows, TALLEST_PART), CONVERT_TILE_COLUMNS);
    job->cols = cut_axis(p->columns, p->block_columns, widest);
    const int64_t tallest = CONVERT_TILE_ELEMENTS / larger(job->cols.size, RUN);
    job->rows =
        cut_axis(p->rows, p->block_rows, job->cols.parts > 1 ? smaller(p->block_rows, tallest) : tallest);
    job->rectangles = p->batch * job->rows.tiles * job->cols.tiles;
    if (job->rows.parts == 1 && job->cols.parts == 1) {
        job->base = (struct cpu_launch){.tiles = job->rectangles, .run_tile = quantize_whole_blocks};
        return;
    }
    job->base = (struct cpu_launch){
        .tiles = STAGE_COUNT * job->rectangles, .run_tile = quantize_parts, .stage_end = stage_end};
    job->ranges =
        memory_at(plan_claim_scratch(plan, (uint64_t)(job->rectangles * ranges_size(job)) * sizeof(float)));
}
