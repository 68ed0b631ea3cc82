/* Requests: their encoding, the shape query, and the typed helpers that build them. */
#include "client/client.h"

static bool put_operands(struct writer *writer, const kiln_request *request) {
    size_t present = 0;
    for (size_t i = 0; i < request->operand_count; i++)
        present += request->operands[i].tensor != NULL;
    put_map(writer, "operands", present);
    for (size_t i = 0; i < request->operand_count; i++) {
        const kiln_operand *operand = &request->operands[i];
        if (operand->tensor &&
            !(given(operand->name) && put_view(writer, operand->name, operand->tensor, last_error())))
            return false;
    }
    return true;
}

static bool put_params(struct writer *writer, const kiln_request *request) {
    put_map(writer, "params", request->param_count);
    for (size_t i = 0; i < request->param_count; i++) {
        const kiln_param *param = &request->params[i];
        if (!given(param->name) || !put_param(writer, param, last_error()))
            return false;
    }
    return true;
}

static bool predates_deadlines(const kiln_request *request) {
    return request->struct_size == offsetof(kiln_request, deadline_us);
}

uint64_t request_deadline_us(const kiln_request *request) {
    return predates_deadlines(request) ? 0 : request->deadline_us;
}

bool put_request(struct writer *writer, const char *key, const kiln_request *request) {
    if (!predates_deadlines(request) && !check_struct(request, sizeof *request, "kiln_request"))
        return false;
    if (request->flags & ~(uint32_t)KILN_CHAIN)
        return fail(last_error(), KILN_INVALID_ARGUMENT, "the request has unknown flags: 0x%x",
                    request->flags);
    if (!given(request->op) || (request->operand_count && !given(request->operands)) ||
        (request->param_count && !given(request->params)))
        return false;
    put_map(writer, key, 3);
    put_text(writer, "op", request->op);
    return put_operands(writer, request) && put_params(writer, request);
}

static bool infer(kiln_client *client, const kiln_request *request, const char *name, kiln_tensor *output) {
    struct control control;
    const msgpack_object *view = NULL;
    control_start(&control, client, "infer", 2);
    put_text(&control.writer, "output", name);
    if (!put_request(&control.writer, "job", request) || !control_call(&control))
        return false;
    bool inferred = message_read(control.result, last_error(), REQUIRED("view", FIELD_MAP, &view)) &&
                    read_view(view, output, last_error());
    control_end(&control);
    return inferred;
}

kiln_status kiln_infer(kiln_client *client, const kiln_request *request, const char *name,
                       kiln_tensor *output) {
    return status_of(given(client) && given(request) && given(name) && given(output) &&
                     client_usable(client) && infer(client, request, name, output));
}

/* Only what differs from the default is sent, which keeps common requests short. */
struct param_list {
    kiln_param items[8];
    size_t count;
};

static void add_text(struct param_list *list, const char *name, const char *text) {
    if (text)
        list->items[list->count++] = (kiln_param){name, KILN_VALUE_TEXT, 0, {.text = text}};
}

static void add_number(struct param_list *list, const char *name, double value, double imaginary,
                       double fallback) {
    if (imaginary != 0)
        list->items[list->count++] = (kiln_param){name, KILN_VALUE_COMPLEX, 0, {.parts = {value, imaginary}}};
    else if (value != fallback)
        list->items[list->count++] = (kiln_param){name, KILN_VALUE_REAL, 0, {.real = value}};
}

static void add_int(struct param_list *list, const char *name, uint32_t value) {
    if (value)
        list->items[list->count++] = (kiln_param){name, KILN_VALUE_INT, 0, {.integer = value}};
}

static kiln_status submit_or_run(kiln_client *client, const kiln_request *request, kiln_job *job) {
    return job ? kiln_submit(client, request, job) : kiln_run(client, request);
}

kiln_status kiln_gemm(kiln_client *client, const kiln_tensor *a, const kiln_tensor *b, const kiln_tensor *out,
                      const kiln_gemm_options *options, kiln_job *job) {
    static const kiln_gemm_options defaults = KILN_GEMM_OPTIONS_INIT;
    kiln_gemm_options known = defaults;
    if (options && !read_struct(options, &known, offsetof(kiln_gemm_options, alpha_imaginary), sizeof known,
                                "kiln_gemm_options (start from KILN_GEMM_OPTIONS_INIT)"))
        return status_of(false);
    options = &known;
    struct param_list params = {.count = 0};
    add_number(&params, "alpha", options->alpha, options->alpha_imaginary, defaults.alpha);
    add_number(&params, "beta", options->beta, options->beta_imaginary, defaults.beta);
    add_text(&params, "trans_a", options->trans_a);
    add_text(&params, "trans_b", options->trans_b);
    add_text(&params, "act", options->act);
    add_text(&params, "variant", options->variant);
    add_int(&params, "split_k", options->split_k);
    add_int(&params, "skip_reduce", options->skip_reduce);
    const kiln_operand operands[] = {
        {"a", a}, {"b", b}, {"bias", options->bias}, {"c", options->c}, {"out", out}};
    const kiln_request request = {sizeof request,
                                  options->flags,
                                  "gemm",
                                  operands,
                                  sizeof operands / sizeof *operands,
                                  params.items,
                                  .param_count = params.count};
    return submit_or_run(client, &request, job);
}

kiln_status kiln_linear(kiln_client *client, const kiln_tensor *x, const kiln_tensor *w,
                        const kiln_tensor *bias, const char *act, const kiln_tensor *out, kiln_job *job) {
    struct param_list params = {.count = 0};
    add_text(&params, "act", act);
    const kiln_operand operands[] = {{"x", x}, {"w", w}, {"bias", bias}, {"out", out}};
    const kiln_request request = {sizeof request,
                                  0,
                                  "linear",
                                  operands,
                                  sizeof operands / sizeof *operands,
                                  params.items,
                                  .param_count = params.count};
    return submit_or_run(client, &request, job);
}
