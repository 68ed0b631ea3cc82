#include "client/cli/gguf.h"

#include <inttypes.h>
#include <string.h>

#include "protocol/dtype.h"

enum {
    HEADER_LIMIT = 256 << 20, /* several times the largest vocabulary */
    WINDOW_SIZE = 1 << 14,
    NAME_SIZE = 256,
    DEFAULT_ALIGNMENT = 32,
    MOST_AXES = 4,
    MOST_NESTING = 8,
    VALUE_U32 = 4,
    VALUE_STRING = 8,
    VALUE_ARRAY = 9,
};

/* By GGUF's numbers. Strings and arrays have no fixed size. */
static const int VALUE_SIZES[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
static const kiln_dtype TENSOR_TYPES[] = {
    [0] = KILN_F32,   [1] = KILN_F16,   [2] = KILN_Q4_0,  [6] = KILN_Q5_0,  [8] = KILN_Q8_0,
    [12] = KILN_Q4_K, [13] = KILN_Q5_K, [14] = KILN_Q6_K, [24] = KILN_I8,   [26] = KILN_I32,
    [27] = KILN_I64,  [28] = KILN_F64,  [30] = KILN_BF16, [39] = KILN_MXFP4};

struct reader {
    const struct file *file;
    struct error *error;
    uint64_t at, window_start, window_end;
    char window[WINDOW_SIZE];
};

static bool skip(struct reader *reader, uint64_t count, uint64_t size) {
    if (count > (reader->file->size - reader->at) / size)
        return fail(reader->error, KILN_BAD_FILE, "its header is cut short or damaged at byte %" PRIu64,
                    reader->at);
    reader->at += count * size;
    return reader->at <= HEADER_LIMIT ||
           fail(reader->error, KILN_LIMIT_EXCEEDED, "its header is over the limit of %d bytes", HEADER_LIMIT);
}

/* From 1 to NAME_SIZE bytes. */
static bool take(struct reader *reader, void *out, uint64_t size) {
    const uint64_t start = reader->at, left = reader->file->size - start;
    if (!skip(reader, size, 1))
        return false;
    if (reader->at > reader->window_end) {
        reader->window_start = start;
        reader->window_end = start + (left < WINDOW_SIZE ? left : WINDOW_SIZE);
        if (!file_read(reader->file, start, reader->window, reader->window_end - start, reader->error))
            return false;
    }
    memcpy(out, reader->window + (start - reader->window_start), size);
    return true;
}

/* Passes a string, and says whether it is `wanted`. */
static bool match(struct reader *reader, const char *wanted, bool *matches) {
    uint64_t length;
    char text[NAME_SIZE];
    *matches = false;
    if (!take(reader, &length, sizeof length))
        return false;
    if (length == 0 || length > sizeof text || length != strlen(wanted))
        return skip(reader, length, 1);
    if (!take(reader, text, length))
        return false;
    *matches = memcmp(text, wanted, length) == 0;
    return true;
}

static bool skip_values(struct reader *reader, uint32_t type, uint64_t count, int depth) {
    if (type >= sizeof VALUE_SIZES / sizeof *VALUE_SIZES || depth > MOST_NESTING)
        return fail(reader->error, KILN_BAD_FILE,
                    "its header has a value of unknown type %" PRIu32
                    ", or arrays over %d deep, at byte %" PRIu64,
                    type, MOST_NESTING, reader->at);
    if (VALUE_SIZES[type])
        return skip(reader, count, (uint64_t)VALUE_SIZES[type]);
    for (; count > 0; count--) {
        uint32_t inner = 0; /* a string is an array of bytes that names no type */
        uint64_t length;
        if ((type == VALUE_ARRAY && !take(reader, &inner, sizeof inner)) ||
            !take(reader, &length, sizeof length) || !skip_values(reader, inner, length, depth + 1))
            return false;
    }
    return true;
}

static bool read_metadata(struct reader *reader, uint64_t count, uint32_t *alignment) {
    for (; count > 0; count--) {
        bool is_alignment;
        uint32_t type;
        if (!match(reader, "general.alignment", &is_alignment) || !take(reader, &type, sizeof type))
            return false;
        if (!(is_alignment && type == VALUE_U32 ? take(reader, alignment, sizeof *alignment)
                                                : skip_values(reader, type, 1, 0)))
            return false;
        if (is_alignment && (type != VALUE_U32 || *alignment == 0))
            return fail(reader->error, KILN_BAD_FILE, "its general.alignment is not a positive u32");
    }
    return true;
}

struct entry {
    uint32_t rank, type;
    int64_t sizes[MOST_AXES];
    uint64_t offset;
};

static bool read_entry(struct reader *reader, struct entry *entry) {
    if (!take(reader, &entry->rank, sizeof entry->rank))
        return false;
    if (entry->rank == 0 || entry->rank > MOST_AXES)
        return fail(reader->error, KILN_BAD_FILE, "a tensor has %" PRIu32 " axes, where GGUF allows 1 to %d",
                    entry->rank, MOST_AXES);
    return take(reader, entry->sizes, entry->rank * sizeof *entry->sizes) &&
           take(reader, &entry->type, sizeof entry->type) &&
           take(reader, &entry->offset, sizeof entry->offset);
}

/* Reads them all, since the data follow the last. */
static bool find_entry(struct reader *reader, uint64_t count, const char *name, struct entry *found) {
    for (uint64_t i = 0; i < count; i++) {
        struct entry entry;
        bool matches;
        if (!match(reader, name, &matches) || !read_entry(reader, &entry))
            return false;
        if (matches)
            *found = entry;
    }
    return found->rank || fail(reader->error, KILN_BAD_FILE,
                               "none of its %" PRIu64 " tensors is called \"%.100s\"", count, name);
}

static bool describe(const struct entry *entry, kiln_tensor *tensor, struct error *error) {
    tensor->dtype = entry->type < sizeof TENSOR_TYPES / sizeof *TENSOR_TYPES ? TENSOR_TYPES[entry->type]
                                                                             : KILN_DTYPE_NONE;
    if (tensor->dtype == KILN_DTYPE_NONE)
        return fail(error, KILN_BAD_DTYPE,
                    "the tensor has GGUF's type %" PRIu32
                    "; of the quantized ones, kiln takes Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K and MXFP4",
                    entry->type);
    for (uint32_t axis = entry->rank; axis-- > 0;)
        if (!array_add_axis(tensor, entry->sizes[axis], error))
            return false;
    return entry->sizes[0] % dtype_block_elements(tensor->dtype) == 0 ||
           fail(error, KILN_BAD_FILE, "the tensor's rows of %" PRId64 " are not whole blocks of %s",
                entry->sizes[0], dtype_name(tensor->dtype));
}

bool gguf_find(const struct file *file, const char *name, struct stored_array *array, struct error *error) {
    struct reader reader = {.file = file, .error = error};
    struct {
        char magic[4];
        uint32_t version;
        uint64_t tensors, values;
    } head;
    if (!take(&reader, &head, sizeof head) || memcmp(head.magic, "GGUF", sizeof head.magic) != 0)
        return fail(error, KILN_BAD_FILE, "it does not begin as a GGUF file does");
    if (head.version != 2 && head.version != 3)
        return fail(error, KILN_BAD_FILE,
                    "its version reads as %" PRIu32 "; kiln takes 2 and 3, little-endian", head.version);
    if (!name)
        return fail(error, KILN_INVALID_ARGUMENT,
                    "name one of its tensors, as in FILE.gguf:token_embd.weight");
    uint32_t alignment = DEFAULT_ALIGNMENT;
    struct entry entry = {0};
    *array = (struct stored_array){0};
    if (!read_metadata(&reader, head.values, &alignment) ||
        !find_entry(&reader, head.tensors, name, &entry) || !describe(&entry, &array->tensor, error))
        return false;
    const uint64_t data = (reader.at + alignment - 1) / alignment * alignment,
                   size = array_bytes(&array->tensor);
    array->offset = data + entry.offset;
    return (entry.offset <= file->size && array->offset + size <= file->size) ||
           fail(error, KILN_BAD_FILE,
                "the tensor's %" PRIu64 " bytes, %" PRIu64 " into the data, end past the file's %" PRIu64,
                size, entry.offset, file->size);
}
