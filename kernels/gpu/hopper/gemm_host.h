/* The host side of the Hopper GEMM kernels, in three parts: the variants, their operands and their grid. */
#ifndef KILN_GPU_HOPPER_GEMM_HOST_H
#define KILN_GPU_HOPPER_GEMM_HOST_H

#include "kernels/gpu/gemm_variants.h"
#include "kernels/gpu/hopper/gemm_args.h"

enum {
    KNOB_CLUSTER_M = KNOB_SPLITS + 1,
    KNOB_CLUSTER_N,
    KNOB_CLUSTER_K,
    KNOB_SHARED_KIB,
    KNOB_BAND,
    KNOB_LEAD
};
enum {
    SWIZZLE_LINES = 8
};

// clang-format off
#define HOPPER_KNOB_LIST \
    GEMM_SPLITS_KNOB, {"cluster_m", 1, 1, 4}, {"cluster_n", 1, 1, 4}, {"cluster_k", 1, 1, HOPPER_MAX_CLUSTER}, \
    {"shared_kib", HOPPER_MAX_SHARED_KIB, 16, HOPPER_MAX_SHARED_KIB}, {"band", 16, 1, 64}, {"lead", 0, 0, 1024}
#define HOPPER_KNOBS {HOPPER_KNOB_LIST}
// clang-format on

extern const struct knob_advice HOPPER_ADVICE[];

static inline struct divisor divisor_of(int64_t value) {
    uint32_t shift = 31;
    while (INT64_C(1) << (shift - 31) < value)
        shift++;
    return (struct divisor){(uint32_t)value, (uint32_t)divide_up(INT64_C(1) << shift, value), shift};
}

struct hopper_kernel {
    const char *source;
    int tile_rows, tile_cols;
    bool is_skinny;
};

/* Whether a tensor map can describe a rows x cols matrix with its lines that way. */
bool hopper_can_map(const struct gemm_matrix *matrix, int32_t rows, int32_t cols, enum gemm_axis axis);

/* Fills in how the kernel loads and stores the matrices of args->problem, whose a and b hopper_can_map. */
bool hopper_map_operands(const struct hopper_kernel *kernel, struct gpu *gpu, const int *knobs,
                         struct hopper_gemm_args *args, struct error *error);

/* Describes a matrix of the result's shape, which hopper_can_map, in boxes of that many rows. */
bool hopper_map_like_result(struct gpu *gpu, const struct gemm_problem *problem,
                            const struct gemm_matrix *matrix, int box_rows, struct tensor_map *map,
                            struct error *error);

/* How a wide kernel would store the problem's result. */
enum hopper_store_path hopper_store_path(const struct gemm_problem *problem);

/* For a result that is updated in place. A box is stored whole, so a moved tile would add to what its
 * neighbour has already updated. */
static inline void hopper_keep_tiles_apart(struct hopper_gemm_args *args) {
    args->p.last_start = args->q.last_start = INT32_MAX;
}

/* hopper_can_map and hopper_map_operands for a gated_gemm problem whose n is a multiple of
 * HOPPER_PAIRED_LINES. Only b may have a batch axis. */
bool hopper_can_map_gated(const struct gemm_problem *problem);
bool hopper_map_gated(const struct hopper_kernel *kernel, struct gpu *gpu, const int *knobs,
                      struct hopper_gemm_args *args, struct error *error);

/* Whether the knobs suit each other and the problem's size. */
bool hopper_grid_fits(const struct hopper_kernel *kernel, const struct gemm_problem *problem,
                      const int *knobs, struct error *why);

/* Of one split of K, in clusters' tiles. */
int64_t hopper_count_tiles(const struct hopper_kernel *kernel, const struct gemm_problem *problem,
                           const int *knobs);

/* The shared memory that the epilogue needs. */
int hopper_epilogue_bytes(const struct hopper_kernel *kernel, int cluster_k);

/* Fills in the schedule and the layout of shared memory for args->problem. `most_spans` is 0, or the number
 * of tiles along P that the list in schedule.spans can give; the caller sets that afterwards. */
bool hopper_size_grid(const struct variant *variant, struct gpu *gpu, const int *knobs, int most_spans,
                      struct hopper_gemm_args *args, struct gpu_geometry *geometry, struct error *error);

#endif
