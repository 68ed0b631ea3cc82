/* `kiln quantize`: chooses a file's weight matrices, quantizes them and reports their errors. */
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "client/cli/daemon.h"
#include "client/cli/packed_layer.h"
#include "client/cli/quantizer.h"
#include "protocol/dtype.h"

static const struct scheme SCHEMES[] = {
    {"int4-g32", KILN_U4, KILN_F16, KILN_U8, {1, 32}},
    {"int4-g64", KILN_U4, KILN_F16, KILN_U8, {1, 64}},
    {"int4-g128", KILN_U4, KILN_F16, KILN_U8, {1, 128}},
    {"int4-row", KILN_U4, KILN_F16, KILN_U8, {1, 0}},
    {"int4-sym-g32", KILN_I4, KILN_F16, 0, {1, 32}},
    {"int4-sym-g64", KILN_I4, KILN_F16, 0, {1, 64}},
    {"int4-sym-g128", KILN_I4, KILN_F16, 0, {1, 128}},
    {"int4-sym-row", KILN_I4, KILN_F16, 0, {1, 0}},
    {"int8-tensor", KILN_I8, KILN_F32, 0, {0, 0}},
    {"int8-row", KILN_I8, KILN_F32, 0, {1, 0}},
    {"int8-g128", KILN_I8, KILN_F32, 0, {1, 128}},
    {"int8-block", KILN_I8, KILN_F32, 0, {128, 128}},
    {"fp8-tensor", KILN_E4M3, KILN_F32, 0, {0, 0}},
    {"fp8-row", KILN_E4M3, KILN_F32, 0, {1, 0}},
    {"fp8-g128", KILN_E4M3, KILN_F32, 0, {1, 128}},
    {"fp8-block", KILN_E4M3, KILN_F32, 0, {128, 128}},
    {"mxfp8", KILN_E4M3, KILN_E8M0, 0, {1, 32}},
    {"mxfp4", KILN_E2M1, KILN_E8M0, 0, {1, 32}},
    {0},
};

struct session {
    const struct arguments *arguments;
    struct scheme scheme;
    kiln_client *client;
    json_t *chosen; /* maps the name of each tensor to quantize to its report */
};

static bool find_scheme(const struct arguments *arguments, struct scheme *found, struct error *error) {
    if (!arguments->scheme)
        return fail(error, KILN_INVALID_ARGUMENT, "name a scheme, as in --scheme int4-g128");
    const struct scheme *scheme = SCHEMES;
    while (scheme->name && strcasecmp(scheme->name, arguments->scheme) != 0)
        scheme++;
    if (!scheme->name)
        return fail(error, KILN_INVALID_ARGUMENT, "unknown scheme '%.64s'", arguments->scheme);
    *found = *scheme;
    if (!arguments->dtype)
        return true;
    found->codes = dtype_from_name(arguments->dtype);
    if (scheme->codes != KILN_E4M3)
        return fail(error, KILN_INVALID_ARGUMENT, "--dtype chooses the kind of fp8, which %s does not use",
                    scheme->name);
    return dtype_in(found->codes, DTYPES_FP8) ||
           fail(error, KILN_INVALID_ARGUMENT, "--dtype takes e4m3, e5m2, e4m3fnuz or e5m2fnuz, not '%.64s'",
                arguments->dtype);
}

static bool matches_any(const struct patterns *patterns, const char *name) {
    for (int i = 0; i < patterns->count; i++)
        if (fnmatch(patterns->globs[i], name, 0) == 0)
            return true;
    return false;
}

/* A pattern that matches nothing is most likely misspelt. */
static bool check_patterns(const char *option, const struct patterns *patterns, json_t *tensors,
                           struct error *error) {
    for (int i = 0; i < patterns->count; i++) {
        void *each = json_object_iter(tensors);
        while (each && fnmatch(patterns->globs[i], json_object_iter_key(each), 0) != 0)
            each = json_object_iter_next(tensors, each);
        if (!each)
            return fail(error, KILN_INVALID_ARGUMENT,
                        "%s '%.100s' matches no tensor's whole name; * matches any text", option,
                        patterns->globs[i]);
    }
    return true;
}

/* Such as w_scale or w_scale_inv beside w. */
static bool is_companion(const json_t *tensors, const char *name) {
    static const char *const SUFFIXES[] = {SCALE_SUFFIX, ZERO_SUFFIX};
    for (size_t i = 0; i < sizeof SUFFIXES / sizeof *SUFFIXES; i++)
        for (const char *at = strstr(name, SUFFIXES[i]); at; at = strstr(at + 1, SUFFIXES[i]))
            if (json_object_getn(tensors, name, (size_t)(at - name)))
                return true;
    return false;
}

static bool plan_tensor(struct rewrite *rewrite, struct session *session, const char *name,
                        struct error *error) {
    const struct arguments *arguments = session->arguments;
    if (packed_layer_prefix(name) >= 0)
        return fail(error, KILN_UNSUPPORTED, "it is already packed, as GPTQ and AWQ do; use `kiln import`");
    struct stored_array array;
    bool readable = safetensors_array(&rewrite->input, name, &array, error);
    if (!readable && error->status == KILN_BAD_FILE)
        return false;
    const kiln_tensor *tensor = &array.tensor;
    if (!readable || !dtype_in(tensor->dtype, DTYPES_PLAIN) || tensor->rank < 2 || tensor->rank > 3 ||
        array_count(tensor) == 0 || is_companion(rewrite->input.tensors, name) ||
        matches_any(&arguments->keep, name) ||
        (arguments->only.count && !matches_any(&arguments->only, name)))
        return rewrite_keep(rewrite, name, error);
    json_object_set_new(session->chosen, name, json_null());
    return quantizer_plan(rewrite, &session->scheme, name, tensor, error);
}

static bool plan(struct rewrite *rewrite, struct session *session, struct error *error) {
    json_t *tensors = rewrite->input.tensors;
    if (!check_patterns("--keep", &session->arguments->keep, tensors, error) ||
        !check_patterns("--only", &session->arguments->only, tensors, error))
        return false;
    for (void *each = json_object_iter(tensors); each; each = json_object_iter_next(tensors, each))
        if (!plan_tensor(rewrite, session, json_object_iter_key(each), error))
            return rewrite_blame(rewrite, json_object_iter_key(each), error);
    if (json_object_size(session->chosen))
        return true;
    error_set(error, KILN_BAD_FILE,
              "nothing is left to quantize: only f16, bf16 and f32 tensors of two or three axes are");
    return file_blame("input", rewrite->input_path, error);
}

static bool fill(struct rewrite *rewrite, void *context, struct error *error) {
    struct session *session = context;
    json_t *chosen = session->chosen;
    size_t done = 0;
    for (void *each = json_object_iter(chosen); each; each = json_object_iter_next(chosen, each)) {
        const char *name = json_object_iter_key(each);
        struct stored_array array;
        struct deviation deviation;
        if (!safetensors_array(&rewrite->input, name, &array, error) ||
            !quantizer_run(rewrite, session->client, &session->scheme, name, &array, &deviation, error))
            return false;
        char detail[80];
        snprintf(detail, sizeof detail, "error %.3f%%, at most %.3g", 100 * deviation.relative,
                 deviation.largest);
        if (!session->arguments->json)
            rewrite_report(++done, json_object_size(chosen), name, &array.tensor, detail);
        json_object_iter_set_new(chosen, each,
                                 json_pack("{s:o?, s:o?}", "relative_error", json_real(deviation.relative),
                                           "largest_error", json_real(deviation.largest)));
    }
    return true;
}

static void summarize(const struct rewrite *rewrite, const struct session *session) {
    if (!session->arguments->json) {
        rewrite_summarize(rewrite, json_object_size(session->chosen), "quantized");
        return;
    }
    json_t *kept = json_array();
    for (void *each = json_object_iter(rewrite->kept); each;
         each = json_object_iter_next(rewrite->kept, each))
        json_array_append_new(kept, json_string(json_object_iter_key(each)));
    json_t *report = json_pack("{s:s, s:O, s:o}", "scheme", session->scheme.name, "quantized",
                               session->chosen, "kept", kept);
    print_json(report);
    json_decref(report);
}

static bool run_connected(kiln_client *client, const struct arguments *arguments, struct error *error) {
    struct session session = {.arguments = arguments, .client = client, .chosen = json_object()};
    struct rewrite rewrite;
    bool ok = rewrite_open(&rewrite, arguments->words, arguments->word_count, error) &&
              find_scheme(arguments, &session.scheme, error) && plan(&rewrite, &session, error) &&
              rewrite_run(&rewrite, fill, &session, error);
    if (ok)
        summarize(&rewrite, &session);
    rewrite_close(&rewrite);
    json_decref(session.chosen);
    return ok;
}

static bool run(const struct arguments *arguments, struct error *error) {
    struct scheme scheme; /* a mistake in it is reported without a daemon */
    return find_scheme(arguments, &scheme, error) && daemon_session(arguments, run_connected, error);
}

const struct command quantize_command = {
    .name = "quantize",
    .summary = "quantize the weights in a .safetensors file",
    .options = OPTION_SCHEME | OPTION_DTYPE | OPTION_KEEP | OPTION_ONLY | OPTION_JSON,
    .run = run,
    .help = "Usage: kiln quantize INPUT.safetensors OUTPUT.safetensors --scheme NAME [OPTION...]\n\n"
            "Quantizes every f16, bf16 and f32 tensor of two or three axes through the daemon, prints its\n"
            "error, and copies the rest. A tensor W becomes W, W_scale and perhaps W_zero, which `kiln run`\n"
            "finds by itself. Groups run along the last axis.\n\n"
            "Schemes:\n"
            "  int4-g32, int4-g64, int4-g128, int4-row      4 bits, with zero points\n"
            "  int4-sym-g32, -g64, -g128, -row              4 bits, without\n"
            "  int8-tensor, int8-row, int8-g128, int8-block  a block is 128 x 128\n"
            "  fp8-tensor, fp8-row, fp8-g128, fp8-block\n"
            "  mxfp8, mxfp4                                 a power of two for each 32 values\n\n"
            "Options:\n"
            "  --keep GLOB   leave these tensors as they are; may be repeated\n"
            "  --only GLOB   leave all others as they are; may be repeated\n"
            "  --dtype KIND  the kind of fp8: e4m3 (the default), e5m2, e4m3fnuz or e5m2fnuz\n"
            "  --json        report as one JSON object\n\n"
            "Examples:\n"
            "  kiln quantize model.safetensors int4.safetensors --scheme int4-g128 --keep '*embed*'\n"
            "  kiln run gemm_quant a=x.npy@bf16 b=int4.safetensors:lm_head.weight out=y.npy\n",
};
