#include "kernels/measure/cell_set.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/core/name_list.h"
#include "kernels/measure/grid.h"
#include "kernels/measure/text_file.h"
#include "kernels/table/locate.h"

enum {
    DEFINITIONS_LIMIT = 64 << 10
};

static const char PRESET_SUFFIX[] = ".cells";

static bool add_cell(void *context, const char *text, struct error *error) {
    struct cell_set *set = context;
    struct cell cell;
    char canonical[CELL_TEXT_SIZE];
    if (!cell_parse(text, &cell, error))
        return false;
    cell_format(&cell, canonical);
    for (size_t i = 0; i < set->count; i++)
        if (strcmp(set->texts[i], canonical) == 0)
            return true;
    if (set->count == CELL_SET_MAX)
        return fail(error, KILN_LIMIT_EXCEEDED, "there are more than %d cells", CELL_SET_MAX);
    char **texts = realloc(set->texts, (set->count + 1) * sizeof *texts);
    if (texts)
        set->texts = texts;
    if (!texts || !(texts[set->count] = strdup(canonical)))
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a cell");
    set->count++;
    return true;
}

bool cell_set_add(struct cell_set *set, const char *line, struct error *error) {
    return cell_set_add_using(set, line, "", error);
}

bool cell_set_add_using(struct cell_set *set, const char *line, const char *definitions,
                        struct error *error) {
    return grid_expand(line, definitions, add_cell, set, error);
}

bool continues_cell(const char *word) {
    return word && word[strcspn(word, "= \t")] == '=';
}

bool cell_set_take_words(struct cell_set *set, char ***words, struct error *error) {
    char line[CELL_TEXT_SIZE + 1] = ""; /* a line that fills it is refused as too long */
    do {
        size_t length = strlen(line);
        snprintf(line + length, sizeof line - length, "%s%s", length ? " " : "", *(*words)++);
    } while (continues_cell(**words));
    return cell_set_add(set, line, error);
}

static bool count_cell(void *count, const char *text, struct error *error) {
    (void)text;
    return ++*(size_t *)count <= CELL_SET_MAX ||
           fail(error, KILN_LIMIT_EXCEEDED, "there are more than %d cells, repeated ones included",
                CELL_SET_MAX);
}

/* Later definitions come first, and so count. */
static bool share(char **shared, const char *line, struct error *error) {
    char *joined;
    if (!line[strspn(line, " \t")])
        return true;
    if (strlen(line) + (*shared ? strlen(*shared) : 0) >= DEFINITIONS_LIMIT)
        return fail(error, KILN_LIMIT_EXCEEDED, "the lines of definitions are over their limit of %d bytes",
                    DEFINITIONS_LIMIT);
    if (asprintf(&joined, "%s %s", line, *shared ? *shared : "") < 0)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a definition");
    free(*shared);
    *shared = joined;
    return true;
}

static bool visit_lines(const char *content, grid_visit_fn *visit, void *context, struct error *error) {
    char *shared = NULL, *copy = strdup(content), *text = copy;
    bool ok = copy || fail(error, KILN_OUT_OF_MEMORY, "no host memory to read it");
    for (int number = 1; ok && text; number++) {
        char *line = text, *end = strpbrk(line, "\r\n");
        text = end ? end + 1 + (end[0] == '\r' && end[1] == '\n') : NULL;
        line[strcspn(line, "#\r\n")] = '\0';
        ok = grid_only_defines(line) ? share(&shared, line, error)
                                     : grid_expand(line, shared ? shared : "", visit, context, error);
        if (!ok)
            error_prefix(error, "line %d", number);
    }
    free(shared);
    free(copy);
    return ok;
}

bool cell_set_add_file(struct cell_set *set, const char *path, struct error *error) {
    char *text = text_file_read(path, error);
    bool ok =
        text && visit_lines(text, count_cell, &(size_t){0}, error) && visit_lines(text, add_cell, set, error);
    if (!ok)
        error_prefix(error, "%s", path);
    free(text);
    return ok;
}

static int is_preset(const struct dirent *entry) {
    const char *dot = strrchr(entry->d_name, '.');
    return dot && strcmp(dot, PRESET_SUFFIX) == 0;
}

static bool unknown_preset(const char *folder, const char *name, struct error *error) {
    struct name_list known = {0};
    struct dirent **entries;
    int count = scandir(folder, &entries, is_preset, alphasort);
    if (count < 0)
        return fail(error, KILN_BAD_FILE, "cannot read the presets in %s: %s", folder, strerror(errno));
    for (int i = 0; i < count; i++) {
        *strrchr(entries[i]->d_name, '.') = '\0';
        name_list_add(&known, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return fail(error, KILN_INVALID_ARGUMENT, "unknown preset \"%s\"; the presets are %s", name,
                name_list_text(&known));
}

bool cell_set_add_preset(struct cell_set *set, const char *names, struct error *error) {
    struct data_dirs dirs;
    if (!locate_data(&dirs, error))
        return false;
    do {
        char name[CALL_NAME_SIZE] = "", path[PATH_MAX + sizeof name + sizeof PRESET_SUFFIX];
        size_t length = strcspn(names, ",");
        for (size_t i = 0; i < length && i + 1 < sizeof name; i++)
            name[i] = (char)tolower((unsigned char)names[i]);
        snprintf(path, sizeof path, "%s/%s%s", dirs.presets, name, PRESET_SUFFIX);
        if (strchr(name, '/') || access(path, F_OK) != 0)
            return unknown_preset(dirs.presets, name, error);
        if (!cell_set_add_file(set, path, error))
            return false;
        names += length;
    } while (*names++);
    return true;
}

void cell_set_free(struct cell_set *set) {
    for (size_t i = 0; i < set->count; i++)
        free(set->texts[i]);
    free(set->texts);
    *set = (struct cell_set){0};
}
