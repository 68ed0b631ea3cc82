#include "tests/unit/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/ops/family.h"
#include "protocol/dtype.h"

static const uint64_t OPERAND_SPACING = UINT64_C(1) << 48;

/* Reads the list whose "[" is at `*text`, and steps past its "]". */
static int parse_list(char **text, int64_t *values) {
    int count = 0;
    for (++*text; **text != ']'; *text += **text == ',')
        values[count++] = strtoll(*text, text, 10);
    ++*text;
    return count;
}

static struct tensor parse_tensor(char *text, uint64_t address) {
    char *next = strchr(text, '[');
    *next = '\0';
    struct tensor tensor = {.address = address, .dtype = dtype_from_name(text)};
    tensor.rank = parse_list(&next, tensor.shape);
    tensor_make_dense(&tensor);
    if (*next == '/') {
        next++;
        parse_list(&next, tensor.strides);
    }
    if (*next == '@')
        tensor.address = strtoull(next + 1, &next, 10);
    tensor.is_weights = *next == '!';
    return tensor;
}

bool parse_call(const char *words, struct call *call, struct error *error) {
    char copy[512], *rest;
    snprintf(copy, sizeof copy, "%s", words);
    bool ok = call_init(call, strtok_r(copy, " ", &rest), error);
    uint64_t address = OPERAND_SPACING;
    for (char *name; ok && (name = strtok_r(NULL, " ", &rest));) {
        char *value = strchr(name, '=');
        *value++ = '\0';
        if (strchr(value, '[')) {
            struct tensor tensor = parse_tensor(value, address += OPERAND_SPACING);
            ok = call_set_operand(call, name, &tensor, error);
        } else {
            ok = call_set_text(call, name, value, error);
        }
    }
    return ok;
}

bool checked_call(const char *words, struct call *call, struct error *error) {
    if (!parse_call(words, call, error))
        return false;
    int index = op_operand_index(call->op, "out");
    struct tensor *out = index < 0 ? NULL : &call->operands[index];
    if (out && !tensor_present(out)) {
        if (!call_infer(call, "out", out, error))
            return false;
        out->address = OPERAND_SPACING;
    }
    return call_check(call, error);
}

struct recorder {
    struct planner planner;
    struct gemm_problem problem;
};

static bool record(struct planner *planner, const struct family *family, const void *problem,
                   struct error *error) {
    (void)error;
    ck_assert_ptr_eq(family, &gemm_family);
    ((struct recorder *)planner)->problem = *(const struct gemm_problem *)problem;
    return true;
}

struct gemm_problem lowered(const char *words) {
    struct call call;
    struct error error = {0};
    struct recorder recorder = {.planner = {.solve = record}};
    bool ok = checked_call(words, &call, &error) && call.op->lower(&call, &recorder.planner, &error);
    ck_assert_msg(ok, "%s: %s", words, error.message);
    return recorder.problem;
}

void assert_error(bool ok, const struct error *error, kiln_status status, const char *part_of_message) {
    ck_assert_msg(!ok, "it succeeded, instead of: %s", part_of_message);
    ck_assert_msg(error->status == status && strstr(error->message, part_of_message),
                  "got %s: %s\nnot %s: %s", status_name(error->status), error->message, status_name(status),
                  part_of_message);
}
