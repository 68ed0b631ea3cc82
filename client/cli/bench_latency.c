/* `kiln bench latency`: one job at a time, from submit to completion. */
#include <math.h>

#include "client/cli/bench.h"
#include "client/cli/product.h"
#include "client/cli/timing.h"
#include "protocol/dtype.h"

#define TINY_SHAPE "1x64x64"

enum {
    MAX_SAMPLES = 20000 /* also more than --seconds can be */
};

static bool time_one(struct product *product, double *microseconds, struct error *error) {
    double start = seconds_now();
    bool ok = product_submit(product, NULL, error);
    *microseconds = (seconds_now() - start) * 1e6;
    return ok;
}

static bool back_to_back(struct product *product, double seconds, double *samples, struct error *error) {
    size_t count = 0;
    double end = seconds_now() + seconds;
    do {
        if (!time_one(product, &samples[count++], error))
            return false;
    } while (count < MAX_SAMPLES && seconds_now() < end);
    if (!product_check(product, error))
        return false;
    printf("  back to back          p50 %8.1f µs   p99 %8.1f µs   (%zu jobs)\n",
           percentile(samples, count, 50), percentile(samples, count, 99), count);
    return true;
}

static bool after_idling(struct product *product, size_t count, double *samples, struct error *error) {
    for (size_t i = 0; i < count; i++) {
        sleep_seconds(1);
        if (!time_one(product, &samples[i], error))
            return false;
    }
    if (!product_check(product, error))
        return false;
    printf("  after an idle second  p50 %8.1f µs   max %8.1f µs   (%zu jobs)\n",
           percentile(samples, count, 50), percentile(samples, count, 100), count);
    return true;
}

bool bench_latency(kiln_client *client, const struct arguments *arguments, struct error *error) {
    static double samples[MAX_SAMPLES];
    const char *shape = arguments->word_count ? arguments->words[0] : TINY_SHAPE;
    struct cell cell;
    if (!cell_parse(shape, arguments->dtype, &cell, error))
        return false;
    struct product product;
    bool ok = product_create(&product, client, cell, arguments->variant, false, error) &&
              product_submit(&product, NULL, error);
    if (ok)
        printf("Submit to completion of a %s %s GEMM on device tensors\n", dtype_name(cell.dtype), shape);
    ok = ok && back_to_back(&product, arguments->seconds, samples, error) &&
         after_idling(&product, (size_t)ceil(arguments->seconds), samples, error);
    product_destroy(&product);
    return ok;
}
