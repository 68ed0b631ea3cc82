/* `kiln run`: one op on files. The daemon's description of the op says which keys are operands. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/daemon.h"
#include "client/cli/operand.h"
#include "client/cli/safetensors.h"

enum {
    MAX_KEYS = 128,
    PREFIX_SIZE = 66, /* the longest name, an underscore and a terminator fit */
};

struct invocation {
    const json_t *op;
    kiln_request request;
    struct operand operands[MAX_KEYS];
    size_t operand_count;
    kiln_operand views[MAX_KEYS];
    kiln_param params[MAX_KEYS];
    json_t *texts; /* keys and values that the command line left out */
};

static bool is_number(const char *text) {
    char *end;
    (void)strtod(text, &end);
    return end != text && !*end;
}

static bool add_key(struct invocation *call, const char *key, const char *value, struct error *error) {
    const json_t *operands = json_object_get(call->op, "operands"), *spec = find_named(operands, key);
    if (spec && strcmp(key, "b") == 0 && is_number(value) &&
        find_named(json_object_get(call->op, "params"), "scalar")) {
        key = "scalar";
    } else if (spec) {
        bool is_output = member_flag(spec, "output"), is_input = !is_output || member_flag(spec, "in_place");
        return operand_open(&call->operands[call->operand_count++], key, value, is_input, is_output, error);
    }
    if (location_is_likely(value) && !find_named(json_object_get(call->op, "params"), key)) {
        char names[ERROR_MESSAGE_SIZE];
        join_names(operands, names, sizeof names);
        return fail(error, KILN_BAD_OPERAND, "%s has no operand '%.64s'; it has %s", call->request.op, key,
                    names);
    }
    call->params[call->request.param_count++] =
        (kiln_param){.name = key, .type = KILN_VALUE_TEXT, .value.text = value};
    return true;
}

/* Cuts each KEY=VALUE in two, so that the value follows the key's terminator. */
static bool split_keys(char **words, int count, struct error *error) {
    if (count > MAX_KEYS)
        return fail(error, KILN_INVALID_ARGUMENT, "%d keys are given; the limit is %d", count, MAX_KEYS);
    for (int i = 0; i < count; i++) {
        char *equals = strchr(words[i], '=');
        if (!equals || equals == words[i])
            return fail(error, KILN_INVALID_ARGUMENT, "expected KEY=VALUE, not '%s'", words[i]);
        *equals = '\0';
        for (int earlier = 0; earlier < i; earlier++)
            if (strcmp(words[earlier], words[i]) == 0)
                return fail(error, KILN_INVALID_ARGUMENT, "%s is given twice", words[i]);
    }
    return true;
}

static bool is_given(const struct invocation *call, const char *key) {
    for (size_t i = 0; i < call->operand_count; i++)
        if (strcmp(call->operands[i].name, key) == 0)
            return true;
    for (size_t i = 0; i < call->request.param_count; i++)
        if (strcmp(call->params[i].name, key) == 0)
            return true;
    return false;
}

/* Takes both texts, and adds the key unless it is given. */
static bool add_default(struct invocation *call, json_t *key, json_t *value, struct error *error) {
    bool kept = json_array_append_new(call->texts, key) == 0;
    if (json_array_append_new(call->texts, value) != 0 || !kept)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for the request");
    if (is_given(call, json_string_value(key)))
        return true;
    if (call->operand_count == MAX_KEYS || call->request.param_count == MAX_KEYS)
        return fail(error, KILN_INVALID_ARGUMENT, "there are more than %d keys", MAX_KEYS);
    return add_key(call, json_string_value(key), json_string_value(value), error);
}

static json_t *companion_of(const struct operand *codes, const char *suffix) {
    char *text;
    if (asprintf(&text, "%s:%s%s", codes->location.path, codes->location.tensor, suffix) < 0)
        return NULL;
    json_t *value = json_string_nocheck(text); /* a path need not be UTF-8 */
    free(text);
    return value;
}

/* A quantized tensor X brings its X_scale, X_zero and X_block; dequantize has them without the X_. */
static bool add_companions(struct invocation *call, const struct operand *codes, struct error *error) {
    const struct stored_quantization *quantized = &codes->stored.quantized;
    if (!quantized->dtype || quantized->dtype != codes->tensor.dtype || !codes->location.tensor)
        return true;
    const json_t *operands = json_object_get(call->op, "operands");
    char prefix[PREFIX_SIZE] = "", scale[PREFIX_SIZE + sizeof "scale"];
    if (strcmp(codes->name, "q") != 0 || !find_named(operands, "scale"))
        snprintf(prefix, sizeof prefix, "%s_", codes->name);
    snprintf(scale, sizeof scale, "%sscale", prefix);
    if (!find_named(operands, scale))
        return fail(error, KILN_BAD_OPERAND,
                    "%s=%s is quantized, but %s takes no scale for it; gemm_quant, grouped_gemm, moe and "
                    "dequantize do",
                    codes->name, codes->value, call->request.op);
    return add_default(call, json_string(scale), companion_of(codes, SCALE_SUFFIX), error) &&
           (!quantized->has_zero ||
            add_default(call, json_sprintf("%szero", prefix), companion_of(codes, ZERO_SUFFIX), error)) &&
           add_default(call, json_sprintf("%sblock", prefix),
                       json_sprintf("%" PRId64 ",%" PRId64, quantized->block[0], quantized->block[1]), error);
}

static bool add_keys(struct invocation *call, char **keys, int count, struct error *error) {
    for (int i = 0; i < count; i++)
        if (!add_key(call, keys[i], keys[i] + strlen(keys[i]) + 1, error))
            return false;
    for (size_t i = 0, given = call->operand_count; i < given; i++)
        if (!add_companions(call, &call->operands[i], error))
            return false;
    return true;
}

/* Shows the daemon the inputs, and the outputs too once they have their shapes. */
static void describe(struct invocation *call, bool with_outputs) {
    size_t count = 0;
    for (struct operand *operand = call->operands; operand < call->operands + call->operand_count; operand++)
        if (with_outputs || operand->is_input)
            call->views[count++] = (kiln_operand){operand->name, &operand->tensor};
    call->request.operand_count = count;
}

/* The daemon judges the request before any data is read. */
static bool execute(struct invocation *call, kiln_client *client, struct error *error) {
    struct operand *end = call->operands + call->operand_count;
    describe(call, false);
    for (struct operand *output = call->operands; output < end; output++)
        if (!output->is_input &&
            !succeeded(kiln_infer(client, &call->request, output->name, &output->tensor), error))
            return false;
    for (struct operand *operand = call->operands; operand < end; operand++)
        if (!operand_load(operand, client, error))
            return false;
    describe(call, true);
    return succeeded(kiln_run(client, &call->request), error);
}

/* NumPy makes float64 unless told otherwise, so that is the usual reason for a refused dtype. */
static bool hint_at_float64(const struct invocation *call, struct error *error) {
    if (error->status != KILN_BAD_DTYPE && error->status != KILN_UNSUPPORTED)
        return false;
    for (const struct operand *input = call->operands; input < call->operands + call->operand_count;
         input++) {
        if (input->is_input && input->tensor.dtype == KILN_F64 && input->location.dtype == KILN_DTYPE_NONE) {
            error_set(error, error->status,
                      "%s. To convert a float64 file, add @f32, @bf16 or @f16, as in %s=%s@f32",
                      error->message, input->name, input->value);
            break;
        }
    }
    return false;
}

static bool run_op(kiln_client *client, const json_t *op, const struct arguments *arguments,
                   struct error *error) {
    struct invocation *call = calloc(1, sizeof *call);
    if (!call)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for the request");
    call->op = op;
    call->texts = json_array();
    call->request = (kiln_request){.struct_size = sizeof call->request,
                                   .op = arguments->words[0],
                                   .operands = call->views,
                                   .params = call->params};
    bool ok = add_keys(call, arguments->words + 1, arguments->word_count - 1, error) &&
              operands_check_outputs(call->operands, call->operand_count, error) &&
              (execute(call, client, error) || hint_at_float64(call, error)) &&
              operands_save_outputs(call->operands, call->operand_count, error);
    for (size_t i = 0; i < call->operand_count; i++)
        operand_close(&call->operands[i]);
    json_decref(call->texts);
    free(call);
    return ok;
}

static bool run_connected(kiln_client *client, const struct arguments *arguments, struct error *error) {
    json_t *ops = NULL, *op;
    bool ok = daemon_query(client, "ops", &ops, error) &&
              daemon_find_op(client, ops, arguments->words[0], &op, error) &&
              run_op(client, op, arguments, error);
    json_decref(ops);
    return ok;
}

static bool run(const struct arguments *arguments, struct error *error) {
    if (arguments->word_count == 0 || strchr(arguments->words[0], '='))
        return fail(error, KILN_INVALID_ARGUMENT, "name an op first; `kiln ops` lists them");
    return split_keys(arguments->words + 1, arguments->word_count - 1, error) &&
           daemon_session(arguments, run_connected, error);
}

const struct command run_command = {
    .name = "run",
    .summary = "run one op on .npy and .safetensors files",
    .run = run,
    .help = "Usage: kiln run OP KEY=VALUE...\n\n"
            "Runs one op through the daemon. `kiln ops OP` lists its keys.\n\n"
            "  an input     FILE.npy or FILE.safetensors:TENSOR, with an optional @DTYPE that converts\n"
            "               floats or reinterprets raw u8 bytes\n"
            "  an output    FILE.npy or FILE.safetensors; .npy gets bf16 as f32\n"
            "  in place     as an input; the file is then rewritten\n"
            "  a parameter  a word, a number, a list as 1,128 or a complex number as 1+2j\n\n"
            "Any op takes variant=NAME and launch.NAME=VALUE, to override the table's choice of kernel.\n\n"
            "Examples:\n"
            "  kiln run gemm a=a.npy b=b.npy out=product.npy\n"
            "  kiln run gemm a=a.npy@f32 b=b.npy@f32 c=c.npy@f32 trans_b=t beta=1 out=c.npy\n"
            "  kiln run linear x=x.npy@bf16 w=model.safetensors:lm_head.weight act=gelu out=y.npy\n",
};
