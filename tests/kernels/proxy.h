/* A device with variants and a table of a test's own, which borrows the memory and queues of a real one. */
#ifndef KILN_TESTS_PROXY_H
#define KILN_TESTS_PROXY_H

#include "kernels/table/engine.h"

struct proxy {
    struct device device;
    struct device *real; /* closing the proxy leaves it open */
};

/* Opens an engine on `proxy`, whose only table is the JSON `table`. `options` may leave out tables_dir. */
bool proxy_open_engine(struct proxy *proxy, struct device *real, const struct variant *const *variants,
                       size_t count, const char *table, struct engine_options options, struct engine **engine,
                       struct error *error);

#endif
