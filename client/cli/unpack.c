/* Transposes a packed layer into kiln's layout, a slab of outputs at a time. No code or scale changes. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/packed_layer.h"
#include "protocol/dtype.h"
#include "protocol/narrow.h"

enum {
    SLAB_ELEMENTS = 1 << 22,
    SLAB_GRAIN = 8, /* outputs: whole words of them */
};

/* Where in its word AWQ keeps each of 8 outputs: the even ones, then the odd ones. */
static const int AWQ_PLACES[] = {0, 4, 1, 5, 2, 6, 3, 7};

struct slab {
    const struct packed_layer *layer;
    struct rewrite *rewrite;
    int64_t first, count; /* outputs */
    void *in;             /* these outputs' columns of a stored tensor */
    uint8_t *out;
};

static kiln_tensor matrix(kiln_dtype dtype, int64_t rows, int64_t columns) {
    return (kiln_tensor){.dtype = dtype, .rank = 2, .shape = {rows, columns}};
}

static kiln_tensor codes_of(const struct packed_layer *layer, int64_t rows) {
    return matrix(layer->bits == 4 ? KILN_U4 : KILN_U8, rows, layer->k);
}

bool packed_layer_plan(const struct packed_layer *layer, struct rewrite *rewrite, struct error *error) {
    kiln_tensor codes = codes_of(layer, layer->n), zero = matrix(KILN_U8, layer->n, layer->groups);
    kiln_tensor scale = matrix(layer->scales.tensor.dtype, layer->n, layer->groups);
    kiln_tensor order = {.dtype = KILN_I32, .rank = 1, .shape = {layer->k}};
    safetensors_mark_quantized(&rewrite->input, layer->name, &codes, (const int64_t[]){1, layer->group_size});
    return rewrite_add(rewrite, layer->name, PART_CODES, &codes, error) &&
           rewrite_add(rewrite, layer->name, PART_SCALE, &scale, error) &&
           rewrite_add(rewrite, layer->name, PART_ZERO, &zero, error) &&
           (!layer->order || rewrite_add(rewrite, layer->name, PART_ORDER, &order, error));
}

static bool read_columns(const struct slab *slab, const struct stored_array *array, struct error *error) {
    size_t row_size = (size_t)(array->tensor.shape[1] * dtype_size(array->tensor.dtype));
    size_t grain_size = row_size * SLAB_GRAIN / (size_t)slab->layer->n;
    size_t start = grain_size * (size_t)slab->first / SLAB_GRAIN,
           size = grain_size * (size_t)slab->count / SLAB_GRAIN;
    for (size_t row = 0; row < (size_t)array->tensor.shape[0]; row++)
        if (!file_read(&slab->rewrite->file, array->offset + row * row_size + start,
                       (char *)slab->in + row * size, size, error))
            return rewrite_blame(slab->rewrite, slab->layer->name, error);
    return true;
}

static uint8_t field(const struct slab *slab, int64_t word, int64_t place) {
    int bits = slab->layer->bits;
    return (uint8_t)(((const uint32_t *)slab->in)[word] >> place * bits & ((1U << bits) - 1));
}

/* Of a tensor that is packed along the outputs. */
static uint8_t packed_output(const struct slab *slab, int64_t row, int64_t output) {
    int64_t index = row * slab->count + output;
    if (slab->layer->bits == 8)
        return field(slab, index / 4, index % 4);
    return field(slab, index / 8, slab->layer->format == FORMAT_AWQ ? AWQ_PLACES[index % 8] : index % 8);
}

static uint8_t code_at(const struct slab *slab, int64_t output, int64_t input) {
    if (slab->layer->format == FORMAT_AWQ)
        return packed_output(slab, input, output);
    if (slab->layer->bits == 8)
        return field(slab, input / 4 * slab->count + output, input % 4);
    return field(slab, input / 8 * slab->count + output, input % 8);
}

static bool put_rows(const struct slab *slab, enum part part, size_t row_size, struct error *error) {
    return rewrite_put(slab->rewrite, slab->layer->name, part, (size_t)slab->first * row_size, slab->out,
                       (size_t)slab->count * row_size, error);
}

static bool write_codes(const struct slab *slab, struct error *error) {
    const struct packed_layer *layer = slab->layer;
    kiln_tensor row = codes_of(layer, 1);
    size_t row_size = array_bytes(&row);
    if (!read_columns(slab, &layer->qweight, error))
        return false;
    memset(slab->out, 0, (size_t)slab->count * row_size);
    for (int64_t output = 0; output < slab->count; output++) {
        uint8_t *out = slab->out + (size_t)output * row_size;
        for (int64_t column = 0; column < layer->k; column++) {
            uint8_t code = code_at(slab, output, layer->order ? layer->order[column] : column);
            if (layer->bits == 4)
                packed_set(out, column, code);
            else
                out[column] = code;
        }
    }
    return put_rows(slab, PART_CODES, row_size, error);
}

static bool write_zeros(const struct slab *slab, int64_t *wrapped, struct error *error) {
    const struct packed_layer *layer = slab->layer;
    if (!read_columns(slab, &layer->qzeros, error))
        return false;
    for (int64_t output = 0; output < slab->count; output++) {
        for (int64_t group = 0; group < layer->groups; group++) {
            unsigned zero = packed_output(slab, group, output) + (layer->format == FORMAT_GPTQ);
            *wrapped += zero >> layer->bits;
            slab->out[output * layer->groups + group] = (uint8_t)(zero & ((1U << layer->bits) - 1));
        }
    }
    return put_rows(slab, PART_ZERO, (size_t)layer->groups, error);
}

static bool write_scales(const struct slab *slab, struct error *error) {
    const struct packed_layer *layer = slab->layer;
    int64_t size = dtype_size(layer->scales.tensor.dtype);
    if (!read_columns(slab, &layer->scales, error))
        return false;
    for (int64_t output = 0; output < slab->count; output++)
        for (int64_t group = 0; group < layer->groups; group++)
            memcpy(slab->out + (output * layer->groups + group) * size,
                   (const char *)slab->in + (group * slab->count + output) * size, (size_t)size);
    return put_rows(slab, PART_SCALE, (size_t)(layer->groups * size), error);
}

bool packed_layer_write(const struct packed_layer *layer, struct rewrite *rewrite, int64_t *wrapped,
                        struct error *error) {
    int64_t most = (SLAB_ELEMENTS / layer->k / SLAB_GRAIN + 1) * SLAB_GRAIN;
    size_t room = (size_t)most * ((size_t)layer->k + (size_t)layer->groups * sizeof(float));
    struct slab slab = {layer, rewrite, .in = calloc(1, room), .out = calloc(1, room)};
    bool ok = (slab.in && slab.out) || fail(error, KILN_OUT_OF_MEMORY, "no memory to unpack a layer");
    for (; ok && slab.first < layer->n; slab.first += most) {
        slab.count = layer->n - slab.first < most ? layer->n - slab.first : most;
        ok = write_codes(&slab, error) && write_zeros(&slab, wrapped, error) && write_scales(&slab, error);
    }
    free(slab.in);
    free(slab.out);
    return ok && (!layer->order || rewrite_put(rewrite, layer->name, PART_ORDER, 0, layer->order,
                                               (size_t)layer->k * sizeof *layer->order, error));
}
