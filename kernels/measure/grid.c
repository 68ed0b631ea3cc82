#include "kernels/measure/grid.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

static const char BLANKS[] = " \t";
static const char CAPITALS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";

struct span {
    const char *text;
    size_t length;
};

struct line {
    char text[CELL_TEXT_SIZE];
    size_t length;
};

static bool append(struct line *line, struct span span, struct error *error) {
    if (span.length >= sizeof line->text - line->length)
        return fail(error, KILN_LIMIT_EXCEEDED, "a cell has at most %d characters", CELL_TEXT_SIZE - 1);
    memcpy(line->text + line->length, span.text, span.length);
    line->length += span.length;
    line->text[line->length] = '\0';
    return true;
}

static bool append_word(struct line *line, struct span word, struct error *error) {
    return append(line, (struct span){" ", 1}, error) && append(line, word, error);
}

/* Moves on to the next word. Start with a length of 0. */
static bool next_word(struct span *word) {
    word->text += word->length;
    word->text += strspn(word->text, BLANKS);
    word->length = strcspn(word->text, BLANKS);
    return word->length > 0;
}

static bool is_definition(struct span word) {
    size_t length = strspn(word.text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ:");
    return length > 0 && word.text[length] == '=';
}

bool grid_only_defines(const char *line) {
    for (struct span word = {line, 0}; next_word(&word);)
        if (!is_definition(word))
            return false;
    return true;
}

/* The first word that defines the name, and its place among that word's names; or -1. */
static int find_definition(const char *words, struct span name, struct span *word) {
    for (*word = (struct span){words, 0}; next_word(word);) {
        const char *at = word->text;
        for (int place = 0; is_definition(*word) && *at != '='; place++) {
            size_t length = strspn(at, CAPITALS);
            if (length == name.length && memcmp(at, name.text, length) == 0)
                return place;
            at += length + (at[length] == ':');
        }
    }
    return -1;
}

static size_t count_colons(const char *text, size_t length) {
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += text[i] == ':';
    return count;
}

static bool value_of(struct span definition, int place, struct span *value, struct error *error) {
    size_t names = strcspn(definition.text, "=");
    *value = (struct span){definition.text + names + 1, definition.length - names - 1};
    size_t colons = count_colons(definition.text, names);
    if (colons == 0)
        return true;
    if (colons != count_colons(value->text, value->length))
        return fail(error, KILN_BAD_PARAMETER, "%.*s: it needs %zu values, with colons between",
                    (int)definition.length, definition.text, colons + 1);
    for (; place > 0; place--)
        value->text += strcspn(value->text, ":") + 1;
    value->length = strcspn(value->text, ": \t");
    return true;
}

/* Drops the definitions, which have no braces left, and puts their values in place of their names. */
static bool substitute(const char *words, struct line *cell, struct error *error) {
    for (struct span word = {words, 0}, definition; next_word(&word);) {
        if (is_definition(word))
            continue;
        if (cell->length && !append(cell, (struct span){" ", 1}, error))
            return false;
        for (const char *at = word.text; at < word.text + word.length;) {
            struct span part = {at, strspn(at, CAPITALS)};
            int place = part.length ? find_definition(words, part, &definition) : -1;
            part.length += part.length == 0;
            at += part.length;
            if ((place >= 0 && !value_of(definition, place, &part, error)) || !append(cell, part, error))
                return false;
        }
    }
    return true;
}

static bool borrow_definitions(struct line *grid, const char *line, const char *shared, struct error *error) {
    struct span name = {line, 0}, word;
    while (*(name.text += name.length + strcspn(name.text + name.length, CAPITALS))) {
        name.length = strspn(name.text, CAPITALS);
        if (find_definition(grid->text, name, &word) < 0 && find_definition(shared, name, &word) >= 0 &&
            !append_word(grid, word, error))
            return false;
    }
    return true;
}

static bool is_used(const char *line, struct span name) {
    for (struct span word = {line, 0}; next_word(&word);) {
        const char *at = word.text, *end = is_definition(word) ? at : at + word.length;
        for (size_t length; (at += strcspn(at, CAPITALS)) < end; at += length)
            if ((length = strspn(at, CAPITALS)) == name.length && memcmp(at, name.text, length) == 0)
                return true;
    }
    return false;
}

static bool spells(struct span word, const char *name) {
    return strlen(name) == word.length && strncasecmp(word.text, name, word.length) == 0;
}

static const char *name_in_op(const struct op *op, struct span name) {
    for (int i = 0; i < op->operand_count; i++)
        if (spells(name, op->operands[i].name))
            return op->operands[i].name;
    for (int i = 0; i < op->param_count; i++)
        if (spells(name, op->params[i].name))
            return op->params[i].name;
    return NULL;
}

/* `ACT=gelu` would define a name that nothing uses, and the cell would silently go without it. */
static bool check_capitals(const char *line, struct error *error) {
    struct span word = {line, 0};
    const struct op *op;
    char first[CALL_NAME_SIZE];
    next_word(&word);
    snprintf(first, sizeof first, "%.*s", (int)word.length, word.text);
    if (!op_find(first, &op, &(struct error){0}))
        return true;
    while (next_word(&word)) {
        struct span name = {word.text, strcspn(word.text, "=")};
        const char *meant = is_definition(word) ? name_in_op(op, name) : NULL;
        if (meant && !is_used(line, name))
            return fail(error, KILN_BAD_PARAMETER,
                        "%.*s: capitals define a name, and nothing uses this one; did you mean %s?",
                        (int)word.length, word.text, meant);
    }
    return true;
}

static bool check_blanks(const char *line, struct error *error) {
    return (!strstr(line, "\xc2\xa0") && !strstr(line, "\xe2\x80\x8b")) ||
           fail(error, KILN_BAD_PARAMETER,
                "it holds a no-break or zero-width space (U+00A0 or U+200B); type a plain one");
}

/* Up to the comma or brace that ends it. Commas in a list belong to the list. */
static struct span choice_at(const char *text) {
    size_t length = 0;
    for (bool in_list = false; !strchr(in_list ? "{}" : "{},", text[length]); length++)
        in_list = text[length] == '[' || (in_list && text[length] != ']');
    return (struct span){text, length};
}

/* `open` is at a brace. */
static size_t count_choices(const char *open) {
    size_t count = 1;
    while (*(open += 1 + choice_at(open + 1).length) == ',')
        count++;
    return count;
}

static bool count_cells(const char *grid, size_t *cells, struct error *error) {
    *cells = 1;
    for (const char *open = grid; (open = strchr(open, '{')); open++) {
        if (open[1 + strcspn(open + 1, "{} \t")] != '}')
            return fail(error, KILN_BAD_PARAMETER, "%.*s: braces must close, with no blank or brace inside",
                        (int)strcspn(open, BLANKS), open);
        if ((*cells *= count_choices(open)) > GRID_MAX_CELLS)
            return fail(error, KILN_LIMIT_EXCEEDED, "the grid has more than %d cells", GRID_MAX_CELLS);
    }
    return true;
}

static bool choose(const char *grid, size_t index, size_t cells, struct line *chosen, struct error *error) {
    for (const char *open; (open = strchr(grid, '{')); grid = strchr(open, '}') + 1) {
        size_t choices = count_choices(open);
        struct span choice = choice_at(open + 1);
        cells /= choices;
        for (size_t skipped = index / cells % choices; skipped > 0; skipped--)
            choice = choice_at(choice.text + choice.length + 1);
        if (!append(chosen, (struct span){grid, (size_t)(open - grid)}, error) ||
            !append(chosen, choice, error))
            return false;
    }
    return append(chosen, (struct span){grid, strlen(grid)}, error);
}

bool grid_expand(const char *line, const char *shared, grid_visit_fn *visit, void *context,
                 struct error *error) {
    struct line grid = {0};
    size_t cells;
    if (!append(&grid, (struct span){line, strlen(line)}, error) || !check_blanks(line, error) ||
        !check_capitals(line, error) || !borrow_definitions(&grid, line, shared, error) ||
        !count_cells(grid.text, &cells, error))
        return false;
    for (size_t index = 0; index < cells; index++) {
        struct line chosen = {0}, cell = {0};
        if (!choose(grid.text, index, cells, &chosen, error) || !substitute(chosen.text, &cell, error) ||
            !visit(context, cell.text, error))
            return false;
    }
    return true;
}
