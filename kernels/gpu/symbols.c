#include "kernels/gpu/symbols.h"

#include <dlfcn.h>

const char *symbols_bind(void *library, const struct symbol *symbols, size_t count) {
    for (size_t i = 0; i < count; i++) {
        *(void **)symbols[i].slot = dlsym(library, symbols[i].name);
        if (!*(void **)symbols[i].slot)
            return symbols[i].name;
    }
    return NULL;
}
