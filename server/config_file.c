/* Feeds inih one tidied line at a time. Left to itself, it would take an indented key for the rest of the
 * value above, split a long line in two, and pass over text after a section's name. */
#include <errno.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

#include "server/config.h"

enum {
    FILE_LIMIT = 256 << 10
};

struct reading {
    struct config *config;
    const char *next;
    int line;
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

static char *next_line(char *out, int capacity, void *context) {
    struct reading *reading = context;
    if (reading->failed || !*reading->next)
        return NULL;
    const char *line = reading->next + strspn(reading->next, " \t");
    size_t length = strcspn(line, "\r\n");
    reading->next = line + length + (strncmp(line + length, "\r\n", 2) == 0 ? 2 : line[length] != '\0');
    reading->line++;
    length = length_before_comment(line, length);
    reading->failed = !check_line(line, length, capacity, reading->error);
    if (reading->failed)
        return NULL;
    snprintf(out, (size_t)capacity, "%.*s\n", (int)length, line);
    return out;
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

static bool set_once(struct reading *reading, const char *section, const char *key, const char *value) {
    size_t index = 0;
    if (!config_set(reading->config, section, key, value, &index, reading->error))
        return false;
    if (reading->set_on_line[index])
        return fail(reading->error, KILN_BAD_FILE, "%s was already set on line %d", key,
                    reading->set_on_line[index]);
    reading->set_on_line[index] = reading->line;
    return true;
}

static int take_setting(void *context, const char *section, const char *key, const char *value) {
    struct reading *reading = context;
    config_text bare_section, bare_value;
    unwrap(bare_section, section);
    unwrap(bare_value, value);
    reading->failed = !set_once(reading, bare_section, key, bare_value);
    return !reading->failed;
}

static bool parse(struct config *config, const char *path, const char *text, struct error *error) {
    struct reading reading = {.config = config, .next = text, .error = error};
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        reading.next += 3;
    int bad_line = ini_parse_stream(next_line, &reading, take_setting, &reading);
    if (!reading.failed && bad_line == 0)
        return true;
    if (!reading.failed)
        return fail(error, KILN_BAD_FILE, "%s:%d: the line cannot be read", path, bad_line);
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
