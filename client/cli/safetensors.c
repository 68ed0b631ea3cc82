#include "client/cli/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/dtype.h"
#include "protocol/json_count.h"

#define GIT_LFS_START "version "
#define QUANTIZED_KEY "kiln.quantized.%s"

enum {
    LENGTH_SIZE = sizeof(uint64_t),
    MAX_HEADER_SIZE = 100000000, /* the format's own limit */
    MAX_MARK_SIZE = 4096,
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
    {"BOOL", KILN_U8}, /* only read: of two codes, the first is written */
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

bool safetensors_open(const struct file *file, struct safetensors *header, struct error *error) {
    *header = (struct safetensors){0};
    uint64_t length;
    if (!read_length(file, &length, error))
        return false;
    char *text = malloc(length + 1);
    if (!text)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for its header of %" PRIu64 " bytes", length);
    json_error_t cause;
    bool ok = file_read(file, LENGTH_SIZE, text, length, error) && json_check_count(text, length, error);
    json_t *tensors = ok ? json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &cause) : NULL;
    free(text);
    if (!tensors)
        return ok && fail(error, KILN_BAD_FILE, "its header is not valid JSON: %s", cause.text);
    if (!json_is_object(tensors)) {
        json_decref(tensors);
        return fail(error, KILN_BAD_FILE, "its header is not a JSON object");
    }
    json_t *metadata = json_object_get(tensors, METADATA_KEY);
    *header = (struct safetensors){tensors, json_is_object(metadata) ? json_incref(metadata) : json_object(),
                                   LENGTH_SIZE + length, file->size - LENGTH_SIZE - length};
    json_object_del(tensors, METADATA_KEY);
    return true;
}

void safetensors_close(struct safetensors *header) {
    json_decref(header->tensors);
    json_decref(header->metadata);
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

/* Checks that the tensor is there, or names the only one. */
static bool find_name(json_t *header, const char **wanted, struct error *error) {
    const char *name = *wanted;
    if (!name && json_object_size(header) == 1)
        *wanted = json_object_iter_key(json_object_iter(header));
    if (*wanted && json_object_get(header, *wanted))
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

const char *safetensors_code(kiln_dtype dtype) {
    const struct safetensors_type *type = TYPES;
    while (type->code && type->dtype != dtype)
        type++;
    return type->code;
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

struct entry {
    const char *code;
    json_t *shape;
    json_int_t begin, end;
};

static bool parse_entry(const struct safetensors *header, const char *name, struct entry *entry,
                        struct error *error) {
    json_error_t cause;
    return json_unpack_ex(json_object_get(header->tensors, name), &cause, 0, "{s:s, s:o, s:[II!]}", "dtype",
                          &entry->code, "shape", &entry->shape, "data_offsets", &entry->begin,
                          &entry->end) == 0 ||
           fail(error, KILN_BAD_FILE, "its entry in the header is malformed: %s", cause.text);
}

bool safetensors_range(const struct safetensors *header, const char *name, struct byte_range *range,
                       struct error *error) {
    struct entry entry;
    if (!parse_entry(header, name, &entry, error))
        return false;
    if (entry.begin < 0 || entry.end < entry.begin)
        return fail(error, KILN_BAD_FILE, "its data_offsets are [%lld, %lld]", entry.begin, entry.end);
    if ((uint64_t)entry.end > header->data_size)
        return fail(error, KILN_BAD_FILE,
                    "it is truncated: the tensor ends at byte %lld of the data, and %" PRIu64 " are there",
                    entry.end, header->data_size);
    *range = (struct byte_range){header->start + (uint64_t)entry.begin, (uint64_t)(entry.end - entry.begin)};
    return true;
}

bool safetensors_array(const struct safetensors *header, const char *name, struct stored_array *array,
                       struct error *error) {
    struct entry entry;
    struct byte_range range;
    *array = (struct stored_array){0};
    if (!parse_entry(header, name, &entry, error) || !parse_dtype(entry.code, &array->tensor.dtype, error) ||
        !parse_shape(entry.shape, &array->tensor, error))
        return false;
    if (entry.begin < 0 || entry.end < entry.begin ||
        (uint64_t)(entry.end - entry.begin) != array_bytes(&array->tensor))
        return fail(error, KILN_BAD_FILE, "its data_offsets are [%lld, %lld], but its shape takes %zu bytes",
                    entry.begin, entry.end, array_bytes(&array->tensor));
    if (!safetensors_range(header, name, &range, error))
        return false;
    array->offset = range.offset;
    return true;
}

void safetensors_mark_quantized(struct safetensors *header, const char *name, const kiln_tensor *codes,
                                const int64_t *block) {
    json_t *key = json_sprintf(QUANTIZED_KEY, name);
    json_object_set_new(
        header->metadata, json_string_value(key),
        json_sprintf("{\"dtype\":\"%s\",\"columns\":%" PRId64 ",\"block\":[%" PRId64 ",%" PRId64 "]}",
                     dtype_name(codes->dtype), codes->shape[codes->rank - 1], block[0], block[1]));
    json_decref(key);
}

/* Takes the key. */
static json_t *member_by(const json_t *object, json_t *key) {
    json_t *member = json_object_get(object, json_string_value(key));
    json_decref(key);
    return member;
}

static bool parse_mark(json_t *mark, struct stored_array *array) {
    const char *dtype;
    json_int_t columns, rows_a_block, columns_a_block;
    kiln_tensor codes = array->tensor;
    if (codes.rank == 0 ||
        json_unpack(mark, "{s:s, s:I, s:[II!]}", "dtype", &dtype, "columns", &columns, "block", &rows_a_block,
                    &columns_a_block) != 0 ||
        columns < 0 || columns > INT32_MAX)
        return false;
    codes.dtype = dtype_from_name(dtype);
    codes.shape[codes.rank - 1] = columns;
    array->quantized =
        (struct stored_quantization){codes.dtype, columns, {rows_a_block, columns_a_block}, false};
    if (dtype_bits(codes.dtype) == 4)
        codes = array_as_bytes(&codes);
    return codes.dtype == array->tensor.dtype &&
           codes.shape[codes.rank - 1] == array->tensor.shape[codes.rank - 1];
}

static bool read_quantization(const struct safetensors *header, const char *name, struct stored_array *array,
                              struct error *error) {
    const char *text = json_string_value(member_by(header->metadata, json_sprintf(QUANTIZED_KEY, name)));
    if (!text)
        return true;
    json_t *mark = strlen(text) <= MAX_MARK_SIZE ? json_loads(text, 0, NULL) : NULL;
    bool ok = parse_mark(mark, array);
    json_decref(mark);
    array->quantized.has_zero = member_by(header->tensors, json_sprintf("%s" ZERO_SUFFIX, name)) != NULL;
    return ok || fail(error, KILN_BAD_FILE,
                      "the metadata describes it as %.200s, which does not fit its dtype and shape", text);
}

bool safetensors_find(const struct file *file, const char *name, struct stored_array *array,
                      struct error *error) {
    struct safetensors header;
    bool ok = safetensors_open(file, &header, error) && find_name(header.tensors, &name, error) &&
              safetensors_array(&header, name, array, error) &&
              read_quantization(&header, name, array, error);
    safetensors_close(&header);
    return ok;
}

bool safetensors_holds_only(const struct file *file, const struct named_array *arrays, struct error *error) {
    struct safetensors header;
    if (file->size == 0)
        return true;
    if (!safetensors_open(file, &header, error))
        return false;
    for (; arrays->name; arrays++)
        json_object_del(header.tensors, arrays->name);
    bool ok = json_object_size(header.tensors) == 0;
    if (!ok) {
        char names[ERROR_MESSAGE_SIZE];
        list_names(header.tensors, "", names, sizeof names);
        error_set(error, KILN_BAD_FILE, "an output replaces the whole file, which would lose %s", names);
    }
    safetensors_close(&header);
    return ok;
}
