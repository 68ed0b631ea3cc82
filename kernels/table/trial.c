#include "kernels/table/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool trial_lists(const char *path, const char *name) {
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    char word[128];
    bool found = false;
    while (!found && fscanf(file, "%127s", word) == 1)
        found = strcmp(word, name) == 0;
    fclose(file);
    return found;
}

bool trial_begin(const char *path, const char *name, off_t *mark, struct error *error) {
    *mark = -1;
    if (!path)
        return true;
    int file = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file >= 0)
        *mark = lseek(file, 0, SEEK_END);
    bool written = *mark >= 0 && dprintf(file, "%s%s\n", *mark ? "\n" : "", name) > 0;
    if (!written)
        error_set(error, KILN_SYSTEM_ERROR, "cannot record the trial of %s in %s: %s", name, path,
                  strerror(errno));
    if (file >= 0)
        close(file);
    return written;
}

void trial_end(const char *path, off_t mark) {
    if (mark == 0 || (mark > 0 && truncate(path, mark) != 0))
        unlink(path);
}
