/* OpenBLAS behind a gate, so that an SVD lasts for exactly as long as a test needs. Each one adds a byte to
 * the file $KILN_GATE/entered, and then waits until $KILN_GATE/open exists. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#pragma GCC visibility push(default)

typedef void svd(const char *job, const int *m, const int *n, double *a, const int *lda, double *s, double *u,
                 const int *ldu, double *vt, const int *ldvt, double *work, const int *lwork, int *iwork,
                 int *info, size_t length);
svd dgesdd_;
void dgemm_(void);
const char *openblas_get_config(void);
const char *openblas_get_corename(void);
void openblas_set_num_threads(int count);

static void *real(const char *name) {
    void *library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        abort();
    return dlsym(library, name);
}

const char *openblas_get_config(void) {
    return "OpenBLAS gated MAX_THREADS=8";
}

const char *openblas_get_corename(void) {
    return "tests";
}

void openblas_set_num_threads(int count) {
    ((void (*)(int))real("openblas_set_num_threads"))(count);
}

/* The tests' products are square, which need none. */
void dgemm_(void) {
    abort();
}

static void pass_gate(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/entered", getenv("KILN_GATE"));
    FILE *entered = fopen(path, "a");
    if (!entered || fputc('.', entered) == EOF || fclose(entered) != 0)
        abort();
    snprintf(path, sizeof path, "%s/open", getenv("KILN_GATE"));
    while (access(path, F_OK) != 0)
        usleep(2000);
}

void dgesdd_(const char *job, const int *m, const int *n, double *a, const int *lda, double *s, double *u,
             const int *ldu, double *vt, const int *ldvt, double *work, const int *lwork, int *iwork,
             int *info, size_t length) {
    if (*lwork >= 0)
        pass_gate();
    ((svd *)real("dgesdd_"))(job, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, iwork, info, length);
}
