/* Every op that the plugin takes. */
#include "client/ggml/rules.h"

#include <string.h>

#include "client/ggml/host.h"

static const struct rule RULES[] = {
    {.name = "NONE"},
    {.name = "VIEW"},
    {.name = "RESHAPE"},
    {.name = "PERMUTE"},
    {.name = "TRANSPOSE"},

    {"MUL_MAT", lower_mul_mat, mul_mat_rounds, .any_dtype = true},
    {"ADD", lower_add, .any_dtype = true},
    {"MUL", lower_mul, .any_dtype = true},
    {"SUB", lower_sub, .any_dtype = true},
    {"DIV", lower_div, .any_dtype = true},
    {"RMS_NORM", lower_rms_norm, .any_dtype = true},
    {"ROPE", lower_rope, rope_rounds, .any_dtype = true},
    {"FLASH_ATTN_EXT", lower_flash_attention, flash_attention_rounds, .any_dtype = true},
    {"SWIGLU", lower_swiglu, .any_dtype = true},
    {"GEGLU", lower_geglu, .any_dtype = true},
    {"GEGLU_ERF", lower_geglu_erf, .any_dtype = true},
    {"REGLU", lower_reglu, .any_dtype = true},
    {"SET_ROWS", lower_set_rows, set_rows_rounds, .any_dtype = false},
    {"GET_ROWS", lower_get_rows, .any_dtype = false},
    {"CPY", lower_cpy, .any_dtype = false},
    {"DUP", lower_cpy, .any_dtype = false},
    {"CONT", lower_cpy, .any_dtype = true},

    {"MUL_MAT_ID", lower_mul_mat_id, mul_mat_rounds, .any_dtype = true},
    {"ADD_ID", lower_add_id, .any_dtype = true},
    {"SWIGLU_OAI", lower_swiglu_oai, .any_dtype = true},
    {"SOFT_MAX", lower_soft_max, .any_dtype = true},
    {"NORM", lower_norm, .any_dtype = true},
    {"SUM_ROWS", lower_sum_rows, .any_dtype = true},
    {"MEAN", lower_mean, .any_dtype = true},
    {"ARGMAX", lower_argmax, .any_dtype = false},
    {"ARGSORT", lower_argsort, .any_dtype = false},
    {"TOP_K", lower_top_k, .any_dtype = false},
    {"CONCAT", lower_concat, .any_dtype = true},
    {"REPEAT", lower_repeat, .any_dtype = true},
    {"CLAMP", lower_clamp, .any_dtype = false},
    {"SCALE", lower_scale, .any_dtype = true},
    {"SQR", lower_sqr, .any_dtype = true},
    {"ABS", lower_unary, .any_dtype = true},
    {"NEG", lower_unary, .any_dtype = true},
    {"RELU", lower_unary, .any_dtype = true},
    {"SILU", lower_unary, .any_dtype = true},
    {"GELU", lower_unary, .any_dtype = true},
    {"GELU_ERF", lower_unary, .any_dtype = true},
    {"TANH", lower_unary, .any_dtype = true},
    {"EXP", lower_unary, .any_dtype = true},
    {"SIGMOID", lower_unary, .any_dtype = true},
    {"SQRT", lower_unary, .any_dtype = true},
    {"LOG", lower_unary, .any_dtype = true},
    {"SIN", lower_unary, .any_dtype = true},
    {"COS", lower_unary, .any_dtype = true},
};

const struct rule *rule_of(const struct gg_tensor *node) {
    const char *name = host.op_name(node);
    for (const struct rule *rule = RULES; rule < RULES + sizeof RULES / sizeof *RULES; rule++)
        if (rule->name[0] == name[0] && strcmp(rule->name, name) == 0)
            return rule;
    return NULL;
}
