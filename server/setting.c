#include "server/setting.h"

#include <ctype.h>
#include <grp.h>
#include <inttypes.h>
#include <math.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "server/service_class.h"
#include "server/watch/address.h"

static const char DIGITS[] = "0123456789";

static bool is_one_of(const char *value, const char *const *words) {
    while (*words && strcasecmp(value, *words) != 0)
        words++;
    return *words != NULL;
}
#define IS_ONE_OF(value, ...) is_one_of((value), (const char *const[]){__VA_ARGS__, NULL})

static bool is_device(const char *value) {
    size_t prefix = strncasecmp(value, "cuda:", 5) == 0 ? 5 : strncasecmp(value, "hip:", 4) == 0 ? 4 : 0;
    size_t digits = strspn(value + prefix, DIGITS);
    return prefix ? digits > 0 && digits < 5 && !value[prefix + digits] : IS_ONE_OF(value, "auto", "cpu");
}

static bool check_name(const char *what, const char *name, struct error *error) {
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || (name[length] && strchr("._-", name[length])))
        length++;
    return (!name[length] && length < CONFIG_NAME_SIZE) ||
           fail(error, KILN_INVALID_ARGUMENT,
                "%s is '%s'; it must be at most %d letters, digits, '.', '_' and '-'", what, name,
                CONFIG_NAME_SIZE - 1);
}

bool setting_next_item(const char **list, config_text item) {
    static const char SEPARATORS[] = ", \t";
    *list += strspn(*list, SEPARATORS);
    size_t length = strcspn(*list, SEPARATORS);
    snprintf(item, CONFIG_TEXT_SIZE, "%.*s", (int)length, *list);
    *list += length;
    return length > 0;
}

bool setting_find_user(const char *name, id_t *user, struct error *error) {
    const struct passwd *entry = getpwnam(name);
    unsigned long number = strtoul(name, NULL, 10);
    if (!entry && (name[strspn(name, DIGITS)] || number >= (uid_t)-1))
        return fail(error, KILN_INVALID_ARGUMENT, "this machine has no user '%s'", name);
    *user = entry ? entry->pw_uid : (uid_t)number;
    return true;
}

bool setting_find_group(const char *name, id_t *group, struct error *error) {
    const struct group *entry = getgrnam(name);
    unsigned long number = strtoul(name, NULL, 10);
    if (!entry && (name[strspn(name, DIGITS)] || number >= (gid_t)-1))
        return fail(error, KILN_INVALID_ARGUMENT, "this machine has no group '%s'", name);
    *group = entry ? entry->gr_gid : (gid_t)number;
    return true;
}

static bool find_ids(const struct setting *setting, struct id_list *list, struct error *error) {
    const char *rest = list->text;
    config_text name;
    for (list->count = 0; setting_next_item(&rest, name); list->count++)
        if (!(setting->type == USERS ? setting_find_user : setting_find_group)(name, &list->ids[list->count],
                                                                               error))
            return false;
    return true;
}

static bool set_text(const struct setting *setting, const char *value, char *field, struct error *error) {
    size_t length = strlen(value);
    if (setting->type == DEVICE && !is_device(value))
        return fail(error, KILN_INVALID_ARGUMENT, "device is '%s'; it must be auto, cpu, cuda:N or hip:N",
                    value);
    if (setting->type == ISA && !IS_ONE_OF(value, "auto", "avx512", "avx2", "generic"))
        return fail(error, KILN_INVALID_ARGUMENT, "cpu_isa is '%s'; it must be auto, avx512, avx2 or generic",
                    value);
    if (setting->type == ADDRESS && *value && !address_parse(setting->key, value, &(union address){0}, error))
        return false;
    if (setting->type == NAME && !check_name(setting->key, value, error))
        return false;
    if (length >= CONFIG_TEXT_SIZE)
        return fail(error, KILN_INVALID_ARGUMENT, "%s is too long: %zu bytes, where the limit is %d",
                    setting->key, length, CONFIG_TEXT_SIZE - 1);
    for (size_t i = 0; i <= length; i++)
        field[i] = (char)(setting->type <= GROUPS ? value[i] : tolower((unsigned char)value[i]));
    return true;
}

/* 0 for text that is no unit. */
static double unit_bytes(const char *unit) {
    static const char PREFIXES[] = "kmgt";
    unit += strspn(unit, " \t");
    if (IS_ONE_OF(unit, "", "b"))
        return 1;
    const char *prefix = strchr(PREFIXES, tolower((unsigned char)*unit));
    return prefix && IS_ONE_OF(unit + 1, "", "ib") ? ldexp(1, 10 * (int)(prefix - PREFIXES + 1)) : 0;
}

/* A point is taken only before a unit or an exponent, since "2.000" may mean two or two thousand. */
static bool parse_number(const struct setting *setting, const char *value, double *number) {
    char *end;
    *number = strtod(value, &end);
    size_t length = (size_t)(end - value);
    double unit = setting->type == SIZE ? unit_bytes(end) : *end == '\0';
    bool bare_point = memchr(value, '.', length) && unit == 1 && !strpbrk(value, "eE");
    *number = unit > 1 ? floor(*number * unit) : *number;
    return isdigit((unsigned char)*value) && strspn(value, "0123456789.eE+") >= length && unit > 0 &&
           !bare_point && *number == floor(*number);
}

/* The word that may stand for a number, or NULL. */
static const char *word_of(const struct setting *setting) {
    return isalpha((unsigned char)*setting->fallback) ? setting->fallback : NULL;
}

static uint64_t value_of_word(const struct setting *setting) {
    return strcmp(setting->fallback, "auto") == 0 && setting->min > 0 ? CONFIG_AUTO : CONFIG_UNLIMITED;
}

static bool set_number(const struct setting *setting, const char *value, uint64_t *field,
                       struct error *error) {
    const char *word = word_of(setting);
    double number;
    if (word && strcasecmp(value, word) == 0) {
        *field = value_of_word(setting);
        return true;
    }
    if (!parse_number(setting, value, &number))
        return fail(error, KILN_INVALID_ARGUMENT, "%s is '%s'; it must be %s%s%s", setting->key, value,
                    word ? word : "", word ? " or " : "",
                    setting->type == SIZE ? "a size in bytes, KiB, MiB, GiB or TiB, such as 512 MiB"
                                          : "a whole number with no sign, separator or unit");
    if (number < (double)setting->min || number > (double)setting->max)
        return fail(error, KILN_INVALID_ARGUMENT, "%s is %s; it must be from %" PRIu64 " to %" PRIu64,
                    setting->key, value, setting->min, setting->max);
    *field = (uint64_t)number;
    return true;
}

static bool set_class(const struct setting *setting, const char *value, uint64_t *field,
                      struct error *error) {
    *field = class_named(value);
    return *field != CLASS_COUNT ||
           fail(error, KILN_INVALID_ARGUMENT, "%s is '%s'; it must be " CLASS_NAMES, setting->key, value);
}

bool setting_apply(void *base, const struct setting *setting, const char *value, struct error *error) {
    void *field = (char *)base + setting->offset;
    if (setting->type == USERS || setting->type == GROUPS)
        return set_text(setting, value, field, error) && find_ids(setting, field, error);
    if (setting->type < SWITCH)
        return set_text(setting, value, field, error);
    if (setting->type == CLASS)
        return set_class(setting, value, field, error);
    if (setting->type != SWITCH)
        return set_number(setting, value, field, error);
    bool on = IS_ONE_OF(value, "yes", "true", "on", "1");
    if (!on && !IS_ONE_OF(value, "no", "false", "off", "0"))
        return fail(error, KILN_INVALID_ARGUMENT, "%s is '%s'; it must be yes or no", setting->key, value);
    *(uint64_t *)field = on;
    return true;
}

static void print_value(const struct setting *setting, const void *field, FILE *out) {
    if (setting->type < SWITCH) {
        char text[4 * CONFIG_TEXT_SIZE];
        text_escape(text, sizeof text, field);
        fprintf(out, "%s%s", *text ? " " : "", text);
        return;
    }
    uint64_t number = *(const uint64_t *)field;
    if (setting->type == SWITCH)
        fputs(number ? " yes" : " no", out);
    else if (setting->type == CLASS)
        fprintf(out, " %s", class_name((enum service_class)number));
    else if (word_of(setting) && number == value_of_word(setting))
        fprintf(out, " %s", word_of(setting));
    else if (setting->type == SIZE && number % MIB == 0)
        fprintf(out, " %" PRIu64 " MiB", number / MIB);
    else
        fprintf(out, " %" PRIu64, number);
}

void setting_print(const void *base, const struct setting *setting, FILE *out) {
    fprintf(out, "%s =", setting->key);
    print_value(setting, (const char *)base + setting->offset, out);
    fputc('\n', out);
}
