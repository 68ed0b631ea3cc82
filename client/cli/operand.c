#include "client/cli/operand.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/daemon.h"
#include "client/cli/gguf.h"
#include "client/cli/npy.h"
#include "client/cli/rewrite.h"
#include "client/cli/safetensors.h"
#include "protocol/dtype.h"

static bool open_input(struct operand *input, struct error *error) {
    const struct location *location = &input->location;
    if (input->is_output && access(location->path, F_OK) != 0 && errno == ENOENT)
        return fail(error, KILN_BAD_FILE,
                    "there is no such file; it is updated in place, so first save zeros of its shape there");
    if (!file_open(location->path, &input->file, error))
        return false;
    bool found = location->is_npy ? npy_find(&input->file, &input->stored, error)
                 : location->is_gguf
                     ? gguf_find(&input->file, location->tensor, &input->stored, error)
                     : safetensors_find(&input->file, location->tensor, &input->stored, error);
    kiln_tensor cast;
    if (!found || !array_cast(&input->stored, location->dtype, &cast, error))
        return false;
    input->tensor = kiln_dense(NULL, 0, cast.dtype, cast.rank, cast.shape);
    return true;
}

static bool open_output(struct operand *output, struct error *error) {
    if (output->location.is_gguf)
        return fail(error, KILN_INVALID_ARGUMENT,
                    "a GGUF file is only read; an output is .npy or .safetensors");
    if (!output->is_input && output->location.dtype != KILN_DTYPE_NONE)
        return fail(error, KILN_INVALID_ARGUMENT, "an output takes no @DTYPE; use out_dtype=%s",
                    dtype_name(output->location.dtype));
    return file_resolve_output(output->location.path, output->destination, error);
}

bool operand_open(struct operand *operand, const char *name, const char *value, bool is_input, bool is_output,
                  struct error *error) {
    *operand = (struct operand){
        .name = name, .value = value, .is_input = is_input, .is_output = is_output, .file.fd = -1};
    bool ok = location_parse(value, &operand->location, error) && (!is_input || open_input(operand, error)) &&
              (!is_output || open_output(operand, error));
    return ok || file_blame(name, value, error);
}

void operand_close(struct operand *operand) {
    file_close(&operand->file);
    free(operand->location.path);
}

/* In a file, each row of a packed array starts on a byte. */
static void pad_packed_rows(kiln_tensor *tensor) {
    kiln_tensor bytes = array_as_bytes(tensor);
    bytes = kiln_dense(NULL, 0, KILN_U8, bytes.rank, bytes.shape);
    for (uint32_t axis = 0; axis + 1 < tensor->rank; axis++)
        tensor->strides[axis] = 2 * bytes.strides[axis];
}

bool operand_load(struct operand *operand, kiln_client *client, struct error *error) {
    if (dtype_in(operand->tensor.dtype, DTYPES_PACKED))
        pad_packed_rows(&operand->tensor);
    size_t size = array_bytes(&operand->tensor);
    bool ok = succeeded(kiln_shared_create(client, size ? size : 1, &operand->buffer), error) &&
              (!operand->is_input || array_load(&operand->file, &operand->stored, operand->tensor.dtype,
                                                kiln_buffer_data(operand->buffer), error));
    if (!ok)
        return file_blame(operand->name, operand->value, error);
    operand->tensor.buffer = kiln_buffer_id(operand->buffer);
    return true;
}

/* What is done with one output file: `first` is the first output that goes there. */
typedef bool file_action(const struct operand *first, const struct named_array *arrays, struct error *error);

/* Lists the outputs that go to the file of operands[first], unless an earlier one goes there too. */
static bool gather(const struct operand *operands, size_t count, size_t first, struct named_array *arrays) {
    for (size_t i = 0; i < count; i++) {
        const struct operand *output = &operands[i];
        if (strcmp(output->destination, operands[first].destination) != 0)
            continue;
        if (i < first)
            return false;
        *arrays++ =
            (struct named_array){output->location.tensor ? output->location.tensor : output->name,
                                 output->tensor, output->buffer ? kiln_buffer_data(output->buffer) : NULL};
    }
    arrays->name = NULL;
    return true;
}

static bool each_file(const struct operand *operands, size_t count, file_action *action,
                      struct error *error) {
    struct named_array *arrays = calloc(count + 1, sizeof *arrays);
    bool ok = arrays || fail(error, KILN_OUT_OF_MEMORY, "no memory for %zu operands", count);
    for (size_t i = 0; ok && i < count; i++)
        if (operands[i].is_output && gather(operands, count, i, arrays) &&
            !action(&operands[i], arrays, error))
            ok = file_blame(operands[i].name, operands[i].value, error);
    free(arrays);
    return ok;
}

static bool check_file(const struct operand *first, const struct named_array *arrays, struct error *error) {
    if (first->location.is_npy && arrays[1].name)
        return fail(error, KILN_INVALID_ARGUMENT, "%s goes there too, and an .npy file holds one array",
                    arrays[1].name);
    /* FILE:TENSOR reads as a change to one tensor, so it must not drop the others. */
    if (first->is_input || !first->location.tensor || access(first->destination, F_OK) != 0)
        return true;
    struct file file;
    bool ok = file_open(first->destination, &file, error) && safetensors_holds_only(&file, arrays, error);
    file_close(&file);
    return ok;
}

static bool save_file(const struct operand *first, const struct named_array *arrays, struct error *error) {
    if (first->is_input && !first->location.is_npy)
        return rewrite_update(first->destination, arrays, error);
    return file_replace(first->destination, first->location.is_npy ? npy_write : safetensors_write, arrays,
                        error);
}

bool operands_check_outputs(const struct operand *operands, size_t count, struct error *error) {
    return each_file(operands, count, check_file, error);
}

bool operands_save_outputs(const struct operand *operands, size_t count, struct error *error) {
    return each_file(operands, count, save_file, error);
}
