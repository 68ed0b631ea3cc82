#include "client/cli/array.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/convert.h"
#include "protocol/dtype.h"
#include "protocol/element.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read and written as little-endian");

enum {
    MAX_COUNT_LOG2 = 55, /* at 128 bits an element, a size in bits still fits */
    CHUNK_ELEMENTS = 1 << 16
};

bool array_add_axis(kiln_tensor *tensor, int64_t size, struct error *error) {
    if (tensor->rank == KILN_MAX_RANK)
        return fail(error, KILN_LIMIT_EXCEEDED, "it has more than %d axes", KILN_MAX_RANK);
    int64_t room = INT64_C(1) << MAX_COUNT_LOG2;
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        room /= tensor->shape[axis] ? tensor->shape[axis] : 1;
    if (size < 0 || size > room)
        return fail(error, KILN_BAD_FILE, "its shape is impossible: axis %u has size %" PRId64, tensor->rank,
                    size);
    tensor->shape[tensor->rank++] = size;
    return true;
}

size_t array_count(const kiln_tensor *tensor) {
    size_t count = 1;
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        count *= (size_t)tensor->shape[axis];
    return count;
}

kiln_tensor array_as_bytes(const kiln_tensor *tensor) {
    kiln_tensor bytes = *tensor;
    bytes.dtype = KILN_U8;
    if (dtype_size(tensor->dtype) == 0 && bytes.rank > 0)
        bytes.shape[bytes.rank - 1] = dtype_bytes(tensor->dtype, bytes.shape[bytes.rank - 1]);
    return bytes;
}

size_t array_bytes(const kiln_tensor *tensor) {
    kiln_tensor whole = dtype_size(tensor->dtype) ? *tensor : array_as_bytes(tensor);
    return array_count(&whole) * (size_t)dtype_size(whole.dtype);
}

static bool reinterpret(kiln_tensor *bytes, kiln_dtype dtype, struct error *error) {
    const int size = dtype_block_bytes(dtype);
    bytes->dtype = dtype;
    if (dtype_bits(dtype) == 8)
        return true;
    if (bytes->rank == 0)
        return fail(error, KILN_BAD_SHAPE, "@%s regroups the last axis, and a 0-d array has none",
                    dtype_name(dtype));
    int64_t *last = &bytes->shape[bytes->rank - 1];
    if (*last % size != 0)
        return fail(error, KILN_BAD_SHAPE, "its last axis has %" PRId64 " bytes, and %s %s takes %d", *last,
                    dtype_in(dtype, DTYPES_BLOCKED) ? "a block of" : "one", dtype_name(dtype), size);
    *last = *last / size * dtype_block_elements(dtype);
    return true;
}

bool array_cast(const struct stored_array *array, kiln_dtype dtype, kiln_tensor *result,
                struct error *error) {
    kiln_dtype stored = array->tensor.dtype;
    *result = array->tensor;
    if (array->untyped && dtype != stored)
        return fail(error, KILN_BAD_DTYPE, "its elements are %d untyped bytes each; if they are %s, add @%s",
                    dtype_size(stored), dtype_name(stored), dtype_name(stored));
    if (array->quantized.dtype && (dtype == KILN_DTYPE_NONE || dtype == array->quantized.dtype)) {
        result->dtype = array->quantized.dtype;
        result->shape[result->rank - 1] = array->quantized.columns;
        return true;
    }
    if (array->quantized.dtype && dtype != stored)
        return fail(
            error, KILN_BAD_DTYPE,
            "it holds quantized %s codes, which mean nothing as %s; the dequantize op gives its values",
            dtype_name(array->quantized.dtype), dtype_name(dtype));
    if (dtype == KILN_DTYPE_NONE || dtype == stored)
        return true;
    if (stored == KILN_U8)
        return reinterpret(result, dtype, error);
    if (!convert_supported(stored, dtype))
        return fail(error, KILN_BAD_DTYPE,
                    "it holds %s, which cannot become %s: @DTYPE converts floats or reinterprets u8",
                    dtype_name(stored), dtype_name(dtype));
    result->dtype = dtype;
    return true;
}

static void swap_bytes(unsigned char *data, kiln_dtype dtype, size_t count) {
    size_t size = (size_t)dtype_size(dtype),
           width = dtype == KILN_C64 || dtype == KILN_C128 ? size / 2 : size;
    for (unsigned char *word = data; word < data + count * size; word += width) {
        for (size_t i = 0; i < width / 2; i++) {
            unsigned char low = word[i];
            word[i] = word[width - 1 - i];
            word[width - 1 - i] = low;
        }
    }
}

/* The row-major place of the element that comes `index`th in the file. Packed rows start on a byte. */
static size_t place_of(const struct stored_array *array, size_t index, kiln_dtype dtype) {
    const kiln_tensor *tensor = &array->tensor;
    size_t place = array->fortran_order ? 0 : index;
    for (uint32_t axis = 0; array->fortran_order && axis < tensor->rank; axis++) {
        size_t length = (size_t)tensor->shape[axis];
        place = place * length + index % length;
        index /= length;
    }
    size_t columns = tensor->rank ? (size_t)tensor->shape[tensor->rank - 1] : 1;
    return dtype_bits(dtype) == 4 && columns % 2 ? place + place / columns : place;
}

static void scatter(const struct stored_array *array, size_t first, size_t count, const unsigned char *in,
                    kiln_dtype dtype, unsigned char *out) {
    kiln_dtype from = array->tensor.dtype;
    for (size_t i = 0; i < count; i++) {
        size_t place = place_of(array, first + i, dtype);
        if (dtype_bits(dtype) == 4)
            element_set(out, dtype, (int64_t)place, element_get(in, from, (int64_t)i));
        else
            convert(in + i * (size_t)dtype_size(from), from, out + place * (size_t)dtype_size(dtype), dtype,
                    1);
    }
}

bool array_load(const struct file *file, const struct stored_array *array, kiln_dtype dtype, void *out,
                struct error *error) {
    kiln_dtype from = array->tensor.dtype, to = from == KILN_U8 ? from : dtype;
    if (dtype_in(from, DTYPES_BLOCKED))
        return file_read(file, array->offset, out, array_bytes(&array->tensor), error);
    size_t total = array_count(&array->tensor), size = (size_t)dtype_size(from);
    unsigned char *chunk = calloc(CHUNK_ELEMENTS, size);
    bool ok = chunk || fail(error, KILN_OUT_OF_MEMORY, "no memory to read it");
    for (size_t first = 0; ok && first < total; first += CHUNK_ELEMENTS) {
        size_t count = total - first < CHUNK_ELEMENTS ? total - first : CHUNK_ELEMENTS;
        ok = file_read(file, array->offset + first * size, chunk, count * size, error);
        if (array->big_endian)
            swap_bytes(chunk, from, count);
        if (array->fortran_order || dtype_bits(to) == 4)
            scatter(array, first, count, chunk, to, out);
        else
            convert(chunk, from, (char *)out + first * (size_t)dtype_size(to), to, count);
    }
    free(chunk);
    return ok;
}
