#include "tests/kernels/proxy.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct device *real_of(struct device *device) {
    return ((struct proxy *)device)->real;
}

static bool proxy_reserve(struct device *device, uint64_t size, uint64_t *address, struct error *error) {
    return real_of(device)->ops->reserve(real_of(device), size, address, error);
}

static void proxy_release(struct device *device, uint64_t address, uint64_t size) {
    real_of(device)->ops->release(real_of(device), address, size);
}

static bool proxy_write(struct device *device, uint64_t address, const void *data, size_t size,
                        struct error *error) {
    return real_of(device)->ops->write(real_of(device), address, data, size, error);
}

static bool proxy_read(struct device *device, uint64_t address, void *data, size_t size,
                       struct error *error) {
    return real_of(device)->ops->read(real_of(device), address, data, size, error);
}

static bool proxy_create_queue(struct device *device, struct queue **queue, struct error *error) {
    return real_of(device)->ops->create_queue(real_of(device), queue, error);
}

static void proxy_close(struct device *device) {
    (void)device;
}

/* All that an engine and a rig use. */
static const struct device_ops OPS_OF_PROXY = {
    .reserve = proxy_reserve,
    .release = proxy_release,
    .write = proxy_write,
    .read = proxy_read,
    .create_queue = proxy_create_queue,
    .close = proxy_close,
};

bool proxy_open_engine(struct proxy *proxy, struct device *real, const struct variant *const *variants,
                       size_t count, const char *table, struct engine_options options, struct engine **engine,
                       struct error *error) {
    *proxy = (struct proxy){
        {.ops = &OPS_OF_PROXY, .info = real->info, .variants = variants, .variant_count = count}, real};
    memset(proxy->device.info.tables, 0, sizeof proxy->device.info.tables);
    snprintf(proxy->device.info.tables[0], sizeof proxy->device.info.tables[0], "proxy");

    const char *temporary = getenv("TMPDIR");
    char folder[PATH_MAX], path[PATH_MAX + sizeof "/proxy.json"];
    snprintf(folder, sizeof folder, "%s/kiln-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(folder))
        return fail(error, KILN_SYSTEM_ERROR, "%s: %s", folder, strerror(errno));
    snprintf(path, sizeof path, "%s/proxy.json", folder);
    FILE *file = fopen(path, "we");
    if (file) { /* or else the engine names the cause */
        fputs(table, file);
        fclose(file);
    }
    options.tables_dir = folder;
    bool ok = engine_adopt(&proxy->device, &options, engine, error);
    unlink(path);
    rmdir(folder);
    return ok;
}
