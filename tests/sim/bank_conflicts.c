/* The K loops of the kernels that stage their operands meet no bank conflict, in any layout or banking. Takes
 * simulator libraries as arguments. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/gpu/portable/quant_args.h"
#include "tests/sim/sim.h"

enum {
    ROWS = 256,
    COLS = 128,
    SHORT_K = 64,
    LONG_K = 136, /* with a partial step */
};

struct kernel;
typedef struct sim_bank_counts count_function(sim_run_function *run, const struct kernel *kernel,
                                              enum sim_banking banking, int layout, int k);
static count_function count_dense, count_quantized;

static const struct kernel {
    const char *name;
    kiln_dtype dtype;
    bool may_be_absent;
    count_function *count;
} KERNELS[] = {
    {"tiled_64x64_f16", KILN_F16, false, count_dense},   {"tiled_128x128_f16", KILN_F16, false, count_dense},
    {"tiled_256x128_f16", KILN_F16, true, count_dense},  {"fma_64x64_f32", KILN_F32, false, count_dense},
    {"fma_128x128_f32", KILN_F32, false, count_dense},   {"widened_16x128", KILN_U4, false, count_quantized},
    {"widened_64x128", KILN_U4, false, count_quantized}, {"native_16x128", KILN_I8, false, count_quantized},
    {"native_64x128", KILN_I8, false, count_quantized},
};

static _Alignas(16) float zeros[ROWS * LONG_K], out[ROWS * COLS];

static struct sim_bank_counts count(sim_run_function *run, const struct kernel *kernel,
                                    enum sim_banking banking, void *args) {
    static struct gate_words words;
    static uint32_t cursor;
    struct gate gate = {
        .words = (uintptr_t)&words, .request = (uintptr_t)&words, .cursors = (uintptr_t)&cursor, .tag = 1};
    struct sim_launch launch = {kernel->name, 1, PORTABLE_THREADS, (void *[]){&gate, args},
                                .banking = banking};
    if (!run(&launch)) {
        printf("%s\n", launch.fault);
        exit(EXIT_FAILURE);
    }
    return launch.banks;
}

static struct sim_bank_counts count_dense(sim_run_function *run, const struct kernel *kernel,
                                          enum sim_banking banking, int along_k, int k) {
    int64_t line_stride = along_k ? LONG_K : 1, k_stride = along_k ? 1 : ROWS;
    struct portable_gemm_args args = {
        .problem = {.m = ROWS,
                    .n = COLS,
                    .k = k,
                    .batch = 1,
                    .split_k = 1,
                    .a = {(uintptr_t)zeros, line_stride, k_stride, .dtype = kernel->dtype},
                    .b = {(uintptr_t)zeros, k_stride, line_stride, .dtype = kernel->dtype},
                    .out = {(uintptr_t)out, COLS, 1, .dtype = KILN_F32}},
        .workers = 1,
        .split_length = gemm_split_length(k, 1),
        .a_along_k = along_k,
        .b_along_k = along_k};
    return count(run, kernel, banking, &args);
}

static struct sim_bank_counts count_quantized(sim_run_function *run, const struct kernel *kernel,
                                              enum sim_banking banking, int has_short_grains, int k) {
    bool widens = kernel->dtype == KILN_U4;
    int depth = widens ? QUANT_LONGEST_STEP : QUANT_STEP_BYTES,
        parts = has_short_grains ? 1 : depth / QUANT_PART;
    struct quant_view view = {(uintptr_t)zeros, .dtype = KILN_F32};
    struct quant_factor factor = {view, view, view, .block_rows = 1};
    struct quant_gemm_args args = {
        .problem = {.m = 16, .n = COLS, .k = k, .a = factor, .b = factor},
        .out = {(uintptr_t)out, COLS, 1, .dtype = KILN_F32},
        .splits = 1,
        .split_length = k,
        .workers = 1,
        .steps = {.tasks = SCALE_ROWS | SCALE_COLS | (widens ? MULTIPLY_F16 | ZERO_FROM_CODES : MULTIPLY_I8),
                  .b_dtype = kernel->dtype,
                  .b_bits = widens ? 4 : 8,
                  .depth = depth,
                  .slabs = widens ? depth / QUANT_PART : 1,
                  .single_slabs = has_short_grains || !widens ? 1 : parts,
                  .load_size = sizeof(uint32_t),
                  .grain = {parts, (1U << 31) / (uint32_t)parts},
                  .has_short_grains = has_short_grains,
                  .in_order = widens && has_short_grains}};
    return count(run, kernel, banking, &args);
}

/* The epilogue is the same for both lengths, so their difference is the loop's. */
static bool check_kernel(sim_run_function *run, const struct kernel *kernel) {
    bool ok = true;
    for (enum sim_banking banking = SIM_BANKS_32; banking <= SIM_BANKS_64_CROSSED; banking++) {
        for (int layout = 0; layout < 2; layout++) {
            struct sim_bank_counts less = kernel->count(run, kernel, banking, layout, SHORT_K);
            struct sim_bank_counts more = kernel->count(run, kernel, banking, layout, LONG_K);
            long passes = (long)(more.passes - less.passes),
                 conflicts = (long)(more.conflicts - less.conflicts);
            bool is_free = passes > 0 && conflicts == 0;
            printf("%-4s %s, banking %d, layout %d: %ld conflicts in %ld passes\n", is_free ? "ok" : "FAIL",
                   kernel->name, banking, layout, conflicts, passes);
            ok &= is_free;
        }
    }
    return ok;
}

static bool check_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        printf("%s\n", dlerror());
        return false;
    }
    printf("%s\n", path);
    sim_run_function *run = dlsym(library, SIM_RUN_SYMBOL);
    sim_sizes_function *find_sizes = dlsym(library, SIM_SIZES_SYMBOL);
    bool ok = true;
    size_t sizes[2];
    for (const struct kernel *kernel = KERNELS; kernel < KERNELS + sizeof KERNELS / sizeof *KERNELS; kernel++)
        if (!kernel->may_be_absent || find_sizes(kernel->name, sizes))
            ok &= check_kernel(run, kernel);
    return ok;
}

int main(int argc, char **argv) {
    bool ok = argc > 1;
    for (int i = 1; i < argc; i++)
        ok &= check_library(argv[i]);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
