#include <string.h>

#include "client/client.h"

enum {
    LARGEST_STRUCT = 4096 /* a size above this was never set */
};

bool check_struct(const void *start, size_t known_size, const char *type) {
    uint32_t size;
    memcpy(&size, start, sizeof size);
    if (size < known_size || size > LARGEST_STRUCT)
        return fail(last_error(), KILN_INVALID_ARGUMENT, "%s: struct_size is %u, not %zu", type, size,
                    known_size);
    for (size_t at = known_size; at < size; at++)
        if (((const char *)start)[at])
            return fail(last_error(), KILN_UNSUPPORTED,
                        "%s: byte %zu is set, but libkiln " KILN_VERSION " knows only the first %zu", type,
                        at, known_size);
    return true;
}

bool read_struct(const void *start, void *known, size_t first_size, size_t known_size, const char *type) {
    uint32_t size;
    memcpy(&size, start, sizeof size);
    if (size != first_size && !check_struct(start, known_size, type))
        return false;
    memcpy(known, start, size < known_size ? size : known_size);
    return true;
}
