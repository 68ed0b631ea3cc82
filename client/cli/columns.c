#include "client/cli/columns.h"

#include <locale.h>
#include <stdarg.h>
#include <string.h>
#include <wchar.h>

#include "protocol/error.h"

enum {
    MOST_COLUMNS = 32,
    CELL_SIZE = 2048,
    GAP = 2
};

struct columns columns_start(const char *alignment, const char *headings) {
    struct columns columns = {alignment, json_array()};
    for (int length; *headings; headings += length + (headings[length] == ' ')) {
        length = (int)strcspn(headings, " ");
        columns_add(&columns, "%.*s", length, headings);
    }
    return columns;
}

void columns_add(struct columns *columns, const char *format, ...) {
    char raw[CELL_SIZE], safe[CELL_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape(safe, sizeof safe, raw);
    json_array_append_new(columns->cells, json_string(*safe ? safe : "-"));
}

/* Where the locale cannot tell, each character counts once. */
static int width_of(const char *text) {
    int width = 0;
    for (size_t length; (length = printable_length((const unsigned char *)text)); text += length) {
        wchar_t character;
        int places = mbrtowc(&character, text, length, &(mbstate_t){0}) == length ? wcwidth(character) : 1;
        width += places < 0 ? 1 : places;
    }
    return width;
}

static void print_aligned(const struct columns *columns) {
    size_t count = strlen(columns->alignment), index;
    int widths[MOST_COLUMNS] = {0};
    const json_t *cell;
    json_array_foreach(columns->cells, index, cell) {
        int width = width_of(json_string_value(cell)), *widest = &widths[index % count];
        *widest = width > *widest ? width : *widest;
    }
    json_array_foreach(columns->cells, index, cell) {
        const char *text = json_string_value(cell);
        size_t column = index % count;
        int spare = widths[column] - width_of(text), before = columns->alignment[column] == 'r' ? spare : 0;
        printf("%*s%s", before, "", text);
        column + 1 < count ? printf("%*s", spare - before + GAP, "") : putchar('\n');
    }
}

void columns_finish(struct columns *columns) {
    locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), previous = uselocale(unicode);
    print_aligned(columns);
    uselocale(previous);
    if (unicode)
        freelocale(unicode);
    json_decref(columns->cells);
}

static struct amount scaled(double value, double step, const char *const *units) {
    struct amount amount;
    int decimals = 0;
    for (; value >= step && units[1]; units++, decimals = 1)
        value /= step;
    snprintf(amount.text, sizeof amount.text, "%.*f %s", decimals, value, *units);
    return amount;
}

struct amount amount_of_bytes(double bytes) {
    return scaled(bytes, 1024, (const char *const[]){"B", "KiB", "MiB", "GiB", "TiB", NULL});
}

struct amount amount_of_time(double nanoseconds) {
    return scaled(nanoseconds, 1000, (const char *const[]){"ns", "us", "ms", "s", NULL});
}
