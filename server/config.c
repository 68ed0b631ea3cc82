#include "server/config.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "server/setting.h"

#define FIELD(name) #name, offsetof(struct config, name)

static const struct setting SETTINGS[] = {
    {"daemon", FIELD(socket), TEXT, "", 0, 0},
    {"daemon", FIELD(group), TEXT, "auto", 0, 0},
    {"daemon", FIELD(drain_ms), NUMBER, "5000", 0, 3600000},
    {"daemon", FIELD(watchdog_ms), NUMBER, "2000", 50, 3600000},
    {"daemon", FIELD(hang_ms), NUMBER, "10000", 0, 3600000},
    {"daemon", FIELD(restart_limit), NUMBER, "5", 0, 1000000},
    {"daemon", FIELD(metrics_listen), ADDRESS, "", 0, 0},
    {"daemon", FIELD(metrics_tenants), SWITCH, "yes", 0, 1},
    {"device", FIELD(device), DEVICE, "auto", 0, 0},
    {"device", FIELD(tables), TEXT, "", 0, 0},
    {"device", FIELD(site_tables), TEXT, "auto", 0, 0},
    {"device", FIELD(objects), TEXT, "", 0, 0},
    {"device", FIELD(cpu_threads), NUMBER, "auto", 1, 1024},
    {"device", FIELD(cpu_isa), ISA, "auto", 0, 0},
    {"device", FIELD(force_staging), SWITCH, "no", 0, 1},
    {"limits", FIELD(connections), NUMBER, "1024", 1, CONFIG_MOST_CONNECTIONS},
    {"limits", FIELD(buffers), NUMBER, "16384", 1, 1 << 20},
    {"limits", FIELD(device_memory), SIZE, "auto", MIB, LARGEST_SIZE},
    {"limits", FIELD(shared_memory), SIZE, "auto", 4096, LARGEST_SIZE},
    {"limits", FIELD(scratch), SIZE, "4 GiB", 4096, LARGEST_SIZE},
    {"limits", FIELD(job_flops), NUMBER, "1e15", 1, UINT64_C(1000000000000000000)},
    {"limits", FIELD(cached_plans), NUMBER, "1024", 1, 65536},
    {"limits", FIELD(weights_cache), SIZE, "auto", 0, LARGEST_SIZE},
    {"limits", FIELD(upload_threads), NUMBER, "auto", 1, CONFIG_MOST_UPLOAD_THREADS},
    {"dispatch", FIELD(slice_us), NUMBER, "2000", 0, 60000000},
    {"dispatch", FIELD(floor_percent), NUMBER, "5", 0, 30},
    {"dispatch", FIELD(merge_wait_us), NUMBER, "10000", 0, 60000000},
    {"dispatch", FIELD(merge_quorum), NUMBER, "1", 1, 64},
    {"dispatch", FIELD(spin_us), NUMBER, "200", 0, 1000000},
    {"dispatch", FIELD(device_spin_us), NUMBER, "2000", 0, 60000000},
    {"dispatch", FIELD(nap_us), NUMBER, "50", 1, 100000},
};
enum {
    SETTING_COUNT = sizeof SETTINGS / sizeof *SETTINGS
};
_Static_assert(SETTING_COUNT <= 64, "config_set promises it");

void config_init(struct config *config) {
    struct error never;
    *config = (struct config){0};
    for (size_t i = 0; i < SETTING_COUNT; i++)
        setting_apply(config, &SETTINGS[i], SETTINGS[i].fallback, &never);
    section_init(&config->tenant_defaults, SECTION_DEFAULTS);
}

void config_clear(struct config *config) {
    free(config->sections);
    config->sections = NULL;
    config->section_count = 0;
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
    return fail(error, KILN_INVALID_ARGUMENT,
                "'%s' is not under one of the sections [daemon], [device], [limits], [dispatch], [tenants], "
                "[tenant NAME], [user NAME] and [weights NAME], but under [%s]",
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
        return setting_apply(config, setting, value, error);
    }
    return fail_unknown(section, key, error);
}

const struct setting *config_setting(size_t index) {
    return index < SETTING_COUNT ? &SETTINGS[index] : NULL;
}

void config_print(const struct config *config, FILE *out) {
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        if (i == 0 || strcmp(SETTINGS[i].section, SETTINGS[i - 1].section) != 0)
            fprintf(out, "%s[%s]\n", i ? "\n" : "", SETTINGS[i].section);
        setting_print(config, &SETTINGS[i], out);
    }
    section_print(&config->tenant_defaults, out);
    for (size_t i = 0; i < config->section_count; i++)
        section_print(&config->sections[i], out);
}
