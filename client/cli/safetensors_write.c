/* Building and writing .safetensors headers. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/safetensors.h"
#include "protocol/dtype.h"

void safetensors_place(json_t *entry, struct byte_range range) {
    json_int_t begin = (json_int_t)range.offset;
    json_object_set_new(entry, "data_offsets", json_pack("[II]", begin, begin + (json_int_t)range.size));
}

bool safetensors_add_entry(json_t *header, const char *name, json_t *entry, struct error *error) {
    bool ok = !json_object_get(header, name) && strcmp(name, METADATA_KEY) != 0 &&
              json_object_set(header, name, entry) == 0;
    json_decref(entry);
    return ok || fail(error, KILN_BAD_FILE, "the tensor name '%s' is taken or is not UTF-8", name);
}

bool safetensors_add(json_t *header, const char *name, const kiln_tensor *tensor, uint64_t offset,
                     struct error *error) {
    kiln_tensor stored = dtype_size(tensor->dtype) ? *tensor : array_as_bytes(tensor);
    const char *code = safetensors_code(stored.dtype);
    if (!code)
        return fail(error, KILN_BAD_DTYPE, ".safetensors cannot hold %s; write .npy",
                    dtype_name(stored.dtype));
    json_t *shape = json_array();
    for (uint32_t axis = 0; axis < stored.rank; axis++)
        json_array_append_new(shape, json_integer(stored.shape[axis]));
    json_t *entry = json_pack("{s:s, s:o}", "dtype", code, "shape", shape);
    safetensors_place(entry, (struct byte_range){offset, array_bytes(&stored)});
    return safetensors_add_entry(header, name, entry, error);
}

bool safetensors_write_header(FILE *stream, const json_t *header, struct error *error) {
    char *text = json_dumps(header, JSON_COMPACT);
    if (!text)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for its header");
    /* Padding lets readers map the data in place. */
    uint64_t length = (strlen(text) + sizeof(uint64_t) - 1) / sizeof(uint64_t) * sizeof(uint64_t);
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
        ok = safetensors_add(header, array->name, &array->tensor, offset, error);
        offset += array_bytes(&array->tensor);
    }
    ok = ok && safetensors_write_header(stream, header, error);
    for (const struct named_array *array = arrays; ok && array->name; array++)
        fwrite(array->data, 1, array_bytes(&array->tensor), stream);
    json_decref(header);
    return ok;
}
