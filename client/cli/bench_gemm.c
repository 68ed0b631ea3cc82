/* `kiln bench gemm`: throughput with the queue kept full. */
#include <inttypes.h>
#include <string.h>

#include "client/cli/bench.h"
#include "client/cli/product.h"
#include "client/cli/timing.h"
#include "protocol/dtype.h"

enum {
    BATCHES = 5
};

struct preset {
    const char *shape, *dtype;
};

static const struct preset CPU_PRESETS[] = {
    {"1x4096x4096", "bf16"},   {"8x4096x4096", "bf16"},   {"32x4096x4096", "bf16"},
    {"512x2048x2048", "bf16"}, {"1024x1024x1024", "f32"}, {NULL, NULL},
};

static const struct preset GPU_PRESETS[] = {
    {"1x2048x2048", "bf16"},   {"1x4096x4096", "bf16"},    {"1x28672x4096", "bf16"},
    {"8x4096x4096", "bf16"},   {"32x4096x4096", "bf16"},   {"128x4096x4096", "bf16"},
    {"512x4096x4096", "bf16"}, {"4096x4096x4096", "bf16"}, {"8192x8192x8192", "bf16"},
    {"4096x4096x4096", "f16"}, {"2048x2048x2048", "f32"},  {NULL, NULL},
};

static bool time_batch(struct product *product, size_t jobs, double *seconds_each, struct error *error) {
    double start = seconds_now();
    kiln_job job;
    for (size_t i = 0; i < jobs; i++)
        if (!product_submit(product, &job, error))
            return false;
    bool ok = succeeded(kiln_finish(product->client), error);
    *seconds_each = (seconds_now() - start) / (double)jobs;
    return ok;
}

/* The median over batches. A first pass over the copies makes their plans, and a second sizes the batches. */
static bool measure(struct product *product, double seconds, double *seconds_each, struct error *error) {
    double samples[BATCHES], estimate;
    for (int pass = 0; pass < 2; pass++)
        if (!time_batch(product, product->copy_count, &estimate, error))
            return false;
    for (int batch = 0; batch < BATCHES; batch++) {
        if (!time_batch(product, (size_t)(seconds / BATCHES / estimate) + 1, &estimate, error))
            return false;
        samples[batch] = estimate;
    }
    *seconds_each = percentile(samples, BATCHES, 50);
    return true;
}

static bool run_cell(kiln_client *client, struct cell cell, const struct arguments *arguments,
                     struct error *error) {
    struct product product;
    double seconds = 0;
    bool ok = product_create(&product, client, cell, arguments->variant, true, error) &&
              measure(&product, arguments->seconds, &seconds, error) && product_check(&product, error);
    product_destroy(&product);
    if (!ok)
        return false;
    double m = (double)cell.m, n = (double)cell.n, k = (double)cell.k;
    double flops = 2 * m * n * k, bytes = (m * k + n * k + m * n) * dtype_size(cell.dtype);
    printf("%-5s %6" PRId64 " %6" PRId64 " %6" PRId64 " %11.1f %9.3f %9.1f  ok\n", dtype_name(cell.dtype),
           cell.m, cell.n, cell.k, seconds * 1e6, flops / seconds * 1e-12, bytes / seconds * 1e-9);
    return true;
}

static bool choose_cells(const json_t *device, const struct arguments *arguments, struct cell *cells,
                         int *count, struct error *error) {
    for (*count = 0; *count < arguments->word_count; ++*count)
        if (!cell_parse(arguments->words[*count], arguments->dtype, &cells[*count], error))
            return false;
    if (*count > 0)
        return true;
    const struct preset *preset = strcmp(member_text(device, "spec"), "cpu") == 0 ? CPU_PRESETS : GPU_PRESETS;
    for (; preset->shape; preset++)
        if (!cell_parse(preset->shape, arguments->dtype ? arguments->dtype : preset->dtype,
                        &cells[(*count)++], error))
            return false;
    return true;
}

bool bench_gemm(kiln_client *client, const struct arguments *arguments, struct error *error) {
    json_t *device = NULL;
    struct cell cells[BENCH_MAX_SHAPES];
    int count = 0;
    bool ok = daemon_query(client, "device", &device, error) &&
              choose_cells(device, arguments, cells, &count, error);
    if (ok)
        printf("GEMM through the daemon on %s (%s)\n%-5s %6s %6s %6s %12s %9s %9s  result\n",
               member_text(device, "name"), member_text(device, "arch"), "dtype", "M", "N", "K", "µs",
               "TFLOP/s", "GB/s");
    json_decref(device);
    for (int i = 0; ok && i < count; i++)
        ok = run_cell(client, cells[i], arguments, error);
    return ok;
}
