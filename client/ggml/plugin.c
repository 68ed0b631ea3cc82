/* What ggml sees: a registry with one device, its type of buffer, and its back end. */
#include "client/ggml/buffer.h"
#include "client/ggml/compute.h"
#include "client/ggml/host.h"
#include "client/ggml/lowering.h"

#define DEVICE_NAME "KILN0"

enum {
    ALIGNMENT = 256,
    MOST_WARNINGS = 32
};

static struct gg_registry registry;
static struct gg_device device;

/* Of the device, its buffers and its back ends alike. */
static const char *device_name(const void *object) {
    (void)object;
    return DEVICE_NAME;
}

static size_t alignment(const struct gg_buffer_type *type) {
    (void)type;
    return ALIGNMENT;
}

static struct gg_buffer_type buffer_type = {(gg_slot)device_name, (gg_slot)buffer_allocate,
                                            (gg_slot)alignment, .device = &device};

static enum gg_status compute(const void *backend, const struct gg_graph *graph) {
    struct error error;
    (void)backend;
    session_lock();
    bool computed = buffers_check(&error) && compute_graph(graph, &error);
    session_unlock();
    if (computed)
        return GG_SUCCESS;
    host_report(&error);
    return error.status == KILN_OUT_OF_MEMORY || error.status == KILN_QUOTA_EXCEEDED ? GG_ALLOC_FAILED
                                                                                     : GG_FAILED;
}

static void *open_backend(struct gg_device *self, const char *options) {
    static const gg_slot TABLE[GG_OLD_BACKEND_SLOTS + GG_SLOTS_2D] = {(gg_slot)device_name,
                                                                      (gg_slot)free, [12] = (gg_slot)compute};
    (void)options;
    return buffers_usable() ? host_make_backend(TABLE, self) : NULL;
}

static const char *description(const struct gg_device *self) {
    (void)self;
    return session_description();
}

static void memory(const struct gg_device *self, size_t *free_bytes, size_t *total_bytes) {
    (void)self;
    session_lock();
    session_memory(free_bytes, total_bytes);
    session_unlock();
}

/* Whatever the daemon's device is: llama.cpp gives layers only to GPUs. */
static int device_type(const struct gg_device *self) {
    (void)self;
    return GG_DEVICE_GPU;
}

static void properties(const struct gg_device *self, struct gg_properties *out) {
    *out = (struct gg_properties){.name = DEVICE_NAME,
                                  .description = session_description(),
                                  .type = GG_DEVICE_GPU,
                                  .mmap_support = true};
    memory(self, &out->memory_free, &out->memory_total);
}

static struct gg_buffer_type *buffer_type_of(const struct gg_device *self) {
    (void)self;
    return &buffer_type;
}

static bool supports_buffer_type(const struct gg_device *self, const struct gg_buffer_type *type) {
    (void)self;
    return type == &buffer_type;
}

/* ggml gives what is declined to the CPU without a word, so each kind is logged once. */
static void warn_of(const struct gg_tensor *node) {
    static struct declined {
        const char *op;
        enum gg_type from, to;
    } warned[MOST_WARNINGS];
    static int count;
    struct declined now = {host.op_name(node), node->src[0] ? node->src[0]->type : node->type, node->type};
    session_lock();
    bool is_new = count < MOST_WARNINGS;
    for (int i = 0; i < count; i++)
        is_new &= warned[i].op != now.op || warned[i].from != now.from || warned[i].to != now.to;
    if (is_new)
        warned[count++] = now;
    session_unlock();
    if (is_new)
        host.log(GG_LOG_WARN, "kiln: declines a %s from %s to %s\n", now.op, host.type_name(now.from),
                 host.type_name(now.to));
}

/* Some programs go on with the CPU when a plugin fails. `kiln exec` sets the variable that prevents it. */
static void give_up(const struct error *error) {
    const char *required = getenv("KILN_GGML_REQUIRED");
    host_report(error);
    if (required && strcmp(required, "1") == 0)
        _Exit(EXIT_FAILURE);
}

/* No other back end can write to it, so ggml is about to abort. */
static void check_cache(const struct gg_tensor *node) {
    const struct gg_buffer *buffer = node->view_src ? node->view_src->buffer : NULL;
    struct error error;
    if (!buffer || host_buffer_fields(buffer)->type != &buffer_type || node_in(node, DTYPES_PLAIN) ||
        strcmp(host.op_name(node), "SET_ROWS") != 0)
        return;
    error_set(&error, KILN_UNSUPPORTED, "%.*s is %s, but a cache must be f16, bf16 or f32", GG_NAME_BYTES,
              node->view_src->name, host.type_name(node->type));
    give_up(&error);
}

static bool supports_op(const struct gg_device *self, const struct gg_tensor *node) {
    (void)self;
    if (lowering_accepts(node))
        return true;
    warn_of(node);
    check_cache(node);
    return false;
}

static struct gg_device device = {
    .name = (gg_slot)device_name,
    .description = (gg_slot)description,
    .memory = (gg_slot)memory,
    .type = (gg_slot)device_type,
    .properties = (gg_slot)properties,
    .open_backend = (gg_slot)open_backend,
    .buffer_type = (gg_slot)buffer_type_of,
    .supports_op = (gg_slot)supports_op,
    .supports_buffer_type = (gg_slot)supports_buffer_type,
    .registry = &registry,
};

static const char *registry_name(const struct gg_registry *self) {
    (void)self;
    return "KILN";
}

static size_t device_count(const struct gg_registry *self) {
    (void)self;
    return 1;
}

static struct gg_device *device_at(const struct gg_registry *self, size_t index) {
    (void)self;
    return index == 0 ? &device : NULL;
}

static struct gg_registry registry = {
    .api_version = GG_API_VERSION,
    .name = (gg_slot)registry_name,
    .device_count = (gg_slot)device_count,
    .device = (gg_slot)device_at,
};

struct gg_registry *ggml_backend_init(void);

struct gg_registry *ggml_backend_init(void) {
    struct error error;
    session_lock();
    bool opened = host_open(__builtin_return_address(0), &error) && session_open(&error);
    session_unlock();
    if (!opened)
        give_up(&error);
    return opened ? &registry : NULL;
}
