/* The dtypes that attention takes, and the scales of its caches. */
#include "kernels/ops/attention.h"

bool attention_check_dtypes(const struct attention *a, struct error *error) {
    if (!check_dtype_in("q", a->q->dtype, DTYPES_PLAIN, error) ||
        !check_dtype_in("out_dtype", a->out_dtype, DTYPES_PLAIN, error))
        return false;
    if (a->precision == KILN_F32)
        return fail(error, KILN_BAD_DTYPE, "q is f32 and %s is %s, but attention multiplies f16 or bf16",
                    a->k.name, dtype_name(a->k.values->dtype));
    unsigned of_q = DTYPE_BIT(a->precision),
             of_cache = of_q | (tensor_present(a->w_dkv) ? DTYPE_BIT(KILN_F32) : DTYPES_QUANTIZED);
    const struct {
        const struct tensor *tensor;
        unsigned dtypes;
    } rules[] = {
        {a->k.values, of_cache},
        {a->v.values, of_cache},
        {a->q_rope, of_q | DTYPE_BIT(KILN_F32)},
        {a->k_rope, of_q},
        {a->w_uk, of_q},
        {a->w_uv, of_q},
        {a->w_dkv, of_q},
        {a->mask, DTYPES_PLAIN},
        {a->sinks, DTYPES_PLAIN},
        {a->alibi_slopes, DTYPES_PLAIN},
        {a->gate, DTYPES_PLAIN},
        {a->out, DTYPES_PLAIN},
        {a->q_offsets, DTYPES_INDEX},
        {a->kv_lens, DTYPES_INDEX},
        {a->block_table, DTYPES_INDEX},
        {a->block_indices, DTYPES_INDEX},
    };
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        if (tensor_present(rules[i].tensor) &&
            !check_dtype_in(attention_spec(a, rules[i].tensor)->name, rules[i].tensor->dtype, rules[i].dtypes,
                            error))
            return false;
    if (tensor_present(a->out) && a->out_dtype && a->out->dtype != a->out_dtype)
        return fail(error, KILN_BAD_DTYPE, "out is %s but out_dtype is %s", dtype_name(a->out->dtype),
                    dtype_name(a->out_dtype));
    return scaled_check(&a->k, DTYPES_SCALE, DTYPES_REAL, error) &&
           scaled_check(&a->v, DTYPES_SCALE, DTYPES_REAL, error);
}
