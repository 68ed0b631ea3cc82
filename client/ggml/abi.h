/* ggml's binary interface, as far as the plugin needs it. tests/ggml/abi_test.c compares the public part with
 * ggml's own headers. Ops have no numbers here, since those move between versions. */
#ifndef KILN_GGML_ABI_H
#define KILN_GGML_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    GG_AXES = 4,
    GG_SOURCES = 10,
    GG_PARAMS = 16,
    GG_NAME_BYTES = 64,
    GG_API_VERSION = 2,
    GG_DEVICE_GPU = 1,
};

enum gg_type {
    GG_F32 = 0,
    GG_F16 = 1,
    GG_Q4_0 = 2,
    GG_Q5_0 = 6,
    GG_Q8_0 = 8,
    GG_Q4_K = 12,
    GG_Q5_K = 13,
    GG_Q6_K = 14,
    GG_I32 = 26,
    GG_I64 = 27,
    GG_BF16 = 30,
    GG_MXFP4 = 39,
};

enum gg_status {
    GG_ALLOC_FAILED = -2,
    GG_FAILED = -1,
    GG_SUCCESS = 0,
};

enum gg_usage {
    GG_USAGE_ANY,
    GG_USAGE_WEIGHTS,
    GG_USAGE_COMPUTE,
};

enum {
    GG_FLAG_OUTPUT = 2,
    GG_FLAG_COMPUTE = 16,
    GG_LOG_WARN = 3,
    GG_ROPE_NORMAL = 0,
    GG_ROPE_NEOX = 2,
};

struct gg_buffer;

/* Axis 0 is the innermost. */
struct gg_tensor {
    enum gg_type type;
    struct gg_buffer *buffer;
    int64_t ne[GG_AXES]; /* sizes */
    size_t nb[GG_AXES];  /* strides in bytes; nb[0] is that of a block */
    int op;
    int32_t op_params[GG_PARAMS];
    int32_t flags;
    struct gg_tensor *src[GG_SOURCES];
    struct gg_tensor *view_src; /* the tensor that owns its memory, unless it does itself */
    size_t view_offs;
    char *data;
    char name[GG_NAME_BYTES];
    void *extra;
    char padding[8];
};

struct gg_properties {
    const char *name, *description;
    size_t memory_free, memory_total;
    int type;
    const char *device_id;
    bool async, host_buffer, buffer_from_host_ptr, events;
    bool mmap_support; /* padding in older versions */
};

/* The rest is private to ggml, and read from its source. */

/* A part of a graph shares the whole one's counts of uses, which are indexed as an open
 * hash set of tensors is. */
struct gg_graph {
    int capacity, node_count, leaf_count;
    struct gg_tensor **nodes, **gradients, **accumulators, **leaves;
    const int32_t *uses;
    size_t slot_count;
    const uint32_t *slots_in_use;
    struct gg_tensor *const *slots;
    int order;
    uint64_t identity; /* older versions end before it */
};

/* An entry of one of ggml's tables of functions. */
typedef void (*gg_slot)(void);

enum {
    GG_SLOTS_2D = 2, /* what the new layout inserts in a buffer's table, and in a back end's */
    GG_OLD_BUFFER_SLOTS = 9,
    GG_OLD_BACKEND_SLOTS = 14,
};

struct gg_registry {
    int api_version;
    gg_slot name, device_count, device, find_function;
    void *context;
};

struct gg_device {
    gg_slot name, description, memory, type, properties, open_backend, buffer_type, host_buffer_type,
        buffer_from_host, supports_op, supports_buffer_type, offloads_op, events[3];
    struct gg_registry *registry;
    void *context;
};

struct gg_buffer_type {
    gg_slot name, allocate, alignment, max_size, size_of_tensor, is_host;
    struct gg_device *device;
    void *context;
};

/* What follows a buffer's table. */
struct gg_buffer_fields {
    struct gg_buffer_type *type;
    void *context;
    size_t size;
    enum gg_usage usage;
};

#endif
