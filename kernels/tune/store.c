#include "kernels/tune/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "protocol/json_count.h"

enum {
    SAMPLE_DIGITS = 6,
    LINE_LIMIT = 32 << 20 /* a run's first record holds the tables that it started from */
};

bool store_open(struct store *store, const char *path, struct error *error) {
    *store = (struct store){path, open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)};
    if (store->file < 0)
        return fail(error, KILN_BAD_FILE, "%s: %s", path, strerror(errno));
    if (flock(store->file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return true;
    store_close(store);
    return fail(error, KILN_BAD_FILE, "%s: another `kiln tune` is writing to it", path);
}

void store_close(struct store *store) {
    if (store->file >= 0)
        close(store->file);
    store->file = -1;
}

int64_t store_size(const struct store *store) {
    struct stat status;
    return fstat(store->file, &status) == 0 ? status.st_size : 0;
}

static bool write_line(const struct store *store, const json_t *record, struct error *error) {
    char *text = must_have(json_dumps(record, JSON_COMPACT | JSON_REAL_PRECISION(SAMPLE_DIGITS)));
    /* The newline comes first, so that no record joins a torn one, even where stores are concatenated. */
    bool written = dprintf(store->file, "\n%s", text) == (int)strlen(text) + 1;
    if (!written)
        error_set(error, KILN_SYSTEM_ERROR, "cannot write to %s: %s", store->path, strerror(errno));
    free(text);
    return written;
}

bool store_append(const struct store *store, json_t *record, struct evidence *evidence, struct error *error) {
    struct step *changed = NULL;
    must_have(record);
    bool taken = !evidence || record_take(evidence, record, &changed, error);
    if (!taken)
        error_prefix(error, "%s", store->path);
    if (changed)
        step_update(evidence, changed);
    bool written = taken && write_line(store, record, error);
    json_decref(record);
    return written;
}

static bool take_line(const char *line, size_t size, struct evidence *evidence, struct error *error) {
    if (strspn(line, " \t\r\n") == size)
        return true;
    struct step *changed;
    if (!json_check_count(line, size, error))
        return false;
    json_t *record = json_loadb(line, size, 0, NULL);
    bool taken = record_take(evidence, record, &changed, error);
    json_decref(record);
    return taken;
}

/* Stops after one byte more than the limit. */
static size_t read_line(FILE *file, char *line) {
    size_t size = 0;
    for (int byte = 0; byte != '\n' && size <= LINE_LIMIT && (byte = getc_unlocked(file)) != EOF;)
        line[size++] = (char)byte;
    line[size] = '\0';
    return size;
}

bool store_read(const char *path, struct evidence *evidence, struct error *error) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return fail(error, KILN_BAD_FILE, "%s: %s", path, strerror(errno));
    char *line = must_have(malloc(LINE_LIMIT + 2));
    size_t number = 0;
    int runs = evidence->runs, damaged = evidence->damaged_lines;
    bool ok = true;
    for (size_t size; ok && (size = read_line(file, line)) > 0; number++)
        ok = size <= LINE_LIMIT ? take_line(line, size, evidence, error)
                                : fail(error, KILN_LIMIT_EXCEEDED,
                                       "it is over the limit of %d MiB for a line", LINE_LIMIT >> 20);
    if (!ok)
        error_prefix(error, "%s: line %zu", path, number);
    else if (ferror(file))
        ok = fail(error, KILN_BAD_FILE, "%s: %s", path, strerror(errno));
    else if (evidence->runs == runs && evidence->damaged_lines > damaged)
        ok = fail(error, KILN_BAD_FILE, "%s is not a store of `kiln tune`: it describes no run", path);
    free(line);
    fclose(file);
    records_end(evidence);
    for (int i = 0; i < evidence->step_count; i++)
        step_update(evidence, evidence->steps[i]);
    return ok;
}
