/* What the benchmarks run: out[M,N] = x[M,K] * transpose(w[N,K]) on random data, with w as weights and x and
 * out on the device. */
#ifndef KILN_CLI_PRODUCT_H
#define KILN_CLI_PRODUCT_H

#include "client/cli/daemon.h"

struct cell {
    kiln_dtype dtype;
    int64_t m, n, k;
};

struct product {
    kiln_client *client;
    struct cell cell;
    kiln_gemm_options options;
    void *host_x, *host_w;
    kiln_buffer *x_buffer, *w_buffer, *out_buffer;
    kiln_tensor x, w, out;
    size_t w_size;     /* from one copy of w to the next */
    size_t copy_count; /* jobs take the copies in turn */
    size_t submitted;
};

/* Reads "MxNxK" and the name of a dtype; NULL means bf16. */
bool cell_parse(const char *shape, const char *dtype, struct cell *cell, struct error *error);

/* With `uncached`, jobs rotate over more copies of w than a cache holds. `variant` may be NULL. Call
 * product_destroy even after a failure. */
bool product_create(struct product *product, kiln_client *client, struct cell cell, const char *variant,
                    bool uncached, struct error *error);
void product_destroy(struct product *product);

/* With a NULL `job`, waits for it. */
bool product_submit(struct product *product, kiln_job *job, struct error *error);

/* Compares a sample of the latest output with sums in double precision. */
bool product_check(const struct product *product, struct error *error);

#endif
