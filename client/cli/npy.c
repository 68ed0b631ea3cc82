#include "client/cli/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/convert.h"

#define MAGIC "\x93NUMPY"
#define ZIP_MAGIC "PK\3\4"

enum {
    MAGIC_SIZE = sizeof MAGIC - 1,
    LENGTH_OFFSET = MAGIC_SIZE + 2, /* after the major and minor version */
    MAX_HEADER_SIZE = 1 << 20,
    DATA_ALIGNMENT = 64,
    WORD_SIZE = 32
};

/* The last three are what numpy.save makes of ml_dtypes' 8-bit floats and bfloat16. */
static const struct npy_type {
    const char *code;
    kiln_dtype dtype;
    bool untyped;
} TYPES[] = {
    {"f2", KILN_F16, false},   {"f4", KILN_F32, false}, {"f8", KILN_F64, false}, {"c8", KILN_C64, false},
    {"c16", KILN_C128, false}, {"i1", KILN_I8, false},  {"u1", KILN_U8, false},  {"i4", KILN_I32, false},
    {"i8", KILN_I64, false},   {"b1", KILN_U8, false},  {"V1", KILN_U8, false},  {"f1", KILN_U8, false},
    {"V2", KILN_BF16, true},   {NULL, 0, false},
};

/* The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), } */

static bool take(const char **text, const char *token) {
    *text += strspn(*text, " \t\r\n");
    if (strncmp(*text, token, strlen(token)) != 0)
        return false;
    *text += strlen(token);
    return true;
}

static bool malformed(const char *text, const char *expected, struct error *error) {
    return fail(error, KILN_BAD_FILE, "its header is malformed: expected %s at \"%.24s\"", expected, text);
}

static bool parse_string(const char **text, char word[WORD_SIZE], struct error *error) {
    const char *end = take(text, "'") || take(text, "\"") ? strchr(*text, (*text)[-1]) : NULL;
    if (!end)
        return malformed(*text, "a quoted string", error);
    snprintf(word, WORD_SIZE, "%.*s", (int)(end - *text), *text);
    *text = end + 1;
    return true;
}

static bool parse_descr(const char **text, struct stored_array *array, struct error *error) {
    char descr[WORD_SIZE];
    if (take(text, "["))
        return fail(error, KILN_BAD_DTYPE, "it holds a structured array; save one field as a plain array");
    if (!parse_string(text, descr, error))
        return false;
    const char *code = descr + (descr[0] && strchr("<>|=", descr[0]));
    if (code[0] == 'O')
        return fail(error, KILN_BAD_DTYPE, "it holds pickled Python objects; save an array of numbers");
    for (const struct npy_type *type = TYPES; type->code; type++) {
        if (strcmp(code, type->code) == 0) {
            array->tensor.dtype = type->dtype;
            array->untyped = type->untyped;
            array->big_endian = descr[0] == '>';
            return true;
        }
    }
    return fail(error, KILN_BAD_DTYPE,
                "its dtype '%s' is not one of float16, float32, float64, complex64, complex128, int8, uint8, "
                "bool, int32 and int64",
                descr);
}

static bool parse_order(const char **text, struct stored_array *array, struct error *error) {
    array->fortran_order = take(text, "True");
    return array->fortran_order || take(text, "False") || malformed(*text, "True or False", error);
}

static bool parse_shape(const char **text, struct stored_array *array, struct error *error) {
    if (!take(text, "("))
        return malformed(*text, "a shape", error);
    array->tensor.rank = 0;
    while (!take(text, ")")) {
        char *end;
        errno = 0;
        int64_t size = strtoll(*text, &end, 10);
        if (end == *text || errno)
            return malformed(*text, "the size of an axis", error);
        if (!array_add_axis(&array->tensor, size, error))
            return false;
        *text = end + (*end == 'L'); /* Python 2 wrote 3L */
        if (!take(text, ",") && **text != ')')
            return malformed(*text, "',' or ')'", error);
    }
    return true;
}

static const struct {
    const char *key;
    bool (*parse)(const char **text, struct stored_array *array, struct error *error);
} FIELDS[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};
enum {
    FIELD_COUNT = sizeof FIELDS / sizeof *FIELDS
};

static bool parse_field(const char **text, struct stored_array *array, bool *seen, struct error *error) {
    char key[WORD_SIZE];
    if (!parse_string(text, key, error))
        return false;
    if (!take(text, ":"))
        return malformed(*text, "':'", error);
    for (int field = 0; field < FIELD_COUNT; field++) {
        if (strcmp(key, FIELDS[field].key) == 0) {
            seen[field] = true;
            return FIELDS[field].parse(text, array, error);
        }
    }
    return fail(error, KILN_BAD_FILE, "its header has the unknown key '%s'", key);
}

static bool parse_header(const char *text, struct stored_array *array, struct error *error) {
    bool seen[FIELD_COUNT] = {false};
    if (!take(&text, "{"))
        return malformed(text, "'{'", error);
    while (!take(&text, "}")) {
        if (!parse_field(&text, array, seen, error))
            return false;
        if (!take(&text, ",") && *text != '}')
            return malformed(text, "',' or '}'", error);
    }
    for (int field = 0; field < FIELD_COUNT; field++)
        if (!seen[field])
            return fail(error, KILN_BAD_FILE, "its header lacks '%s'", FIELDS[field].key);
    /* More than padding means that the header's length is wrong, and with it the data's place. */
    text += strspn(text, " \t\r\n");
    return !*text || malformed(text, "padding", error);
}

static bool has_bytes_at(const struct file *file, uint64_t offset, const char *expected) {
    char found[MAGIC_SIZE];
    struct error ignored;
    return file_read(file, offset, found, strlen(expected), &ignored) &&
           memcmp(found, expected, strlen(expected)) == 0;
}

static bool locate_header(const struct file *file, uint64_t *offset, uint32_t *length, struct error *error) {
    if (has_bytes_at(file, 0, ZIP_MAGIC))
        return fail(error, KILN_BAD_FILE,
                    "it is a zip archive, such as an .npz; save one array with numpy.save");
    if (!has_bytes_at(file, 0, MAGIC))
        return fail(error, KILN_BAD_FILE, "it is not an .npy file: %s",
                    file->size ? "it does not begin with \\x93NUMPY" : "it is empty");
    unsigned char version[2];
    if (!file_read(file, MAGIC_SIZE, version, sizeof version, error))
        return false;
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return fail(error, KILN_BAD_FILE, "its .npy version is %d.%d, not 1.0, 2.0 or 3.0", version[0],
                    version[1]);
    size_t length_size = version[0] == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    *offset = LENGTH_OFFSET + length_size;
    *length = 0;
    if (!file_read(file, LENGTH_OFFSET, length, length_size, error))
        return false;
    return *length <= MAX_HEADER_SIZE ||
           fail(error, KILN_LIMIT_EXCEEDED, "its header claims %u bytes; the limit is %d", *length,
                MAX_HEADER_SIZE);
}

static bool check_size(const struct file *file, const struct stored_array *array, struct error *error) {
    size_t needed = array_bytes(&array->tensor), present = file->size - array->offset;
    /* numpy.save can append arrays to a file, and numpy.load then gives the first. */
    if (present == needed || (present > needed && has_bytes_at(file, array->offset + needed, MAGIC)))
        return true;
    return fail(error, KILN_BAD_FILE, "%s: its header describes %zu bytes of data, and %zu follow",
                present < needed ? "it is truncated" : "it is too long", needed, present);
}

bool npy_find(const struct file *file, struct stored_array *array, struct error *error) {
    uint64_t offset;
    uint32_t length;
    if (!locate_header(file, &offset, &length, error))
        return false;
    *array = (struct stored_array){.offset = offset + length};
    char *header = calloc((size_t)length + 1, 1);
    if (!header)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for its header of %u bytes", length);
    bool ok = file_read(file, offset, header, length, error) && parse_header(header, array, error) &&
              check_size(file, array, error);
    free(header);
    return ok;
}

static const char *code_of(kiln_dtype dtype) {
    const struct npy_type *type = TYPES;
    while (type->code && type->dtype != dtype)
        type++;
    return type->code;
}

static void write_header(FILE *stream, const kiln_tensor *tensor) {
    char text[128 + KILN_MAX_RANK * sizeof "9223372036854775807, "];
    int length = sprintf(text, "{'descr': '<%s', 'fortran_order': False, 'shape': (", code_of(tensor->dtype));
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        length += sprintf(text + length, "%" PRId64 ", ", tensor->shape[axis]);
    length += sprintf(text + length, "), }");
    int start = LENGTH_OFFSET + sizeof(uint16_t);
    uint16_t padded = (uint16_t)((start + length) / DATA_ALIGNMENT * DATA_ALIGNMENT + DATA_ALIGNMENT - start);
    fwrite(MAGIC "\1\0", 1, LENGTH_OFFSET, stream);
    fwrite(&padded, sizeof padded, 1, stream);
    fprintf(stream, "%-*s\n", padded - 1, text);
}

static void write_widened(FILE *stream, const uint16_t *data, size_t total) {
    enum {
        CHUNK = 4096
    };
    float chunk[CHUNK];
    for (size_t first = 0; first < total; first += CHUNK) {
        size_t count = total - first < CHUNK ? total - first : CHUNK;
        convert(data + first, KILN_BF16, chunk, KILN_F32, count);
        fwrite(chunk, sizeof *chunk, count, stream);
    }
}

bool npy_write(FILE *stream, const void *array, struct error *error) {
    (void)error;
    const struct named_array *source = array;
    kiln_tensor tensor = source->tensor;
    if (tensor.dtype == KILN_BF16)
        tensor.dtype = KILN_F32;
    else if (!code_of(tensor.dtype))
        tensor = array_as_bytes(&tensor);
    write_header(stream, &tensor);
    if (source->tensor.dtype == KILN_BF16)
        write_widened(stream, source->data, array_count(&tensor));
    else
        fwrite(source->data, 1, array_bytes(&tensor), stream);
    return true;
}
