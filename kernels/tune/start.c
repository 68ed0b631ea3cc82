#include "kernels/tune/start.h"

#include <limits.h>

#include "kernels/measure/text_file.h"
#include "kernels/tune/grow.h"

/* The loader has accepted the file, if there is one. */
static void add_file(json_t *start, const char *name, const char *folder, const char *stem) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s.json", folder, stem);
    char *text = text_file_read(path, &(struct error){0});
    if (text)
        json_object_set_new(start, name, json_loads(text, 0, NULL));
    free(text);
}

bool start_read(const char *tables_dir, const char *site_dir, const struct device *device, json_t **start,
                struct error *error) {
    struct table table = {0};
    bool loads = table_load_site(&table, site_dir, device, NULL, error) &&
                 (!tables_dir || table_load(&table, tables_dir, device, NULL, error));
    table_free(&table);
    if (!loads)
        return false;
    *start = must_have(json_object());
    if (site_dir)
        add_file(*start, SITE_TABLE, site_dir, device->info.arch);
    for (int i = 0; tables_dir && i < DEVICE_MAX_TABLES && device->info.tables[i][0]; i++)
        add_file(*start, device->info.tables[i], tables_dir, device->info.tables[i]);
    return true;
}

bool start_parse(json_t *start, const struct device *device, struct table *table, struct error *error) {
    const char *name;
    json_t *content;
    json_object_foreach(start, name, content) {
        char *text = must_have(json_dumps(content, JSON_COMPACT | JSON_ENCODE_ANY));
        bool parsed = table_parse(table, name, text, strlen(text), device, NULL, error);
        free(text);
        if (!parsed)
            return false;
    }
    return true;
}

json_t *start_row(const json_t *start, const struct table_row *row) {
    return json_array_get(json_object_get(json_object_get(start, row->origin.path), "rows"),
                          row->origin.number - 1);
}
