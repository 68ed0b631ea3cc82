#include "tests/bench/cpu_openblas.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* From cblas.h. */
enum {
    ROW_MAJOR = 101,
    NO_TRANS = 111,
    TRANS = 112
};

#define SGEMM(integer)                                                                                       \
    void (*)(int, int, int, integer, integer, integer, float, const float *, integer, const float *,         \
             integer, float, float *, integer)
#define SGEMV(integer)                                                                                       \
    void (*)(int, int, integer, integer, float, const float *, integer, const float *, integer, float,       \
             float *, integer)

typedef void (*function)(void);

static function find(void *library, const char *name) {
    static const char *const AFFIXES[][2] = {{"", ""}, {"scipy_", "64_"}, {"scipy_", ""}, {"", "64_"}};
    function found = NULL;
    for (size_t i = 0; !found && i < sizeof AFFIXES / sizeof *AFFIXES; i++) {
        char symbol[64];
        snprintf(symbol, sizeof symbol, "%s%s%s", AFFIXES[i][0], name, AFFIXES[i][1]);
        found = (function)dlsym(library, symbol);
    }
    return found;
}

bool openblas_load(const char *path, int threads, struct openblas *blas, struct error *error) {
    char count[16];
    snprintf(count, sizeof count, "%d", threads);
    setenv("OPENBLAS_NUM_THREADS", count, 1);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(error, KILN_BAD_FILE, "cannot load OpenBLAS (name one with --openblas): %s", dlerror());
    function config = find(library, "openblas_get_config"), core = find(library, "openblas_get_corename");
    function set_threads = find(library, "openblas_set_num_threads");
    function get_threads = find(library, "openblas_get_num_threads");
    *blas = (struct openblas){.sgemm = find(library, "cblas_sgemm"), .sgemv = find(library, "cblas_sgemv")};
    if (!config || !core || !set_threads || !get_threads || !blas->sgemm || !blas->sgemv)
        return fail(error, KILN_BAD_FILE, "%s lacks the functions of OpenBLAS", path);
    ((void (*)(int))set_threads)(threads);
    blas->threads = ((int (*)(void))get_threads)();
    blas->config = ((const char *(*)(void))config)();
    blas->core = ((const char *(*)(void))core)();
    blas->wide_integers = strstr(blas->config, "USE64BITINT") != NULL;
    return blas->threads == threads ||
           fail(error, KILN_UNSUPPORTED, "%s runs %d threads, not %d", path, blas->threads, threads);
}

bool openblas_matches(const struct openblas *blas, const char *arch) {
    if (strcmp(arch, "cpu-avx512") == 0)
        return strcasestr("SkylakeX Cooperlake SapphireRapids", blas->core) != NULL;
    if (strcmp(arch, "cpu-avx2") == 0)
        return strcasestr("Haswell Zen", blas->core) != NULL;
    return true;
}

void openblas_multiply(const struct openblas *blas, int m, int n, int k, const float *a, const float *b,
                       bool transposed, float *out) {
    int rows = transposed ? n : k, cols = transposed ? k : n;
    int for_gemm = transposed ? TRANS : NO_TRANS, for_gemv = transposed ? NO_TRANS : TRANS;
    if (m == 1 && blas->wide_integers)
        ((SGEMV(int64_t))blas->sgemv)(ROW_MAJOR, for_gemv, rows, cols, 1, b, cols, a, 1, 0, out, 1);
    else if (m == 1)
        ((SGEMV(int))blas->sgemv)(ROW_MAJOR, for_gemv, rows, cols, 1, b, cols, a, 1, 0, out, 1);
    else if (blas->wide_integers)
        ((SGEMM(int64_t))blas->sgemm)(ROW_MAJOR, NO_TRANS, for_gemm, m, n, k, 1, a, k, b, cols, 0, out, n);
    else
        ((SGEMM(int))blas->sgemm)(ROW_MAJOR, NO_TRANS, for_gemm, m, n, k, 1, a, k, b, cols, 0, out, n);
}
