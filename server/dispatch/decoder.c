#include "server/dispatch/decoder.h"

#include <inttypes.h>

#include "protocol/values.h"

static bool name_op(const struct call *call, struct error *error) {
    error_prefix(error, "%s", call->op->name);
    return false;
}

/* The resolver for when only shapes are wanted. */
static bool describe(void *rows, int index, const kiln_tensor *view, struct tensor *tensor,
                     struct error *error) {
    (void)index;
    kiln_tensor sized = *view;
    if (view->rank > 0 && view->shape[0] == KILN_ROWS)
        sized.shape[0] = *(const int64_t *)rows;
    return tensor_describe(tensor, &sized, error);
}

static bool decode_operand(const msgpack_object_kv *pair, view_resolver *resolve, void *context,
                           struct call *call, struct error *error) {
    wire_name name;
    kiln_tensor view;
    struct tensor tensor = {.dtype = KILN_F32};
    if (!message_copy_text(&pair->key, "an operand's name", name, sizeof name, error))
        return name_op(call, error);
    int index = op_operand_index(call->op, name);
    if (index < 0 || tensor_present(&call->operands[index]))
        return call_set_operand(call, name, &tensor, error); /* which words the refusal */
    if (resolve == describe && !operand_is_read(&call->op->operands[index]))
        return true;
    if (!read_view(&pair->val, &view, error) || !resolve(context, index, &view, &tensor, error)) {
        error_prefix(error, "%s", name);
        return name_op(call, error);
    }
    return call_set_operand(call, name, &tensor, error);
}

static bool decode(const msgpack_object *job, view_resolver *resolve, void *context, struct call *call,
                   struct error *error) {
    wire_name op;
    const msgpack_object *operands = NULL, *params = NULL;
    if (!message_read(job, error, REQUIRED("op", FIELD_NAME, op), REQUIRED("operands", FIELD_MAP, &operands),
                      OPTIONAL("params", FIELD_MAP, &params)) ||
        !call_init(call, op, error))
        return false;
    for (uint32_t i = 0; i < operands->via.map.size; i++)
        if (!decode_operand(&operands->via.map.ptr[i], resolve, context, call, error))
            return false;
    for (uint32_t i = 0; params && i < params->via.map.size; i++) {
        struct stored_param stored;
        if (!read_param(&params->via.map.ptr[i], &stored, error))
            return name_op(call, error);
        if (!call_set_param(call, &stored.param, error))
            return false;
    }
    return true;
}

bool decode_call(const void *body, size_t size, view_resolver *resolve, void *context, struct call *call,
                 struct error *error) {
    msgpack_unpacked message;
    if (!message_open(&message, body, size, error))
        return false;
    bool decoded = decode(&message.data, resolve, context, call, error);
    message_close(&message);
    return decoded;
}

bool decode_job(const void *body, size_t size, view_resolver *resolve, void *context, struct call *call,
                struct error *error) {
    return decode_call(body, size, resolve, context, call, error) && call_check(call, error);
}

bool decode_shapes(const msgpack_object *job, int64_t rows, struct call *call, struct error *error) {
    return decode(job, describe, &rows, call, error);
}
