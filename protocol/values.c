#include "protocol/values.h"

#include <inttypes.h>

bool put_view(struct writer *writer, const char *key, const kiln_tensor *view, struct error *error) {
    if (view->rank > KILN_MAX_RANK)
        return fail(error, KILN_BAD_SHAPE, "%s has rank %u; the limit is %d", key, view->rank, KILN_MAX_RANK);
    put_map(writer, key, 5);
    put_uint(writer, "buffer", view->buffer);
    put_uint(writer, "offset", view->offset);
    put_uint(writer, "dtype", view->dtype);
    put_ints(writer, "shape", view->shape, view->rank);
    put_ints(writer, "strides", view->strides, view->rank);
    return true;
}

static bool check_list_length(const char *name, uint32_t count, struct error *error) {
    if (count > LIMIT_LIST_ITEMS)
        return fail(error, KILN_LIMIT_EXCEEDED, "%s lists %u numbers; the limit is %d", name, count,
                    LIMIT_LIST_ITEMS);
    return true;
}

bool put_param(struct writer *writer, const kiln_param *param, struct error *error) {
    switch (param->type) {
    case KILN_VALUE_INT:
        put_int(writer, param->name, param->value.integer);
        return true;
    case KILN_VALUE_REAL:
        put_real(writer, param->name, param->value.real);
        return true;
    case KILN_VALUE_COMPLEX:
        put_map(writer, param->name, 1);
        put_array(writer, "complex", 2);
        put_real(writer, NULL, param->value.parts[0]);
        put_real(writer, NULL, param->value.parts[1]);
        return true;
    case KILN_VALUE_TEXT:
        if (!param->value.text)
            return fail(error, KILN_INVALID_ARGUMENT, "the text of %s is NULL", param->name);
        put_text(writer, param->name, param->value.text);
        return true;
    case KILN_VALUE_INTS:
        if (param->count && !param->value.ints)
            return fail(error, KILN_INVALID_ARGUMENT, "the list of %s is NULL", param->name);
        if (!check_list_length(param->name, param->count, error))
            return false;
        put_ints(writer, param->name, param->value.ints, param->count);
        return true;
    default:
        return fail(error, KILN_INVALID_ARGUMENT, "%s has the unknown value type %u", param->name,
                    param->type);
    }
}

static bool is_int64(const msgpack_object *value) {
    return value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER ||
           (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && value->via.u64 <= INT64_MAX);
}

static bool is_real(const msgpack_object *value) {
    return value->type == MSGPACK_OBJECT_FLOAT32 || value->type == MSGPACK_OBJECT_FLOAT64;
}

static bool read_ints(const msgpack_object *array, const char *name, int64_t *ints, struct error *error) {
    for (uint32_t i = 0; i < array->via.array.size; i++) {
        if (!is_int64(&array->via.array.ptr[i]))
            return fail(error, KILN_BAD_MESSAGE, "item %u of '%s' is not a signed 64-bit integer", i, name);
        ints[i] = array->via.array.ptr[i].via.i64;
    }
    return true;
}

bool read_view(const msgpack_object *map, kiln_tensor *view, struct error *error) {
    uint64_t dtype = 0;
    const msgpack_object *shape = NULL, *strides = NULL;
    *view = (kiln_tensor){0};
    if (!message_read(map, error, REQUIRED("buffer", FIELD_UINT, &view->buffer),
                      REQUIRED("offset", FIELD_UINT, &view->offset), REQUIRED("dtype", FIELD_UINT, &dtype),
                      REQUIRED("shape", FIELD_ARRAY, &shape), REQUIRED("strides", FIELD_ARRAY, &strides)))
        return false;
    if (dtype > KILN_DTYPE_RESERVED)
        return fail(error, KILN_BAD_DTYPE, "%" PRIu64 " is no dtype", dtype);
    view->dtype = (kiln_dtype)dtype;
    view->rank = shape->via.array.size;
    if (view->rank > KILN_MAX_RANK)
        return fail(error, KILN_BAD_SHAPE, "the rank is %u; the limit is %d", view->rank, KILN_MAX_RANK);
    if (strides->via.array.size != view->rank)
        return fail(error, KILN_BAD_SHAPE, "%u strides for %u axes", strides->via.array.size, view->rank);
    return read_ints(shape, "shape", view->shape, error) &&
           read_ints(strides, "strides", view->strides, error);
}

static bool read_complex(const msgpack_object *map, kiln_param *param, struct error *error) {
    const msgpack_object *parts = NULL;
    if (!message_read(map, error, REQUIRED("complex", FIELD_ARRAY, &parts)))
        return false;
    const msgpack_object *part = parts->via.array.ptr;
    if (parts->via.array.size != 2 || !is_real(&part[0]) || !is_real(&part[1]))
        return fail(error, KILN_BAD_MESSAGE, "'complex' of %s must hold two floats", param->name);
    param->value.parts[0] = part[0].via.f64;
    param->value.parts[1] = part[1].via.f64;
    return true;
}

bool read_param(const msgpack_object_kv *pair, struct stored_param *stored, struct error *error) {
    const msgpack_object *value = &pair->val;
    const char *name = stored->name;
    kiln_param *param = &stored->param;
    if (!message_copy_text(&pair->key, "a parameter's name", stored->name, sizeof stored->name, error))
        return false;
    if (is_int64(value)) {
        *param = (kiln_param){name, KILN_VALUE_INT, 0, {.integer = value->via.i64}};
        return true;
    }
    if (is_real(value)) {
        *param = (kiln_param){name, KILN_VALUE_REAL, 0, {.real = value->via.f64}};
        return true;
    }
    switch (value->type) {
    case MSGPACK_OBJECT_STR:
        *param = (kiln_param){name, KILN_VALUE_TEXT, 0, {.text = stored->text}};
        return message_copy_text(value, name, stored->text, sizeof stored->text, error);
    case MSGPACK_OBJECT_ARRAY:
        *param = (kiln_param){name, KILN_VALUE_INTS, value->via.array.size, {.ints = stored->ints}};
        return check_list_length(name, param->count, error) && read_ints(value, name, stored->ints, error);
    case MSGPACK_OBJECT_MAP:
        *param = (kiln_param){.name = name, .type = KILN_VALUE_COMPLEX};
        return read_complex(value, param, error);
    default:
        return fail(error, KILN_BAD_PARAMETER, "%s must be a 64-bit number, text or a list of integers",
                    name);
    }
}
