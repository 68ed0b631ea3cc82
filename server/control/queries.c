/* Requests that only describe: the queries, and an output's shape. */
#include <string.h>
#include <unistd.h>

#include "kernels/core/library.h"
#include "protocol/clock.h"
#include "protocol/values.h"
#include "server/control/tenant_queries.h"
#include "server/daemon.h"
#include "server/dispatch/decoder.h"
#include "server/recovery/restart.h"
#include "server/watch/health.h"
#include "server/watch/metrics.h"
#include "server/watch/tenant_list.h"

static void put_blas(struct writer *writer, const struct library *blas) {
    enum library_state state = blas->state;
    put_map(writer, "blas", 2);
    put_text(writer, "state", library_state_name(state));
    put_text(writer, "detail", state >= LIBRARY_READY ? blas->account.message : "");
}

static void put_health(struct writer *writer, struct daemon *daemon) {
    const struct device *device = daemon->resources.store.device;
    struct health health;
    health_examine(daemon, &health);
    put_map(writer, NULL, 9);
    put_text(writer, "status", HEALTH_NAMES[health.state]);
    put_array(writer, "reasons", health.reason_count);
    for (size_t i = 0; i < health.reason_count; i++)
        put_text(writer, NULL, health.reasons[i].message);
    put_text(writer, "metrics_address", daemon->http.address);
    put_text(writer, "version", KILN_VERSION);
    put_int(writer, "pid", getpid());
    int64_t uptime_ms = (clock_ns() - daemon->started) / NS_PER_MS;
    put_real(writer, "uptime_s", (double)uptime_ms / 1000);
    put_uint(writer, "restarts", restart_legacy()->restarts);
    put_text(writer, "last_fault", restart_legacy()->cause.message);
    put_blas(writer, device->blas);
}

static void put_knobs(struct writer *writer, const struct variant *variant) {
    const struct knob *knobs = variant->knobs;
    size_t count = (size_t)variant_knob_count(variant);
    put_array(writer, "launch", count);
    for (size_t i = 0; i < count; i++) {
        put_map(writer, NULL, 4);
        put_text(writer, "name", knobs[i].name);
        put_int(writer, "default", knobs[i].fallback);
        put_int(writer, "min", knobs[i].min);
        put_int(writer, "max", knobs[i].max);
    }
}

static void put_device(struct writer *writer, struct daemon *daemon) {
    static const char *const STATES[] = {[VARIANT_UNTRIED] = "untried",
                                         [VARIANT_VERIFIED] = "verified",
                                         [VARIANT_DISABLED] = "disabled",
                                         [VARIANT_ABSENT] = "absent"};
    const struct device *device = daemon->resources.store.device;
    put_map(writer, NULL, 7);
    put_text(writer, "site_tables", engine_site_dir(daemon->resources.engine));
    put_text(writer, "spec", device->info.spec);
    put_text(writer, "name", device->info.name);
    put_text(writer, "arch", device->info.arch);
    put_int(writer, "units", device->info.units);
    put_uint(writer, "memory_bytes", device->info.memory_size);
    put_array(writer, "variants", device->variant_count);
    for (size_t i = 0; i < device->variant_count; i++) {
        const char *reason = NULL;
        enum variant_state state = engine_variant_state(daemon->resources.engine, i, &reason);
        put_map(writer, NULL, 4 + (reason != NULL));
        put_text(writer, "name", device->variants[i]->name);
        put_text(writer, "summary", device->variants[i]->summary);
        put_text(writer, "state", STATES[state]);
        if (reason)
            put_text(writer, "reason", reason);
        put_knobs(writer, device->variants[i]);
    }
}

static void put_merging(struct writer *writer, const struct resources *resources) {
    const struct stats *stats = &resources->stats;
    put_map(writer, "merging", 4);
    put_uint(writer, "idle_stage_bytes", merger_idle_bytes(resources->merger));
    put_uint(writer, "passes", stats->passes);
    put_uint(writer, "merged_runs", stats->merged_runs);
    put_array(writer, "pass_sizes", STATS_PASS_SIZES);
    for (int i = 0; i < STATS_PASS_SIZES; i++)
        put_uint(writer, NULL, stats->pass_sizes[i]);
}

static void put_stats(struct writer *writer, struct daemon *daemon) {
    const struct stats *stats = &daemon->resources.stats;
    const struct store *store = &daemon->resources.store;
    put_map(writer, NULL, 20);
    put_uint(writer, "device_ns", tenants_device_ns(&daemon->tenants));
    put_uint(writer, "connections", daemon->connection_count);
    put_uint(writer, "jobs_completed", stats->jobs_completed);
    put_uint(writer, "jobs_failed", stats->jobs_failed);
    put_uint(writer, "program_runs", stats->program_runs);
    put_uint(writer, "yields", stats->yields);
    put_uint(writer, "plan_cache_hits", stats->plan_cache_hits);
    put_uint(writer, "plan_cache_misses", stats->plan_cache_misses);
    put_uint(writer, "buffers", store->buffers);
    put_uint(writer, "shared_bytes", store->bytes[BUFFER_SHARED]);
    put_uint(writer, "device_bytes", store->bytes[BUFFER_DEVICE]);
    struct weights_totals weights = catalog_totals(&daemon->catalog);
    put_uint(writer, "weights_bytes", weights.in_use);
    put_uint(writer, "weights_cached_bytes", weights.cached);
    put_uint(writer, "weights_stored_bytes", weights.in_use + weights.cached);
    put_uint(writer, "weights_saved_bytes", weights.saved);
    put_uint(writer, "scratch_bytes", store->bytes[BUFFER_SCRATCH]);
    put_uint(writer, "reserved_bytes", allocator_reserved(store->allocator));
    put_uint(writer, "device_memory_limit", allocator_limit(store->allocator));
    put_merging(writer, &daemon->resources);
    put_map(writer, "variants", store->device->variant_count);
    for (size_t i = 0; i < store->device->variant_count; i++)
        put_uint(writer, store->device->variants[i]->name, stats->variant_jobs[i]);
}

static void put_operand_spec(struct writer *writer, const struct operand_spec *operand) {
    put_map(writer, NULL, 6);
    put_text(writer, "name", operand->name);
    put_text(writer, "shape", operand->shape);
    put_text(writer, "summary", operand->summary);
    put_bool(writer, "output", operand->is_output);
    put_bool(writer, "optional", operand->optional);
    put_bool(writer, "in_place", operand->in_place);
}

static void put_param_spec(struct writer *writer, const struct param_spec *param) {
    static const char *const TYPES[] = {
        [PARAM_INT] = "int",     [PARAM_COMPLEX] = "complex", [PARAM_CHOICE] = "choice",
        [PARAM_DTYPE] = "dtype", [PARAM_REAL] = "real",       [PARAM_PAIR] = "pair",
        [PARAM_TEXT] = "text"};
    size_t choices = 0;
    while (param->choices && param->choices[choices])
        choices++;
    put_map(writer, NULL, 3 + (param->fallback != NULL) + (choices > 0));
    put_text(writer, "name", param->name);
    put_text(writer, "summary", param->summary);
    put_text(writer, "type", TYPES[param->type]);
    if (param->fallback)
        put_text(writer, "default", param->fallback);
    if (choices)
        put_array(writer, "choices", choices);
    for (size_t i = 0; i < choices; i++)
        put_text(writer, NULL, param->choices[i]);
}

static void put_op(struct writer *writer, const struct op *op) {
    put_map(writer, NULL, 4 + (op->alias != NULL));
    put_text(writer, "name", op->name);
    if (op->alias)
        put_text(writer, "alias", op->alias);
    put_text(writer, "summary", op->summary);
    put_array(writer, "operands", (size_t)op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        put_operand_spec(writer, &op->operands[i]);
    put_array(writer, "params", (size_t)op->param_count);
    for (int i = 0; i < op->param_count; i++)
        put_param_spec(writer, &op->params[i]);
}

static void put_ops(struct writer *writer, struct daemon *daemon) {
    (void)daemon;
    size_t count = 0;
    while (OPS[count])
        count++;
    put_map(writer, NULL, 1);
    put_array(writer, "ops", count);
    for (size_t i = 0; i < count; i++)
        put_op(writer, OPS[i]);
}

bool start_query(struct request *request) {
    static const struct {
        const char *name;
        void (*put)(struct writer *writer, struct daemon *daemon);
        void (*put_own)(struct writer *writer, const struct connection *connection);
        bool (*start)(struct request *request); /* for one that reads more of the request, or may fail */
    } TOPICS[] = {
        {"health", .put = put_health},       {"stats", .put = put_stats},
        {"device", .put = put_device},       {"ops", .put = put_ops},
        {"tenant", .put_own = put_tenant},   {"weights", .put_own = put_weights},
        {"metrics", .start = start_metrics}, {"tenants", .start = start_tenants},
        {"copies", .start = start_copies},   {"shapes", .start = start_shapes},
    };
    wire_name topic;
    if (!message_read(&request->message.data, &request->error, REQUIRED("topic", FIELD_NAME, topic)))
        return false;
    for (size_t i = 0; i < sizeof TOPICS / sizeof *TOPICS; i++) {
        if (strcmp(topic, TOPICS[i].name) != 0)
            continue;
        if (TOPICS[i].start)
            return TOPICS[i].start(request);
        if (TOPICS[i].put)
            TOPICS[i].put(request_result(request), request->daemon);
        else if (request->connection)
            TOPICS[i].put_own(request_result(request), request->connection);
        else
            return fail(&request->error, KILN_PERMISSION_DENIED, "the topic '%s' needs a connection", topic);
        request_succeed(request);
        return true;
    }
    return fail(&request->error, KILN_UNSUPPORTED,
                "there is no topic '%s'; ask for health, stats, metrics, device, ops, tenant, tenants, "
                "weights, copies or shapes",
                topic);
}

static bool infer_with(const msgpack_object *job, const char *name, int64_t rows, struct tensor *output,
                       struct error *error) {
    struct call call;
    return decode_shapes(job, rows, &call, error) && call_infer(&call, name, output, error);
}

/* Two row counts that cannot broadcast show which of the output's sizes follow KILN_ROWS. */
static bool infer(const msgpack_object *job, const char *name, struct tensor *output, struct error *error) {
    struct tensor wider;
    if (!infer_with(job, name, 2, output, error) || !infer_with(job, name, 3, &wider, error))
        return false;
    if (output->shape[0] == 2 && wider.shape[0] == 3)
        output->shape[0] = wider.shape[0] = KILN_ROWS;
    return memcmp(output->shape, wider.shape, (size_t)output->rank * sizeof *output->shape) == 0 ||
           fail(error, KILN_BAD_SHAPE, "%s depends on KILN_ROWS other than as the size of its first axis",
                name);
}

bool start_infer(struct request *request) {
    struct error *error = &request->error;
    wire_name name;
    const msgpack_object *job = NULL;
    struct tensor output;
    if (!message_read(&request->message.data, error, REQUIRED("output", FIELD_NAME, name),
                      REQUIRED("job", FIELD_MAP, &job)) ||
        !infer(job, name, &output, error))
        return false;
    kiln_tensor view = {.dtype = output.dtype, .rank = (uint32_t)output.rank};
    memcpy(view.shape, output.shape, sizeof view.shape);
    memcpy(view.strides, output.strides, sizeof view.strides);
    struct writer *writer = request_result(request);
    put_map(writer, NULL, 1);
    if (!put_view(writer, "view", &view, error))
        return false;
    request_succeed(request);
    return true;
}
