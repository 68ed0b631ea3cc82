/* From a cell's text to a checked call. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/measure/cell.h"
#include "kernels/ops/specimen.h"

static const char BLANKS[] = " \t";

struct parser {
    struct cell *cell;
    kiln_dtype dtype; /* of the first operand, which is the default for the others */
    uint32_t weights;
    bool has_weights;
};

static bool skip(char **at, char expected) {
    bool found = **at == expected;
    *at += found;
    return found;
}

static bool read_number(char **at, int64_t least, int64_t most, int64_t *value, struct error *error) {
    if (!isdigit((unsigned char)(*at)[**at == '-']))
        return **at ? fail(error, KILN_BAD_SHAPE, "a number should stand at \"%.24s\"", *at)
                    : fail(error, KILN_BAD_SHAPE, "a number is missing at its end");
    const char *start = *at;
    errno = 0;
    *value = strtoll(start, at, 10);
    return (errno == 0 && *value >= least && *value <= most) ||
           fail(error, KILN_BAD_SHAPE, "%.*s is not from %" PRId64 " to %" PRId64,
                (int)smaller(*at - start, 32), start, least, most);
}

/* "4096/128", worked out from left to right and rounded up. */
static bool read_size(char **at, int64_t *size, struct error *error) {
    if (!read_number(at, 0, TENSOR_MAX_DIM, size, error))
        return false;
    while (**at == '*' || **at == '/' || **at == '+') {
        char sign = *(*at)++;
        int64_t term;
        if (!read_number(at, sign == '/', TENSOR_MAX_DIM, &term, error))
            return false;
        *size = sign == '*' ? *size * term : sign == '/' ? divide_up(*size, term) : *size + term;
        if (*size > TENSOR_MAX_DIM)
            return fail(error, KILN_LIMIT_EXCEEDED, "a size is over the limit of %" PRId64, TENSOR_MAX_DIM);
    }
    return true;
}

static bool read_shape(char **at, kiln_tensor *view, struct error *error) {
    if (**at == '@')
        return true;
    do {
        if (view->rank == KILN_MAX_RANK)
            return fail(error, KILN_BAD_SHAPE, "it has more than %d axes", KILN_MAX_RANK);
        if (!read_size(at, &view->shape[view->rank++], error))
            return false;
    } while (skip(at, 'x'));
    return true;
}

static bool read_list(char **at, struct cell_list *list, int64_t *length, struct error *error) {
    int64_t last = 0;
    do {
        bool is_step = skip(at, '+');
        int64_t value, repeats = 1;
        if (!read_number(at, INT32_MIN, INT32_MAX, &value, error) ||
            (skip(at, '*') && !read_number(at, 0, TENSOR_MAX_DIM, &repeats, error)))
            return false;
        if (repeats == 0)
            continue;
        if (list->run_count == CELL_MAX_RUNS)
            return fail(error, KILN_LIMIT_EXCEEDED, "a list has at most %d terms", CELL_MAX_RUNS);
        last = is_step ? last + value * repeats : value;
        if (last < INT32_MIN || last > INT32_MAX)
            return fail(error, KILN_BAD_INDEX, "an entry reaches %" PRId64 ", which is beyond i32", last);
        list->runs[list->run_count++] = (struct cell_run){(int32_t)value, (int32_t)repeats, is_step};
        *length += repeats;
    } while (skip(at, ','));
    return skip(at, ']') || fail(error, KILN_BAD_SHAPE, "the list does not end with ]");
}

static bool read_dtype(char **at, kiln_tensor *view, struct error *error) {
    if (!skip(at, '@'))
        return true;
    char *name = *at;
    *at += strcspn(name, ":+");
    char after = **at;
    **at = '\0';
    view->dtype = dtype_from_name(name);
    bool known = view->dtype || fail(error, KILN_BAD_DTYPE, "unknown dtype \"%.32s\"", name);
    **at = after;
    return known;
}

static bool read_strides(char **at, kiln_tensor *view, struct error *error) {
    struct tensor dense = {.dtype = view->dtype, .rank = (int)view->rank};
    memcpy(dense.shape, view->shape, sizeof dense.shape);
    if (!tensor_check_size(&dense, error))
        return false;
    tensor_make_dense(&dense);
    memcpy(view->strides, dense.strides, sizeof dense.strides);
    if (!skip(at, ':'))
        return true;
    int count = 0;
    do {
        if (!read_number(at, -TENSOR_MAX_REACH, TENSOR_MAX_REACH, &view->strides[count++], error))
            return false;
    } while (count < dense.rank && skip(at, ','));
    return (count == dense.rank && **at != ',') ||
           fail(error, KILN_BAD_SHAPE, "it needs one stride for each of its %d axes", dense.rank);
}

/* Until the cell is laid out, the address is the bytes past an aligned one. */
static bool read_view(char *at, kiln_tensor view, struct tensor *tensor, struct error *error) {
    int64_t offset = 0;
    struct extent extent;
    if (!read_dtype(&at, &view, error) || !read_strides(&at, &view, error) ||
        (skip(&at, '+') && !read_number(&at, 0, CELL_ALIGNMENT - 1, &offset, error)))
        return false;
    if (*at)
        return fail(error, KILN_BAD_SHAPE, "\"%.24s\" does not belong in SHAPE@DTYPE:STRIDES+BYTES", at);
    if (!tensor_describe(tensor, &view, error))
        return false;
    if (offset % dtype_alignment(view.dtype))
        return fail(error, KILN_BAD_OPERAND, "%s cannot start %" PRId64 " bytes past a boundary",
                    dtype_name(view.dtype), offset);
    tensor->address = (uint64_t)offset;
    return tensor_extent(tensor, &extent) || fail(error, KILN_LIMIT_EXCEEDED, "its strides reach too far");
}

static bool read_indices(struct cell *cell, int operand, char *at, struct tensor *tensor,
                         struct error *error) {
    if (cell->list_count == CELL_MAX_LISTS)
        return fail(error, KILN_LIMIT_EXCEEDED, "a cell has at most %d lists", CELL_MAX_LISTS);
    struct cell_list *list = &cell->lists[cell->list_count++];
    kiln_tensor view = {.dtype = KILN_I32, .rank = 1};
    list->operand = operand;
    if (!read_list(&at, list, &view.shape[0], error) || !read_view(at, view, tensor, error))
        return false;
    return (dtype_in(tensor->dtype, DTYPES_INDEX) && !cell->call.op->operands[operand].is_output) ||
           fail(error, KILN_BAD_DTYPE, "only an input of i32 or i64 can be a list");
}

static bool read_operand(struct parser *parser, int operand, char *at, struct error *error) {
    struct call *call = &parser->cell->call;
    kiln_tensor view = {.dtype = parser->dtype ? parser->dtype : KILN_BF16};
    struct tensor tensor;
    if (skip(&at, '[')) {
        if (!read_indices(parser->cell, operand, at, &tensor, error))
            return false;
    } else {
        if (!read_shape(&at, &view, error) || !read_view(at, view, &tensor, error))
            return false;
        parser->dtype = parser->dtype ? parser->dtype : tensor.dtype;
    }
    if (tensor_present(&call->operands[operand]))
        return fail(error, KILN_BAD_OPERAND, "the operand is given twice");
    call->operands[operand] = tensor;
    return true;
}

static bool read_weights(struct parser *parser, char *names, struct error *error) {
    if (parser->has_weights)
        return fail(error, KILN_BAD_PARAMETER, "weights is given twice");
    parser->has_weights = true;
    parser->weights = 0;
    if (strcmp(names, "none") == 0)
        return true;
    for (char *name; (name = strsep(&names, ","));) {
        int operand = op_operand_index(parser->cell->call.op, name);
        if (operand < 0)
            return fail(error, KILN_BAD_OPERAND, "\"%.64s\" is not an operand of %s, nor \"none\"", name,
                        parser->cell->call.op->name);
        parser->weights |= 1U << operand;
    }
    return true;
}

static bool read_word(struct parser *parser, char *word, struct error *error) {
    struct call *call = &parser->cell->call;
    char *value = strchr(word, '=');
    if (!value)
        return fail(error, KILN_BAD_PARAMETER, "it is not NAME=VALUE");
    *value++ = '\0';
    int operand = op_operand_index(call->op, word);
    if (operand >= 0)
        return read_operand(parser, operand, value, error);
    if (strcmp(word, "weights") == 0)
        return read_weights(parser, value, error);
    if (call_set_text(call, word, value, error))
        return true;
    bool is_view = strchr(value, '@') || (isdigit((unsigned char)*value) && strchr(value, 'x'));
    if (is_view) /* its message lists the operands */
        call_set_operand(call, word, &(struct tensor){0}, error);
    return false;
}

static bool infer_outputs(struct call *call, struct error *error) {
    struct call given = *call;
    for (int i = 0; i < call->op->operand_count; i++) {
        const struct operand_spec *spec = &call->op->operands[i];
        struct tensor *output = &call->operands[i];
        if (!spec->is_output || spec->optional || tensor_present(output))
            continue;
        if (!call_infer(&given, spec->name, output, error))
            return false;
        output->address = 0;
        for (int axis = 0; axis < output->rank; axis++) /* as tensor_describe would */
            if (output->shape[axis] == 1 || tensor_elements(output) == 0)
                output->strides[axis] = 0;
    }
    return true;
}

static void lay_out(struct cell *cell, uint32_t weights) {
    cell->size = DEVICE_ALIGNMENT; /* an address of 0 would look absent */
    for (int i = 0; i < cell->call.op->operand_count; i++) {
        struct tensor *tensor = &cell->call.operands[i];
        struct extent extent;
        if (!tensor_present(tensor) || !tensor_extent(tensor, &extent))
            continue;
        tensor->is_weights = weights >> i & 1;
        tensor->address += cell->size + (uint64_t)round_up(-extent.low, DEVICE_ALIGNMENT);
        cell->size = (uint64_t)round_up((int64_t)tensor->address + extent.high + 1, DEVICE_ALIGNMENT);
    }
}

bool cell_parse(const char *text, struct cell *cell, struct error *error) {
    char words[CELL_TEXT_SIZE], *rest;
    size_t length = strnlen(text, sizeof words);
    if (length == sizeof words)
        return fail(error, KILN_LIMIT_EXCEEDED, "a cell has at most %d characters", CELL_TEXT_SIZE - 1);
    memcpy(words, text, length + 1);
    memset(cell, 0, sizeof *cell);
    char *word = strtok_r(words, BLANKS, &rest);
    if (!word || strchr(word, '='))
        return fail(error, KILN_UNKNOWN_OP,
                    "a cell starts with an op, as in \"linear x=8x4096 w=6144x4096\"");
    if (!call_init(&cell->call, word, error))
        return false;
    struct parser parser = {cell, .weights = specimen_weights(cell->call.op)};
    while ((word = strtok_r(NULL, BLANKS, &rest))) {
        int shown = (int)smaller((int64_t)strlen(word), 80);
        if (!read_word(&parser, word, error)) {
            error_prefix(error, "%.*s", shown, text + (word - words));
            return false;
        }
    }
    if (!infer_outputs(&cell->call, error))
        return false;
    lay_out(cell, parser.weights);
    return call_check(&cell->call, error);
}
