/* Any bytes as an .npy, .safetensors or GGUF file. An array that is found lies inside the file, loads as the
 * bytes that are there, and comes back the same when it is written and read again. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/gguf.h"
#include "client/cli/npy.h"
#include "client/cli/safetensors.h"
#include "protocol/dtype.h"
#include "tests/fuzz/mutation.h"
#include "tests/fuzz/promises.h"

typedef bool finder(const struct file *file, const char *name, struct stored_array *array,
                    struct error *error);

/* In memory of its exact size. */
static void *load(const struct file *file, const struct stored_array *array, const kiln_tensor *as) {
    struct error error;
    void *values = calloc(1, array_bytes(as) + !array_bytes(as));
    require(values, "a small file holds a small array");
    require_success(array_load(file, array, as->dtype, values, &error));
    return values;
}

static void require_inside_file(const struct stored_array *array, size_t size) {
    const kiln_tensor *tensor = &array->tensor;
    double bytes = (double)dtype_block_bytes(tensor->dtype) / dtype_block_elements(tensor->dtype);
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        require(tensor->shape[axis] >= 0, "no size is negative");
        bytes *= (double)tensor->shape[axis];
    }
    require(bytes == (double)array_bytes(tensor), "an array's size follows from its shape");
    require((double)array->offset + bytes <= (double)size, "an array lies inside its file");
}

static void check_casts(const struct file *file, const struct stored_array *array) {
    static const kiln_dtype WANTED[] = {KILN_DTYPE_NONE, KILN_BF16, KILN_F32, KILN_E4M3,
                                        KILN_U4,         KILN_E2M1, KILN_Q8_0};
    for (int i = 0; i < COUNT(WANTED); i++) {
        kiln_tensor cast;
        if (array_cast(array, WANTED[i], &cast, &(struct error){0}))
            free(load(file, array, &cast));
    }
}

static void check_round_trip(const kiln_tensor *tensor, const void *values, finder *find,
                             file_writer *write) {
    const struct named_array arrays[] = {{"w", *tensor, values}, {0}};
    struct error error;
    struct stored_array again;
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    require_success(stream && write(stream, arrays, &error) && fclose(stream) == 0);
    struct file file = {file_holding(text, size), size};
    require_success(find(&file, "w", &again, &error));
    require(again.tensor.rank == tensor->rank &&
                memcmp(again.tensor.shape, tensor->shape, tensor->rank * sizeof *tensor->shape) == 0,
            "a shape survives writing");
    require(again.tensor.dtype != tensor->dtype ||
                memcmp(text + again.offset, values, array_bytes(tensor)) == 0,
            "values survive writing");
    file_close(&file);
    free(text);
}

static void check_file(const uint8_t *data, size_t size, finder *find, file_writer *write) {
    struct file file = {file_holding(data, size), size};
    struct stored_array array;
    struct error error;
    bool found = find(&file, "w", &array, &error);
    fuzz_count(found, &error);
    if (found) {
        require_inside_file(&array, size);
        void *values = load(&file, &array, &array.tensor);
        require(array.big_endian || array.fortran_order ||
                    memcmp(values, data + array.offset, array_bytes(&array.tensor)) == 0,
                "plain values load as they lie");
        check_casts(&file, &array);
        if (write)
            check_round_trip(&array.tensor, values, find, write);
        free(values);
    }
    file_close(&file);
}

static bool find_npy(const struct file *file, const char *name, struct stored_array *array,
                     struct error *error) {
    (void)name;
    return npy_find(file, array, error);
}

static void check_npy(const uint8_t *data, size_t size) {
    check_file(data, size, find_npy, npy_write);
}

static void check_safetensors(const uint8_t *data, size_t size) {
    check_file(data, size, safetensors_find, safetensors_write);
}

static void check_gguf(const uint8_t *data, size_t size) {
    check_file(data, size, gguf_find, NULL);
}

/* A header, and how many bytes of data follow it. */
struct sample {
    const char *header;
    size_t data_size;
};

static size_t add_data(unsigned char *input, size_t size, size_t count) {
    while (count-- > 0)
        input[size++] = (unsigned char)between(0, 255);
    return size;
}

/* The header's length goes into the `length_size` bytes before it. */
static size_t write_sample(unsigned char *input, size_t start, size_t length_size, struct sample sample,
                           int64_t distortions) {
    uint64_t length = distort_text(input + start + length_size, sample.header, distortions);
    memcpy(input + start, &length, length_size);
    return add_data(input, start + length_size + length, sample.data_size);
}

static const struct sample NPY_SAMPLES[] = {
    {"{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }  \n", 48},
    {"{'descr': '>c8', 'fortran_order': True, 'shape': (2, 1, 3), }\n", 48},
    {"{\"shape\": (), \"descr\": \"<i8\", \"fortran_order\": False}", 8},
    {"{'descr': '|u1', 'fortran_order': True, 'shape': (2L, 34L)}", 68},
    {"{'descr': '<V2', 'fortran_order': False, 'shape': (5,), }", 10},
    {"{'descr': '<f2', 'fortran_order': True, 'shape': (1, 0, 7, 1, 2, 1, 1, 1), }", 0},
    {"{'descr': '>f8', 'fortran_order': True, 'shape': (3, 3), }", 72},
};

static size_t seed_npy(unsigned char *input, int number, int64_t distortions) {
    const unsigned char version = 1 + number % 3, start[] = {0x93, 'N', 'U', 'M', 'P', 'Y', version, 0};
    memcpy(input, start, sizeof start);
    return write_sample(input, sizeof start, version == 1 ? 2 : 4, NPY_SAMPLES[number], distortions);
}

#define TENSOR(name, dtype, shape, offsets)                                                                  \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
#define QUANTIZED(dtype, columns)                                                                            \
    "\"__metadata__\":{\"kiln.quantized.w\":\"{\\\"dtype\\\":\\\"" dtype "\\\",\\\"columns\\\":" columns     \
    ",\\\"block\\\":[1,4]}\"}"

static const struct sample SAFETENSORS_SAMPLES[] = {
    {"{" TENSOR("w", "F32", "3,4", "0,48") "}   ", 48},
    {"{\"__metadata__\":{\"format\":\"pt\"}," TENSOR("b", "I64", "", "0,8") "," TENSOR("w", "BF16", "2,1,3",
                                                                                       "8,20") "}",
     20},
    {"{" TENSOR("w", "F8_E4M3", "0,5", "4,4") "," TENSOR("\\u00e9", "BOOL", "4", "0,4") "}", 4},
    {"{" QUANTIZED("u4", "7") "," TENSOR("w", "U8", "2,4", "0,8") "," TENSOR("w_zero", "U8", "2,2",
                                                                             "8,12") "}",
     12},
    {"{" QUANTIZED("i8", "4") "," TENSOR("w", "I8", "2,4", "0,8") "}", 8},
};

static size_t seed_safetensors(unsigned char *input, int number, int64_t distortions) {
    return write_sample(input, 0, sizeof(uint64_t), SAFETENSORS_SAMPLES[number], distortions);
}

struct gguf_writer {
    unsigned char *at;
    int64_t distortions;
};

static void put_number(struct gguf_writer *writer, int64_t number, size_t size) {
    if (between(1, 30) <= writer->distortions)
        number = odd_number();
    writer->at = mempcpy(writer->at, &number, size);
}

static void put_string(struct gguf_writer *writer, const char *text) {
    put_number(writer, (int64_t)strlen(text), 8);
    writer->at = mempcpy(writer->at, text, strlen(text));
}

/* Version 3: an alignment, an array of one array of one string, and one tensor of 256 by 2. */
static size_t seed_gguf(unsigned char *input, int number, int64_t distortions) {
    enum {
        U32 = 4,
        STRING = 8,
        ARRAY = 9,
        ALIGNMENT = 8
    };
    static const struct { int type, row_bytes; } TYPES[] = {{1, 512}, {8, 272}, {12, 144}, {39, 136}};
    struct gguf_writer writer = {mempcpy(input, "GGUF", 4), distortions};
    put_number(&writer, 3, 4), put_number(&writer, 1, 8), put_number(&writer, 2, 8);
    put_string(&writer, "general.alignment"), put_number(&writer, U32, 4), put_number(&writer, ALIGNMENT, 4);
    put_string(&writer, "tokens"), put_number(&writer, ARRAY, 4);
    put_number(&writer, ARRAY, 4), put_number(&writer, 1, 8);
    put_number(&writer, STRING, 4), put_number(&writer, 1, 8), put_string(&writer, "the");
    put_string(&writer, "w"), put_number(&writer, 2, 4), put_number(&writer, 256, 8),
        put_number(&writer, 2, 8);
    put_number(&writer, TYPES[number].type, 4), put_number(&writer, 0, 8);
    return add_data(input, (size_t)(writer.at - input), ALIGNMENT + 2 * (size_t)TYPES[number].row_bytes);
}

const struct fuzz_target npy_target = {
    "npy",          check_npy,
    seed_npy,       COUNT(NPY_SAMPLES),
    .rounds = 2000, .must_occur = {KILN_BAD_FILE, KILN_BAD_DTYPE, KILN_LIMIT_EXCEEDED}};
const struct fuzz_target safetensors_target = {
    "safetensors",    check_safetensors,
    seed_safetensors, COUNT(SAFETENSORS_SAMPLES),
    .rounds = 2000,   .must_occur = {KILN_BAD_FILE, KILN_BAD_DTYPE}};
const struct fuzz_target gguf_target = {"gguf",         check_gguf,
                                        seed_gguf,      .seed_count = 4,
                                        .rounds = 2000, .must_occur = {KILN_BAD_FILE, KILN_BAD_DTYPE}};
