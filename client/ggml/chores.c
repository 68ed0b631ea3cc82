#include "client/ggml/chores.h"

bool counts_up(const int32_t *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (values[i] != i)
            return false;
    return true;
}

void chores_resolve(chore_list *chores, const struct script *script) {
    for (size_t i = 0; i < chores->count; i++) {
        struct chore *chore = &chores->items[i];
        chore->offset = chore->target.dtype ? script_offset(script, &chore->target) : -1;
    }
}

static bool do_one(const struct chore *chore, void *target) {
    if (chore->kind == CHORE_CELLS)
        return cells_describe(&chore->cells, chore->paging, target);
    if (chore->kind == CHORE_COUNTING)
        return counts_up(chore->source, chore->size) == chore->counts_up;
    if (target)
        memcpy(target, chore->kind == CHORE_COPY ? chore->source : chore->numbers, (size_t)chore->size);
    return true;
}

bool chores_do(const chore_list *chores, const kiln_buffer *annex) {
    for (size_t i = 0; i < chores->count; i++) {
        const struct chore *chore = &chores->items[i];
        if (chore->kind != CHORE_SEND &&
            !do_one(chore, chore->offset < 0 ? NULL : (char *)kiln_buffer_data(annex) + chore->offset))
            return false;
    }
    return true;
}

bool chores_send(const chore_list *chores, kiln_buffer *depot, struct error *error) {
    for (size_t i = 0; depot && i < chores->count; i++) {
        const struct chore *chore = &chores->items[i];
        if (chore->kind == CHORE_SEND && chore->offset >= 0 &&
            !done(kiln_buffer_write(depot, (size_t)chore->offset, chore->source, (size_t)chore->size), error))
            return false;
    }
    return true;
}
