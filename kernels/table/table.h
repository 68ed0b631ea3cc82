/* Kernel tables: rows that say which variant serves which problems. docs/tables.md has the file format. */
#ifndef KILN_KERNELS_TABLE_H
#define KILN_KERNELS_TABLE_H

#include "kernels/ops/family.h"

enum {
    TABLE_FORMAT = 1,
    TABLE_MAX_FILE_SIZE = 4 << 20,
};

/* What a row asks of one key: a number in a range, or a choice whose bit is set. */
struct condition {
    int key;
    int64_t min, max;
    uint64_t choices; /* 0 for a number */
};

/* What a row says of its variant's kernels on AMD. Only the resource gate reads it. */
struct resource_claim {
    bool is_stated;
    int lds;       /* bytes a block, exactly */
    int occupancy; /* waves a SIMD, at least */
    bool matrix;   /* they have matrix instructions */
};

/* Where a row stands. The table owns the texts. */
struct row_origin {
    const char *path;
    size_t number;           /* in that file, from 1 */
    const char *measured_on; /* the device's name, as the file has it; NULL for a derived row */
    bool is_site;
};

struct table_row {
    const struct variant *variant;
    size_t variant_index; /* in the device's list */
    struct knob_values knobs;
    struct condition conditions[FAMILY_MAX_KEYS];
    int condition_count;
    struct resource_claim claim;
    struct row_origin origin;
    bool is_default; /* it asks about nothing but the dtype */
    bool is_tried;   /* by engine_offer_table */
};

/* The rows of a device's chain of tables, in order, less those whose variant it lacks. Zero it first. */
struct table {
    struct table_row *rows;
    size_t row_count, passed_over;
    struct table_text *texts;
};

typedef void notice_fn(const char *message);

/* Appends the rows of the JSON `text`; `path` is for messages. Fails with KILN_BAD_FILE, the row and the
 * cause. `notice` may be NULL. */
bool table_parse(struct table *table, const char *path, const char *text, size_t size,
                 const struct device *device, notice_fn *notice, struct error *error);

/* Appends the device's chain from `folder`. Any file but the last may be absent. */
bool table_load(struct table *table, const char *folder, const struct device *device, notice_fn *notice,
                struct error *error);

/* Appends the site table, `site_dir`/ARCH.json, so call it before table_load. The file may be absent, and
 * `site_dir` NULL or empty. */
bool table_load_site(struct table *table, const char *site_dir, const struct device *device,
                     notice_fn *notice, struct error *error);

/* Needed after a failure too. */
void table_free(struct table *table);

#endif
