/* Reading an engine's tables, and replacing them. */
#include <string.h>

#include "kernels/table/engine_state.h"

static bool read_site_table(const struct engine *engine, struct table *table, struct error *error) {
    return table_load_site(table, engine->site_dir, engine->device, engine->notice, error);
}

static bool read_chain(const struct engine *engine, struct table *table, struct error *error) {
    const struct device *device = engine->device;
    if (!table_load(table, engine->tables_dir, device, engine->notice, error))
        return false;
    return table->row_count > 0 || fail(error, KILN_BAD_FILE, "no table in %s has a row that %s can run",
                                        engine->tables_dir, device->info.arch);
}

bool engine_read_tables(const struct engine *engine, struct table *table, struct error *error) {
    return read_site_table(engine, table, error) && read_chain(engine, table, error);
}

bool engine_read_first_tables(struct engine *engine, bool skips_bad_site, struct error *error) {
    if (!read_site_table(engine, &engine->table, error)) {
        if (!skips_bad_site)
            return false;
        table_free(&engine->table);
        error_prefix(error, "going on without the site table");
        if (engine->notice)
            engine->notice(error->message);
    }
    return read_chain(engine, &engine->table, error);
}

const char *engine_site_dir(const struct engine *engine) {
    return engine->site_dir;
}

static bool has_default_row(const struct table *table, const struct family *family) {
    for (size_t i = 0; i < table->row_count; i++)
        if (table->rows[i].variant->family == family && table->rows[i].is_default)
            return true;
    return false;
}

static bool check_coverage(const struct engine *engine, const struct table *table, struct error *error) {
    for (const struct family *const *family = FAMILIES; *family; family++)
        if (has_default_row(&engine->table, *family) && !has_default_row(table, *family))
            return fail(error, KILN_BAD_FILE, "the tables in %s have lost their default rows for %s",
                        engine->tables_dir, (*family)->name);
    return true;
}

static bool has_setting(const struct table_row *rows, size_t count, const struct table_row *row) {
    for (const struct table_row *each = rows; each < rows + count; each++)
        if (each->variant == row->variant && memcmp(&each->knobs, &row->knobs, sizeof row->knobs) == 0)
            return true;
    return false;
}

/* A variant that is still untried gets all its settings checked at its first use. */
static struct table_row *next_untried_row(const struct engine *engine, const struct table *table) {
    for (struct table_row *row = table->rows; row < table->rows + table->row_count; row++) {
        if (row->is_tried || engine->standings[row->variant_index].state != VARIANT_VERIFIED)
            continue;
        row->is_tried = has_setting(engine->table.rows, engine->table.row_count, row) ||
                        has_setting(table->rows, (size_t)(row - table->rows), row);
        if (!row->is_tried)
            return row;
    }
    return NULL;
}

static bool try_row(struct engine *engine, struct table_row *row, struct error *error) {
    enum verdict verdict = engine_try(engine, row->variant_index, &row->knobs, error);
    row->is_tried = verdict == VERDICT_RIGHT;
    if (verdict == VERDICT_WRONG)
        error->status = KILN_BAD_FILE;
    if (!row->is_tried)
        error_prefix(error, "%s: row %zu", row->origin.path, row->origin.number);
    return row->is_tried;
}

bool engine_offer_table(struct engine *engine, struct table *table, bool *taken, struct error *error) {
    struct table_row *row = next_untried_row(engine, table);
    *taken = false;
    if (row)
        return try_row(engine, row, error);
    if (!check_coverage(engine, table, error))
        return false;
    struct table old = engine->table;
    pthread_mutex_lock(&engine->table_lock);
    engine->table = *table;
    pthread_mutex_unlock(&engine->table_lock);
    *table = old;
    return *taken = true;
}

const struct table *engine_hold_table(struct engine *engine) {
    pthread_mutex_lock(&engine->table_lock);
    return &engine->table;
}

void engine_release_table(struct engine *engine) {
    pthread_mutex_unlock(&engine->table_lock);
}
