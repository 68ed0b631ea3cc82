#include "client/cli/product.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/dtype.h"
#include "protocol/element.h"

enum {
    MAX_SIZE = 1 << 24,
    ROTATED_BYTES = 256 << 20,
    COPY_ALIGNMENT = 256,
    MAX_COPIES = 32, /* each has its own plan in the daemon's cache */
    CHECKED_ELEMENTS = 512
};
static const double MAX_ELEMENTS = 0x1p31;

static bool parse_size(const char **text, char follower, int64_t *size) {
    char *end;
    *size = strtoll(*text, &end, 10);
    *text = end + 1;
    return tolower((unsigned char)*end) == follower && *size >= 1 && *size <= MAX_SIZE;
}

bool cell_parse(const char *shape, const char *dtype, struct cell *cell, struct error *error) {
    const char *text = shape;
    if (!parse_size(&text, 'x', &cell->m) || !parse_size(&text, 'x', &cell->n) ||
        !parse_size(&text, '\0', &cell->k))
        return fail(error, KILN_INVALID_ARGUMENT, "expected MxNxK with sizes from 1 to %d, not '%s'",
                    MAX_SIZE, shape);
    double elements = (double)(cell->m * cell->k + cell->n * cell->k + cell->m * cell->n);
    if (elements > MAX_ELEMENTS)
        return fail(error, KILN_INVALID_ARGUMENT, "the matrices of %s have %.0f elements; the limit is %.0f",
                    shape, elements, MAX_ELEMENTS);
    cell->dtype = dtype ? dtype_from_name(dtype) : KILN_BF16;
    if (!dtype_in(cell->dtype, DTYPES_PLAIN | DTYPE_BIT(KILN_F64)))
        return fail(error, KILN_INVALID_ARGUMENT, "--dtype takes a float such as bf16, f16 or f32, not '%s'",
                    dtype);
    return true;
}

static void fill_random(void *data, kiln_dtype dtype, size_t count, unsigned short seed) {
    unsigned short state[3] = {seed, seed, seed};
    for (size_t i = 0; i < count; i++)
        element_set(data, dtype, (int64_t)i, 2 * erand48(state) - 1);
}

static bool generate(struct product *product, size_t x_size, struct error *error) {
    struct cell cell = product->cell;
    product->host_x = malloc(x_size);
    product->host_w = calloc(product->copy_count, product->w_size);
    if (!product->host_x || !product->host_w)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for matrices of %zu and %zu bytes", x_size,
                    product->copy_count * product->w_size);
    fill_random(product->host_x, cell.dtype, (size_t)(cell.m * cell.k), 1);
    fill_random(product->host_w, cell.dtype, (size_t)(cell.n * cell.k), 2);
    for (size_t copy = 1; copy < product->copy_count; copy++)
        memcpy((char *)product->host_w + copy * product->w_size, product->host_w, product->w_size);
    return true;
}

bool product_create(struct product *product, kiln_client *client, struct cell cell, const char *variant,
                    bool uncached, struct error *error) {
    size_t element = (size_t)dtype_size(cell.dtype), x_size = (size_t)(cell.m * cell.k) * element;
    size_t w_size =
        ((size_t)(cell.n * cell.k) * element + COPY_ALIGNMENT - 1) / COPY_ALIGNMENT * COPY_ALIGNMENT;
    size_t copies = uncached ? (ROTATED_BYTES + w_size - 1) / w_size : 1;
    *product = (struct product){.client = client,
                                .cell = cell,
                                .options = KILN_GEMM_OPTIONS_INIT,
                                .w_size = w_size,
                                .copy_count = copies < MAX_COPIES ? copies : MAX_COPIES};
    product->options.trans_b = "t";
    product->options.variant = variant;
    if (!generate(product, x_size, error) ||
        !succeeded(kiln_device_create(client, x_size, &product->x_buffer), error) ||
        !succeeded(kiln_buffer_write(product->x_buffer, 0, product->host_x, x_size), error) ||
        !succeeded(
            kiln_weights_create(client, product->host_w, product->copy_count * w_size, &product->w_buffer),
            error) ||
        !succeeded(kiln_device_create(client, (size_t)(cell.m * cell.n) * element, &product->out_buffer),
                   error))
        return false;
    product->x = kiln_matrix(product->x_buffer, 0, cell.dtype, cell.m, cell.k);
    product->w = kiln_matrix(product->w_buffer, 0, cell.dtype, cell.n, cell.k);
    product->out = kiln_matrix(product->out_buffer, 0, cell.dtype, cell.m, cell.n);
    return true;
}

void product_destroy(struct product *product) {
    kiln_buffer_release(product->x_buffer);
    kiln_buffer_release(product->w_buffer);
    kiln_buffer_release(product->out_buffer);
    free(product->host_x);
    free(product->host_w);
}

bool product_submit(struct product *product, kiln_job *job, struct error *error) {
    product->w.offset = product->submitted++ % product->copy_count * product->w_size;
    return succeeded(
        kiln_gemm(product->client, &product->x, &product->w, &product->out, &product->options, job), error);
}

static bool check_element(const struct product *product, const void *out, size_t index, struct error *error) {
    struct cell cell = product->cell;
    size_t row = index / (size_t)cell.n, col = index % (size_t)cell.n, k = (size_t)cell.k;
    double sum = 0, magnitude = 0;
    for (size_t i = 0; i < k; i++) {
        double term = element_get(product->host_x, cell.dtype, row * k + i) *
                      element_get(product->host_w, cell.dtype, col * k + i);
        sum += term;
        magnitude += fabs(term);
    }
    /* One rounding of the result, f32 accumulation, and f16's smallest step. */
    double rounding = cell.dtype == KILN_BF16 ? 0x1p-8 : cell.dtype == KILN_F16 ? 0x1p-11 : 0x1p-24;
    double result = element_get(out, cell.dtype, index);
    if (fabs(result - sum) <= rounding * fabs(sum) + 0x1p-17 * magnitude + 0x1p-24)
        return true;
    return fail(error, KILN_DEVICE_ERROR,
                "wrong result in %s %" PRId64 "x%" PRId64 "x%" PRId64 ": out[%zu, %zu] is %g, not %g",
                dtype_name(cell.dtype), cell.m, cell.n, cell.k, row, col, result, sum);
}

bool product_check(const struct product *product, struct error *error) {
    size_t size = kiln_buffer_size(product->out_buffer), count = (size_t)(product->cell.m * product->cell.n);
    void *out = malloc(size);
    if (!out)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for a result of %zu bytes", size);
    bool ok = succeeded(kiln_buffer_read(product->out_buffer, 0, out, size), error) &&
              check_element(product, out, count - 1, error);
    unsigned short state[3] = {3, 3, 3};
    for (int i = 1; ok && i < CHECKED_ELEMENTS; i++)
        ok = check_element(product, out, (size_t)nrand48(state) % count, error);
    free(out);
    return ok;
}
