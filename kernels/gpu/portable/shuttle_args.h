/* What the shuttle kernel is told. */
#ifndef KILN_GPU_PORTABLE_SHUTTLE_ARGS_H
#define KILN_GPU_PORTABLE_SHUTTLE_ARGS_H

#include <stdint.h>

enum {
    SHUTTLE_THREADS = 256
};

struct shuttle_args {
    uint64_t list;
    uint32_t workers; /* no more than the list has room for */
};

#endif
