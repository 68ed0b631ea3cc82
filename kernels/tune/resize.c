#include "kernels/tune/resize.h"

#include "kernels/table/select.h"
#include "kernels/tune/region.h"

#define FAR_APART (UINT64_C(1) << 46) /* of operands that have no memory */

enum {
    MOST_RESIZED_OPERANDS = 8,
    LONGEST_BLOCK = 256 /* of elements that share a scale */
};

struct listing {
    struct planner planner;
    const struct table *table;
    struct step *steps;
    int count;
};

static bool list_step(struct listing *listing, const struct family *family, const void *problem,
                      bool is_optional) {
    if (listing->count == CALL_MOST_STEPS)
        return true;
    struct step *step = &listing->steps[listing->count++];
    *step = (struct step){.family = family, .is_optional = is_optional};
    family->key_values(problem, step->keys);
    for (const struct step *earlier = listing->steps; earlier < step; earlier++)
        step->ordinal += earlier->family == family;
    return true;
}

static bool solve(struct planner *planner, const struct family *family, const void *problem,
                  struct error *error) {
    (void)error;
    return list_step((struct listing *)planner, family, problem, false);
}

static bool has_kernel(struct planner *planner, const struct family *family, const void *problem) {
    struct listing *listing = (struct listing *)planner;
    if (listing->table && select_row(listing->table, family, problem, NULL))
        return true;
    list_step(listing, family, problem, true);
    return false;
}

int steps_of_call(const struct call *call, const struct table *table, struct step steps[CALL_MOST_STEPS]) {
    struct plan plan = {.scratch = (OP_MAX_OPERANDS + 1) * FAR_APART};
    struct listing listing = {{solve, &plan, has_kernel}, table, steps, 0};
    if (!call->op->lower(call, &listing.planner, &(struct error){0}))
        listing.count = 0;
    plan_clear(&plan);
    for (int i = 0; i < listing.count; i++)
        steps[i].parts = listing.count;
    return listing.count;
}

/* Packs it again, with its axes in the order that their strides had. An axis of one element has no stride,
 * and stays outside the axis that follows it. */
static void repack(struct tensor *tensor, const struct tensor *before) {
    struct ranked axes[KILN_MAX_RANK];
    double stride = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        stride = before->shape[axis] > 1 ? (double)llabs(before->strides[axis]) : stride + 0.125;
        axes[axis] = (struct ranked){axis, stride};
        stride *= (double)before->shape[axis];
    }
    sort_ranked(axes, tensor->rank);
    int64_t elements = 1;
    for (int i = 0; i < tensor->rank; i++) {
        int axis = axes[i].index;
        bool is_broadcast =
            tensor->shape[axis] == 1 || (before->shape[axis] > 1 && before->strides[axis] == 0);
        tensor->strides[axis] = is_broadcast ? 0 : elements;
        elements *= is_broadcast ? 1 : tensor->shape[axis];
    }
}

static bool is_given(const struct call *call, int operand) {
    return tensor_present(&call->operands[operand]) && operand_is_read(&call->op->operands[operand]);
}

/* Makes a valid call of one whose inputs have new shapes, and finds the like of `step` in it. */
static bool find_like(struct call *call, const struct call *before, const struct step *step,
                      const struct table *table, struct step *like) {
    struct error why;
    for (int i = 0; i < call->op->operand_count; i++) {
        struct tensor *operand = &call->operands[i];
        if (!is_given(call, i) ||
            memcmp(operand->shape, before->operands[i].shape, sizeof operand->shape) == 0)
            continue;
        if (!tensor_check_size(operand, &why))
            return false;
        repack(operand, &before->operands[i]);
    }
    for (int i = 0; i < call->op->operand_count; i++) {
        struct tensor output;
        if (!tensor_present(&call->operands[i]))
            continue;
        if (!is_given(call, i) && !call_infer(call, call->op->operands[i].name, &output, &why))
            return false;
        if (!is_given(call, i))
            call->operands[i] = output;
        call->operands[i].address =
            (uint64_t)(i + 1) * FAR_APART + before->operands[i].address % CELL_ALIGNMENT;
    }
    struct step steps[CALL_MOST_STEPS];
    for (int i = call_check(call, &why) ? steps_of_call(call, table, steps) : 0; i-- > 0;) {
        *like = steps[i];
        if (like->family == step->family && like->ordinal == step->ordinal)
            return true;
    }
    return false;
}

static bool name_cell(const struct call *call, struct step *made) {
    char text[CELL_TEXT_SIZE];
    struct cell parsed;
    cell_format_call(call, text);
    if (!cell_parse(text, &parsed, &(struct error){0}))
        return false;
    made->cell = must_have(strdup(text));
    return true;
}

enum change {
    CHANGE_NONE,
    CHANGE_COUNT,  /* of its first axis */
    CHANGE_LENGTH, /* that, and its second axis too */
    CHANGES
};

/* A first axis may count the tokens, the sequences, their bounds, or pages for each of them. */
static bool change_batch(struct tensor *tensor, enum change change, int64_t tokens, int64_t count,
                         struct batch_size size) {
    int64_t first = tensor->shape[0];
    if (change == CHANGE_NONE)
        return true;
    if (first == tokens || first == count)
        tensor->shape[0] = size.count;
    else if (first == count + 1 && tensor->rank == 1)
        tensor->shape[0] = size.count + 1;
    else if (first % count == 0)
        tensor->shape[0] = first / count * size.count;
    else
        return false;
    if (change == CHANGE_LENGTH && tensor->rank > 2)
        tensor->shape[1] = size.length;
    else if (change == CHANGE_LENGTH)
        return false;
    return true;
}

/* Packed sequences have their count and length on one axis. */
static void pack_tokens(struct call *call, const struct call *before, int64_t tokens,
                        struct batch_size size) {
    for (int i = 0; i < call->op->operand_count; i++)
        if (is_given(call, i) && before->operands[i].rank > 2 && before->operands[i].shape[0] == tokens &&
            call->operands[i].shape[0] == size.count)
            call->operands[i].shape[0] *= size.length;
}

static bool is_sibling(const struct step *step, const struct step *like, struct batch_size size) {
    const struct batch_rule *rule = step->family->batch_rule;
    return keys_are_kin(step->family, step->keys, like->keys) && like->keys[rule->count_key] == size.count &&
           (rule->key == rule->count_key || like->keys[rule->key] == size.length);
}

bool step_with_batch(const struct step *step, const struct table *table, struct batch_size size,
                     struct step *made) {
    struct cell cell;
    int operands[MOST_RESIZED_OPERANDS], count = 0, ways = 2, best_score = -1;
    int64_t batch = step->keys[step->family->batch_rule->count_key];
    if (batch < 1 || !cell_parse(step->cell, &cell, &(struct error){0}))
        return false;
    for (int i = 0; i < cell.call.op->operand_count && count < MOST_RESIZED_OPERANDS; i++) {
        if (is_given(&cell.call, i) && cell.call.operands[i].rank > 0 && !cell.call.operands[i].is_weights) {
            operands[count++] = i;
            ways *= CHANGES;
        }
    }
    int64_t tokens = count ? cell.call.operands[operands[0]].shape[0] : 0;
    struct call best;
    /* As many operands as can should follow the batch, and as few as must should change their length. */
    for (int way = 0; way < (size.length > 1 ? ways : ways / 2); way++) {
        struct call call = cell.call;
        int digits = way, score = 0;
        for (int i = 0; i < count && score >= 0; i++, digits /= CHANGES) {
            enum change change = (enum change)(digits % CHANGES);
            score += change == CHANGE_NONE ? 0 : CHANGES + 1 - (int)change;
            score = change_batch(&call.operands[operands[i]], change, tokens, batch, size) ? score : -1;
        }
        if (digits)
            pack_tokens(&call, &cell.call, tokens, size);
        struct step like;
        if (score > best_score && find_like(&call, &cell.call, step, table, &like) &&
            is_sibling(step, &like, size)) {
            best_score = score;
            best = call;
            *made = like;
        }
    }
    return best_score >= 0 && name_cell(&best, made);
}

/* A size that is off the tiles, one that is off the vectors, and a fraction that blocks and scales can
 * follow. */
static int64_t other_size(int64_t size, int64_t key, int which) {
    if (which < OTHER_SIZES - 1)
        return size != key ? size : size + (which == 0 ? 72 : 1);
    int64_t block = size % 8 == 0 && size && key % size == 0 ? key / size : 0;
    return block && block <= LONGEST_BLOCK && (block <= 2 || block >= 16) ? size / 8 * 5 : size;
}

bool step_with_other_sizes(const struct step *step, const struct table *table, int which, struct step *made) {
    const struct family *family = step->family;
    struct cell cell;
    if (!cell_parse(step->cell, &cell, &(struct error){0}))
        return false;
    struct call call = cell.call;
    for (int key = 0; key < family->key_count; key++) {
        if (!key_is_size(family, key) || key_advice_of(family, key).is_batch || step->keys[key] <= 1)
            continue;
        for (int i = 0; i < call.op->operand_count; i++)
            for (int axis = 0; is_given(&call, i) && axis < call.operands[i].rank; axis++)
                if (call.operands[i].shape[axis] == cell.call.operands[i].shape[axis])
                    call.operands[i].shape[axis] =
                        other_size(call.operands[i].shape[axis], step->keys[key], which);
    }
    if (!find_like(&call, &cell.call, step, table, made) || keys_are_kin(family, step->keys, made->keys))
        return false;
    for (int key = 0; key < family->key_count; key++)
        if (made->keys[key] != step->keys[key] && !key_is_size(family, key) &&
            !key_advice_of(family, key).is_batch)
            return false;
    return name_cell(&call, made);
}
