#include "kernels/table/table.h"

#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "kernels/core/name_list.h"
#include "protocol/bom.h"

#define refuse(error, ...) fail(error, KILN_BAD_FILE, __VA_ARGS__)

struct table_text {
    struct table_text *next;
    char text[];
};

/* A copy that lasts as long as the table. Rows in a run share one. */
static bool keep_text(struct table *table, const char **text, struct error *error) {
    if (!table->texts || strcmp(table->texts->text, *text) != 0) {
        size_t size = strlen(*text) + 1;
        struct table_text *kept = malloc(sizeof *kept + size);
        if (!kept)
            return refuse(error, "no host memory for the table");
        memcpy(kept->text, *text, size);
        kept->next = table->texts;
        table->texts = kept;
    }
    *text = table->texts->text;
    return true;
}

static bool check_fields(json_t *object, const char *const *known, struct error *error) {
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value) {
        int index = name_index(known, name);
        if (index < 0 || strcmp(known[index], name) != 0)
            return refuse(error, "unknown field \"%.64s\"; the fields are %s", name,
                          name_list_of(known).text);
    }
    return true;
}

static bool read_text(const json_t *object, const char *name, const char **text, struct error *error) {
    const json_t *value = json_object_get(object, name);
    *text = json_string_value(value);
    if (!value)
        return refuse(error, "\"%s\" is missing", name);
    return (*text && **text) || refuse(error, "\"%s\" must be a string that is not empty", name);
}

static bool read_choices(const struct family_key *key, const json_t *list, struct condition *condition,
                         struct error *error) {
    struct name_list known = name_list_of(key->choices);
    if (json_array_size(list) == 0)
        return refuse(error, "\"%s\" must be a list of one or more of %s", key->name, known.text);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i));
        int choice = text ? name_index(key->choices, text) : -1;
        if (choice < 0)
            return refuse(error, "\"%s\" has \"%.64s\", which is not one of %s", key->name,
                          text ? text : "(not a string)", known.text);
        condition->choices |= UINT64_C(1) << choice;
    }
    return true;
}

static bool read_limit(const json_t *value, int64_t open, int64_t *limit) {
    *limit = json_is_null(value) ? open : json_integer_value(value);
    return json_is_null(value) || (json_is_integer(value) && *limit >= 0);
}

static bool read_range(const struct family_key *key, const json_t *pair, struct condition *condition,
                       struct error *error) {
    if (json_array_size(pair) != 2 || !read_limit(json_array_get(pair, 0), 0, &condition->min) ||
        !read_limit(json_array_get(pair, 1), INT64_MAX, &condition->max))
        return refuse(error, "\"%s\" must be [lowest, highest], each an integer from 0 or null", key->name);
    if (condition->min > condition->max)
        return refuse(error, "\"%s\" is [%lld, %lld], which is empty", key->name, (long long)condition->min,
                      (long long)condition->max);
    return true;
}

static bool read_condition(const struct family *family, const char *name, const json_t *value,
                           struct condition *condition, struct error *error) {
    struct name_list known = {0};
    for (int i = 0; i < family->key_count; i++) {
        const struct family_key *key = &family->keys[i];
        if (strcmp(key->name, name) == 0) {
            condition->key = i;
            return key->choices ? read_choices(key, value, condition, error)
                                : read_range(key, value, condition, error);
        }
        name_list_add(&known, key->name);
    }
    return refuse(error, "unknown key \"%.64s\"; the keys of %s are %s", name, family->name, known.text);
}

static bool read_when(const struct family *family, json_t *when, struct table_row *row, struct error *error) {
    if (when && !json_is_object(when))
        return refuse(error, "\"when\" must be an object");
    row->is_default = true;
    const char *name;
    json_t *value;
    json_object_foreach(when, name, value) {
        struct condition condition = {0};
        if (!read_condition(family, name, value, &condition, error))
            return false;
        row->conditions[row->condition_count++] = condition; /* the parser refuses a repeated key */
        row->is_default &= strcmp(name, "dtype") == 0;
    }
    return true;
}

static bool read_launch(json_t *launch, struct table_row *row, struct error *error) {
    if (launch && !json_is_object(launch))
        return refuse(error, "\"launch\" must be an object");
    const char *name;
    json_t *value;
    json_object_foreach(launch, name, value) {
        if (!json_is_integer(value))
            return refuse(error, "launch parameter \"%.64s\" must be an integer", name);
        if (row->variant &&
            !variant_set_knob(row->variant, &row->knobs, name, json_integer_value(value), error))
            return false;
    }
    return true;
}

/* Only the tuner acts on it. */
static bool check_hold(const json_t *hold, const struct variant *variant, struct error *error) {
    if (hold && !json_is_array(hold))
        return refuse(error, "\"hold\" must be a list of the names of launch parameters");
    for (size_t i = 0; i < json_array_size(hold); i++) {
        const char *name = json_string_value(json_array_get(hold, i));
        if (!name)
            return refuse(error, "\"hold\" must be a list of the names of launch parameters");
        if (variant && variant_knob_index(variant, name) < 0)
            return refuse(error, "\"hold\" has \"%.64s\", which is no launch parameter of %s", name,
                          variant->name);
    }
    return true;
}

static bool read_amount(const json_t *object, const char *name, int least, int *amount, struct error *error) {
    const json_t *value = json_object_get(object, name);
    json_int_t number = json_integer_value(value);
    if (!json_is_integer(value) || number < least || number > INT_MAX)
        return refuse(error, "\"resources\" needs \"%s\", an integer from %d", name, least);
    *amount = (int)number;
    return true;
}

static bool read_claim(json_t *object, struct resource_claim *claim, struct error *error) {
    static const char *const FIELDS[] = {"lds", "occupancy", "matrix", NULL};
    const json_t *matrix = json_object_get(object, "matrix");
    if (matrix && !json_is_boolean(matrix))
        return refuse(error, "\"matrix\" must be true or false");
    *claim = (struct resource_claim){.is_stated = object != NULL, .matrix = json_is_true(matrix)};
    return !object ||
           (check_fields(object, FIELDS, error) && read_amount(object, "lds", 0, &claim->lds, error) &&
            read_amount(object, "occupancy", 1, &claim->occupancy, error));
}

static bool read_family(const json_t *object, const struct family **family, struct error *error) {
    const char *name;
    if (!read_text(object, "kernel", &name, error))
        return false;
    struct name_list known = {0};
    for (const struct family *const *each = FAMILIES; *each; each++) {
        *family = *each;
        if (strcasecmp((*each)->name, name) == 0)
            return true;
        name_list_add(&known, (*each)->name);
    }
    return refuse(error, "unknown kernel \"%.64s\"; the kernels are %s", name, known.text);
}

static bool read_source(const json_t *object, struct row_origin *origin, struct error *error) {
    const char *source;
    if (!read_text(object, "source", &source, error))
        return false;
    if (strcasecmp(source, "measured") == 0)
        return read_text(object, "measured_on", &origin->measured_on, error);
    return strcasecmp(source, "derived") == 0 ||
           refuse(error, "\"source\" is \"%.64s\" but must be measured or derived", source);
}

/* Leaves row->variant NULL when the device lacks it. */
static bool read_row(json_t *object, const struct device *device, struct table_row *row,
                     const char **variant_name, struct error *error) {
    static const char *const FIELDS[] = {"kernel",    "when",   "variant",     "launch", "hold",
                                         "resources", "source", "measured_on", "note",   NULL};
    const struct family *family = NULL;
    if (!json_is_object(object))
        return refuse(error, "a row must be an object");
    if (!check_fields(object, FIELDS, error) || !read_family(object, &family, error) ||
        !read_text(object, "variant", variant_name, error) || !read_source(object, &row->origin, error))
        return false;
    int index = variant_find(device, *variant_name);
    if (index >= 0) {
        row->variant = device->variants[index];
        row->variant_index = (size_t)index;
        row->knobs = variant_fallbacks(row->variant);
        if (row->variant->family != family)
            return refuse(error, "%s is not a %s kernel", *variant_name, family->name);
    }
    return read_when(family, json_object_get(object, "when"), row, error) &&
           read_launch(json_object_get(object, "launch"), row, error) &&
           check_hold(json_object_get(object, "hold"), row->variant, error) &&
           read_claim(json_object_get(object, "resources"), &row->claim, error);
}

static bool read_header(json_t *root, struct error *error) {
    static const char *const FIELDS[] = {"format", "arch", "rows", "note", NULL};
    json_int_t format = json_integer_value(json_object_get(root, "format"));
    const char *arch;
    if (format < 1)
        return refuse(error, "a table must be an object whose \"format\" is the integer %d", TABLE_FORMAT);
    if (format > TABLE_FORMAT)
        return refuse(error, "format %lld is newer than this kiln, which reads format %d", (long long)format,
                      TABLE_FORMAT);
    if (!check_fields(root, FIELDS, error) || !read_text(root, "arch", &arch, error))
        return false;
    return json_is_array(json_object_get(root, "rows")) || refuse(error, "\"rows\" must be a list");
}

/* The rows of one file that name a variant which the device lacks. */
struct passed_over {
    size_t count, first_row;
    const char *first_variant;
};

static bool read_rows(struct table *table, const char *path, const json_t *rows, const struct device *device,
                      struct passed_over *passed, struct error *error) {
    struct table_row *grown =
        realloc(table->rows, (table->row_count + json_array_size(rows) + 1) * sizeof *grown);
    if (!grown)
        return refuse(error, "no host memory for %zu rows", json_array_size(rows));
    table->rows = grown;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        struct table_row row = {.origin = {.path = path, .number = i + 1}};
        const char *variant_name;
        if (!read_row(json_array_get(rows, i), device, &row, &variant_name, error) ||
            (row.origin.measured_on && !keep_text(table, &row.origin.measured_on, error))) {
            error_prefix(error, "row %zu", i + 1);
            return false;
        }
        if (row.variant)
            table->rows[table->row_count++] = row;
        else if (passed->count++ == 0)
            *passed = (struct passed_over){1, i + 1, variant_name};
    }
    return true;
}

static bool parse_json(const char *text, size_t size, json_t **root, struct error *error) {
    if (size >= 2 && memchr(text, '\0', size < 4 ? size : 4))
        return refuse(error, "this is UTF-16 or binary; save it as UTF-8");
    size_t skip = bom_size(text, size);
    json_error_t syntax;
    *root = json_loadb(text + skip, size - skip, JSON_REJECT_DUPLICATES, &syntax);
    if (*root)
        return true;
    bool has_nul = json_error_code(&syntax) == json_error_null_character;
    return refuse(error, "line %d, column %d: %s%s", syntax.line, syntax.column,
                  has_nul ? "a string holds " : "not valid JSON: ", has_nul ? "\\u0000" : syntax.text);
}

bool table_parse(struct table *table, const char *path, const char *text, size_t size,
                 const struct device *device, notice_fn *notice, struct error *error) {
    json_t *root = NULL;
    struct passed_over passed = {0};
    bool ok = parse_json(text, size, &root, error) && read_header(root, error) &&
              keep_text(table, &path, error) &&
              read_rows(table, path, json_object_get(root, "rows"), device, &passed, error);
    table->passed_over += passed.count;
    if (!ok) {
        error->status = KILN_BAD_FILE;
        error_prefix(error, "%s", path);
    } else if (passed.count && notice) {
        struct error message;
        error_set(&message, KILN_OK,
                  "%s: row %zu is passed over, as %s has no variant \"%.64s\" (such rows: %zu)", path,
                  passed.first_row, device->info.arch, passed.first_variant, passed.count);
        notice(message.message);
    }
    json_decref(root);
    return ok;
}

void table_free(struct table *table) {
    for (struct table_text *text = table->texts, *next; text; text = next) {
        next = text->next;
        free(text);
    }
    free(table->rows);
    *table = (struct table){0};
}
