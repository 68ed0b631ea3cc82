#include <inttypes.h>
#include <math.h>

#include "kernels/ops/append_problem.h"
#include "kernels/ops/attention_view.h"
#include "kernels/ops/family.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/specimen.h"

/* Each of v's follows k's. */
enum {
    K,
    V,
    SLOTS,
    K_SCALE,
    V_SCALE,
    K_ZERO,
    V_ZERO,
    K_CACHE,
    V_CACHE,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [K] = {"k", "[T, Hkv, D]", .summary = "new keys: f16, bf16 or f32"},
    [V] = {"v", "[T, Hkv, Dv]", .summary = "new values, likewise"},
    [SLOTS] = {"slots", "[T]", .summary = "i32 or i64: page index * page + offset, or -1 to skip the token"},
    [K_SCALE] = {"k_cache_scale", "one for each block", "divides k for an 8-bit k_cache", .optional = true},
    [V_SCALE] = {"v_cache_scale", "one for each block", "divides v for an 8-bit v_cache", .optional = true},
    [K_ZERO] = {"k_cache_zero", "as k_cache_scale", "added after dividing", .optional = true},
    [V_ZERO] = {"v_cache_zero", "as v_cache_scale", "added after dividing", .optional = true},
    [K_CACHE] = {"k_cache", "[pages, page, Hkv, D]", "f16, bf16, f32, fp8, i8 or u8", .is_output = true,
                 .in_place = true},
    [V_CACHE] = {"v_cache", "[pages, page, Hkv, Dv]", "likewise", .is_output = true, .in_place = true},
};

static const struct param_spec PARAMS[] = {
    {"k_cache_block", "heads and columns that share a scale; 0 for all", PARAM_PAIR, "0,0",
     .max = TENSOR_MAX_DIM},
    {"v_cache_block", "heads and columns that share a scale; 0 for all", PARAM_PAIR, "0,0",
     .max = TENSOR_MAX_DIM},
};

/* `side` is K or V. */
static struct scaled cache_in(const struct call *call, int side) {
    const struct tensor *operands = call->operands + side;
    return (struct scaled){.name = OPERANDS[K_CACHE + side].name,
                           .prefix = side == K ? "k_cache_" : "v_cache_",
                           .values = &operands[K_CACHE],
                           .scale = &operands[K_SCALE],
                           .zero = &operands[K_ZERO],
                           .block_rows = call->params[side].pair[0],
                           .block_columns = call->params[side].pair[1]};
}

static bool check_scales(const struct scaled *cache, struct error *error) {
    if (is_scaled(cache) && !dtype_in(cache->values->dtype, DTYPES_BYTE))
        return fail(error, KILN_BAD_DTYPE, "%s is %s, but only fp8, i8 and u8 take %s%s", cache->name,
                    dtype_name(cache->values->dtype), cache->prefix,
                    tensor_present(cache->scale) ? "scale" : "zero");
    return scaled_check(cache, DTYPES_SCALE, DTYPES_REAL, error);
}

static bool check_side(const struct call *call, int side, struct error *error) {
    const struct tensor *source = &call->operands[side];
    struct scaled cache = cache_in(call, side);
    int64_t elements = source->shape[1] * source->shape[2];
    if (elements > APPEND_MAX_TOKEN_ELEMENTS)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "%s is %s: %" PRId64 " elements a token are over the limit of %d", OPERANDS[side].name,
                    shape_text(source).text, elements, APPEND_MAX_TOKEN_ELEMENTS);
    return check_dtype_in(OPERANDS[side].name, source->dtype, DTYPES_PLAIN, error) &&
           check_dtype_in(cache.name, cache.values->dtype, DTYPES_PLAIN | DTYPES_BYTE, error) &&
           check_scales(&cache, error);
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    static const char *const AXES[OPERAND_COUNT] = {
        [K] = "THD", [V] = "THE", [SLOTS] = "T", [K_CACHE] = "NPHD", [V_CACHE] = "NPHE"};
    const struct tensor *slots = &call->operands[SLOTS];
    if (!call_check_axes(call, AXES, error) || !check_dtype_in("slots", slots->dtype, DTYPES_INDEX, error) ||
        !check_side(call, K, error) || !check_side(call, V, error))
        return false;
    if (slots->shape[0] > APPEND_MAX_TOKENS)
        return fail(error, KILN_LIMIT_EXCEEDED, "%" PRId64 " tokens are over the limit of %d",
                    slots->shape[0], APPEND_MAX_TOKENS);
    outputs[K_CACHE] = call->operands[K_CACHE];
    outputs[V_CACHE] = call->operands[V_CACHE];
    return true;
}

static struct op_cost cost(const struct call *call) {
    struct op_cost total = {0};
    for (int side = K; side <= V; side++) {
        double elements = (double)tensor_elements(&call->operands[side]);
        total.flops += elements;
        total.bytes += elements * (dtype_size(call->operands[side].dtype) +
                                   dtype_size(call->operands[K_CACHE + side].dtype));
    }
    return total;
}

static int64_t slot_count(const struct call *call) {
    return call->operands[K_CACHE].shape[0] * call->operands[K_CACHE].shape[1];
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    const struct tensor *k = &call->operands[K];
    struct append_problem problem = {
        .tokens = (int32_t)k->shape[0],
        .heads = (int32_t)k->shape[1],
        .page_size = (int32_t)call->operands[K_CACHE].shape[1],
        .slot_count = slot_count(call),
        .slots = view_of(&call->operands[SLOTS], (const axis_order){[AXIS_TOKEN] = 1}),
    };
    for (int side = K; side <= V; side++) {
        struct scaled cache = cache_in(call, side);
        problem.sides[side] = (struct append_side){view_of(&call->operands[side], TOKENS), cache_of(&cache),
                                                   (int32_t)call->operands[side].shape[2]};
    }
    return problem.tokens == 0 || planner->solve(planner, &append_family, &problem, error);
}

/* The `index`th element of the cache, in row-major order, is given `value`. */
static void expect_element(const struct scaled *cache, int64_t index, double value,
                           struct expected *expected) {
    kiln_dtype dtype = cache->values->dtype;
    if (!dtype_in(dtype, DTYPES_BYTE)) {
        expected->values[index] = round_to_dtype(dtype, (float)value);
        return;
    }
    if (tensor_present(cache->scale))
        value /= host_value(cache->scale, scaled_block_offset(cache, cache->scale, index));
    double zero = tensor_present(cache->zero)
                      ? host_value(cache->zero, scaled_block_offset(cache, cache->zero, index))
                      : 0;
    double code = fmin(fmax(value + zero, dtype_least(dtype)), dtype_most(dtype));
    if (isnan(value + zero))
        code = dtype_is_integer(dtype) ? 0 : NAN;
    expected->values[index] = code;
    /* Kernels divide and add in f32. */
    expected->bounds[index] = rounding_error(dtype, fabs(code)) + 0x1p-22 * (fabs(code) + fabs(zero));
}

static bool expect_side(const struct call *call, int side, struct expected *expected, struct error *error) {
    const struct tensor *source = &call->operands[side], *slots = &call->operands[SLOTS];
    struct scaled cache = cache_in(call, side);
    int64_t count = tensor_elements(cache.values), width = source->shape[1] * source->shape[2];
    if (!expected_allocate(expected, count, error))
        return false;
    for (int64_t i = 0; i < count; i++)
        expected->values[i] = host_nth(cache.values, i);
    for (int64_t token = 0; token < slots->shape[0]; token++) {
        double slot = host_nth(slots, token);
        if (slot < -1 || slot >= (double)slot_count(call))
            return fail(error, KILN_BAD_INDEX, "slots[%" PRId64 "] is %.0f, which is no slot", token, slot);
        for (int64_t i = 0; slot >= 0 && i < width; i++)
            expect_element(&cache, (int64_t)slot * width + i, host_nth(source, token * width + i), expected);
    }
    return true;
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    return expect_side(call, K, &outputs[K_CACHE], error) && expect_side(call, V, &outputs[V_CACHE], error);
}

const struct op kv_append_op = {
    .name = "kv_append",
    .summary = "writes new keys and values into their slots of paged caches",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = sizeof PARAMS / sizeof *PARAMS,
    .specimen = &APPEND_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .lower = lower,
    .reference = reference,
};
