/* The cells of a transformer, from its config.json. */
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "kernels/core/arithmetic.h"
#include "kernels/measure/cell_set.h"
#include "kernels/measure/text_file.h"
#include "kernels/ops/gemm_problem.h"
#include "protocol/dtype.h"

enum {
    CONTEXT = 2048, /* of each sequence in a decode step */
    PAGE = 64,
    MOST_ROWS = 1 << 20,
    MOST_SIZE = 1 << 24,
    REQUIRED = -1,
};

struct model {
    int64_t hidden, heads, kv_heads, head_size, inner, vocabulary, window, positions;
    int64_t experts, top_k, expert_inner;
    bool is_gated, has_rms_norm, is_gpt2;
    kiln_dtype dtype;
};

/* Grids in the names that add_rows defines: M rows of B sequences. */
static const char *const ANY_LAYER[] = {
    "linear x=MxE@T w=QKVxE",
    "linear x=MxQ@T w=ExQ",
    NULL,
};
static const char *const GPT2_LAYER[] = {
    "linear x=MxE@T w=ExQKV bias=QKV trans_w=n",
    "linear x=MxQ@T w=QxE bias=E trans_w=n",
    "linear x=MxE@T w=ExI bias=I trans_w=n act=gelu_tanh",
    "linear x=MxI@T w=IxE bias=E trans_w=n",
    NULL,
};
static const char *const PLAIN_MLP[] = {"linear x=MxE@T w=IxE bias=I act=gelu", "linear x=MxI@T w=ExI bias=E",
                                        NULL};
static const char *const GATED_MLP[] = {"gated_linear x=MxE@T w=2*IxE", "linear x=MxI@T w=ExI", NULL};
static const char *const EXPERTS[] = {
    "linear x=MxE@T w=XxE",
    "moe x=MxE@T router_logits=MxX w_gate_up=Xx2*JxE w_down=XxExJ top_k=U",
    NULL,
};
static const char *const ROTATED[] = {"rope x=MxHxD@T positions=M@i32", NULL};
static const char *const RMS_NORM[] = {"rms_norm x=MxE@T weight=E residual=MxE sum=MxE", NULL};
static const char *const LAYER_NORM[] = {"layer_norm x=MxE@T weight=E bias=E residual=MxE sum=MxE", NULL};
static const char *const ALL_MODELS[] = {
    "kv_append k=MxGxD@C v=MxGxD slots=M@i32 k_cache=B*PxSxGxD v_cache=B*PxSxGxD",
    ("paged_attention q=MxHxD@C k_cache=B*PxSxGxD v_cache=B*PxSxGxD block_table=BxP@i32 q_offsets=B+1@i32 "
     "kv_lens=[KEYS*B] window=W"),
    "linear x=BxE@T w=VxE",
    "sample logits=BxV@T temperature=B@f32 top_p=B@f32 seeds=B@i64",
    NULL,
};

/* `keys` has the spellings, with " or " between. Null counts as absent. */
static json_t *find(json_t *config, const char *keys, char key[CALL_NAME_SIZE]) {
    for (; *keys; keys += strspn(keys, " ")) {
        size_t length = strcspn(keys, " ");
        snprintf(key, CALL_NAME_SIZE, "%.*s", (int)length, keys);
        json_t *value = json_object_get(config, key);
        if (value && !json_is_null(value))
            return value;
        keys += length;
    }
    return NULL;
}

static bool has(json_t *config, const char *keys) {
    return find(config, keys, (char[CALL_NAME_SIZE]){0}) != NULL;
}

static bool read_size(json_t *config, const char *keys, int64_t fallback, int64_t *size,
                      struct error *error) {
    char key[CALL_NAME_SIZE];
    json_t *value = find(config, keys, key);
    *size = fallback;
    if (!value)
        return fallback != REQUIRED || fail(error, KILN_BAD_FILE, "it has no %s", keys);
    double number = json_number_value(value);
    if (!json_is_number(value) || number < (fallback != 0) || number > MOST_SIZE || number != floor(number))
        return fail(error, KILN_BAD_FILE, "%s must be a whole number from %d to %d%s", key, fallback != 0,
                    MOST_SIZE, json_is_string(value) ? ", with no quotes" : "");
    *size = (int64_t)number;
    return true;
}

static bool read_sizes(json_t *config, struct model *m, struct error *error) {
    m->is_gpt2 = has(config, "n_embd");
    m->has_rms_norm =
        has(config, "rms_norm_eps") || !(m->is_gpt2 || has(config, "layer_norm_eps or layer_norm_epsilon"));
    const char *act = json_string_value(json_object_get(config, "hidden_act"));
    m->is_gated = m->has_rms_norm || (act && strcmp(act, "silu") == 0);
    bool has_window = !json_is_false(json_object_get(config, "use_sliding_window"));
    return read_size(config, "hidden_size or n_embd or d_model", REQUIRED, &m->hidden, error) &&
           read_size(config, "num_attention_heads or n_head", REQUIRED, &m->heads, error) &&
           read_size(config, "num_key_value_heads", m->heads, &m->kv_heads, error) &&
           read_size(config, "head_dim", m->hidden / m->heads, &m->head_size, error) &&
           read_size(config, "num_local_experts or num_experts or n_routed_experts", 0, &m->experts, error) &&
           read_size(config, "num_experts_per_tok", m->experts ? REQUIRED : 0, &m->top_k, error) &&
           read_size(config, "intermediate_size or n_inner or ffn_dim or moe_intermediate_size",
                     m->is_gpt2 ? 4 * m->hidden : REQUIRED, &m->inner, error) &&
           read_size(config, "moe_intermediate_size", m->inner, &m->expert_inner, error) &&
           read_size(config, "vocab_size", REQUIRED, &m->vocabulary, error) &&
           read_size(config, "max_position_embeddings or n_positions", CONTEXT, &m->positions, error) &&
           (!has_window || read_size(config, "sliding_window", 0, &m->window, error));
}

static bool read_model(json_t *root, const char *dtype, struct model *model, struct error *error) {
    json_t *nested = json_object_get(root, "text_config"), *config = json_is_object(nested) ? nested : root;
    char key[CALL_NAME_SIZE];
    if (!json_is_object(root))
        return fail(error, KILN_BAD_FILE, "it is not a JSON object");
    if (!dtype)
        dtype = json_string_value(
            find(has(config, "dtype or torch_dtype") ? config : root, "dtype or torch_dtype", key));
    model->dtype = dtype ? dtype_from_name(dtype) : KILN_BF16;
    if (!dtype_in(model->dtype, DTYPES_PLAIN))
        return fail(error, KILN_BAD_DTYPE, "the dtype is \"%.32s\" but must be f16, bf16 or f32", dtype);
    return read_sizes(config, model, error);
}

static bool add_all(struct cell_set *set, const char *const *grids, const char *names, struct error *error) {
    for (; *grids; grids++)
        if (!cell_set_add_using(set, *grids, names, error))
            return false;
    return true;
}

static bool add_rows(struct cell_set *set, const struct model *m, int64_t rows, struct error *error) {
    bool is_decode = rows <= GEMM_INVARIANT_ROWS;
    int64_t sequences = is_decode ? rows : 1, keys = is_decode ? smaller(CONTEXT, m->positions) : rows;
    const struct {
        const char *name;
        int64_t value;
    } sizes[] = {{"M", rows},
                 {"B", sequences},
                 {"KEYS", keys},
                 {"P", divide_up(keys, PAGE)},
                 {"S", PAGE},
                 {"W", m->window},
                 {"E", m->hidden},
                 {"H", m->heads},
                 {"G", m->kv_heads},
                 {"D", m->head_size},
                 {"Q", m->heads * m->head_size},
                 {"QKV", (m->heads + 2 * m->kv_heads) * m->head_size},
                 {"I", m->inner},
                 {"V", m->vocabulary},
                 {"X", m->experts},
                 {"U", m->top_k},
                 {"J", m->expert_inner}};
    char names[512];
    int length = snprintf(names, sizeof names, "T=%s C=%s", dtype_name(m->dtype),
                          dtype_name(m->dtype == KILN_F32 ? KILN_BF16 : m->dtype));
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        length += snprintf(names + length, sizeof names - (size_t)length, " %s=%" PRId64, sizes[i].name,
                           sizes[i].value);
    const char *const *mlp = m->experts > 1 ? EXPERTS : m->is_gated ? GATED_MLP : PLAIN_MLP;
    return add_all(set, m->has_rms_norm ? RMS_NORM : LAYER_NORM, names, error) &&
           (m->is_gpt2 ? add_all(set, GPT2_LAYER, names, error)
                       : add_all(set, ANY_LAYER, names, error) && add_all(set, mlp, names, error)) &&
           (!m->is_gated || add_all(set, ROTATED, names, error)) && add_all(set, ALL_MODELS, names, error);
}

/* Moves `*list` past one count, or to NULL after the last. */
static bool next_rows(const char **list, int64_t *rows, struct error *error) {
    char *end;
    *rows = strtoll(*list, &end, 10);
    if (*rows < 1 || *rows > MOST_ROWS || (*end && *end != ','))
        return fail(error, KILN_INVALID_ARGUMENT, "row counts are numbers from 1 to %d, not \"%.*s\"",
                    MOST_ROWS, (int)strcspn(*list, ","), *list);
    *list = *end ? end + 1 : NULL;
    return true;
}

static bool names_weights(const char *path) {
    const char *extension = strrchr(path, '.');
    return extension && (strcasecmp(extension, ".gguf") == 0 || strcasecmp(extension, ".safetensors") == 0);
}

static bool load_model(const char *path, const char *dtype, struct model *model, struct error *error) {
    if (names_weights(path))
        return fail(error, KILN_BAD_FILE,
                    "--model takes a config.json or its folder, not weights; to tune for those, run them on "
                    "the daemon and then use `kiln tune --seen`");
    char *text = text_file_read(path, error);
    if (!text)
        return false;
    json_error_t cause;
    json_t *root = json_loads(text, 0, &cause);
    bool ok = root ? read_model(root, dtype, model, error)
                   : fail(error, KILN_BAD_FILE, "line %d is not valid JSON: %s", cause.line, cause.text);
    json_decref(root);
    free(text);
    return ok;
}

bool cell_set_add_model(struct cell_set *set, const char *path, struct model_options options,
                        struct error *error) {
    char file[PATH_MAX + 16];
    struct stat status;
    bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    snprintf(file, sizeof file, "%s%s", path, is_folder ? "/config.json" : "");
    struct model model = {0};
    bool ok = load_model(file, options.dtype, &model, error);
    for (const char *list = options.rows ? options.rows : "1,8,32,512,2048"; ok && list;) {
        int64_t rows;
        if (!next_rows(&list, &rows, error))
            return false;
        ok = add_rows(set, &model, rows, error);
    }
    if (!ok)
        error_prefix(error, "%s", file);
    return ok;
}
