/* How urgent a connection's work is. */
#ifndef KILN_SERVER_SERVICE_CLASS_H
#define KILN_SERVER_SERVICE_CLASS_H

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

#endif
