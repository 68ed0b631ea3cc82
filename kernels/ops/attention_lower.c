/* From attention to an attention_problem. */
#include "kernels/ops/attention.h"

#include "kernels/core/arithmetic.h"
#include "kernels/ops/attention_view.h"
#include "kernels/ops/family.h"

static const axis_order SCORES = {4, 2, 3, 1}, ROW_SUMS = {3, 1, 2, 0}, HEADS = {0, 0, 1, 0},
                        SEQUENCES = {1, 0, 0, 0}, PAGES = {2, 1, 0, 0};

static void add_indices(const struct attention *a, struct attention_problem *problem) {
    problem->q_offsets = view_of(a->q_offsets, SEQUENCES);
    problem->kv_lens = view_of(a->kv_lens, SEQUENCES);
    problem->block_table = view_of(a->block_table, PAGES);
    problem->block_indices = view_of(a->block_indices, SCORES);
    if (tensor_present(a->block_table)) {
        /* With no room for a key, no page is in use whatever its size. */
        problem->page_size = (int32_t)(a->keys ? a->page_size : 1);
        problem->pages = (int32_t)a->k.values->shape[0];
    }
    if (tensor_present(a->block_indices)) {
        problem->block_size = (int32_t)a->block_size;
        problem->list_length = (int32_t)a->block_indices->shape[3];
    }
}

/* Values of no columns leave only lse to work out. A kernel then gets one row of scratch as every value, and
 * its output goes to scratch as well. */
static void stand_in_for_values(const struct attention *a, struct attention_problem *problem,
                                struct planner *planner) {
    struct tensor value = {.dtype = a->q->dtype, .rank = 1, .shape = {ATTENTION_SIZE_GRAIN}}, out = *a->q;
    out.shape[out.rank - 1] = ATTENTION_SIZE_GRAIN;
    planner_claim(planner, &value);
    planner_claim(planner, &out);
    problem->v_size = ATTENTION_SIZE_GRAIN;
    problem->v = (struct attention_cache){view_of(&value, TOKENS), .block_heads = 1, .block_columns = 1};
    problem->gate = (struct attention_view){0};
    problem->out = view_of(&out, TOKENS);
}

bool attention_solve(const struct attention *a, struct planner *planner, struct error *error) {
    if (tensor_elements(a->out) == 0 && (!tensor_present(a->lse) || tensor_elements(a->lse) == 0))
        return true;
    struct attention_problem problem = {
        .batch = (int32_t)a->batch,
        .heads = (int32_t)a->heads,
        .kv_heads = (int32_t)a->kv_heads,
        .qk_size = (int32_t)a->qk_size,
        .rope_size = (int32_t)a->rope_size,
        .v_size = (int32_t)a->v_size,
        .queries = (int32_t)a->queries,
        .keys = (int32_t)a->keys,
        .causal = a->causal,
        .window = (int32_t)smaller(a->window, ATTENTION_MAX_KEYS),
        .scale = (float)a->scale,
        .softcap = (float)a->softcap,
        .q = view_of(a->q, TOKENS),
        .k = cache_of(&a->k),
        .v = cache_of(&a->v),
        .mask = view_of(a->mask, SCORES),
        .sinks = view_of(a->sinks, HEADS),
        .alibi_slopes = view_of(a->alibi_slopes, HEADS),
        .gate = view_of(a->gate, TOKENS),
        .out = view_of(a->out, TOKENS),
        .lse = view_of(a->lse, ROW_SUMS),
    };
    if (a->rope_size) {
        problem.q_rope = view_of(a->q_rope, TOKENS);
        problem.k_rope = view_of(a->k_rope, TOKENS);
    }
    add_indices(a, &problem);
    if (a->v_size == 0)
        stand_in_for_values(a, &problem, planner);
    return planner->solve(planner, &attention_family, &problem, error);
}

bool attention_lower(const struct call *call, struct planner *planner, struct error *error) {
    struct attention attention = attention_read(call);
    struct attention_copies copies;
    return attention_adapt(&attention, &copies, planner, error) &&
           attention_solve(&attention, planner, error);
}
