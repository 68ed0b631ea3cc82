/* The tensors and parameters of an attention case. */
#include "tests/kernels/attention_case.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"

enum {
    SPARE_PAGES = 3,
    FEWEST_HARDWARE_UNITS = 16 /* a simulated GPU has fewer */
};

/* The case lives as long as its sample, since `edit` runs later. */
struct sample_with_case {
    struct sample sample;
    struct attention_case spec;
};

enum effort effort_of(const struct rig *rig) {
    const struct device_info *info = &rig->device->info;
    if (rig->options.quick)
        return EFFORT_QUICK;
    return strcmp(info->spec, "cpu") != 0 && info->units >= FEWEST_HARDWARE_UNITS ? EFFORT_HARDWARE
                                                                                  : EFFORT_FULL;
}

const struct attention_case *case_of(const struct sample *sample) {
    return &((const struct sample_with_case *)sample)->spec;
}

struct length length_of(const struct attention_case *spec, int64_t sequence) {
    return spec->lengths[sequence % spec->length_count];
}

struct page_range pages_in_use(const struct attention_case *spec, int64_t sequence) {
    struct length length = length_of(spec, sequence);
    int64_t first = spec->window ? larger(length.keys - length.queries - spec->window + 1, 0) : 0;
    if (length.queries == 0)
        return (struct page_range){0, 0};
    return (struct page_range){(int)(first / spec->page), (int)divide_up(length.keys, spec->page)};
}

static kiln_dtype or_else(kiln_dtype dtype, kiln_dtype fallback) {
    return dtype ? dtype : fallback;
}

static void complete(struct attention_case *spec) {
    spec->length_count = (int)larger(spec->length_count, 1);
    spec->batch = spec->batch ? spec->batch : spec->length_count;
    spec->v_size = spec->v_size ? (int)larger(spec->v_size, 0) : spec->size;
    spec->causal |= spec->window > 0;
    spec->sharpness = spec->sharpness != 0 ? spec->sharpness : 1;
    spec->out_dtype = or_else(spec->out_dtype, spec->dtype);
    spec->side_dtype = or_else(spec->side_dtype, spec->dtype);
    spec->k_dtype = or_else(spec->k_dtype, spec->dtype);
    spec->v_dtype = or_else(spec->v_dtype, spec->k_dtype);
    spec->scale_dtype = or_else(spec->scale_dtype, KILN_F32);
}

static bool is_ragged(const struct attention_case *spec) {
    return spec->page && !spec->latent;
}

/* The sizes that tensors share. */
struct sizes {
    int64_t queries, keys, table_width, pages;
};

static struct sizes sizes_of(const struct attention_case *spec) {
    struct sizes sizes = {.pages = SPARE_PAGES};
    for (int sequence = 0; sequence < spec->batch; sequence++) {
        struct length length = length_of(spec, sequence);
        sizes.queries = (is_ragged(spec) ? sizes.queries : 0) + length.queries;
        sizes.keys = larger(sizes.keys, length.keys);
        sizes.pages += spec->page ? pages_in_use(spec, sequence).end - pages_in_use(spec, sequence).first : 0;
    }
    if (spec->page) {
        sizes.table_width = divide_up(sizes.keys, spec->page) + spec->spare_entries;
        sizes.keys = sizes.table_width * spec->page;
    }
    return sizes;
}

/* A view with those of the four sizes that are not negative. */
static struct tensor shaped(kiln_dtype dtype, int64_t s0, int64_t s1, int64_t s2, int64_t s3) {
    struct tensor view = {.dtype = dtype};
    const int64_t sizes[] = {s0, s1, s2, s3};
    for (int i = 0; i < COUNT(sizes); i++)
        if (sizes[i] >= 0)
            view.shape[view.rank++] = sizes[i];
    return view;
}

static void add(struct sample *sample, const char *name, struct tensor view, enum spacing spacing) {
    struct call *call = &sample->calls[0];
    bool is_output = call->op->operands[op_operand_index(call->op, name)].is_output;
    set_operand(call, name, place_spaced(sample, view, spacing, is_output ? ROLE_OUTPUT : ROLE_INPUT));
}

static void add_queries(struct sample *sample, const struct attention_case *spec, struct sizes sizes) {
    int64_t batch = is_ragged(spec) ? -1 : spec->batch, queries = sizes.queries, heads = spec->heads;
    add(sample, "q", shaped(spec->dtype, batch, queries, heads, spec->size), spec->q_spacing);
    add(sample, "out", shaped(spec->out_dtype, batch, queries, heads, spec->v_size), spec->out_spacing);
    if (spec->rope)
        add(sample, "q_rope", shaped(spec->dtype, batch, queries, heads, spec->rope), spec->q_spacing);
    if (spec->gate)
        add(sample, "gate", shaped(spec->side_dtype, batch, queries, heads, spec->v_size),
            spec->side_spacing);
    if (spec->lse)
        add(sample, "lse", shaped(KILN_F32, batch, heads, queries, -1), spec->side_spacing);
    if (spec->sinks)
        add(sample, "sinks", shaped(spec->side_dtype, heads, -1, -1, -1), spec->side_spacing);
    if (spec->alibi)
        add(sample, "alibi_slopes", shaped(spec->side_dtype, heads, -1, -1, -1), spec->side_spacing);
    if (spec->mask)
        add(sample, "mask",
            spec->mask == MASK_MATRIX ? shaped(spec->side_dtype, -1, -1, queries, sizes.keys)
            : spec->mask == MASK_KEYS ? shaped(spec->side_dtype, batch, 1, 1, sizes.keys)
                                      : shaped(spec->side_dtype, batch, heads, queries, sizes.keys),
            spec->side_spacing);
}

static void add_scales(struct sample *sample, const struct attention_case *spec,
                       struct attention_source source, struct tensor cache) {
    static const int BLOCKS[][2] = {
        [SCALE_HEADS] = {1, 0}, [SCALE_TOKENS] = {1, 0}, [SCALE_GROUPS] = {2, 32}, [SCALE_RAGGED] = {3, 20}};
    if (!spec->scales || cache.dtype == spec->dtype)
        return;
    struct scaled blocks = {.values = &cache, .block_rows = BLOCKS[spec->scales][0], BLOCKS[spec->scales][1]};
    if (spec->latent) /* its rows are tokens */
        blocks.block_rows = spec->scales == SCALE_TOKENS || spec->scales == SCALE_GROUPS;
    struct tensor scale = scaled_scale_shape(&blocks);
    if (spec->scales <= SCALE_HEADS)
        scale.shape[0] = 1;
    if (spec->scales <= SCALE_HEADS || spec->scales == SCALE_RAGGED)
        scale.shape[1] = 1;
    char name[CALL_NAME_SIZE], block[32];
    snprintf(name, sizeof name, "%sblock", source.prefix);
    snprintf(block, sizeof block, "%d,%d", (int)blocks.block_rows, (int)blocks.block_columns);
    set_param(&sample->calls[0], name, block);
    for (int i = 0; i < (spec->zero_dtype ? 2 : 1); i++) {
        snprintf(name, sizeof name, "%s%s", source.prefix, i ? "zero" : "scale");
        scale.dtype = i ? spec->zero_dtype : spec->scale_dtype;
        add(sample, name, scale, spec->side_spacing);
    }
}

static void add_caches(struct sample *sample, const struct attention_case *spec, struct sizes sizes) {
    struct call *call = &sample->calls[0];
    const struct attention_sources *sources = call->op->detail;
    int64_t outer = spec->page ? sizes.pages : spec->batch, tokens = spec->page ? spec->page : sizes.keys;
    int64_t heads = spec->latent ? -1 : spec->kv_heads;
    int columns = spec->hidden ? spec->hidden : spec->latent ? spec->latent : spec->size;
    struct tensor k = shaped(spec->k_dtype, outer, tokens, heads, columns),
                  v = shaped(spec->v_dtype, outer, tokens, heads, spec->v_size);
    add(sample, sources->keys.name, k, spec->k_spacing);
    add_scales(sample, spec, sources->keys, k);
    if (spec->rope)
        add(sample, "k_rope", shaped(spec->dtype, outer, tokens, heads, spec->rope), spec->k_spacing);
    if (spec->values_are_keys) {
        set_operand(call, sources->values.name,
                    call->operands[op_operand_index(call->op, sources->keys.name)]);
    } else if (!spec->latent) {
        add(sample, sources->values.name, v, spec->v_spacing);
        add_scales(sample, spec, sources->values, v);
    }
}

static void add_weights(struct sample *sample, const char *name, int64_t rows, int64_t columns) {
    struct tensor view = matrix_view(case_of(sample)->dtype, rows, columns);
    view.is_weights = true;
    add(sample, name, view, case_of(sample)->v_spacing);
}

static void add_indices(struct sample *sample, const struct attention_case *spec, struct sizes sizes) {
    kiln_dtype dtype = spec->wide_indices ? KILN_I64 : KILN_I32;
    if (spec->page) {
        add(sample, "block_table", shaped(dtype, spec->batch, sizes.table_width, -1, -1), spec->side_spacing);
        add(sample, "kv_lens", shaped(dtype, spec->batch, -1, -1, -1), spec->side_spacing);
    }
    if (is_ragged(spec))
        add(sample, "q_offsets", shaped(dtype, spec->batch + 1, -1, -1, -1), spec->side_spacing);
    if (spec->block)
        add(sample, "block_indices",
            shaped(dtype, spec->shared_lists ? 1 : spec->batch, spec->shared_lists ? 1 : spec->heads,
                   divide_up(sizes.queries, spec->block), spec->list),
            spec->side_spacing);
}

static void set_number(struct call *call, const char *name, double value) {
    struct error error;
    must(call_set_param(call, &(kiln_param){name, KILN_VALUE_REAL, .value.real = value}, &error), &error);
}

/* The root mean square of random floats is 0.6, and that of random bytes about 100. */
static double scale_for(const struct attention_case *spec) {
    double key_size = dtype_is_integer(spec->k_dtype) ? 100 : 0.6;
    if (spec->scales && spec->k_dtype != spec->dtype && spec->scale_dtype != KILN_E8M0)
        key_size *= 0.6;
    return spec->sharpness * 2 / (0.6 * key_size * sqrt((double)larger(spec->size + spec->rope, 1)));
}

static const char *op_for(const struct attention_case *spec) {
    if (spec->latent)
        return spec->hidden ? "mla_decode_fused" : "mla_decode";
    if (spec->page)
        return "paged_attention";
    return spec->block ? "block_sparse_attention" : spec->gate ? "gated_attention" : "attention";
}

struct sample *attention_sample(const char *title, uint64_t seed, const struct attention_case *given) {
    struct sample_with_case *whole = must_allocate(sizeof *whole);
    struct sample *blank = sample_create(title, seed), *sample = &whole->sample;
    *whole = (struct sample_with_case){*blank, *given};
    sample_destroy(blank);
    struct attention_case *spec = &whole->spec;
    complete(spec);
    sample->family = &attention_family;
    sample->edit = attention_edit;

    struct call *call = sample_add_call(sample, op_for(spec));
    struct sizes sizes = sizes_of(spec);
    add_queries(sample, spec, sizes);
    add_caches(sample, spec, sizes);
    add_indices(sample, spec, sizes);
    if (spec->latent) {
        add_weights(sample, "w_uk", spec->latent, (int64_t)spec->heads * spec->size);
        add_weights(sample, "w_uv", spec->latent, (int64_t)spec->heads * spec->v_size);
    }
    if (spec->hidden)
        add_weights(sample, "w_dkv", spec->hidden, spec->latent);
    set_number(call, "scale", scale_for(spec));
    set_number(call, "causal", spec->causal);
    if (spec->window)
        set_number(call, "window", spec->window);
    if (spec->softcap != 0)
        set_number(call, "softcap", spec->softcap);
    if (spec->block)
        set_number(call, "block", spec->block);
    return sample;
}
