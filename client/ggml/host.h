/* The ggml that loaded the plugin. Nothing links to it: its functions are looked up by name. */
#ifndef KILN_GGML_HOST_H
#define KILN_GGML_HOST_H

#include "client/ggml/abi.h"
#include "protocol/error.h"

struct host {
    bool has_2d_slots; /* the new layout of the tables */
    bool marks_work;   /* only nodes with GG_FLAG_COMPUTE are to be computed */
    bool names_graphs; /* graphs with one identity other than 0 are the same */
    const char *(*op_name)(const struct gg_tensor *node);
    const char *(*type_name)(enum gg_type type);
    size_t (*size_of)(const struct gg_tensor *tensor);
    void (*log)(int level, const char *format, ...);
    gg_slot make_buffer;
};

extern struct host host;

/* `caller` is an address in the code that loads the plugin. Fails for a version whose layout is unknown. */
bool host_open(const void *caller, struct error *error);

/* `table` has the new layout. ggml frees the result. */
struct gg_buffer *host_make_buffer(struct gg_buffer_type *type, const gg_slot *table, void *context,
                                   size_t size);
struct gg_buffer_fields *host_buffer_fields(const struct gg_buffer *buffer);

/* A back end from a table in the new layout, or NULL. The caller frees it. */
void *host_make_backend(const gg_slot *table, struct gg_device *device);

/* How many nodes of the whole graph, of which this may be a part, name the tensor. -1 if unknown. */
int host_uses(const struct gg_graph *graph, const struct gg_tensor *tensor);

/* To standard error, since some programs discard ggml's log. */
void host_report(const struct error *error);

#endif
