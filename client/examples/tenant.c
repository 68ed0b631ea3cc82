/* One tenant of the demo: uploads random weights, sends fresh random rows through them for a while, checks
 * every answer against its own sums, and prints its rates. */
#include <kiln.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "protocol/clock.h"
#include "protocol/half.h"

enum {
    MAX_SIZE = 1 << 15,
    CHECKED_PER_JOB = 32
};

struct layer {
    kiln_dtype dtype;
    long m, n, k;
    void *x_data, *w_data;
    float *out_data;
    kiln_tensor x, w, out;
};

struct totals {
    long jobs;
    double seconds; /* spent waiting for jobs */
    double worst;   /* error, over the sum of the terms' magnitudes */
};

static void check(kiln_status status) {
    if (status != KILN_OK) {
        fprintf(stderr, "tenant: %s: %s\n", kiln_status_name(status), kiln_last_error());
        exit(EXIT_FAILURE);
    }
}

static void fill_random(void *data, kiln_dtype dtype, long count) {
    for (long i = 0; i < count; i++) {
        float value = (float)(2 * drand48() - 1);
        if (dtype == KILN_F32)
            ((float *)data)[i] = value;
        else
            ((uint16_t *)data)[i] = dtype == KILN_F16 ? f16_from_f32(value) : bf16_from_f32(value);
    }
}

static double element(const void *data, kiln_dtype dtype, long index) {
    if (dtype == KILN_F32)
        return ((const float *)data)[index];
    return (dtype == KILN_F16 ? f16_to_f32 : bf16_to_f32)(((const uint16_t *)data)[index]);
}

static void *share(kiln_client *client, kiln_dtype dtype, long rows, long cols, kiln_tensor *tensor) {
    kiln_buffer *buffer;
    check(kiln_shared_create(client, (size_t)(rows * cols * kiln_dtype_bits(dtype) / 8), &buffer));
    *tensor = kiln_matrix(buffer, 0, dtype, rows, cols);
    return kiln_buffer_data(buffer);
}

static void prepare(kiln_client *client, struct layer *layer) {
    size_t size = (size_t)(layer->n * layer->k * kiln_dtype_bits(layer->dtype) / 8);
    layer->w_data = malloc(size);
    if (!layer->w_data) {
        perror("tenant");
        exit(EXIT_FAILURE);
    }
    fill_random(layer->w_data, layer->dtype, layer->n * layer->k);
    kiln_buffer *weights;
    check(kiln_weights_create(client, layer->w_data, size, &weights));
    layer->w = kiln_matrix(weights, 0, layer->dtype, layer->n, layer->k);
    layer->x_data = share(client, layer->dtype, layer->m, layer->k, &layer->x);
    layer->out_data = share(client, KILN_F32, layer->m, layer->n, &layer->out);
}

/* Returns the error of one random element, and exits if f32 accumulation cannot explain it. */
static double check_element(const struct layer *layer) {
    long row = lrand48() % layer->m, col = lrand48() % layer->n;
    double sum = 0, magnitude = 0x1p-126, result = layer->out_data[row * layer->n + col];
    for (long i = 0; i < layer->k; i++) {
        double term = element(layer->x_data, layer->dtype, row * layer->k + i) *
                      element(layer->w_data, layer->dtype, col * layer->k + i);
        sum += term;
        magnitude += fabs(term);
    }
    double error = fabs(result - sum) / magnitude;
    if (!(error <= 0x1p-17)) {
        fprintf(stderr, "tenant: wrong result: out[%ld, %ld] is %g, not %g\n", row, col, result, sum);
        exit(EXIT_FAILURE);
    }
    return error;
}

static void step(kiln_client *client, const struct layer *layer, struct totals *totals) {
    const kiln_operand operands[] = {{"x", &layer->x}, {"w", &layer->w}, {"out", &layer->out}};
    const kiln_param wide = {.name = "out_dtype", .type = KILN_VALUE_TEXT, .value.text = "f32"};
    const kiln_request request = {.struct_size = sizeof request,
                                  .op = "linear",
                                  .operands = operands,
                                  .operand_count = sizeof operands / sizeof *operands,
                                  .params = &wide,
                                  .param_count = 1};
    fill_random(layer->x_data, layer->dtype, layer->m * layer->k);
    int64_t start = clock_ns();
    check(kiln_run(client, &request));
    totals->seconds += (double)(clock_ns() - start) / NS_PER_S;
    totals->jobs++;
    for (int i = 0; i < CHECKED_PER_JOB; i++)
        totals->worst = fmax(totals->worst, check_element(layer));
}

static long parse_size(const char *text) {
    char *end;
    long size = strtol(text, &end, 10);
    return *end || size < 1 || size > MAX_SIZE ? 0 : size;
}

int main(int argc, char **argv) {
    struct layer layer = {0};
    long milliseconds = argc == 6 ? parse_size(argv[5]) : 0;
    if (milliseconds)
        layer = (struct layer){.dtype = kiln_dtype_from_name(argv[1]),
                               .m = parse_size(argv[2]),
                               .n = parse_size(argv[3]),
                               .k = parse_size(argv[4])};
    if ((layer.dtype != KILN_F16 && layer.dtype != KILN_BF16 && layer.dtype != KILN_F32) || !layer.m ||
        !layer.n || !layer.k) {
        fprintf(stderr, "Usage: tenant f16|bf16|f32 M N K MILLISECONDS, each number from 1 to %d\n",
                MAX_SIZE);
        return 2;
    }
    srand48(getpid());
    kiln_client *client;
    check(kiln_connect(NULL, &client));
    prepare(client, &layer);

    struct totals totals = {0};
    int64_t end = deadline_after(milliseconds);
    do
        step(client, &layer, &totals);
    while (clock_ns() < end);

    double each = totals.seconds / (double)totals.jobs, flops = 2 * (double)(layer.m * layer.n * layer.k);
    printf("pid %-7d %-4s M=%-4ld N=%-4ld K=%-4ld %6ld jobs %9.1f µs each %9.1f GFLOP/s  error %.0e  ok\n",
           getpid(), kiln_dtype_name(layer.dtype), layer.m, layer.n, layer.k, totals.jobs, each * 1e6,
           flops / each * 1e-9, totals.worst);
    kiln_disconnect(client);
    free(layer.w_data);
    return EXIT_SUCCESS;
}
