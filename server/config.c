#include "server/config.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum setting_type {
    TEXT,
    DEVICE,
    ISA,
    SWITCH, /* from here on the field is a uint64_t */
    NUMBER,
    SIZE,
};

struct setting {
    const char *section, *key;
    size_t offset;
    enum setting_type type;
    const char *fallback; /* "auto" here also allows it as a value */
    uint64_t min, max;
};

#define FIELD(name) #name, offsetof(struct config, name)
#define MIB (UINT64_C(1) << 20)
#define LARGEST_SIZE (UINT64_C(1) << 46)

static const struct setting SETTINGS[] = {
    {"daemon", FIELD(socket), TEXT, "", 0, 0},
    {"daemon", FIELD(group), TEXT, "", 0, 0},
    {"daemon", FIELD(drain_ms), NUMBER, "5000", 0, 3600000},
    {"daemon", FIELD(watchdog_ms), NUMBER, "2000", 50, 3600000},
    {"device", FIELD(device), DEVICE, "auto", 0, 0},
    {"device", FIELD(tables), TEXT, "", 0, 0},
    {"device", FIELD(objects), TEXT, "", 0, 0},
    {"device", FIELD(cpu_threads), NUMBER, "auto", 1, 1024},
    {"device", FIELD(cpu_isa), ISA, "auto", 0, 0},
    {"device", FIELD(force_staging), SWITCH, "no", 0, 1},
    {"limits", FIELD(connections), NUMBER, "1024", 1, 16384},
    {"limits", FIELD(buffers), NUMBER, "16384", 1, 1 << 20},
    {"limits", FIELD(device_memory), SIZE, "auto", MIB, LARGEST_SIZE},
    {"limits", FIELD(shared_memory), SIZE, "auto", 4096, LARGEST_SIZE},
    {"limits", FIELD(scratch), SIZE, "4 GiB", 4096, LARGEST_SIZE},
    {"limits", FIELD(job_flops), NUMBER, "1e15", 1, UINT64_C(1000000000000000000)},
    {"limits", FIELD(cached_plans), NUMBER, "1024", 1, 65536},
    {"dispatch", FIELD(slice_us), NUMBER, "2000", 0, 60000000},
    {"dispatch", FIELD(spin_us), NUMBER, "200", 0, 1000000},
    {"dispatch", FIELD(device_spin_us), NUMBER, "2000", 0, 60000000},
    {"dispatch", FIELD(nap_us), NUMBER, "50", 1, 100000},
};
enum {
    SETTING_COUNT = sizeof SETTINGS / sizeof *SETTINGS
};
_Static_assert(SETTING_COUNT <= 64, "config_set promises it");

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

static bool set_text(const struct setting *setting, const char *value, char *field, struct error *error) {
    size_t length = strlen(value);
    if (setting->type == DEVICE && !is_device(value))
        return fail(error, KILN_INVALID_ARGUMENT, "device is '%s'; it must be auto, cpu, cuda:N or hip:N",
                    value);
    if (setting->type == ISA && !IS_ONE_OF(value, "auto", "avx512", "avx2", "generic"))
        return fail(error, KILN_INVALID_ARGUMENT, "cpu_isa is '%s'; it must be auto, avx512, avx2 or generic",
                    value);
    if (length >= CONFIG_TEXT_SIZE)
        return fail(error, KILN_INVALID_ARGUMENT, "%s is too long: %zu bytes, where the limit is %d",
                    setting->key, length, CONFIG_TEXT_SIZE - 1);
    for (size_t i = 0; i <= length; i++)
        field[i] = (char)(setting->type == TEXT ? value[i] : tolower((unsigned char)value[i]));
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

static bool set_number(const struct setting *setting, const char *value, uint64_t *field,
                       struct error *error) {
    bool may_be_auto = strcmp(setting->fallback, "auto") == 0;
    double number = CONFIG_AUTO;
    if (!may_be_auto || strcasecmp(value, "auto") != 0) {
        if (!parse_number(setting, value, &number))
            return fail(error, KILN_INVALID_ARGUMENT, "%s is '%s'; it must be %s%s", setting->key, value,
                        may_be_auto ? "auto or " : "",
                        setting->type == SIZE ? "a size in bytes, KiB, MiB, GiB or TiB, such as 512 MiB"
                                              : "a whole number with no sign, separator or unit");
        if (number < (double)setting->min || number > (double)setting->max)
            return fail(error, KILN_INVALID_ARGUMENT, "%s is %s; it must be from %" PRIu64 " to %" PRIu64,
                        setting->key, value, setting->min, setting->max);
    }
    *field = (uint64_t)number;
    return true;
}

static bool apply(struct config *config, const struct setting *setting, const char *value,
                  struct error *error) {
    void *field = (char *)config + setting->offset;
    if (setting->type < SWITCH)
        return set_text(setting, value, field, error);
    if (setting->type != SWITCH)
        return set_number(setting, value, field, error);
    bool on = IS_ONE_OF(value, "yes", "true", "on", "1");
    if (!on && !IS_ONE_OF(value, "no", "false", "off", "0"))
        return fail(error, KILN_INVALID_ARGUMENT, "%s is '%s'; it must be yes or no", setting->key, value);
    *(uint64_t *)field = on;
    return true;
}

void config_init(struct config *config) {
    struct error never;
    *config = (struct config){0};
    for (size_t i = 0; i < SETTING_COUNT; i++)
        apply(config, &SETTINGS[i], SETTINGS[i].fallback, &never);
}

static bool fail_unknown(const char *section, const char *key, struct error *error) {
    char known[ERROR_MESSAGE_SIZE] = "";
    size_t used = 0;
    for (size_t i = 0; i < SETTING_COUNT; i++)
        if (strcasecmp(section, SETTINGS[i].section) == 0)
            used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "",
                                     SETTINGS[i].key);
    if (used)
        return fail(error, KILN_INVALID_ARGUMENT, "[%s] has no setting '%s'; it has %s", section, key, known);
    return fail(
        error, KILN_INVALID_ARGUMENT,
        "'%s' is not under one of the sections [daemon], [device], [limits] and [dispatch], but under [%s]",
        key, section);
}

bool config_set(struct config *config, const char *section, const char *key, const char *value, size_t *index,
                struct error *error) {
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        const struct setting *setting = &SETTINGS[i];
        if (strcasecmp(key, setting->key) != 0)
            continue;
        if (strcasecmp(section, setting->section) != 0)
            return fail(error, KILN_INVALID_ARGUMENT, "%s belongs under [%s], not under [%s]", setting->key,
                        setting->section, section);
        if (index)
            *index = i;
        return apply(config, setting, value, error);
    }
    return fail_unknown(section, key, error);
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
    else if (number == CONFIG_AUTO && setting->min > 0)
        fputs(" auto", out);
    else if (setting->type == SIZE && number % MIB == 0)
        fprintf(out, " %" PRIu64 " MiB", number / MIB);
    else
        fprintf(out, " %" PRIu64, number);
}

void config_print(const struct config *config, FILE *out) {
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        if (i == 0 || strcmp(SETTINGS[i].section, SETTINGS[i - 1].section) != 0)
            fprintf(out, "%s[%s]\n", i ? "\n" : "", SETTINGS[i].section);
        fprintf(out, "%s =", SETTINGS[i].key);
        print_value(&SETTINGS[i], (const char *)config + SETTINGS[i].offset, out);
        fputc('\n', out);
    }
}
