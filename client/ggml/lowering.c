/* The walk over a graph, recording, and the questions that fusions ask. Views are in storage.c. */
#include "client/ggml/lowering.h"

#include "client/ggml/host.h"

enum {
    MOST_MERGED_TOKENS = 64, /* the rows of a pass */
    MOST_OPERANDS = 12
};

static bool is_expressible(const struct gg_tensor *node) {
    kiln_tensor view;
    for (int i = 0; i < GG_SOURCES; i++)
        if (node->src[i] && !(node_elements(node->src[i]) && node_layout(node->src[i], &view)))
            return false;
    return node_layout(node, &view);
}

bool lowering_accepts(const struct gg_tensor *node) {
    const struct rule *rule = rule_of(node);
    if (!node_elements(node) || (rule && !rule->lower))
        return true;
    return rule && is_expressible(node) && rule->lower(&(struct lowering){.is_trial = true}, node);
}

static bool lower_node(struct lowering *lowering, struct value *node, struct error *error) {
    node->first_op = lowering->script.ops.count;
    if (!node->is_absorbed && !(is_expressible(node->tensor) && node->rule->lower(lowering, node->tensor)))
        return fail(error, KILN_UNSUPPORTED, "%.*s is a %s of a kind that kiln declines", GG_NAME_BYTES,
                    node->tensor->name, node->rule->name);
    lowering_store_result(lowering, node);
    node->end_op = lowering->script.ops.count;
    node->root->written_by = node->tensor;
    if (lowering->failure.status)
        *error = lowering->failure;
    return !lowering->failure.status;
}

bool lowering_run(struct lowering *lowering, const struct gg_graph *graph, struct error *error) {
    struct values *values = &lowering->values;
    if (!values_analyse(values, graph, error))
        return false;
    lowering->script.tokens = values->tokens <= MOST_MERGED_TOKENS ? values->tokens : 0;
    for (; lowering->now < graph->node_count; lowering->now++)
        if (values->items[lowering->now].rule && !lower_node(lowering, &values->items[lowering->now], error))
            return false;
    if (!script_finish(&lowering->script, error))
        return false;
    chores_resolve(&lowering->chores, &lowering->script);
    return true;
}

void lowering_clear(struct lowering *lowering) {
    values_clear(&lowering->values);
    script_clear(&lowering->script);
    free(lowering->chores.items);
}

void lowering_add_chore(struct lowering *lowering, struct chore chore) {
    lowering->script.lacks_memory |= !array_push(&lowering->chores, chore);
}

bool lower_emit(struct lowering *lowering, const char *op, const struct operand *operands,
                const kiln_param *params) {
    if (!lowering->is_trial)
        script_add(&lowering->script, op, operands, params);
    return true;
}

static bool is_by_rows(const struct operand *operand) {
    return operand->role & OPERAND_BY_ROWS && operand->view.dtype;
}

static void drop_axis_if_idle(struct operand *operands, uint32_t axis) {
    for (const struct operand *operand = operands; operand->name; operand++)
        if (is_by_rows(operand) && operand->view.shape[axis] != 1)
            return;
    for (struct operand *operand = operands; operand->name; operand++)
        if (is_by_rows(operand))
            operand->view = view_at(operand->view, axis, 0);
}

bool lower_map(struct lowering *lowering, const char *op, const struct operand *operands,
               const kiln_param *params) {
    struct operand mapped[MOST_OPERANDS + 1] = {0};
    const struct operand *first = NULL;
    if (lowering->is_trial)
        return true;
    for (int i = 0; operands[i].name; i++) {
        mapped[i] = operands[i];
        first = !first && is_by_rows(&mapped[i]) ? &mapped[i] : first;
    }
    if (!first)
        return lower_emit(lowering, op, operands, params);
    for (uint32_t axis = first->view.rank - 1; axis-- > 0;)
        drop_axis_if_idle(mapped, axis);
    bool is_one_token = lowering->script.tokens == 1 && first->view.rank < KILN_MAX_RANK;
    bool has_rows = is_one_token || first->view.rank > 1;
    for (struct operand *operand = mapped; operand->name; operand++) {
        if (is_one_token && is_by_rows(operand))
            operand->view = view_repeat(operand->view, 0, 1);
        /* Inputs that are the same for every token */
        if (!has_rows ||
            (!(operand->role & OPERAND_WRITTEN) &&
             (is_one_token ? operand->view.buffer & SCRIPT_WEIGHTS : operand->view.shape[0] == 1)))
            operand->role &= ~(unsigned)OPERAND_BY_ROWS;
    }
    return lower_emit(lowering, op, mapped, params);
}

bool lower_copy(struct lowering *lowering, kiln_tensor from, kiln_tensor to) {
    return lower_map(lowering, "copy", OPERANDS(IN_ROWS("x", from), OUT_ROWS("out", to)), NULL);
}

int64_t lower_tokens(const struct lowering *lowering) {
    return lowering->script.tokens;
}

static struct value *value_of(struct lowering *lowering, const struct gg_tensor *tensor) {
    return values_find(&lowering->values, tensor);
}

const struct gg_tensor *lower_ahead(struct lowering *lowering, const struct gg_tensor *node, int distance) {
    if (lowering->is_trial)
        return NULL;
    size_t index = (size_t)value_of(lowering, node)->index + (size_t)distance;
    const struct value *later = index < lowering->values.node_count ? &lowering->values.items[index] : NULL;
    return later && later->rule && !later->is_absorbed && is_expressible(later->tensor) ? later->tensor
                                                                                        : NULL;
}

bool lower_is_internal(struct lowering *lowering, const struct gg_tensor *node) {
    const struct value *value = lowering->is_trial ? NULL : value_of(lowering, node);
    return value && value->rule && value->root == value && !value->has_home && value->writers == 1;
}

const struct gg_tensor *lower_sole_reader(struct lowering *lowering, const struct gg_tensor *node) {
    const struct value *value = lower_is_internal(lowering, node) ? value_of(lowering, node) : NULL;
    const struct value *reader = value && value->readers == 1 ? value->reader : NULL;
    return reader && reader->root == reader && !reader->is_absorbed && is_expressible(reader->tensor)
               ? reader->tensor
               : NULL;
}

int64_t lower_columns_read(struct lowering *lowering, const struct gg_tensor *node) {
    if (!lower_is_internal(lowering, node))
        return node->ne[0];
    const struct value *own = value_of(lowering, node);
    int64_t columns = 1;
    for (const struct value *later = own + 1; own->reader && later <= own->reader; later++) {
        for (int i = 0; later->rule && i < GG_SOURCES; i++) {
            const struct gg_tensor *view = later->tensor->src[i];
            if (!view || node_root(view) != node)
                continue;
            if (view->data != node->data || view->nb[0] != node->nb[0] || view->nb[1] != node->nb[1] ||
                view->ne[2] * view->ne[3] > 1 || view->ne[0] > node->ne[0])
                return node->ne[0];
            columns = view->ne[0] > columns ? view->ne[0] : columns;
        }
    }
    return columns;
}

bool lower_is_settled(struct lowering *lowering, const struct gg_tensor *tensor) {
    return !lowering->is_trial && value_of(lowering, tensor)->root->last_write < lowering->now;
}

void lower_absorb(struct lowering *lowering, const struct gg_tensor *node) {
    value_of(lowering, node)->is_absorbed = true;
}

kiln_dtype lower_dtype(struct lowering *lowering, const struct gg_tensor *node) {
    return lowering->is_trial || node->view_src ? node_dtype(node) : value_of(lowering, node)->dtype;
}

const struct gg_tensor *lower_last_writer(struct lowering *lowering, const struct gg_tensor *tensor) {
    return lowering->is_trial ? NULL : value_of(lowering, tensor)->root->written_by;
}

bool lower_can_wait(struct lowering *lowering, const struct gg_tensor *node) {
    const struct value *value = value_of(lowering, node);
    return !value->is_absorbed && script_can_wait(&lowering->script, value->first_op, value->end_op);
}

void lower_postpone(struct lowering *lowering, const struct gg_tensor *node) {
    struct value *value = value_of(lowering, node);
    size_t first = lowering->script.ops.count;
    script_postpone(&lowering->script, value->first_op, value->end_op);
    value->first_op = first;
    value->end_op = lowering->script.ops.count;
}

void lower_retract(struct lowering *lowering, const struct gg_tensor *node) {
    struct value *value = value_of(lowering, node);
    script_drop(&lowering->script, value->first_op, value->end_op);
    value->is_absorbed = true;
}

bool lower_is_weights(struct lowering *lowering, const struct gg_tensor *tensor) {
    return !lowering->is_trial && value_of(lowering, tensor)->root->home.is_weights;
}

static const void *peek(struct lowering *lowering, const struct gg_tensor *tensor, bool is_weights) {
    const struct value *root = lowering->is_trial ? NULL : value_of(lowering, tensor)->root;
    return root && root->home.host && !root->writers && root->home.is_weights == is_weights
               ? root->home.host + (tensor->data - root->tensor->data)
               : NULL;
}

const void *lower_peek_weights(struct lowering *lowering, const struct gg_tensor *tensor) {
    return peek(lowering, tensor, true);
}

const void *lower_peek_input(struct lowering *lowering, const struct gg_tensor *tensor) {
    return peek(lowering, tensor, false);
}

bool lower_counts_up(struct lowering *lowering, const struct gg_tensor *vector) {
    struct chore chore = {CHORE_COUNTING, lower_peek_input(lowering, vector), .size = vector->ne[0]};
    if (!chore.source || vector->type != GG_I32 || vector->nb[0] != sizeof(int32_t))
        return false;
    chore.counts_up = counts_up(chore.source, chore.size);
    lowering_add_chore(lowering, chore);
    return chore.counts_up;
}

struct paging lower_cells(struct lowering *lowering, const struct cells *cells, kiln_tensor *lists) {
    for (size_t i = 0; i < lowering->chores.count; i++) {
        const struct chore *known = &lowering->chores.items[i];
        *lists = known->target;
        if (known->kind == CHORE_CELLS && memcmp(&known->cells, cells, sizeof *cells) == 0)
            return known->paging;
    }
    *lists = script_area(&lowering->script, SITE_ANNEX, KILN_I32,
                         SHAPE(CELLS_SLOTS + cells->tokens + cells_table_width(cells)));
    struct chore chore = {CHORE_CELLS, .cells = *cells, .paging = cells_choose_paging(cells),
                          .target = *lists};
    lowering_add_chore(lowering, chore);
    return chore.paging;
}

kiln_tensor lower_private_list(struct lowering *lowering, int64_t count, const int32_t *numbers) {
    struct chore chore = {CHORE_NUMBERS, .size = count * (int64_t)sizeof *numbers};
    memcpy(chore.numbers, numbers, (size_t)chore.size);
    for (size_t i = 0; i < lowering->chores.count; i++) {
        const struct chore *known = &lowering->chores.items[i];
        if (known->kind == CHORE_NUMBERS && known->size == chore.size &&
            memcmp(known->numbers, chore.numbers, sizeof chore.numbers) == 0)
            return known->target;
    }
    chore.target = script_area(&lowering->script, SITE_ANNEX, KILN_I32, SHAPE(count));
    lowering_add_chore(lowering, chore);
    return chore.target;
}
