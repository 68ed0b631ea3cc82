/* How urgent a connection's work is. */
#ifndef KILN_SERVER_SERVICE_CLASS_H
#define KILN_SERVER_SERVICE_CLASS_H

#include <strings.h>

#define CLASS_NAMES "interactive, normal or batch"

/* The highest comes first. */
enum service_class {
    CLASS_INTERACTIVE,
    CLASS_NORMAL,
    CLASS_BATCH,
    CLASS_COUNT
};

static inline const char *class_name(enum service_class service_class) {
    static const char *const NAMES[CLASS_COUNT] = {"interactive", "normal", "batch"};
    return NAMES[service_class];
}

/* In any letter case. CLASS_COUNT if there is none. */
static inline enum service_class class_named(const char *name) {
    enum service_class found = CLASS_INTERACTIVE;
    while (found < CLASS_COUNT && strcasecmp(name, class_name(found)) != 0)
        found++;
    return found;
}

#endif
