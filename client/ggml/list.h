/* Arrays that grow. */
#ifndef KILN_GGML_LIST_H
#define KILN_GGML_LIST_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define ARRAY_OF(type)                                                                                       \
    struct {                                                                                                 \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                                \
        size_t count, capacity;                                                                              \
    }

/* `items` points to the array's pointer. */
static inline bool array_make_room(void *items, size_t count, size_t *capacity, size_t item_size) {
    void *old, *grown;
    if (count < *capacity)
        return true;
    memcpy(&old, items, sizeof old);
    grown = realloc(old, (2 * count + 8) * item_size);
    if (!grown)
        return false;
    memcpy(items, &grown, sizeof grown);
    *capacity = 2 * count + 8;
    return true;
}

/* False when there is no memory. */
#define array_push(array, item)                                                                              \
    (array_make_room(&(array)->items, (array)->count, &(array)->capacity, sizeof *(array)->items) &&         \
     ((array)->items[(array)->count++] = (item), true))

#endif
