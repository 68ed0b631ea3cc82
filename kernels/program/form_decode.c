/* Recognising [rope] [rope] kv_append paged_attention of one row as a decode_step. */
#include "kernels/program/form_parts.h"

#include <string.h>

#include "kernels/core/overlap.h"
#include "kernels/ops/attention.h"
#include "kernels/ops/decode_step.h"
#include "kernels/ops/rope_problem.h"

enum {
    MOST_ROPES = 2,
    CACHE_ALIGNMENT = 16
};

struct match {
    const struct binding *binding;
    const struct program_op *ropes, *append, *attention;
    int rope_count;
    size_t end; /* the index after the attention */
};

static struct use named(const struct match *match, const struct program_op *op, const char *name) {
    return use_of(match->binding, op, op_operand_index(op->call.op, name));
}

static bool same_use(const struct use *one, const struct use *other) {
    return one->region == other->region && (one->region < 0 || same_view(&one->view, &other->view));
}

static bool same_operand(const struct match *match, const struct program_op *one,
                         const struct program_op *other, const char *name) {
    struct use of_one = named(match, one, name), of_other = named(match, other, name);
    return same_use(&of_one, &of_other);
}

static bool has_only_required_operands(const struct program_op *op) {
    for (int i = 0; i < op->call.op->operand_count; i++)
        if (op->call.op->operands[i].optional && op->regions[i] >= 0)
            return false;
    return true;
}

static bool find_ops(struct match *match, size_t first) {
    const struct program *program = match->binding->program;
    const struct program_op *op = program->ops + first, *end = program->ops + program->op_count;
    match->ropes = op;
    for (; op < end && op->call.op == &rope_op && match->rope_count < MOST_ROPES; op++)
        match->rope_count++;
    if (end - op < 2 || op[0].call.op != &kv_append_op || op[1].call.op != &paged_attention_op)
        return false;
    match->append = op;
    match->attention = op + 1;
    match->end = (size_t)(op + 2 - program->ops);
    for (op = match->ropes; op <= match->attention; op++)
        if (op->call.variant[0] || op->call.knob_count)
            return false;
    return has_only_required_operands(match->append) && has_only_required_operands(match->attention);
}

/* The step leaves a rope's result in no memory, so nothing may read it afterwards. */
static bool is_dead_after(const struct match *match, const struct use *result) {
    const struct program *program = match->binding->program;
    for (const struct program_op *op = program->ops + match->end; op < program->ops + program->op_count;
         op++) {
        bool replaced = false;
        if (!effort_allows(match->binding, 1))
            return false;
        for (int i = 0; i < op->call.op->operand_count; i++) {
            if (op->regions[i] != result->region)
                continue;
            struct use use = use_of(match->binding, op, i);
            if (!uses_overlap(match->binding, &use, result))
                continue;
            if (use.is_read)
                return false;
            replaced |=
                same_use(&use, result) || dense_size(&use.view) == program->regions[use.region].row_size;
        }
        if (replaced)
            break;
    }
    return true;
}

static bool is_row_temporary(const struct match *match, const struct use *use) {
    return use->view.rank == 3 && use_can_merge(match->binding, use) && !use_is_private(match->binding, use);
}

static bool ropes_agree(const struct match *match) {
    const struct program_op *first = match->ropes, *second = first + 1;
    struct rope_problem one = rope_problem_of(&first->call), other = rope_problem_of(&second->call);
    struct use result = named(match, first, "out"), next = named(match, second, "out");
    struct use source = named(match, second, "x"), earlier_source = named(match, first, "x");
    return one.pairs == other.pairs && one.interleaved == other.interleaved && one.scale == other.scale &&
           one.ratio == other.ratio && same_operand(match, first, second, "positions") &&
           same_operand(match, first, second, "frequencies") &&
           !uses_overlap(match->binding, &result, &source) && !uses_overlap(match->binding, &result, &next) &&
           !uses_overlap(match->binding, &earlier_source, &next);
}

static bool ropes_can_vanish(const struct match *match) {
    struct use v = named(match, match->append, "v");
    for (const struct program_op *rope = match->ropes; rope < match->append; rope++) {
        struct use x = named(match, rope, "x"), out = named(match, rope, "out");
        struct use frequencies = named(match, rope, "frequencies");
        if (!is_row_temporary(match, &x) || !is_row_temporary(match, &out) ||
            x.view.dtype != out.view.dtype || (frequencies.region >= 0 && !frequencies.view.is_weights) ||
            uses_overlap(match->binding, &out, &v) || !is_dead_after(match, &out))
            return false;
    }
    return match->rope_count < 2 || ropes_agree(match);
}

/* If `heads` are some of the rope's results, makes them the same heads of its input. */
static bool undo_rope(const struct match *match, const struct program_op *rope, struct use *heads) {
    struct use x = named(match, rope, "x"), out = named(match, rope, "out");
    int64_t size = dtype_size(out.view.dtype), count = heads->view.shape[1];
    int64_t pitch = out.view.strides[1] * size, distance = (int64_t)(heads->view.address - out.view.address);
    int64_t first = pitch ? distance / pitch : 0;
    out.view.address += (uint64_t)(first * pitch);
    out.view.shape[1] = count;
    if (first < 0 || first + count > x.view.shape[1] || !same_use(&out, heads))
        return false;
    *heads = x;
    heads->view.address += (uint64_t)(first * x.view.strides[1] * size);
    heads->view.shape[1] = count;
    return true;
}

static void set_operand(struct program_op *step, int operand, const struct use *use) {
    step->call.operands[operand] = use->view;
    step->regions[operand] = use->region;
}

static bool set_heads(const struct match *match, struct program_op *step, int operand, struct use heads) {
    if (!is_row_temporary(match, &heads))
        return false;
    bool must_turn = match->rope_count > 0 && (operand == DECODE_Q || operand == DECODE_K);
    for (const struct program_op *rope = match->ropes; must_turn && rope < match->append; rope++)
        must_turn = !undo_rope(match, rope, &heads);
    struct use out = named(match, match->attention, "out");
    if (must_turn || (operand != DECODE_OUT && uses_overlap(match->binding, &heads, &out)))
        return false;
    uint64_t row_size = match->binding->program->regions[heads.region].row_size;
    heads.view.shape[0] = FORM_MAX_ROWS;
    heads.view.strides[0] = (int64_t)row_size / dtype_size(heads.view.dtype);
    set_operand(step, operand, &heads);
    step->row_operands |= 1U << operand;
    return true;
}

static bool set_cache(const struct match *match, struct program_op *step, int operand, uint64_t *origin) {
    const char *name = decode_step_op.operands[operand].name;
    const struct binding *binding = match->binding;
    struct use cache = named(match, match->append, name);
    *origin = binding->addresses[cache.region] + cache.view.address;
    set_operand(step, operand, &cache);
    return use_is_private(binding, &cache) && binding->addresses[cache.region] && !cache.has_rows &&
           *origin % CACHE_ALIGNMENT == 0 && same_operand(match, match->append, match->attention, name) &&
           !use_is_written_before(binding, &cache, (size_t)(match->append - binding->program->ops));
}

static void set_real(struct program_op *step, int param, double value) {
    step->call.params[param] = (struct param_value){.given = true, .real = value};
}

static bool set_rope(const struct match *match, struct program_op *step, struct layer *layer) {
    set_real(step, DECODE_ROPE_SCALE, 1);
    if (match->rope_count == 0)
        return true;
    struct rope_problem rope = rope_problem_of(&match->ropes->call);
    struct use frequencies = named(match, match->ropes, "frequencies");
    set_real(step, DECODE_ROPE_SCALE, rope.scale);
    step->call.params[DECODE_INTERLEAVED].integer = rope.interleaved;
    if (frequencies.region >= 0) {
        set_operand(step, DECODE_FREQUENCIES, &frequencies);
    } else {
        layer->rope_pairs = rope.pairs;
        layer->ratio = rope.ratio;
    }
    return rope.pairs > 0;
}

static bool describe_step(const struct match *match, struct program_op *step, struct layer *layer,
                          struct decode_origin *origin) {
    struct attention attention = attention_read(&match->attention->call);
    struct tensor outputs[OP_MAX_OPERANDS] = {0};
    *step = (struct program_op){.call.op = &decode_step_op, .number = match->attention->number};
    memset(step->regions, -1, sizeof step->regions);
    set_real(step, DECODE_SCALE, attention.scale);
    step->call.params[DECODE_WINDOW].integer = attention.window;
    step->call.params[DECODE_MOST_KEYS].integer = DECODE_SHORT_KEYS;
    return attention.softcap == 0 && set_heads(match, step, DECODE_Q, named(match, match->attention, "q")) &&
           set_heads(match, step, DECODE_K, named(match, match->append, "k")) &&
           set_heads(match, step, DECODE_V, named(match, match->append, "v")) &&
           set_heads(match, step, DECODE_OUT, named(match, match->attention, "out")) &&
           set_cache(match, step, DECODE_K_CACHE, &origin->k) &&
           set_cache(match, step, DECODE_V_CACHE, &origin->v) && set_rope(match, step, layer) &&
           decode_step_op.infer(&step->call, outputs, &(struct error){0});
}

/* The list runs along the operand's last axis, and is all of the operand. */
static bool read_list(const struct match *match, const struct program_op *op, const char *name,
                      struct index_list *list) {
    struct use use = named(match, op, name);
    int last = use.view.rank - 1;
    list->host = match->binding->program->regions[use.region].address + use.view.address;
    list->element_size = dtype_size(use.view.dtype);
    list->stride = last < 0 ? 0 : use.view.strides[last] * list->element_size;
    return tensor_elements(&use.view) == size_from_end(&use.view, 1) &&
           use_is_host_input(match->binding, &use, match->end);
}

static bool describe_table(const struct match *match, struct page_table *table) {
    struct attention attention = attention_read(&match->attention->call);
    *table = (struct page_table){.width = named(match, match->attention, "block_table").view.shape[1],
                                 .page_count = attention.k.values->shape[0],
                                 .page_size = attention.page_size,
                                 .window = attention.window};
    return named(match, match->attention, "kv_lens").view.shape[0] == 1 &&
           (match->rope_count == 0 || read_list(match, match->ropes, "positions", &table->positions)) &&
           read_list(match, match->append, "slots", &table->slots) &&
           read_list(match, match->attention, "kv_lens", &table->kv_lens) &&
           read_list(match, match->attention, "q_offsets", &table->q_offsets) &&
           read_list(match, match->attention, "block_table", &table->pages);
}

static int32_t number_table(struct form *form, struct binding *binding, const struct page_table *table) {
    size_t index = 0;
    while (index < form->table_count && memcmp(&binding->tables[index], table, sizeof *table) != 0)
        index++;
    binding->tables[index] = *table;
    form->page_sizes[index] = table->page_size;
    form->table_count += index == form->table_count;
    return (int32_t)index;
}

size_t form_match_decode(struct form *form, struct binding *binding, size_t first) {
    struct match match = {.binding = binding};
    struct layer layer = {0};
    struct page_table table;
    if (!find_ops(&match, first) || !ropes_can_vanish(&match) || !describe_table(&match, &table) ||
        !describe_step(&match, &form->program.ops[form->program.op_count], &layer,
                       &binding->origins[form->layer_count]))
        return 0;
    layer.table = number_table(form, binding, &table);
    form->layers[form->layer_count++] = layer;
    form->ways[form->program.op_count++] = WAY_BY_SEQUENCE;
    return match.end - first;
}
