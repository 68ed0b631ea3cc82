#include "client/cli/location.h"

#include <string.h>
#include <sys/stat.h>

#include "protocol/dtype.h"

#define NPY ".npy"
#define GGUF ".gguf"
#define SAFETENSORS ".safetensors"

/* Whether the text up to `end` ends with the extension, in any letter case. */
static bool ends_with(const char *text, const char *end, const char *extension) {
    size_t length = strlen(extension);
    return (size_t)(end - text) >= length && strncasecmp(end - length, extension, length) == 0;
}

static bool names_tensors(const char *text, const char *end) {
    return ends_with(text, end, SAFETENSORS) || ends_with(text, end, GGUF);
}

static bool has_extension(const char *text, const char *end) {
    return ends_with(text, end, NPY) || names_tensors(text, end);
}

/* Whether the text up to `end` names a folder, or else a file. */
static bool exists(char *text, char *end, bool folder) {
    char kept = *end;
    struct stat status;
    *end = '\0';
    bool found = stat(text, &status) == 0 && S_ISDIR(status.st_mode) == folder;
    *end = kept;
    return found;
}

/* The colon before the tensor's name, or the end of the text. */
static char *find_path_end(char *text) {
    char *guess = NULL, *next = text;
    for (; *next; next++) {
        if (*next == '/' && exists(text, next, true))
            guess = NULL;
        if (*next != ':' || !names_tensors(text, next))
            continue;
        if (exists(text, next, false))
            return next;
        guess = guess ? guess : next;
    }
    return guess && !exists(text, next, false) ? guess : next;
}

bool location_parse(const char *text, struct location *location, struct error *error) {
    *location = (struct location){.path = strdup(text)};
    char *path = location->path;
    if (!path)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for its name");
    char *at = strrchr(path, '@');
    location->dtype = at ? dtype_from_name(at + 1) : KILN_DTYPE_NONE;
    if (location->dtype != KILN_DTYPE_NONE)
        *at = '\0';
    char *end = find_path_end(path);
    location->tensor = *end ? end + 1 : NULL;
    location->is_npy = ends_with(path, end, NPY);
    location->is_gguf = ends_with(path, end, GGUF);
    *end = '\0';
    if (has_extension(path, end))
        return true;
    if (at && has_extension(path, at))
        return fail(error, KILN_BAD_DTYPE, "'%s' is not a dtype, such as f32, bf16 or f16", at + 1);
    return fail(error, KILN_INVALID_ARGUMENT,
                "expected FILE" NPY " or FILE" SAFETENSORS ":TENSOR, or for an input FILE" GGUF ":TENSOR");
}

bool location_is_likely(const char *text) {
    return strcasestr(text, NPY) || strcasestr(text, SAFETENSORS) || strcasestr(text, GGUF);
}
