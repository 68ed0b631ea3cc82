/* The daemon's settings. configs/kilnd.conf explains each one. */
#ifndef KILN_SERVER_CONFIG_H
#define KILN_SERVER_CONFIG_H

#include "server/config_section.h"

enum {
    CONFIG_MOST_UPLOAD_THREADS = 16,
    CONFIG_MOST_CONNECTIONS = 16384
};

struct setting;

struct config {
    config_text socket, group;
    uint64_t drain_ms, watchdog_ms, hang_ms, restart_limit;
    config_text metrics_listen;
    uint64_t metrics_tenants;

    config_text device, tables, site_tables, objects, cpu_isa;
    uint64_t cpu_threads, force_staging;

    uint64_t connections, buffers, device_memory, shared_memory, scratch, job_flops, cached_plans;
    uint64_t weights_cache; /* 0 is a size, so "auto" is CONFIG_UNLIMITED */
    uint64_t upload_threads;

    uint64_t slice_us, floor_percent, merge_wait_us, merge_quorum, spin_us, device_spin_us, nap_us;

    struct section tenant_defaults, *sections;
    size_t section_count;
};

/* Only config_load allocates what config_clear frees. */
void config_init(struct config *config);
void config_clear(struct config *config);

/* For the sections that are no `struct section`. Names ignore letter case. *index, if asked for, tells
 * settings apart and is below 64. */
bool config_set(struct config *config, const char *section, const char *key, const char *value, size_t *index,
                struct error *error);

/* By that index. NULL past the last. */
const struct setting *config_setting(size_t index);

/* Applies an INI file. Fails with KILN_BAD_FILE and "FILE:LINE: cause". */
bool config_load(struct config *config, const char *path, struct error *error);

/* Writes every setting, as an INI file. */
void config_print(const struct config *config, FILE *out);

#endif
