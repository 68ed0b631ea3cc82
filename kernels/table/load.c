/* Finds and reads a device's table files. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/table/table.h"

static bool load_file(struct table *table, const char *folder, const char *name, bool required,
                      const struct device *device, notice_fn *notice, struct error *error) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s.json", folder, name) >= PATH_MAX)
        return fail(error, KILN_BAD_FILE, "the path of the tables is too long: %.200s", folder);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return (errno == ENOENT && !required) || fail(error, KILN_BAD_FILE, "%s: %s", path, strerror(errno));
    char *text = malloc(TABLE_MAX_FILE_SIZE + 1);
    size_t size = text ? fread(text, 1, TABLE_MAX_FILE_SIZE + 1, file) : 0;
    bool ok;
    if (!text || ferror(file))
        ok = fail(error, KILN_BAD_FILE, "%s: %s", path, strerror(errno));
    else if (size > TABLE_MAX_FILE_SIZE)
        ok = fail(error, KILN_BAD_FILE, "%s: larger than the limit of %d bytes", path, TABLE_MAX_FILE_SIZE);
    else
        ok = table_parse(table, path, text, size, device, notice, error);
    free(text);
    fclose(file);
    return ok;
}

bool table_load(struct table *table, const char *folder, const struct device *device, notice_fn *notice,
                struct error *error) {
    for (int i = 0; i < DEVICE_MAX_TABLES && device->info.tables[i][0]; i++) {
        bool last = i + 1 == DEVICE_MAX_TABLES || !device->info.tables[i + 1][0];
        if (!load_file(table, folder, device->info.tables[i], last, device, notice, error))
            return false;
    }
    return true;
}

bool table_load_site(struct table *table, const char *site_dir, const struct device *device,
                     notice_fn *notice, struct error *error) {
    if (!site_dir || !*site_dir)
        return true;
    size_t first = table->row_count;
    if (!load_file(table, site_dir, device->info.arch, false, device, notice, error))
        return false;
    for (size_t i = first; i < table->row_count; i++)
        table->rows[i].origin.is_site = true;
    return true;
}
