#include "kernels/table/locate.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/table/install_paths.h"

enum {
    MAX_BUILD_DEPTH = 2 /* tests/kernels */
};

static bool join(char path[PATH_MAX], const char *folder, const char *name) {
    return snprintf(path, PATH_MAX, "%s/%s", name[0] == '/' ? "" : folder, name) < PATH_MAX;
}

static bool found_in(struct data_dirs *dirs, const char *root, const char *tables, const char *objects,
                     const char *presets) {
    return join(dirs->tables, root, tables) && join(dirs->objects, root, objects) &&
           join(dirs->presets, root, presets) && access(dirs->tables, X_OK) == 0;
}

static bool to_parent(char *path) {
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
    return slash != NULL;
}

bool locate_data(struct data_dirs *dirs, struct error *error) {
    char folder[PATH_MAX] = {0}, root[PATH_MAX];
    if (readlink("/proc/self/exe", folder, sizeof folder - 1) < 0)
        return fail(error, KILN_SYSTEM_ERROR, "cannot find this executable: /proc/self/exe: %s",
                    strerror(errno));
    to_parent(folder);
    if (found_in(dirs, folder, INSTALLED_DATA_DIR "/tables", INSTALLED_DATA_DIR "/objects",
                 INSTALLED_DATA_DIR "/presets"))
        return true;
    memcpy(root, folder, sizeof root);
    for (int depth = 0; depth < MAX_BUILD_DEPTH && to_parent(root); depth++)
        if (found_in(dirs, root, "configs/tables", "kernels/gpu", "configs/presets"))
            return true;
    return fail(error, KILN_BAD_FILE,
                "no kernel tables: from %s, neither %s/tables nor a build tree's configs/tables exists",
                folder, INSTALLED_DATA_DIR);
}

void locate_site_tables(bool is_the_systems, char *folder, size_t size) {
    const char *own = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    bool is_a_users = !is_the_systems && geteuid() != 0;
    if (is_a_users && own && *own == '/')
        snprintf(folder, size, "%s/kiln/tables", own);
    else if (is_a_users && home && access(home, X_OK) == 0)
        snprintf(folder, size, "%s/.config/kiln/tables", home);
    else
        snprintf(folder, size, "/etc/kiln/tables");
}
