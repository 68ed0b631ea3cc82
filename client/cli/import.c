/* `kiln import`: rewrites a GPTQ or AWQ checkpoint in kiln's layout. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/cli/daemon.h"
#include "client/cli/packed_layer.h"
#include "protocol/bom.h"
#include "protocol/json_count.h"

enum {
    MAX_CONFIG_SIZE = 16 << 20
};

struct import {
    struct packed_hints hints;
    size_t layer_count;
};

static enum packed_format format_named(const char *name) {
    for (int format = FORMAT_GPTQ; PACKED_FORMAT_NAMES[format]; format++)
        if (strcasecmp(name, PACKED_FORMAT_NAMES[format]) == 0)
            return (enum packed_format)format;
    return FORMAT_UNKNOWN;
}

static bool load_json(const struct file *file, json_t **json, struct error *error) {
    if (file->size > MAX_CONFIG_SIZE)
        return fail(error, KILN_LIMIT_EXCEEDED, "it has %" PRIu64 " bytes; the limit is %d", file->size,
                    MAX_CONFIG_SIZE);
    char *text = calloc(1, file->size + 1);
    if (!text)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory to read it");
    json_error_t cause;
    bool ok = file_read(file, 0, text, file->size, error) && json_check_count(text, file->size, error);
    size_t skipped = bom_size(text, file->size);
    *json = ok ? json_loadb(text + skipped, file->size - skipped, JSON_DECODE_INT_AS_REAL, &cause) : NULL;
    free(text);
    return *json ||
           (ok && fail(error, KILN_BAD_FILE, "line %d is not valid JSON: %s", cause.line, cause.text));
}

/* Fills in what is still open. */
static bool apply_config(const json_t *config, struct packed_hints *hints, struct error *error) {
    if (json_object_get(config, "quantization_config"))
        config = json_object_get(config, "quantization_config");
    double size = member_number(config, "group_size") + member_number(config, "q_group_size");
    if (!hints->group_size && size >= 1 && size <= INT32_MAX)
        hints->group_size = (int64_t)size;
    hints->has_act_order |= member_flag(config, "desc_act");
    const char *format =
        member_text(config, json_object_get(config, "checkpoint_format") ? "checkpoint_format" : "format");
    if (hints->format || !*format || strcasecmp(format, "gemm") == 0)
        return true;
    hints->format = format_named(format);
    return hints->format ||
           fail(error, KILN_UNSUPPORTED,
                "it names the format '%.64s', but only gptq, gptq_v2 and AWQ's gemm are read", format);
}

static bool read_configs(const char *input, struct packed_hints *hints, struct error *error) {
    static const char *const NAMES[] = {"quantize_config.json", "quant_config.json", "config.json"};
    const char *slash = strrchr(input, '/');
    for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - input) : 0, input, NAMES[i]);
        if (access(path, F_OK) != 0)
            continue;
        struct file file;
        json_t *config = NULL;
        bool ok = file_open(path, &file, error) && load_json(&file, &config, error) &&
                  apply_config(config, hints, error);
        file_close(&file);
        json_decref(config);
        if (!ok)
            return file_blame("configuration", path, error);
    }
    return true;
}

static bool plan_tensor(struct rewrite *rewrite, struct import *import, const char *name,
                        struct error *error) {
    if (packed_layer_prefix(name) < 0)
        return packed_layer_owns(&rewrite->input, name) || rewrite_keep(rewrite, name, error);
    struct packed_layer layer;
    bool ok = packed_layer_open(&layer, rewrite, name, &import->hints, error) &&
              packed_layer_plan(&layer, rewrite, error);
    packed_layer_close(&layer);
    import->layer_count++;
    return ok;
}

static bool plan(struct rewrite *rewrite, struct import *import, struct error *error) {
    json_t *tensors = rewrite->input.tensors;
    for (void *each = json_object_iter(tensors); each; each = json_object_iter_next(tensors, each))
        if (!plan_tensor(rewrite, import, json_object_iter_key(each), error))
            return rewrite_blame(rewrite, json_object_iter_key(each), error);
    if (import->layer_count)
        return true;
    error_set(error, KILN_BAD_FILE, "it has no GPTQ or AWQ layer: no tensor is named qweight");
    return file_blame("input", rewrite->input_path, error);
}

static void report(const struct packed_layer *layer, size_t done, size_t total, int64_t wrapped) {
    char detail[200];
    int used = snprintf(detail, sizeof detail, "%s, %d bits, groups of %" PRId64 "%s",
                        PACKED_FORMAT_NAMES[layer->format], layer->bits, layer->group_size,
                        layer->order ? ", reordered" : "");
    if (wrapped)
        snprintf(detail + used, sizeof detail - (size_t)used,
                 "; %" PRId64 " zero points stored as -1 are read as 0", wrapped);
    rewrite_report(done, total, layer->name, &(kiln_tensor){.rank = 2, .shape = {layer->n, layer->k}},
                   detail);
}

static bool fill(struct rewrite *rewrite, void *context, struct error *error) {
    const struct import *import = context;
    json_t *tensors = rewrite->input.tensors;
    size_t done = 0;
    bool ok = true;
    for (void *each = json_object_iter(tensors); ok && each; each = json_object_iter_next(tensors, each)) {
        const char *name = json_object_iter_key(each);
        if (packed_layer_prefix(name) < 0)
            continue;
        struct packed_layer layer;
        int64_t wrapped = 0;
        ok = (packed_layer_open(&layer, rewrite, name, &import->hints, error) ||
              rewrite_blame(rewrite, name, error)) &&
             packed_layer_write(&layer, rewrite, &wrapped, error);
        if (ok)
            report(&layer, ++done, import->layer_count, wrapped);
        packed_layer_close(&layer);
    }
    return ok;
}

static bool run(const struct arguments *arguments, struct error *error) {
    struct import import = {.hints = {.format = format_named(arguments->format ? arguments->format : ""),
                                      .reorder = arguments->reorder}};
    if (arguments->format && !import.hints.format)
        return fail(error, KILN_INVALID_ARGUMENT, "--format takes gptq, gptq_v2 or awq, not '%.64s'",
                    arguments->format);
    struct rewrite rewrite;
    bool ok = rewrite_open(&rewrite, arguments->words, arguments->word_count, error) &&
              read_configs(rewrite.input_path, &import.hints, error) && plan(&rewrite, &import, error) &&
              rewrite_run(&rewrite, fill, &import, error);
    if (ok)
        rewrite_summarize(&rewrite, import.layer_count, "imported");
    rewrite_close(&rewrite);
    return ok;
}

const struct command import_command = {
    .name = "import",
    .summary = "rewrite a GPTQ or AWQ checkpoint for kiln; needs no daemon",
    .options = OPTION_FORMAT | OPTION_REORDER,
    .run = run,
    .help = "Usage: kiln import INPUT.safetensors OUTPUT.safetensors [OPTION...]\n\n"
            "Turns each layer's qweight, qzeros and scales into weight, weight_zero and weight_scale, which\n"
            "`kiln run` reads as one operand. No value changes. Other tensors are copied.\n\n"
            "  --format NAME  gptq, gptq_v2 or awq. By default it comes from the configuration beside the\n"
            "                 input, or else from the shapes, which cannot tell gptq_v2 from gptq.\n"
            "  --reorder      accept GPTQ's act-order: columns are sorted by group, and activations must\n"
            "                 be gathered to match, as x[..., weight_order]\n\n"
            "Examples:\n"
            "  kiln import Model-GPTQ/model.safetensors int4.safetensors\n",
};
