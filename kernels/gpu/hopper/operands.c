/* Describing a GEMM's matrices to Hopper's tensor copy engine. */
#include "kernels/gpu/hopper/gemm_host.h"

enum {
    ELEMENT_BYTES = 2,
    LINE_UNIT_BYTES = 16
};
static const int64_t STRIDE_LIMIT = (INT64_C(1) << 40) / ELEMENT_BYTES;

bool hopper_can_map(const struct gemm_matrix *matrix, int32_t rows, int32_t cols, enum gemm_axis axis) {
    int64_t pitch = axis == ALONG_COLS ? matrix->row_stride : matrix->col_stride;
    bool has_one_line = (axis == ALONG_COLS ? rows : cols) == 1;
    bool in_range = has_one_line || (pitch > 0 && pitch < STRIDE_LIMIT);
    for (int i = 0; i < GEMM_MAX_BATCH_RANK; i++)
        in_range = in_range && matrix->batch_strides[i] >= 0 && matrix->batch_strides[i] < STRIDE_LIMIT;
    return in_range && matrix->dtype != KILN_F32 && gemm_has_aligned_lines(matrix, rows, cols, axis);
}

static bool map_matrix(struct gpu *gpu, const struct gemm_problem *problem, const struct gemm_matrix *matrix,
                       int32_t rows, int32_t cols, enum gemm_axis axis, int box_rows, struct tensor_map *map,
                       uint8_t *batch_axes, struct error *error) {
    struct tensor_map_spec spec = {
        .address = matrix->address,
        .sizes = {axis == ALONG_COLS ? cols : rows, axis == ALONG_COLS ? rows : cols, 1, 1},
        .byte_strides = {(axis == ALONG_COLS ? matrix->row_stride : matrix->col_stride) * ELEMENT_BYTES},
        .box_rows = box_rows,
    };
    for (int i = 0; i < problem->batch_rank; i++) {
        int64_t stride = matrix->batch_strides[problem->batch_rank - 1 - i];
        spec.sizes[2 + i] = stride ? problem->batch_shape[problem->batch_rank - 1 - i] : 1;
        spec.byte_strides[1 + i] = stride * ELEMENT_BYTES;
        *batch_axes |= (stride != 0) << i;
    }
    for (int i = 1; i < TENSOR_MAP_RANK; i++)
        if (spec.sizes[i] == 1)
            spec.byte_strides[i - 1] = LINE_UNIT_BYTES;
    return gpu_check(gpu, gpu->driver->encode_tensor_map(map, &spec), "describing a matrix", error);
}

/* One of a and b, as lines that run along k. */
struct side {
    const struct gemm_matrix *matrix;
    int32_t rows, cols, lines;
    enum gemm_axis along_k;
    int tile_lines;
    int sharers, rank_step;
};

static bool map_side(struct gpu *gpu, const struct gemm_problem *problem, const struct side *side,
                     struct hopper_operand *operand, struct tensor_map *map, struct error *error) {
    bool transposed = !hopper_can_map(side->matrix, side->rows, side->cols, side->along_k);
    /* Whole groups of 8 keep a moved tile's lines and quads aligned. */
    int32_t last_start = (int32_t)divide_up(side->lines, SWIZZLE_LINES) * SWIZZLE_LINES - side->tile_lines;
    int loaded_lines = side->tile_lines;
    /* Lines that are never loaded hold anything, and spoil only sums that are never stored. */
    if (!transposed && side->sharers == 1 && side->lines < loaded_lines)
        loaded_lines = side->lines;
    *operand = (struct hopper_operand){.last_start = last_start > 0 ? last_start : 0,
                                       .stage_bytes = (uint16_t)(loaded_lines * HOPPER_LINE_BYTES),
                                       .sharers_log2 = (uint8_t)__builtin_ctz(side->sharers),
                                       .transposed = transposed,
                                       .is_weights = side->matrix->is_weights != 0};
    for (int i = 0; i < side->sharers; i++)
        operand->sharer_ranks |= 1 << i * side->rank_step;
    enum gemm_axis across_k = side->along_k == ALONG_COLS ? ALONG_ROWS : ALONG_COLS;
    return map_matrix(
        gpu, problem, side->matrix, side->rows, side->cols, transposed ? across_k : side->along_k,
        (transposed ? HOPPER_STEP_K : loaded_lines) / side->sharers, map, &operand->batch_axes, error);
}

static bool has_aligned_rows(const struct gemm_problem *problem, const struct gemm_matrix *matrix) {
    return gemm_has_aligned_lines(matrix, problem->m, problem->n, ALONG_COLS);
}

enum hopper_store_path hopper_store_path(const struct gemm_problem *problem) {
    if (problem->n % 2 || problem->bias.row_stride ||
        (problem->c.dtype && !has_aligned_rows(problem, &problem->c)))
        return STORE_ANY_VIEW;
    if (problem->out.dtype == KILN_F32)
        return has_aligned_rows(problem, &problem->out) && problem->split_stride % 2 == 0 ? STORE_F32_PAIRS
                                                                                          : STORE_ANY_VIEW;
    /* The copy engine writes whole 16-byte units, even where a line ends inside one. */
    bool has_whole_units = problem->n % (LINE_UNIT_BYTES / ELEMENT_BYTES) == 0;
    return has_whole_units && hopper_can_map(&problem->out, problem->m, problem->n, ALONG_COLS)
               ? STORE_BY_MAP
               : STORE_ANY_VIEW;
}

bool hopper_map_like_result(struct gpu *gpu, const struct gemm_problem *problem,
                            const struct gemm_matrix *matrix, int box_rows, struct tensor_map *map,
                            struct error *error) {
    return map_matrix(gpu, problem, matrix, problem->m, problem->n, ALONG_COLS, box_rows, map, &(uint8_t){0},
                      error);
}

bool hopper_map_operands(const struct hopper_kernel *kernel, struct gpu *gpu, const int *knobs,
                         struct hopper_gemm_args *args, struct error *error) {
    const struct gemm_problem *problem = &args->problem;
    struct side a = {&problem->a,           problem->m, problem->k, problem->m, ALONG_COLS, kernel->tile_rows,
                     knobs[KNOB_CLUSTER_N], 1};
    struct side b = {&problem->b,           problem->k, problem->n, problem->n, ALONG_ROWS, kernel->tile_cols,
                     knobs[KNOB_CLUSTER_M], 1};
    struct side *p = kernel->is_skinny ? &b : &a, *q = kernel->is_skinny ? &a : &b;
    p->rank_step = q->sharers;
    if (!gpu_enter(gpu, error) || !map_side(gpu, problem, p, &args->p, &args->p_map, error) ||
        !map_side(gpu, problem, q, &args->q, &args->q_map, error))
        return false;
    (kernel->is_skinny ? &args->p : &args->q)->is_read_once = problem->m <= a.tile_lines * b.sharers;

    args->is_f16 = problem->b.dtype == KILN_F16;
    args->out_is_f16 = problem->out.dtype == KILN_F16;
    args->only_stores =
        problem->alpha == 1 && !problem->c.dtype && !problem->bias.dtype && problem->act == ACT_NONE;
    args->store_path = kernel->is_skinny ? STORE_ANY_VIEW : hopper_store_path(problem);
    if (args->store_path != STORE_BY_MAP)
        return true;
    if (problem->c.dtype && problem->c.address == problem->out.address)
        hopper_keep_tiles_apart(args);
    return map_matrix(gpu, problem, &problem->out, problem->m, problem->n, ALONG_COLS, HOPPER_WARP_P,
                      &args->out_map, &args->out_batch_axes, error);
}

/* From one matrix of b to the next, in groups of lines. */
static int64_t groups_apart(const struct gemm_problem *problem) {
    return problem->b.batch_strides[0] / (SWIZZLE_LINES * problem->b.col_stride);
}

bool hopper_can_map_gated(const struct gemm_problem *problem) {
    return hopper_can_map(&problem->a, problem->m, problem->k, ALONG_COLS) &&
           hopper_can_map(&problem->b, problem->k, problem->n, ALONG_ROWS) &&
           problem->b.col_stride < STRIDE_LIMIT / problem->n &&
           problem->b.batch_strides[0] % (SWIZZLE_LINES * problem->b.col_stride) == 0 &&
           groups_apart(problem) < (INT32_MAX - problem->n) / problem->batch &&
           hopper_can_map(&problem->out, problem->m, problem->n / 2, ALONG_COLS);
}

/* As (k, line of a group, half, group), so that a box has each group of the gate before its group of up. */
static bool map_halves(struct gpu *gpu, const struct gemm_problem *problem, int box_lines,
                       struct tensor_map *map, struct error *error) {
    uint64_t width = problem->n / 2, pitch = problem->b.col_stride * ELEMENT_BYTES;
    struct tensor_map_spec spec = {
        .address = problem->b.address,
        .sizes = {problem->k, SWIZZLE_LINES, 2,
                  (problem->batch - 1) * groups_apart(problem) + width / SWIZZLE_LINES},
        .byte_strides = {pitch, width * pitch, SWIZZLE_LINES * pitch},
        .box_rows = SWIZZLE_LINES,
        .box_layers = 2,
        .box_stacks = box_lines / HOPPER_PAIRED_LINES,
    };
    return gpu_check(gpu, gpu->driver->encode_tensor_map(map, &spec), "describing a matrix", error);
}

bool hopper_map_gated(const struct hopper_kernel *kernel, struct gpu *gpu, const int *knobs,
                      struct hopper_gemm_args *args, struct error *error) {
    const struct gemm_problem *problem = &args->problem;
    int sharers = knobs[KNOB_CLUSTER_M];
    struct side a = {&problem->a,           problem->m, problem->k, problem->m, ALONG_COLS, kernel->tile_rows,
                     knobs[KNOB_CLUSTER_N], sharers};
    /* n is a multiple of HOPPER_PAIRED_LINES, and so is the start of a moved tile. */
    args->q = (struct hopper_operand){.last_start = (int32_t)larger(problem->n - kernel->tile_cols, 0),
                                      .stage_bytes = (uint16_t)(kernel->tile_cols * HOPPER_LINE_BYTES),
                                      .sharers_log2 = (uint8_t)__builtin_ctz(sharers),
                                      .sharer_ranks = (uint8_t)((1 << sharers) - 1),
                                      .is_weights = problem->b.is_weights != 0,
                                      .is_read_once = problem->m <= kernel->tile_rows * sharers};
    args->is_f16 = problem->b.dtype == KILN_F16;
    args->out_is_f16 = problem->out.dtype == KILN_F16;
    args->store_path = STORE_BY_MAP;
    args->paired_groups_apart = (int32_t)groups_apart(problem);
    return gpu_enter(gpu, error) && map_side(gpu, problem, &a, &args->p, &args->p_map, error) &&
           map_halves(gpu, problem, kernel->tile_cols / sharers, &args->q_map, error) &&
           map_matrix(gpu, problem, &problem->out, problem->m, problem->n / 2, ALONG_COLS, HOPPER_WARP_P,
                      &args->out_map, &args->out_batch_axes, error);
}
