/* The fused op takes the consumer's place, so the producer's work moves later. Views are compared with
 * max_rows rows, where they are largest, and so nothing here depends on a run's row count. */
#include "kernels/program/fuse.h"

#include <stdlib.h>

#include "kernels/core/overlap.h"
#include "kernels/program/recording.h"

/* How many ops are searched on each side, which keeps the whole linear. */
enum {
    WINDOW = 32
};

/* An op that has been folded into another stays in its place, with no `call.op`, until the end. */
struct fusion {
    struct program *program;
    size_t *last_use;   /* of each region: no later op names it */
    int64_t most_steps; /* of overlap_steps */
};

struct operand {
    const struct program_op *op;
    int index;
};

static const struct tensor *tensor_of(struct operand operand) {
    return &operand.op->call.operands[operand.index];
}

static int32_t region_of(struct operand operand) {
    return operand.op->regions[operand.index];
}

static int operand_count(const struct program_op *op) {
    return op->call.op ? op->call.op->operand_count : 0;
}

static bool same_operand(struct operand a, struct operand b) {
    return region_of(a) == region_of(b) && tensor_of(a)->rank == tensor_of(b)->rank &&
           operand_has_rows(a.op, a.index) == operand_has_rows(b.op, b.index) &&
           same_view(tensor_of(a), tensor_of(b));
}

/* By extents: a search for shared elements could take long, and fusing is never a must. */
static bool may_overlap(struct operand a, struct operand b) {
    struct extent first, second;
    if (region_of(a) != region_of(b))
        return false;
    int64_t distance = (int64_t)(tensor_of(b)->address - tensor_of(a)->address);
    return !tensor_extent(tensor_of(a), &first) || !tensor_extent(tensor_of(b), &second) ||
           (distance + second.low < first.high && distance + second.high > first.low);
}

/* The operands of the op that may touch the view, counted by kind. */
struct contact {
    int reads, writes;
    bool replaces; /* one of them writes exactly the view, in full */
};

static struct contact contact_of(const struct program_op *op, struct operand view) {
    struct contact contact = {0};
    for (int i = 0; i < operand_count(op); i++) {
        const struct operand_spec *spec = &op->call.op->operands[i];
        struct operand other = {op, i};
        if (!may_overlap(view, other))
            continue;
        contact.reads += operand_needs_content(spec);
        contact.writes += spec->is_output;
        contact.replaces |= !operand_needs_content(spec) && same_operand(view, other);
    }
    return contact;
}

static bool has_one_output(const struct program_op *op) {
    int outputs = 0;
    for (int i = 0; i < operand_count(op); i++)
        outputs += op->regions[i] >= 0 && op->call.op->operands[i].is_output;
    return outputs == 1;
}

static bool leaves_choice_to_table(const struct program_op *op) {
    return !op->call.variant[0] && op->call.knob_count == 0;
}

/* The last op to touch the input before `at`, if it writes just that. */
static struct program_op *find_producer(struct program *program, size_t at, struct operand input) {
    for (size_t back = 1; back <= at && back <= WINDOW; back++) {
        struct program_op *op = &program->ops[at - back];
        struct contact contact = contact_of(op, input);
        if (contact.reads || contact.writes)
            return contact.replaces && has_one_output(op) && leaves_choice_to_table(op) ? op : NULL;
    }
    return NULL;
}

static bool inputs_survive(const struct program_op *producer, const struct program_op *consumer) {
    for (int i = 0; i < operand_count(producer); i++) {
        if (producer->regions[i] < 0 || producer->call.op->operands[i].is_output)
            continue;
        for (const struct program_op *between = producer + 1; between < consumer; between++)
            if (contact_of(between, (struct operand){producer, i}).writes)
                return false;
    }
    return true;
}

/* Whether no op from `at` on, but for that one's `uses`, sees the value that the input holds. */
static bool is_last_read(const struct fusion *fusion, size_t at, struct operand input, int uses) {
    const struct program *program = fusion->program;
    size_t last = fusion->last_use[region_of(input)];
    if (program->regions[region_of(input)].kind != REGION_TEMPORARY)
        return false;
    for (size_t i = at; i <= last && i <= at + WINDOW; i++) {
        struct contact contact = contact_of(&program->ops[i], input);
        if (contact.reads > (i == at ? uses : 0))
            return false;
        if (contact.replaces)
            return true;
    }
    return last <= at + WINDOW;
}

static void note_uses(struct fusion *fusion, size_t at) {
    const struct program_op *op = &fusion->program->ops[at];
    for (int i = 0; i < operand_count(op); i++)
        if (op->regions[i] >= 0 && fusion->last_use[op->regions[i]] < at)
            fusion->last_use[op->regions[i]] = at;
}

static bool try_fold(struct fusion *fusion, const struct fuse_rule *rule, size_t at, int index) {
    struct program *program = fusion->program;
    struct program_op *consumer = &program->ops[at], joined, fused;
    struct operand input = {consumer, index};
    if (region_of(input) < 0 || consumer->call.op->operands[index].is_output)
        return false;
    if (rule->join) {
        joined = *consumer;
        input.op = &joined;
        if (!rule->join(consumer, index, &joined.call.operands[index]))
            return false;
    }
    int uses = rule->join ? 2 : 1;
    if (contact_of(consumer, input).reads != uses)
        return false;
    struct program_op *producer = find_producer(program, at, input);
    struct error unfit;
    if (!producer || !rule->fold(&(struct fuse_pair){producer, consumer, index}, &fused) ||
        !inputs_survive(producer, consumer) ||
        !(rule->keeps_intermediate || is_last_read(fusion, at, input, uses)) ||
        !recording_check_op(program, &fused, &unfit))
        return false;
    *consumer = fused;
    producer->call.op = NULL;
    note_uses(fusion, at);
    return true;
}

static void apply_rule(struct fusion *fusion, const struct fuse_rule *rule) {
    for (size_t at = 0; at < fusion->program->op_count && overlap_steps() <= fusion->most_steps; at++) {
        const struct program_op *op = &fusion->program->ops[at];
        if (!op->call.op || !rule->consumes(op) || !leaves_choice_to_table(op))
            continue;
        for (int i = 0; i < operand_count(op); i++)
            if (try_fold(fusion, rule, at, i))
                break;
    }
}

static void drop_folded(struct program *program) {
    size_t kept = 0;
    for (size_t i = 0; i < program->op_count; i++)
        if (program->ops[i].call.op && kept++ != i)
            program->ops[kept - 1] = program->ops[i];
    program->op_count = kept;
}

bool fuse_program(struct program *program, struct error *error) {
    struct fusion fusion = {program, calloc(program->region_count + 1, sizeof *fusion.last_use),
                            overlap_steps() + RECORDING_OVERLAP_STEPS};
    if (!fusion.last_use)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a program");
    for (size_t at = 0; at < program->op_count; at++)
        note_uses(&fusion, at);
    for (const struct fuse_rule *rule = FUSE_RULES; rule->fold; rule++)
        apply_rule(&fusion, rule);
    drop_folded(program);
    free(fusion.last_use);
    return true;
}
