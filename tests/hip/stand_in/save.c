/* Saves a launch as plain files in SAVE/KERNEL.N: launch.json, object.hsaco, arguments.bin, and
 * ADDRESS.before and ADDRESS.after for each allocation that an argument points into. */
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/hip/stand_in/stand_in.h"

static FILE *create(const char *folder, const char *name) {
    char path[PATH_MAX];
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "wbe") : NULL;
    if (!file)
        fault("cannot create %s in %s: %s", name, folder, strerror(errno));
    return file;
}

static void finish(FILE *file) {
    if (ferror(file) || fclose(file) != 0)
        fault("cannot save a launch: %s", strerror(errno));
}

static void save_bytes(const char *folder, const char *name, const void *data, size_t size) {
    FILE *file = create(folder, name);
    fwrite(data, 1, size, file);
    finish(file);
}

static void save_object(const char *folder, const char *path) {
    FILE *from = fopen(path, "rbe"), *to = create(folder, "object.hsaco");
    if (!from)
        fault("%s: %s", path, strerror(errno));
    char piece[BUFSIZ];
    for (size_t size; (size = fread(piece, 1, sizeof piece, from)) > 0;)
        fwrite(piece, 1, size, to);
    finish(from);
    finish(to);
}

/* Returns each allocation's size by its address. */
static json_t *save_memory(const char *folder, const struct pending_launch *launch, const char *moment) {
    json_t *saved = json_object();
    for (size_t at = 0; at + sizeof(void *) <= launch->kernel->arguments_size; at += sizeof(void *)) {
        void *word;
        struct region region;
        char address[32], name[48];
        memcpy(&word, launch->arguments + at, sizeof word);
        if (!find_region(word, 1, &region))
            continue;
        snprintf(address, sizeof address, "%#" PRIxPTR, (uintptr_t)region.address);
        snprintf(name, sizeof name, "%s.%s", address, moment);
        if (!json_object_get(saved, address))
            save_bytes(folder, name, region.address, region.size);
        json_object_set_new(saved, address, json_integer((json_int_t)region.size));
    }
    return saved;
}

void save_launch(const struct pending_launch *launch, bool has_run) {
    const struct amd_kernel *kernel = launch->kernel;
    const char *root = setting("SAVE", NULL);
    if (!root || launch->ordinal >= setting_number("SAVE_EACH", 4))
        return;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/%s.%d", root, kernel->name, launch->ordinal);
    mkdir(root, 0777);
    mkdir(folder, 0777);
    json_t *description =
        json_pack("{s:s, s:s, s:i, s:i, s:o}", "kernel", kernel->name, "arch", kernel->arch->name, "blocks",
                  (int)launch->blocks, "threads", (int)launch->threads, "memory",
                  save_memory(folder, launch, has_run ? "after" : "before"));
    if (!has_run) {
        save_object(folder, launch->object_path);
        save_bytes(folder, "arguments.bin", launch->arguments, kernel->arguments_size);
        FILE *file = create(folder, "launch.json");
        json_dumpf(description, file, JSON_INDENT(2));
        finish(file);
    }
    json_decref(description);
}
