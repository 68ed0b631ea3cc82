#include "client/cli/quantizer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/cli/daemon.h"
#include "protocol/dtype.h"
#include "protocol/element.h"

enum {
    PIECE_ELEMENTS = 1 << 20,
    MAX_COLUMNS = 1 << 20, /* as many as a product takes */
    SLOT_ALIGNMENT = 256,
};

/* The first three are in the order of enum part. */
enum slot {
    CODES,
    SCALE,
    ZERO,
    PLAIN,
    RESTORED,
    SLOT_COUNT
};

struct work {
    struct rewrite *rewrite;
    kiln_client *client;
    const struct scheme *scheme;
    const char *name;
    const struct stored_array *array;
    int64_t rows, columns, piece_rows; /* of one matrix */
    kiln_buffer *buffer;
    size_t offsets[SLOT_COUNT];
    uint64_t written[ZERO + 1];
    double error_squares, value_squares, largest_error;
};

static kiln_tensor blocks_of(const struct scheme *scheme, kiln_tensor tensor, kiln_dtype dtype) {
    for (int i = 0; i < 2; i++) {
        int64_t *size = &tensor.shape[tensor.rank - 2 + (uint32_t)i], block = scheme->block[i];
        *size = block ? (*size + block - 1) / block : 1;
    }
    tensor.dtype = dtype;
    return tensor;
}

bool quantizer_plan(struct rewrite *rewrite, const struct scheme *scheme, const char *name,
                    const kiln_tensor *tensor, struct error *error) {
    kiln_tensor codes = *tensor, scale = blocks_of(scheme, *tensor, scheme->scale),
                zero = blocks_of(scheme, *tensor, scheme->zero);
    codes.dtype = scheme->codes;
    int64_t columns = tensor->shape[tensor->rank - 1];
    if (columns > MAX_COLUMNS)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "it has %" PRId64 " columns, and the limit is %d; leave it out with --keep", columns,
                    MAX_COLUMNS);
    safetensors_mark_quantized(&rewrite->input, name, &codes, scheme->block);
    return rewrite_add(rewrite, name, PART_CODES, &codes, error) &&
           rewrite_add(rewrite, name, PART_SCALE, &scale, error) &&
           (!scheme->zero || rewrite_add(rewrite, name, PART_ZERO, &zero, error));
}

static bool is_per_tensor(const struct work *work) {
    return work->scheme->block[0] == 0;
}

static kiln_tensor view_of(const struct work *work, enum slot slot, int64_t rows) {
    const struct scheme *scheme = work->scheme;
    kiln_dtype dtype = slot == CODES ? scheme->codes : slot == PLAIN ? work->array->tensor.dtype : KILN_F32;
    kiln_tensor view = {.dtype = dtype, .rank = 2, .shape = {rows, work->columns}};
    if (slot == SCALE || slot == ZERO)
        view = blocks_of(scheme, view, slot == SCALE ? scheme->scale : scheme->zero);
    view = kiln_dense(work->buffer, work->offsets[slot], view.dtype, view.rank, view.shape);
    if (dtype_bits(view.dtype) == 4) /* in a file, each row starts on a byte */
        view.strides[0] += view.strides[0] % 2;
    return view;
}

static size_t size_of(const struct work *work, enum slot slot, int64_t rows) {
    kiln_tensor view = view_of(work, slot, rows);
    return view.dtype ? array_bytes(&view) : 0;
}

static char *data_of(const struct work *work, enum slot slot) {
    return (char *)kiln_buffer_data(work->buffer) + work->offsets[slot];
}

static bool run_op(const struct work *work, const char *op, const char *plain_name, enum slot plain,
                   int64_t rows, struct error *error) {
    kiln_tensor views[] = {view_of(work, plain, rows), view_of(work, CODES, rows), view_of(work, SCALE, rows),
                           view_of(work, ZERO, rows)};
    kiln_operand operands[] = {{plain_name, &views[0]},
                               {"q", &views[1]},
                               {"scale", &views[2]},
                               {"zero", work->scheme->zero ? &views[3] : NULL}};
    kiln_param block = {"block", KILN_VALUE_INTS, 2, .value.ints = work->scheme->block};
    kiln_request request = {sizeof request,  0, op, operands, sizeof operands / sizeof *operands, &block,
                            .param_count = 1};
    return succeeded(kiln_run(work->client, &request), error);
}

/* Loads the piece of a matrix that starts at row `first`, and gives its count of rows. */
static bool load_piece(const struct work *work, int64_t matrix, int64_t first, int64_t *rows,
                       struct error *error) {
    *rows = work->rows - first < work->piece_rows ? work->rows - first : work->piece_rows;
    uint64_t offset = work->array->offset + size_of(work, PLAIN, matrix * work->rows + first);
    return file_read(&work->rewrite->file, offset, data_of(work, PLAIN), size_of(work, PLAIN, *rows), error);
}

static bool find_absmax(const struct work *work, int64_t matrix, double *absmax, struct error *error) {
    const char *plain = data_of(work, PLAIN);
    for (int64_t first = 0, rows; first < work->rows; first += rows) {
        if (!load_piece(work, matrix, first, &rows, error))
            return false;
        for (int64_t i = 0; i < rows * work->columns; i++) {
            double size = fabs(element_get(plain, work->array->tensor.dtype, i));
            *absmax = size > *absmax && isfinite(size) ? size : *absmax;
        }
    }
    return true;
}

static bool measure(struct work *work, int64_t rows, struct error *error) {
    const char *plain = data_of(work, PLAIN);
    const float *restored = (const float *)data_of(work, RESTORED);
    for (int64_t i = 0; i < rows * work->columns; i++) {
        double value = element_get(plain, work->array->tensor.dtype, i), miss = fabs(restored[i] - value);
        if (!isfinite(value))
            return fail(error, KILN_BAD_FILE,
                        "it holds %s, which no scale can cover; leave it out with --keep",
                        isnan(value) ? "NaN" : "an infinity");
        work->error_squares += miss * miss;
        work->value_squares += value * value;
        work->largest_error = miss > work->largest_error ? miss : work->largest_error;
    }
    return true;
}

/* With one scale for the matrix, each piece gets one more row that holds the matrix's absmax. */
static bool quantize_piece(struct work *work, int64_t rows, double absmax, struct error *error) {
    if (is_per_tensor(work)) {
        char *extra = data_of(work, PLAIN) + size_of(work, PLAIN, rows);
        memset(extra, 0, size_of(work, PLAIN, 1));
        element_set(extra, work->array->tensor.dtype, 0, absmax);
    }
    return run_op(work, "quantize", "x", PLAIN, rows + is_per_tensor(work), error) &&
           run_op(work, "dequantize", "out", RESTORED, rows, error) && measure(work, rows, error);
}

static bool store(struct work *work, enum slot slot, int64_t rows, struct error *error) {
    size_t size = size_of(work, slot, rows);
    work->written[slot] += size;
    return !size || rewrite_put(work->rewrite, work->name, (enum part)slot, work->written[slot] - size,
                                data_of(work, slot), size, error);
}

static bool quantize_matrix(struct work *work, int64_t matrix, struct error *error) {
    double absmax = 0;
    if (is_per_tensor(work) && !find_absmax(work, matrix, &absmax, error))
        return rewrite_blame(work->rewrite, work->name, error);
    for (int64_t first = 0, rows; first < work->rows; first += rows) {
        if (!load_piece(work, matrix, first, &rows, error) || !quantize_piece(work, rows, absmax, error))
            return rewrite_blame(work->rewrite, work->name, error);
        bool has_new_blocks = first == 0 || !is_per_tensor(work);
        if (!store(work, CODES, rows, error) ||
            (has_new_blocks && !(store(work, SCALE, rows, error) && store(work, ZERO, rows, error))))
            return false;
    }
    return true;
}

static bool make_buffer(struct work *work, struct error *error) {
    int64_t grain = is_per_tensor(work) ? 1 : work->scheme->block[0];
    int64_t grains = PIECE_ELEMENTS / work->columns / grain;
    work->piece_rows = (grains ? grains : 1) * grain;
    size_t size = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        work->offsets[slot] = size;
        size += size_of(work, (enum slot)slot,
                        (work->rows < work->piece_rows ? work->rows : work->piece_rows) + 1);
        size = (size / SLOT_ALIGNMENT + 1) * SLOT_ALIGNMENT;
    }
    return succeeded(kiln_shared_create(work->client, size, &work->buffer), error);
}

bool quantizer_run(struct rewrite *rewrite, kiln_client *client, const struct scheme *scheme,
                   const char *name, const struct stored_array *array, struct deviation *deviation,
                   struct error *error) {
    const kiln_tensor *tensor = &array->tensor;
    struct work work = {rewrite,
                        client,
                        scheme,
                        name,
                        array,
                        .rows = tensor->shape[tensor->rank - 2],
                        .columns = tensor->shape[tensor->rank - 1]};
    bool ok = make_buffer(&work, error) || rewrite_blame(rewrite, name, error);
    for (int64_t matrix = 0; ok && matrix < (tensor->rank == 3 ? tensor->shape[0] : 1); matrix++)
        ok = quantize_matrix(&work, matrix, error);
    if (ok)
        ok = succeeded(kiln_buffer_release(work.buffer), error);
    *deviation = (struct deviation){
        work.value_squares > 0 ? sqrt(work.error_squares / work.value_squares) : 0, work.largest_error};
    return ok;
}
