/* Copies of the operands that no attention kernel reads as they are. */
#include "kernels/ops/attention.h"

#include "kernels/ops/attention_view.h"
#include "kernels/ops/convert.h"

enum {
    DTYPES_KERNEL_SCALE = DTYPES_PLAIN | DTYPE_BIT(KILN_E8M0),
    DTYPES_KERNEL_ZERO = DTYPES_PLAIN | DTYPES_INT8 | DTYPE_BIT(KILN_I32),
};

static const struct tensor ABSENT;

static bool round_queries(const struct tensor **queries, kiln_dtype precision, struct tensor *copy,
                          struct planner *planner, struct error *error) {
    const struct tensor *given = *queries;
    if (given->dtype != KILN_F32)
        return true;
    *copy = tensor_like(given, precision);
    planner_claim(planner, copy);
    *queries = copy;
    return convert_copy(given, copy, planner, error);
}

/* Makes a scale or a zero f32, unless its dtype is `readable`. With `per_token`, each token of the latent
 * `cache` gets its own. */
static bool widen(const struct tensor **companion, unsigned readable, const struct scaled *cache,
                  bool per_token, struct tensor *copy, struct planner *planner, struct error *error) {
    if (!tensor_present(*companion) || (dtype_in((*companion)->dtype, readable) && !per_token))
        return true;
    struct tensor ones = tensor_like(*companion, KILN_DTYPE_NONE);
    if (per_token)
        ones.shape[AXIS_TOKEN] = cache->values->shape[AXIS_TOKEN];
    struct scaled source = {.values = &ones,
                            .scale = *companion,
                            .zero = &ABSENT,
                            .block_rows = per_token ? cache->block_rows : 1,
                            .block_columns = 1};
    *copy = tensor_like(&ones, KILN_F32);
    planner_claim(planner, copy);
    *companion = copy;
    return convert_lower(CONVERT_DEQUANTIZE, &source, copy, planner, error);
}

static bool adapt_cache(const struct attention *a, struct scaled *cache, struct cache_copies *copies,
                        struct planner *planner, struct error *error) {
    const struct scaled given = *cache;
    if (!is_scaled(&given) && !dtype_in(given.values->dtype, DTYPES_PACKED))
        return true;
    if (!dtype_in(given.values->dtype, DTYPES_BYTE) || tensor_elements(given.values) == 0) {
        copies->values = tensor_like(given.values, a->precision);
        planner_claim(planner, &copies->values);
        *cache = unscaled(given.name, &copies->values);
        return convert_lower(CONVERT_DEQUANTIZE, &given, &copies->values, planner, error);
    }
    int64_t rows = scaled_block_rows(&given);
    bool per_token = attention_is_latent(a) && rows != 1 && rows != given.values->shape[AXIS_TOKEN];
    return widen(&cache->scale, DTYPES_KERNEL_SCALE, &given, per_token, &copies->scale, planner, error) &&
           widen(&cache->zero, DTYPES_KERNEL_ZERO, &given, per_token, &copies->zero, planner, error);
}

bool attention_adapt(struct attention *a, struct attention_copies *copies, struct planner *planner,
                     struct error *error) {
    return round_queries(&a->q, a->precision, &copies->q, planner, error) &&
           round_queries(&a->q_rope, a->precision, &copies->q_rope, planner, error) &&
           adapt_cache(a, &a->k, &copies->k, planner, error) &&
           (attention_is_latent(a) || adapt_cache(a, &a->v, &copies->v, planner, error));
}
