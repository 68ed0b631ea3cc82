#include "client/ggml/script.h"

enum {
    AREA_ALIGNMENT = 256,
    MOST_OPERANDS = 24
};

static struct area *area_of(const struct script *script, const kiln_tensor *view) {
    return view->buffer & SCRIPT_AREA ? &script->areas.items[view->buffer & ~SCRIPT_AREA] : NULL;
}

static struct operand *operands_of(const struct script *script, const struct script_op *op) {
    return script->operands.items + op->first_operand;
}

kiln_tensor script_area(struct script *script, enum site site, kiln_dtype dtype, uint32_t rank,
                        const int64_t *shape) {
    kiln_tensor view = {.buffer = SCRIPT_AREA | script->areas.count, .dtype = dtype};
    view = view_reshape(view, rank, shape);
    struct area area = {dtype, view_elements(&view), shape[rank - 1], site, .place = -1};
    script->lacks_memory |= !array_push(&script->areas, area);
    return view;
}

void script_add(struct script *script, const char *op, const struct operand *operands,
                const kiln_param *params) {
    struct script_op added = {op, .first_operand = script->operands.count,
                              .first_param = script->params.count};
    for (; operands->name; operands++)
        script->lacks_memory |= operands->view.dtype && !array_push(&script->operands, *operands);
    for (; params && params->name; params++)
        script->lacks_memory |= !array_push(&script->params, *params);
    added.operand_count = script->operands.count - added.first_operand;
    added.param_count = script->params.count - added.first_param;
    script->lacks_memory |= !array_push(&script->ops, added);
}

static bool operands_clash(const struct operand *one, const struct operand *other) {
    const kiln_tensor *a = &one->view, *b = &other->view;
    return (one->role | other->role) & OPERAND_WRITTEN && a->buffer == b->buffer &&
           a->offset < b->offset + (uint64_t)view_span(b) && b->offset < a->offset + (uint64_t)view_span(a);
}

static bool ops_clash(const struct script *script, const struct script_op *one,
                      const struct script_op *other) {
    for (size_t i = 0; one->name && other->name && i < one->operand_count; i++)
        for (size_t j = 0; j < other->operand_count; j++)
            if (operands_clash(&operands_of(script, one)[i], &operands_of(script, other)[j]))
                return true;
    return false;
}

bool script_can_wait(const struct script *script, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        for (size_t later = end; later < script->ops.count; later++)
            if (ops_clash(script, &script->ops.items[i], &script->ops.items[later]))
                return false;
    return true;
}

void script_postpone(struct script *script, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        struct script_op op = script->ops.items[i];
        script->lacks_memory |= !array_push(&script->ops, op);
    }
    script_drop(script, first, end);
}

void script_drop(struct script *script, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        script->ops.items[i].name = NULL;
}

static bool is_needed(const struct script *script, const struct script_op *op) {
    for (size_t i = 0; op->name && i < op->operand_count; i++) {
        const struct operand *operand = &operands_of(script, op)[i];
        const struct area *area = area_of(script, &operand->view);
        if (operand->role & OPERAND_WRITTEN && (!area || area->is_read))
            return true;
    }
    return false;
}

static void drop_needless(struct script *script) {
    for (size_t index = script->ops.count; index-- > 0;) {
        struct script_op *op = &script->ops.items[index];
        if (!is_needed(script, op))
            op->name = NULL;
        for (size_t i = 0; op->name && i < op->operand_count; i++) {
            const struct operand *operand = &operands_of(script, op)[i];
            struct area *area = area_of(script, &operand->view);
            if (area && !(operand->role & OPERAND_WRITTEN))
                area->is_read = true;
        }
    }
}

static bool goes_by_tokens(const struct script *script, const struct script_op *op) {
    for (size_t i = 0; i < op->operand_count; i++) {
        const struct operand *operand = &operands_of(script, op)[i];
        if (operand->role & OPERAND_BY_ROWS && operand->view.shape[0] != script->tokens)
            return false;
    }
    return script->tokens > 0;
}

/* ggml's stride for an axis of size 1 is arbitrary, and must not tell programs apart. */
static void settle_view(const struct script *script, kiln_tensor *view, bool has_rows) {
    struct area *area = area_of(script, view);
    for (uint32_t axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] == 1)
            view->strides[axis] = axis == view->rank - 1;
    if (!has_rows)
        return;
    if (script->tokens == 1)
        view->strides[0] = area && area->dtype == view->dtype ? area->count : view_elements(view);
    if (area)
        area->has_rows = area->count % script->tokens == 0;
    view->shape[0] = KILN_ROWS;
}

static void place_area(struct script *script, struct area *area) {
    if (!area || area->place >= 0)
        return;
    area->place = (int64_t)(area->site == SITE_TEMPORARY ? script->temporaries++ : script->sizes[area->site]);
    if (area->site != SITE_TEMPORARY)
        script->sizes[area->site] +=
            ((size_t)bytes_of(area->dtype, area->count) / AREA_ALIGNMENT + 1) * AREA_ALIGNMENT;
}

static void spell(struct script *script, uint64_t word) {
    script->lacks_memory |= !array_push(&script->words, word);
}

static void spell_operand(struct script *script, const struct operand *operand) {
    const kiln_tensor *view = &operand->view;
    const struct area *area = area_of(script, view);
    spell(script, (uintptr_t)operand->name);
    spell(script, area ? SCRIPT_AREA | (uint64_t)area->place << 2 | area->site : view->buffer);
    spell(script, area ? (uint64_t)bytes_of(area->dtype, area->count) : 0);
    spell(script, view->offset);
    spell(script, (uint64_t)view->dtype << 32 | view->rank);
    for (uint32_t axis = 0; axis < view->rank; axis++) {
        spell(script, (uint64_t)view->shape[axis]);
        spell(script, (uint64_t)view->strides[axis]);
    }
}

static void finish_op(struct script *script, const struct script_op *op) {
    bool by_tokens = goes_by_tokens(script, op);
    spell(script, (uintptr_t)op->name);
    spell(script, op->operand_count << 32 | op->param_count);
    for (size_t i = 0; i < op->operand_count; i++) {
        struct operand *operand = &operands_of(script, op)[i];
        settle_view(script, &operand->view, by_tokens && operand->role & OPERAND_BY_ROWS);
        place_area(script, area_of(script, &operand->view));
        spell_operand(script, operand);
    }
    for (size_t i = op->first_param; i < op->first_param + op->param_count; i++) {
        spell(script, (uintptr_t)script->params.items[i].name);
        spell(script, (uint64_t)script->params.items[i].value.integer); /* the bits of any value */
    }
    script->live_ops++;
}

bool script_finish(struct script *script, struct error *error) {
    if (script->lacks_memory)
        return no_memory(error);
    drop_needless(script);
    spell(script, (uint64_t)script->tokens);
    for (size_t i = 0; i < script->ops.count; i++)
        if (script->ops.items[i].name)
            finish_op(script, &script->ops.items[i]);
    return !script->lacks_memory || no_memory(error);
}

int64_t script_offset(const struct script *script, const kiln_tensor *view) {
    const struct area *area = area_of(script, view);
    return area->place < 0 ? -1 : area->place + (int64_t)view->offset;
}

struct recorder {
    const struct script *script;
    kiln_program *program;
    kiln_buffer *const *buffers;
    uint64_t *temporaries; /* their ids, or 0 until they are declared */
};

static bool declare(const struct recorder *recorder, const struct area *area, struct error *error) {
    int64_t width = area->has_rows ? area->count / recorder->script->tokens : area->width;
    kiln_tensor made;
    if (!done(kiln_program_temporary(recorder->program, area->dtype,
                                     SHAPE(area->has_rows ? KILN_ROWS : area->count / width, width), &made),
              error))
        return false;
    recorder->temporaries[area->place] = made.buffer;
    return true;
}

static bool resolve(const struct recorder *recorder, kiln_tensor *view, struct error *error) {
    const struct area *area = area_of(recorder->script, view);
    if (!area) {
        view->buffer &= ~SCRIPT_WEIGHTS;
    } else if (area->site != SITE_TEMPORARY) {
        view->buffer = kiln_buffer_id(recorder->buffers[area->site]);
        view->offset += (uint64_t)area->place;
    } else if (recorder->temporaries[area->place] || declare(recorder, area, error)) {
        view->buffer = recorder->temporaries[area->place];
    } else {
        return false;
    }
    return true;
}

static bool record_op(const struct recorder *recorder, const struct script_op *op, struct error *error) {
    kiln_tensor views[MOST_OPERANDS];
    kiln_operand operands[MOST_OPERANDS];
    for (size_t i = 0; i < op->operand_count; i++) {
        const struct operand *operand = &operands_of(recorder->script, op)[i];
        views[i] = operand->view;
        operands[i] = (kiln_operand){operand->name, &views[i]};
        if (!resolve(recorder, &views[i], error))
            return false;
    }
    kiln_request request = {.struct_size = sizeof request,
                            .op = op->name,
                            .operands = operands,
                            .operand_count = op->operand_count,
                            .params =
                                op->param_count ? recorder->script->params.items + op->first_param : NULL,
                            .param_count = op->param_count};
    return done(kiln_program_add(recorder->program, &request), error);
}

bool script_record(const struct script *script, kiln_program *program, kiln_buffer *const *buffers,
                   struct error *error) {
    struct recorder recorder = {script, program, buffers, calloc(script->temporaries + 1, sizeof(uint64_t))};
    bool recorded = recorder.temporaries || no_memory(error);
    for (size_t i = 0; recorded && i < script->ops.count; i++)
        recorded = !script->ops.items[i].name || record_op(&recorder, &script->ops.items[i], error);
    free(recorder.temporaries);
    return recorded;
}

void script_clear(struct script *script) {
    free(script->ops.items);
    free(script->operands.items);
    free(script->params.items);
    free(script->areas.items);
    free(script->words.items);
    *script = (struct script){0};
}
