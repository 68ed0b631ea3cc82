#include "client/cli/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/dtype.h"

#define GIT_LFS_START "version "

enum {
    LENGTH_SIZE = sizeof(uint64_t),
    MAX_HEADER_SIZE = 100000000, /* the format's own limit */
    LISTED_NAMES = 4
};

static const struct safetensors_type {
    const char *code;
    kiln_dtype dtype;
} TYPES[] = {
    {"F16", KILN_F16},
    {"BF16", KILN_BF16},
    {"F32", KILN_F32},
    {"F64", KILN_F64},
    {"C64", KILN_C64},
    {"I8", KILN_I8},
    {"U8", KILN_U8},
    {"I32", KILN_I32},
    {"I64", KILN_I64},
    {"F8_E4M3", KILN_E4M3},
    {"F8_E5M2", KILN_E5M2},
    {"F8_E4M3FNUZ", KILN_E4M3FNUZ},
    {"F8_E5M2FNUZ", KILN_E5M2FNUZ},
    {"F8_E8M0", KILN_E8M0},
    {NULL, 0},
};

static bool read_length(const struct file *file, uint64_t *length, struct error *error) {
    if (!file_read(file, 0, length, LENGTH_SIZE, error))
        return false;
    if (memcmp(length, GIT_LFS_START, LENGTH_SIZE) == 0)
        return fail(error, KILN_BAD_FILE, "it is a Git LFS pointer, not the data; run `git lfs pull`");
    if (*length > file->size - LENGTH_SIZE)
        return fail(error, KILN_BAD_FILE,
                    "it is truncated or not a .safetensors file: its header claims %" PRIu64
                    " bytes, and %" PRIu64 " follow",
                    *length, file->size - LENGTH_SIZE);
    return *length <= MAX_HEADER_SIZE ||
           fail(error, KILN_LIMIT_EXCEEDED, "its header claims %" PRIu64 " bytes; the limit is %d", *length,
                MAX_HEADER_SIZE);
}

/* Gives the object that maps names to tensors, and the offset of their data. */
static bool read_header(const struct file *file, json_t **header, uint64_t *start, struct error *error) {
    uint64_t length;
    if (!read_length(file, &length, error))
        return false;
    char *text = malloc(length + 1);
    if (!text)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for its header of %" PRIu64 " bytes", length);
    json_error_t cause;
    bool ok = file_read(file, LENGTH_SIZE, text, length, error);
    *header = ok ? json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &cause) : NULL;
    free(text);
    if (!*header)
        return ok && fail(error, KILN_BAD_FILE, "its header is not valid JSON: %s", cause.text);
    if (!json_is_object(*header)) {
        json_decref(*header);
        return fail(error, KILN_BAD_FILE, "its header is not a JSON object");
    }
    json_object_del(*header, "__metadata__");
    *start = LENGTH_SIZE + length;
    return true;
}

/* How many characters two names share at their two ends. */
static size_t likeness(const char *a, const char *b) {
    size_t a_length = strlen(a), b_length = strlen(b), head = 0, tail = 0;
    size_t shorter = a_length < b_length ? a_length : b_length;
    while (head < shorter && a[head] == b[head])
        head++;
    while (head + tail < shorter && a[a_length - 1 - tail] == b[b_length - 1 - tail])
        tail++;
    return head + tail;
}

/* Moves the names that are most like `wanted` from the header to a list for people. */
static void list_names(json_t *header, const char *wanted, char *out, size_t size) {
    size_t used = (size_t)snprintf(out, size, "%s", json_object_size(header) ? "" : "no tensors");
    for (int listed = 0; listed < LISTED_NAMES && json_object_size(header) && used < size; listed++) {
        const char *name, *best = json_object_iter_key(json_object_iter(header));
        json_t *entry;
        json_object_foreach(header, name, entry) {
            if (likeness(name, wanted) > likeness(best, wanted))
                best = name;
        }
        used += (size_t)snprintf(out + used, size - used, "%s'%s'", listed ? ", " : "", best);
        json_object_del(header, best);
    }
    if (json_object_size(header) && used < size)
        snprintf(out + used, size - used, " and %zu more", json_object_size(header));
}

static bool find_entry(json_t *header, const char *name, json_t **entry, struct error *error) {
    *entry = name                            ? json_object_get(header, name)
             : json_object_size(header) == 1 ? json_object_iter_value(json_object_iter(header))
                                             : NULL;
    if (*entry)
        return true;
    const char *at = name ? strrchr(name, '@') : NULL;
    if (at && json_object_getn(header, name, (size_t)(at - name)))
        return fail(error, KILN_BAD_DTYPE, "'%s' is not a dtype, such as f32, bf16 or f16", at + 1);
    char names[ERROR_MESSAGE_SIZE];
    list_names(header, name ? name : "", names, sizeof names);
    if (name)
        return fail(error, KILN_BAD_FILE, "it has no such tensor; it holds %s", names);
    return fail(error, KILN_BAD_FILE, "name a tensor, as in FILE.safetensors:TENSOR; it holds %s", names);
}

static bool parse_dtype(const char *code, kiln_dtype *dtype, struct error *error) {
    const struct safetensors_type *type = TYPES;
    while (type->code && strcmp(code, type->code) != 0)
        type++;
    *dtype = type->dtype;
    return type->code || fail(error, KILN_BAD_DTYPE, "kiln cannot read its dtype '%s'", code);
}

static bool parse_shape(const json_t *shape, kiln_tensor *tensor, struct error *error) {
    if (!json_is_array(shape))
        return fail(error, KILN_BAD_FILE, "its shape is not a list");
    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        const json_t *size = json_array_get(shape, axis);
        if (!json_is_integer(size))
            return fail(error, KILN_BAD_FILE, "the size of its axis %zu is not an integer", axis);
        if (!array_add_axis(tensor, json_integer_value(size), error))
            return false;
    }
    return true;
}

/* `array` comes with the offset of the file's data. */
static bool parse_entry(json_t *entry, uint64_t data_size, struct stored_array *array, struct error *error) {
    const char *code;
    json_t *shape;
    json_int_t begin, end;
    json_error_t cause;
    if (json_unpack_ex(entry, &cause, 0, "{s:s, s:o, s:[II!]}", "dtype", &code, "shape", &shape,
                       "data_offsets", &begin, &end) != 0)
        return fail(error, KILN_BAD_FILE, "its entry in the header is malformed: %s", cause.text);
    if (!parse_dtype(code, &array->tensor.dtype, error) || !parse_shape(shape, &array->tensor, error))
        return false;
    if (begin < 0 || end < begin || (uint64_t)(end - begin) != array_bytes(&array->tensor))
        return fail(error, KILN_BAD_FILE, "its data_offsets are [%lld, %lld], but its shape takes %zu bytes",
                    begin, end, array_bytes(&array->tensor));
    if ((uint64_t)end > data_size)
        return fail(error, KILN_BAD_FILE,
                    "it is truncated: the tensor ends at byte %lld of the data, and %" PRIu64 " are there",
                    end, data_size);
    array->offset += (uint64_t)begin;
    return true;
}

bool safetensors_find(const struct file *file, const char *name, struct stored_array *array,
                      struct error *error) {
    json_t *header, *entry;
    *array = (struct stored_array){0};
    if (!read_header(file, &header, &array->offset, error))
        return false;
    bool ok = find_entry(header, name, &entry, error) &&
              parse_entry(entry, file->size - array->offset, array, error);
    json_decref(header);
    return ok;
}

bool safetensors_holds_only(const struct file *file, const struct named_array *arrays, struct error *error) {
    json_t *header;
    uint64_t start;
    if (file->size == 0)
        return true;
    if (!read_header(file, &header, &start, error))
        return false;
    for (; arrays->name; arrays++)
        json_object_del(header, arrays->name);
    bool ok = json_object_size(header) == 0;
    if (!ok) {
        char names[ERROR_MESSAGE_SIZE];
        list_names(header, "", names, sizeof names);
        error_set(error, KILN_BAD_FILE, "an output replaces the whole file, which would lose %s", names);
    }
    json_decref(header);
    return ok;
}

static bool add_entry(json_t *header, const struct named_array *array, size_t offset, struct error *error) {
    kiln_tensor tensor = dtype_size(array->tensor.dtype) ? array->tensor : array_as_bytes(&array->tensor);
    const struct safetensors_type *type = TYPES;
    while (type->code && type->dtype != tensor.dtype)
        type++;
    if (!type->code)
        return fail(error, KILN_BAD_DTYPE, ".safetensors cannot hold %s; write .npy",
                    dtype_name(tensor.dtype));
    json_t *shape = json_array();
    for (uint32_t axis = 0; axis < tensor.rank; axis++)
        json_array_append_new(shape, json_integer(tensor.shape[axis]));
    json_t *entry = json_pack("{s:s, s:o, s:[II]}", "dtype", type->code, "shape", shape, "data_offsets",
                              (json_int_t)offset, (json_int_t)offset + (json_int_t)array_bytes(&tensor));
    if (json_object_get(header, array->name) || json_object_set(header, array->name, entry) != 0 ||
        strcmp(array->name, "__metadata__") == 0) {
        json_decref(entry);
        return fail(error, KILN_BAD_FILE, "the tensor name '%s' is taken or is not UTF-8", array->name);
    }
    json_decref(entry);
    return true;
}

static bool write_header(FILE *stream, const json_t *header, struct error *error) {
    char *text = json_dumps(header, JSON_COMPACT);
    if (!text)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for its header");
    /* Padding lets readers map the data in place. */
    uint64_t length = (strlen(text) + LENGTH_SIZE - 1) / LENGTH_SIZE * LENGTH_SIZE;
    fwrite(&length, sizeof length, 1, stream);
    fprintf(stream, "%-*s", (int)length, text);
    free(text);
    return true;
}

bool safetensors_write(FILE *stream, const void *arrays, struct error *error) {
    json_t *header = json_object();
    size_t offset = 0;
    bool ok = true;
    for (const struct named_array *array = arrays; ok && array->name; array++) {
        ok = add_entry(header, array, offset, error);
        offset += array_bytes(&array->tensor);
    }
    ok = ok && write_header(stream, header, error);
    for (const struct named_array *array = arrays; ok && array->name; array++)
        fwrite(array->data, 1, array_bytes(&array->tensor), stream);
    json_decref(header);
    return ok;
}
