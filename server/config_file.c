/* Feeds inih one tidied line at a time. Left to itself, it would take an indented key for the rest of the
 * value above, split a long line in two, and pass over text after a section's name. It would also cut that
 * name short and keep quiet about an empty section, so headers are taken here. */
#include <errno.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/bom.h"
#include "server/config.h"

enum {
    FILE_LIMIT = 256 << 10,
    MOST_SECTIONS = 4096
};

struct reading {
    struct config *config;
    const char *next;
    int line;
    config_text header;
    struct section *section; /* under that header, if it begins one */
    int set_on_line[64];
    bool failed;
    struct error *error;
};

static bool is_blank(char c) {
    return c == ' ' || c == '\t';
}

static size_t length_before_comment(const char *line, size_t length) {
    size_t end = 0;
    for (bool quoted = false; end < length; end++) {
        quoted ^= line[end] == '"';
        if (!quoted && (line[end] == '#' || line[end] == ';') && (end == 0 || is_blank(line[end - 1])))
            break;
    }
    while (end > 0 && is_blank(line[end - 1]))
        end--;
    return end;
}

static bool check_line(const char *line, size_t length, int capacity, struct error *error) {
    if (length >= (size_t)capacity - 2)
        return fail(error, KILN_BAD_FILE, "the line is %zu bytes long; the limit is %d", length,
                    capacity - 3);
    if (memmem(line, length, "\xc2\xa0", 2))
        return fail(error, KILN_BAD_FILE, "the line holds a no-break space (U+00A0); type a plain one");
    if (length && line[0] == '[' && memchr(line, ']', length) != line + length - 1)
        return fail(error, KILN_BAD_FILE, "'%.*s' must be a [section] alone on its line", (int)length, line);
    if (length && line[0] != '[' && !memchr(line, '=', length) && !memchr(line, ':', length))
        return fail(error, KILN_BAD_FILE, "'%.*s' is not a [section], a 'key = value' or a comment",
                    (int)length, line);
    return true;
}

/* Without blanks round it, or one pair of quotes. */
static void unwrap(config_text out, const char *text) {
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length > 0 && is_blank(text[length - 1]))
        length--;
    size_t quoted = length >= 2 && (*text == '"' || *text == '\'') && text[length - 1] == *text;
    snprintf(out, CONFIG_TEXT_SIZE, "%.*s", (int)(length - 2 * quoted), text + quoted);
}

static bool add_section(struct reading *reading, enum section_kind kind, const char *name) {
    struct config *config = reading->config;
    struct section section;
    section_init(&section, kind);
    section.line = reading->line;
    if (!section_set_name(&section, name, reading->error))
        return false;
    for (size_t i = 0; i < config->section_count; i++)
        if (config->sections[i].kind == kind && strcmp(config->sections[i].name, section.name) == 0)
            return fail(reading->error, KILN_BAD_FILE, "[%s] was already begun on line %d", reading->header,
                        config->sections[i].line);
    if (config->section_count == MOST_SECTIONS)
        return fail(reading->error, KILN_BAD_FILE, "there are more than %d named sections", MOST_SECTIONS);
    size_t room = 1; /* a power of two, so that few calls move the list */
    while (room <= config->section_count)
        room *= 2;
    struct section *sections = config->sections;
    if (room / 2 == config->section_count)
        sections = realloc(sections, room * sizeof *sections);
    if (!sections)
        return fail(reading->error, KILN_OUT_OF_MEMORY, "no memory for a section");
    config->sections = sections;
    reading->section = &sections[config->section_count++];
    *reading->section = section;
    return true;
}

static bool take_header(struct reading *reading, const char *inside, size_t length) {
    config_text text, name;
    snprintf(text, sizeof text, "%.*s", (int)length, inside);
    unwrap(reading->header, text);
    size_t word = strcspn(reading->header, " \t");
    snprintf(text, sizeof text, "%.*s", (int)word, reading->header);
    unwrap(name, reading->header + word);
    enum section_kind kind = section_kind_named(text);
    reading->section = kind == SECTION_DEFAULTS ? &reading->config->tenant_defaults : NULL;
    if (kind == SECTION_DEFAULTS && *name)
        return fail(reading->error, KILN_BAD_FILE, "[tenants] takes no name; did you mean [tenant %s]?",
                    name);
    return kind == SECTION_DEFAULTS || kind == SECTION_KINDS || add_section(reading, kind, name);
}

static char *next_line(char *out, int capacity, void *context) {
    struct reading *reading = context;
    if (reading->failed || !*reading->next)
        return NULL;
    const char *line = reading->next + strspn(reading->next, " \t");
    size_t length = strcspn(line, "\r\n");
    reading->next = line + length + (strncmp(line + length, "\r\n", 2) == 0 ? 2 : line[length] != '\0');
    reading->line++;
    length = length_before_comment(line, length);
    reading->failed = !check_line(line, length, capacity, reading->error) ||
                      (length && *line == '[' && !take_header(reading, line + 1, length - 2));
    if (reading->failed)
        return NULL;
    snprintf(out, (size_t)capacity, "%.*s\n", (int)length, line);
    return out;
}

static bool set_once(struct reading *reading, const char *key, const char *value) {
    struct section *section = reading->section;
    size_t index = 0;
    if (section ? !section_set(section, key, value, &index, reading->error)
                : !config_set(reading->config, reading->header, key, value, &index, reading->error))
        return false;
    int *line = section ? &section->set_on_line[index] : &reading->set_on_line[index];
    if (*line)
        return fail(reading->error, KILN_BAD_FILE, "%s was already set on line %d", key, *line);
    *line = reading->line;
    return true;
}

static int take_setting(void *context, const char *section, const char *key, const char *value) {
    (void)section;
    struct reading *reading = context;
    config_text bare_value;
    unwrap(bare_value, value);
    reading->failed = !set_once(reading, key, bare_value);
    return !reading->failed;
}

static bool parse(struct config *config, const char *path, const char *text, struct error *error) {
    struct reading reading = {.config = config, .next = text + bom_size(text, strlen(text)), .error = error};
    int bad_line = ini_parse_stream(next_line, &reading, take_setting, &reading);
    if (!reading.failed && bad_line != 0)
        return fail(error, KILN_BAD_FILE, "%s:%d: the line cannot be read", path, bad_line);
    if (!reading.failed && sections_finish(config->sections, config->section_count, &config->tenant_defaults,
                                           &reading.line, error))
        return true;
    error->status = KILN_BAD_FILE;
    error_prefix(error, "%s:%d", path, reading.line);
    return false;
}

static bool read_text(const char *path, char *text, struct error *error) {
    FILE *file = fopen(path, "re");
    if (!file)
        return fail(error, KILN_BAD_FILE, "%s: %s", path, strerror(errno));
    size_t size = fread(text, 1, FILE_LIMIT + 1, file);
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        return fail(error, KILN_BAD_FILE, "%s: %s", path, strerror(cause));
    if (size > FILE_LIMIT)
        return fail(error, KILN_BAD_FILE, "%s: the file is over the limit of %d bytes", path, FILE_LIMIT);
    if (memchr(text, '\0', size))
        return fail(error, KILN_BAD_FILE, "%s: the file holds NUL bytes, as UTF-16 does; save it as UTF-8",
                    path);
    return true;
}

bool config_load(struct config *config, const char *path, struct error *error) {
    char *text = calloc(FILE_LIMIT + 1, 1);
    if (!text)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory to read %s", path);
    bool loaded = read_text(path, text, error) && parse(config, path, text, error);
    free(text);
    return loaded;
}
