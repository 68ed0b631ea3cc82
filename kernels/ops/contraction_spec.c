/* From an einsum spec and its operands to a contraction. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "kernels/ops/contraction.h"

/* An axis has a letter for its label or, under an ellipsis, 1 + how many of its axes follow. */
enum {
    LABELS = 128
};

struct term {
    char letters[PARAM_TEXT_SIZE];
    int count;
    int ellipsis; /* the letters before it, or -1 */
};

struct reading {
    const struct tensor *tensors;
    struct term terms[SIDES];
    int term_count;
    bool is_explicit;
    int spread; /* the most axes under an ellipsis */
    struct label {
        struct contraction_index index;
        int uses;
    } labels[LABELS];
};

static const char *const NAMES[SIDES] = {"a", "b", "the output"};

static bool read_term(const char **text, struct term *term, struct error *error) {
    *term = (struct term){.ellipsis = -1};
    for (; **text && **text != ',' && strncmp(*text, "->", 2) != 0; ++*text) {
        if (strncmp(*text, "...", 3) == 0 && term->ellipsis < 0) {
            term->ellipsis = term->count;
            *text += 2;
        } else if (isalpha((unsigned char)**text)) {
            term->letters[term->count++] = **text;
        } else {
            return fail(error, KILN_BAD_PARAMETER,
                        "\"%c\" is neither a letter nor part of a term's one \"...\"", **text);
        }
    }
    return true;
}

static bool read_terms(const char *text, struct reading *reading, struct error *error) {
    for (bool more = true; more; text += more) {
        struct term term;
        if (!read_term(&text, &term, error))
            return false;
        if (reading->term_count < SIDE_OUT)
            reading->terms[reading->term_count] = term;
        reading->term_count++;
        more = *text == ',';
    }
    if (reading->term_count != SIDE_OUT)
        return fail(error, KILN_UNSUPPORTED, "it must have a term for each of two operands, but has %d",
                    reading->term_count);
    reading->is_explicit = *text;
    text += reading->is_explicit ? 2 : 0;
    return read_term(&text, &reading->terms[SIDE_OUT], error) &&
           (!*text || fail(error, KILN_BAD_PARAMETER, "\"%s\" follows its output", text));
}

static int label_of(const struct term *term, int rank, int axis) {
    int spread = rank - term->count;
    if (term->ellipsis < 0 || axis < term->ellipsis)
        return term->letters[axis];
    return axis < term->ellipsis + spread ? term->ellipsis + spread - axis : term->letters[axis - spread];
}

static bool check_diagonals(const struct tensor *tensor, const struct term *term, enum side side,
                            struct error *error) {
    for (int axis = 0; axis < tensor->rank; axis++)
        for (int other = 0; other < axis; other++)
            if (label_of(term, tensor->rank, axis) == label_of(term, tensor->rank, other) &&
                tensor->shape[axis] != tensor->shape[other])
                return fail(error, KILN_BAD_SHAPE,
                            "%s is %s, but its axes %d and %d share the index %c and must be equal",
                            NAMES[side], shape_text(tensor).text, other, axis,
                            label_of(term, tensor->rank, axis));
    return true;
}

static bool read_operand(struct reading *reading, enum side side, struct error *error) {
    const struct tensor *tensor = &reading->tensors[side];
    const struct term *term = &reading->terms[side];
    if (term->ellipsis < 0 ? tensor->rank != term->count : tensor->rank < term->count)
        return fail(error, KILN_BAD_SHAPE, "%s is %s, of rank %d, but its term names %d", NAMES[side],
                    shape_text(tensor).text, tensor->rank, term->count);
    if (!check_diagonals(tensor, term, side, error))
        return false;
    if (tensor->rank - term->count > reading->spread)
        reading->spread = tensor->rank - term->count;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int name = label_of(term, tensor->rank, axis);
        struct contraction_index *index = &reading->labels[name].index;
        reading->labels[name].uses++;
        if (tensor->shape[axis] == 1)
            continue;
        if (index->sides && index->size != tensor->shape[axis])
            return fail(error, KILN_BAD_SHAPE,
                        "a is %s but b is %s: sizes %" PRId64 " and %" PRId64 " of %s do not broadcast",
                        shape_text(&reading->tensors[SIDE_A]).text, shape_text(tensor).text, index->size,
                        tensor->shape[axis], isalpha(name) ? (char[]){(char)name, 0} : "...");
        index->size = tensor->shape[axis];
        /* Inference sees strides that nobody has checked. */
        index->strides[side] = (int64_t)((uint64_t)index->strides[side] + (uint64_t)tensor->strides[axis]);
        index->sides |= 1U << side;
    }
    return true;
}

/* Without an arrow, it is the ellipsis and then the letters that appear once, in ASCII's order. */
static bool settle_output(struct reading *reading, struct error *error) {
    struct term *term = &reading->terms[SIDE_OUT];
    if (!reading->is_explicit) {
        term->ellipsis = 0;
        for (int letter = 'A'; letter <= 'z'; letter++)
            if (reading->labels[letter].uses == 1)
                term->letters[term->count++] = (char)letter;
    }
    for (int i = 0; i < term->count; i++) {
        char letter = term->letters[i];
        if (!reading->labels[(int)letter].uses)
            return fail(error, KILN_BAD_PARAMETER, "its output has %c, which no operand has", letter);
        if (memchr(term->letters, letter, (size_t)i))
            return fail(error, KILN_BAD_PARAMETER, "its output has %c twice", letter);
    }
    if (reading->spread && term->ellipsis < 0)
        return fail(error, KILN_BAD_PARAMETER,
                    "\"...\" stands for axes of an operand, so its output needs one too");
    return term->count + reading->spread <= KILN_MAX_RANK ||
           fail(error, KILN_UNSUPPORTED, "the result would have %d axes, past the limit of %d",
                term->count + reading->spread, KILN_MAX_RANK);
}

static void list_indices(struct reading *reading, struct contraction *contraction, struct tensor *result) {
    const struct term *term = &reading->terms[SIDE_OUT];
    result->rank = term->count + reading->spread;
    for (int axis = 0; axis < result->rank; axis++) {
        struct contraction_index *index = &reading->labels[label_of(term, result->rank, axis)].index;
        result->shape[axis] = index->sides ? index->size : 1;
        if (!index->sides)
            continue;
        index->sides |= IN_OUT;
        index->strides[SIDE_OUT] = reading->tensors[SIDE_OUT].strides[axis];
        contraction->indices[contraction->count++] = *index;
    }
    for (const struct label *label = reading->labels; label < reading->labels + LABELS; label++)
        if (label->index.sides && !(label->index.sides & IN_OUT))
            contraction->indices[contraction->count++] = label->index;
}

bool contraction_read(const char *spec, const struct tensor tensors[SIDES], struct contraction *contraction,
                      struct tensor *result, struct error *error) {
    struct reading reading = {.tensors = tensors};
    *contraction = (struct contraction){0};
    for (int side = 0; side < SIDES; side++)
        contraction->origins[side] = (struct tensor){.address = tensors[side].address,
                                                     .dtype = tensors[side].dtype,
                                                     .is_weights = tensors[side].is_weights};
    if (!read_terms(spec, &reading, error) || !read_operand(&reading, SIDE_A, error) ||
        !read_operand(&reading, SIDE_B, error) || !settle_output(&reading, error)) {
        error_prefix(error, "spec \"%s\"", spec);
        return false;
    }
    list_indices(&reading, contraction, result);
    return true;
}
