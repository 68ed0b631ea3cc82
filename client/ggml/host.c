#include "client/ggml/host.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VERSION(minor, patch) (1000L * (minor) + (patch))
#define OLDEST VERSION(9, 5)
#define CHANGEOVER VERSION(9, 11) /* the layout changed while ggml had this version */
#define FIRST_UNKNOWN VERSION(22, 0)

enum {
    BUFFER_SLOTS_BEFORE_2D = 6,
    BACKEND_SLOTS_BEFORE_2D = 4
};

struct host host;

/* A program that opened ggml with RTLD_LOCAL, as Python does, shows its symbols only through the loader's
 * handle. */
static gg_slot find(void *loader, const char *name) {
    void *address = dlsym(RTLD_DEFAULT, name);
    gg_slot function;
    if (!address && loader)
        address = dlsym(loader, name);
    memcpy(&function, &address, sizeof function);
    return function;
}

/* -1 unless it is 0.MINOR.PATCH, perhaps with a suffix. */
static long parse_version(const char *text) {
    char *end;
    if (strncmp(text, "0.", 2) != 0)
        return -1;
    long minor = strtol(text + 2, &end, 10);
    long patch = *end == '.' ? strtol(end + 1, NULL, 10) : -1;
    return minor < 0 || minor > 999 || patch < 0 || patch > 999 ? -1 : VERSION(minor, patch);
}

static bool choose_layout(void *loader, struct error *error) {
    const char *(*get_version)(void) = (const char *(*)(void))find(loader, "ggml_version");
    if (!get_version)
        return fail(error, KILN_VERSION_MISMATCH,
                    "this program shows no ggml_version: it needs ggml 0.9.5 to 0.21 as shared libraries");
    long version = parse_version(get_version());
    if (version < OLDEST || version >= FIRST_UNKNOWN)
        return fail(error, KILN_VERSION_MISMATCH,
                    "this program has ggml %s, but the plugin knows the tables of 0.9.5 to 0.21 only",
                    get_version());
    host.has_2d_slots =
        version > CHANGEOVER || (version == CHANGEOVER && find(loader, "ggml_backend_tensor_set_2d"));
    host.names_graphs = find(loader, "ggml_graph_next_uid") != NULL;
    host.marks_work = find(loader, "ggml_build_forward_select") != NULL;
    return true;
}

static bool find_functions(void *loader, struct error *error) {
    host.op_name = (const char *(*)(const struct gg_tensor *))find(loader, "ggml_op_desc");
    host.type_name = (const char *(*)(enum gg_type))find(loader, "ggml_type_name");
    host.size_of = (size_t(*)(const struct gg_tensor *))find(loader, "ggml_nbytes");
    host.log = (void (*)(int, const char *, ...))find(loader, "ggml_log_internal");
    host.make_buffer = find(loader, "ggml_backend_buffer_init");
    return (host.op_name && host.type_name && host.size_of && host.log && host.make_buffer) ||
           fail(error, KILN_VERSION_MISMATCH, "this program's ggml lacks a function that back ends need");
}

bool host_open(const void *caller, struct error *error) {
    Dl_info info;
    void *loader = dladdr(caller, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    bool opened = choose_layout(loader, error) && find_functions(loader, error);
    if (loader)
        dlclose(loader);
    return opened;
}

/* Returns the slot after the last. */
static gg_slot *copy_table(gg_slot *to, const gg_slot *table, size_t old_count, size_t before_2d) {
    size_t count = old_count + (host.has_2d_slots ? GG_SLOTS_2D : 0);
    for (size_t i = 0; i < count; i++)
        to[i] = table[i < before_2d || host.has_2d_slots ? i : i + GG_SLOTS_2D];
    return to + count;
}

struct old_table {
    gg_slot slots[GG_OLD_BUFFER_SLOTS];
};

struct new_table {
    gg_slot slots[GG_OLD_BUFFER_SLOTS + GG_SLOTS_2D];
};

/* ggml takes the table by value. */
struct gg_buffer *host_make_buffer(struct gg_buffer_type *type, const gg_slot *table, void *context,
                                   size_t size) {
    typedef struct gg_buffer *old_maker(struct gg_buffer_type *, struct old_table, void *, size_t);
    typedef struct gg_buffer *new_maker(struct gg_buffer_type *, struct new_table, void *, size_t);
    union {
        struct old_table shorter;
        struct new_table longer;
    } copy;
    copy_table(copy.longer.slots, table, GG_OLD_BUFFER_SLOTS, BUFFER_SLOTS_BEFORE_2D);
    return host.has_2d_slots ? ((new_maker *)host.make_buffer)(type, copy.longer, context, size)
                             : ((old_maker *)host.make_buffer)(type, copy.shorter, context, size);
}

struct gg_buffer_fields *host_buffer_fields(const struct gg_buffer *buffer) {
    return (void *)((char *)buffer +
                    (host.has_2d_slots ? sizeof(struct new_table) : sizeof(struct old_table)));
}

/* A back end is a pointer to its identifier, the table, its device and a context. */
void *host_make_backend(const gg_slot *table, struct gg_device *device) {
    static uint8_t identifier[16] = "kiln tensor ops";
    void **backend = calloc(GG_OLD_BACKEND_SLOTS + GG_SLOTS_2D + 3, sizeof *backend);
    if (!backend)
        return NULL;
    backend[0] = identifier;
    *(void **)copy_table((gg_slot *)(backend + 1), table, GG_OLD_BACKEND_SLOTS, BACKEND_SLOTS_BEFORE_2D) =
        device;
    return backend;
}

int host_uses(const struct gg_graph *graph, const struct gg_tensor *tensor) {
    if (!graph->uses || !graph->slot_count)
        return -1;
    size_t slot = ((uintptr_t)tensor >> 4) % graph->slot_count;
    for (size_t left = graph->slot_count; left && graph->slots_in_use[slot / 32] >> slot % 32 & 1; left--) {
        if (graph->slots[slot] == tensor)
            return graph->uses[slot];
        slot = slot + 1 == graph->slot_count ? 0 : slot + 1;
    }
    return -1;
}

void host_report(const struct error *error) {
    fprintf(stderr, "kiln: %s: %s\n", status_name(error->status), error->message);
}
