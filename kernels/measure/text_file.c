#include "kernels/measure/text_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/bom.h"

enum {
    MAX_SIZE = 4 << 20
};

static bool read_all(FILE *file, char *text, struct error *error) {
    size_t size = fread(text, 1, MAX_SIZE + 1, file);
    if (ferror(file))
        return fail(error, KILN_BAD_FILE, "cannot read it: %s", strerror(errno));
    if (size > MAX_SIZE)
        return fail(error, KILN_LIMIT_EXCEEDED, "it is over the limit of %d MiB", MAX_SIZE >> 20);
    if (memchr(text, '\0', size))
        return fail(error, KILN_BAD_FILE, "it has zero bytes, as UTF-16 does; save it as UTF-8");
    text[size] = '\0';
    size_t skipped = bom_size(text, size);
    memmove(text, text + skipped, size + 1 - skipped);
    return true;
}

char *text_file_read(const char *path, struct error *error) {
    FILE *file = fopen(path, "rbe");
    if (!file) {
        error_set(error, KILN_BAD_FILE, "cannot open it: %s", strerror(errno));
        return NULL;
    }
    char *text = malloc(MAX_SIZE + 1);
    bool ok =
        text ? read_all(file, text, error) : fail(error, KILN_OUT_OF_MEMORY, "no host memory to read it");
    fclose(file);
    if (!ok)
        free(text);
    return ok ? text : NULL;
}
