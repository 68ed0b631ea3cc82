#include "client/ggml/chores.h"

static bool counts_up(const int32_t *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (values[i] != i)
            return false;
    return true;
}

static int64_t shift_of(int64_t start) {
    return start == CELLS_NO_RUN ? CELLS_NO_RUN : start % CELLS_PAGE;
}

int64_t chore_outcome(const struct chore *chore) {
    if (chore->kind == CHORE_CELLS)
        return shift_of(cells_find_run(&chore->cells));
    return chore->kind == CHORE_COUNTING && counts_up(chore->source, chore->size);
}

void chores_resolve(chore_list *chores, const struct script *script) {
    for (size_t i = 0; i < chores->count; i++) {
        struct chore *chore = &chores->items[i];
        chore->offset = chore->target.dtype ? script_offset(script, &chore->target) : -1;
    }
}

static bool do_cells(const struct chore *chore, char *annex) {
    int64_t start = cells_find_run(&chore->cells);
    if (shift_of(start) != chore->outcome)
        return false;
    if (chore->offset >= 0)
        cells_describe(&chore->cells, start, (int32_t *)(annex + chore->offset));
    return true;
}

bool chores_do(const chore_list *chores, const kiln_buffer *annex) {
    char *bytes = annex ? kiln_buffer_data(annex) : NULL;
    for (size_t i = 0; i < chores->count; i++) {
        const struct chore *chore = &chores->items[i];
        if (chore->kind == CHORE_CELLS ? !do_cells(chore, bytes) : chore_outcome(chore) != chore->outcome)
            return false;
        if ((chore->kind == CHORE_COPY || chore->kind == CHORE_NUMBERS) && bytes && chore->offset >= 0)
            memcpy(bytes + chore->offset, chore->source ? chore->source : chore->numbers,
                   (size_t)chore->size);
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
