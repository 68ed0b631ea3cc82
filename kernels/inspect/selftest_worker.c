/* The selftest's process on the device. */
#include <jansson.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kernels/core/library.h"
#include "kernels/inspect/inspect.h"
#include "kernels/table/verify.h"

static void send_line(int output, json_t *line) {
    if (json_dumpfd(line, output, JSON_COMPACT) != 0 || write(output, "\n", 1) != 1)
        _exit(EXIT_FAILURE);
    json_decref(line);
}

static json_t *clean_string(const char *text) {
    char clean[ERROR_MESSAGE_SIZE];
    text_escape(clean, sizeof clean, text);
    return json_string(clean);
}

static json_t *describe(const struct device *device, const struct error *skipped) {
    const struct device_info *info = &device->info;
    json_t *names = json_array();
    for (size_t i = 0; i < device->variant_count; i++)
        json_array_append_new(names, json_string(device->variants[i]->name));
    return json_pack("{s:{s:s, s:o, s:s, s:i, s:I, s:s, s:o}, s:o, s:s}", "device", "spec", info->spec,
                     "name", clean_string(info->name), "arch", info->arch, "units", info->units,
                     "memory_bytes", (json_int_t)info->memory_size, "runtime", info->runtime, "traits",
                     clean_string(info->traits), "variants", names, "skipped", skipped->message);
}

/* The second pass has one worker, so that even a small probe has places to stop. */
static enum verdict check_twice(struct device *device, struct verifier *verifier,
                                const struct variant *variant, const struct table *table, int *stops,
                                struct error *why) {
    device->worker_limit = 0;
    enum verdict verdict = verify_variant(verifier, variant, table, why);
    if (verdict != VERDICT_RIGHT)
        return verdict;
    device->worker_limit = 1;
    verdict = verify_variant_yielding(verifier, variant, table, stops, why);
    if (verdict != VERDICT_RIGHT)
        error_prefix(why, "with yields");
    return verdict;
}

/* It leaves with _exit and frees nothing, since a lost device may never answer again. */
void selftest_work(const char *spec, size_t first, const struct data_dirs *dirs, int output) {
    static const char *const VERDICTS[] = {[VERDICT_RIGHT] = "right",
                                           [VERDICT_WRONG] = "wrong",
                                           [VERDICT_FATAL] = "lost",
                                           [VERDICT_UNKNOWN] = "unchecked"};
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    struct device *device;
    struct table table = {0};
    struct verifier *verifier;
    struct error skipped, error;
    if (!device_open(spec, &(struct device_options){.objects_dir = dirs->objects}, &device, &skipped,
                     &error) ||
        !table_load(&table, dirs->tables, device, NULL, &error) ||
        !verifier_create(device, &verifier, &error)) {
        send_line(output, json_pack("{s:s, s:i}", "error", error.message, "status", error.status));
        _exit(EXIT_FAILURE);
    }
    send_line(output, describe(device, &skipped));
    enum verdict verdict = VERDICT_RIGHT;
    for (size_t i = first; i < device->variant_count && verdict != VERDICT_FATAL; i++) {
        int stops = 0;
        if (device->variants[i]->needs_blas && !library_wait(device->blas, &error)) {
            send_line(output, json_pack("{s:s, s:i, s:s}", "verdict",
                                        device->blas->state == LIBRARY_ABSENT ? "absent" : "broken", "yields",
                                        0, "detail", error.message));
            continue;
        }
        verdict = check_twice(device, verifier, device->variants[i], &table, &stops, &error);
        send_line(output, json_pack("{s:s, s:i, s:s}", "verdict", VERDICTS[verdict], "yields", stops,
                                    "detail", verdict == VERDICT_RIGHT ? "" : error.message));
    }
    _exit(EXIT_SUCCESS);
}
