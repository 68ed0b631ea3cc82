#include "tests/kernels/glue_case.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/random.h"
#include "kernels/ops/elementwise_problem.h"
#include "kernels/ops/rope_problem.h"
#include "protocol/dtype.h"

static struct tensor place_described(struct sample *sample, char *text, enum role role) {
    char *at = strchr(text, '[');
    *at++ = 0;
    struct tensor view = {.dtype = dtype_from_name(text)};
    while (*at != ']')
        view.shape[view.rank++] = strtol(at + (*at == ','), &at, 10);
    return place_spaced(sample, view, at[1] == '/' ? (enum spacing)strtol(at + 2, NULL, 10) : DENSE, role);
}

static struct tensor share_view(struct sample *sample, const char *name) {
    const struct call *call = &sample->calls[0];
    struct tensor view = call->operands[op_operand_index(call->op, name)];
    for (int i = 0; i < sample->region_count; i++)
        if (sample->regions[i].tensor.address == view.address)
            sample->regions[i].role = ROLE_UPDATED;
    return view;
}

static enum role role_of(const struct operand_spec *spec) {
    return !spec->is_output ? ROLE_INPUT : operand_needs_content(spec) ? ROLE_UPDATED : ROLE_OUTPUT;
}

static void add_word(struct sample *sample, char *name) {
    struct call *call = &sample->calls[0];
    char *value = strchr(name, '=');
    *value++ = 0;
    int index = op_operand_index(call->op, name);
    if (index < 0)
        set_param(call, name, value);
    else if (strchr(value, '['))
        set_operand(call, name, place_described(sample, value, role_of(&call->op->operands[index])));
    else
        set_operand(call, name, share_view(sample, value));
}

/* The first element gets the greatest value. */
static void draw_integers(const struct sample *sample, const char *name, int64_t least, int64_t most) {
    struct tensor tensor = sample_operand(sample, name, sample->image);
    uint64_t random = sample->seed;
    for (int64_t i = tensor_elements(&tensor) - 1; i >= 0; i--)
        host_store(&tensor, element_offset(&tensor, i),
                   (double)(i ? random_between(&random, least, most) : most));
}

/* Ids that do not share their memory count down by twos, so that along an axis whose length is odd, and no
 * shorter than theirs, none repeats. Unless the call checks them, every third is bad. */
static void draw_distinct_ids(const struct sample *sample) {
    static const double BAD[] = {-1, INT32_MIN, INT32_MAX};
    const struct call *call = &sample->calls[0];
    struct tensor ids = sample_operand(sample, "ids", sample->image);
    const int axis = (int)(call->params[0].integer + ids.rank) % ids.rank;
    const int64_t length =
        sample_operand(sample, call->op == &gather_op ? "x" : "out", sample->image).shape[axis];
    int64_t inner = 1;
    for (int later = axis + 1; later < ids.rank; later++)
        inner *= ids.shape[later];
    for (int64_t i = 0; i < tensor_elements(&ids); i++) {
        int64_t line = i / inner / ids.shape[axis] + i % inner, along = i / inner % ids.shape[axis];
        double bad = i % 2 ? BAD[i / 6 % COUNT(BAD)] : (double)length;
        host_store(&ids, element_offset(&ids, i),
                   !call->params[1].integer && (line + along) % 3 == 1
                       ? bad
                       : (double)(length - 1 - (line + 2 * along) % length));
    }
}

static void draw_indices(struct sample *sample) {
    const struct call *call = &sample->calls[0];
    if (call->op == &embedding_op)
        draw_integers(sample, "ids", 0, call->operands[0].shape[0] - 1);
    else if (call->op == &gather_op || call->op == &scatter_op)
        draw_distinct_ids(sample);
    else if (call->op == &rope_op)
        draw_integers(sample, "positions", -100000, 1000000);
    else if (call->op == &where_op)
        store_cycle(sample, "condition", (const double[]){0, 1, 0, 0, 128, 255, 0}, 7, 1);
}

struct sample *glue_sample(const char *title, uint64_t seed, const char *words, ...) {
    char text[512], *rest = text;
    va_list arguments;
    va_start(arguments, words);
    vsnprintf(text, sizeof text, words, arguments);
    va_end(arguments);
    struct sample *sample = sample_create(title, seed);
    const struct call *call = sample_add_call(sample, strsep(&rest, " "));
    for (char *word; (word = strsep(&rest, " "));)
        if (*word)
            add_word(sample, word);
    sample->family = call->op == &rope_op ? &rope_family : &elementwise_family;
    sample->edit = draw_indices;
    return sample;
}

void store_cycle(const struct sample *sample, const char *name, const double *values, int count,
                 int repeats) {
    if (op_operand_index(sample->calls[0].op, name) < 0)
        return;
    struct tensor tensor = sample_operand(sample, name, sample->image);
    for (int64_t i = 0; tensor_present(&tensor) && i < tensor_elements(&tensor); i++)
        host_store(&tensor, element_offset(&tensor, i), values[i / repeats % count]);
}
