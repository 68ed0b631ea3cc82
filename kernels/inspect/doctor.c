/* The checks of `kiln doctor` on one device, in the order in which a daemon would meet them. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kernels/core/library.h"
#include "kernels/gpu/gpu.h"
#include "kernels/inspect/inspect.h"
#include "kernels/inspect/vendor.h"
#include "kernels/table/engine.h"
#include "kernels/table/table.h"
#include "protocol/finding.h"

#define REINSTALL "Install kiln again; in a checkout, build it with this architecture in gpu_targets."

struct patient {
    const char *spec;
    const struct vendor *vendor; /* NULL for the CPU */
    struct data_dirs dirs;
    struct device *device;
    char check[64];
};

static const char *check_of(struct patient *patient, const char *part) {
    snprintf(patient->check, sizeof patient->check, "%.16s %s", patient->spec, part);
    return patient->check;
}

/* With `optional`, a GPU of which the machine shows no sign is merely absent. */
static bool examine_driver(struct patient *patient, int index, bool optional) {
    const struct vendor *vendor = patient->vendor;
    bool expected = !optional || vendor_is_present(vendor);
    struct device_info info = {0};
    struct gpu_facts facts = {0};
    struct error error;
    if (expected && (index == 0 || !optional))
        vendor_examine(vendor);
    bool opened = vendor->driver->open(index, &info, &facts, &error);
    if (!expected && facts.stage <= GPU_CHOOSING) {
        finding_report(FINDING_NOTE, vendor->api, "", "this machine shows no %s GPU; %s", vendor->name,
                       error.message);
        return false;
    }
    finding_report(FINDING_FACT, "gpus", "", "%d", facts.device_count ? facts.device_count : 1);
    if (facts.stage <= GPU_CHOOSING)
        return finding_report(FINDING_FAILED, check_of(patient, "driver"), vendor->advice[facts.stage], "%s",
                              error.message);
    finding_report(FINDING_OK, check_of(patient, "driver"), "", "%s", info.runtime);
    if (!opened)
        return finding_report(FINDING_FAILED, check_of(patient, "device"), vendor->advice[facts.stage], "%s",
                              error.message);
    return finding_report(FINDING_OK, check_of(patient, "device"), "", "%s, %s, %.0f MiB", info.name,
                          info.arch, (double)info.memory_size / (1 << 20));
}

static bool open_device(struct patient *patient) {
    struct error skipped, error;
    return (locate_data(&patient->dirs, &error) &&
            device_open(patient->spec, &(struct device_options){.objects_dir = patient->dirs.objects},
                        &patient->device, &skipped, &error)) ||
           finding_report(FINDING_FAILED, check_of(patient, "kernels"), REINSTALL, "%s", error.message);
}

/* The daemon would load each only when a job first needs it. */
static bool examine_objects(struct patient *patient) {
    const struct gpu *gpu = gpu_of(patient->device);
    char pattern[PATH_MAX + 64];
    glob_t objects = {0};
    struct error error;
    snprintf(pattern, sizeof pattern, "%s/*.%s", patient->dirs.objects, gpu->facts.object_suffix);
    glob(pattern, 0, NULL, &objects);
    size_t count = objects.gl_pathc;
    bool loaded = gpu_enter(gpu, &error);
    for (size_t i = 0; loaded && i < count; i++) {
        struct gpu_module *module;
        const char *path = objects.gl_pathv[i];
        loaded = gpu_check(gpu, gpu->driver->load_module(&module, path), path, &error) &&
                 gpu_check(gpu, gpu->driver->unload_module(module), path, &error);
    }
    globfree(&objects);
    if (!loaded)
        return finding_report(FINDING_FAILED, check_of(patient, "kernels"),
                              "If the file is whole, the driver is too old for it. Else install kiln again.",
                              "%s", error.message);
    return finding_report(FINDING_OK, check_of(patient, "kernels"), "", "%zu code objects load from %s",
                          count, patient->dirs.objects);
}

static bool examine_tables(struct patient *patient) {
    struct table table = {0};
    struct error error;
    bool loaded = table_load(&table, patient->dirs.tables, patient->device, NULL, &error);
    if (!loaded)
        finding_report(FINDING_FAILED, check_of(patient, "tables"), "Install kiln again.", "%s",
                       error.message);
    else if (patient->vendor && gpu_of(patient->device)->facts.amd && table.passed_over > 0)
        finding_report(FINDING_FAILED, check_of(patient, "tables"), REINSTALL,
                       "%zu rows name kernels that no code object has", table.passed_over);
    else
        finding_report(FINDING_OK, check_of(patient, "tables"), "", "%zu rows from %s", table.row_count,
                       patient->dirs.tables);
    table_free(&table);
    return loaded;
}

static void examine_blas(struct patient *patient) {
    struct library *blas = patient->device->blas;
    struct error error;
    if (library_wait(blas, &error))
        finding_report(FINDING_OK, check_of(patient, "blas"), "", "%s", blas->account.message);
    else
        finding_report(blas->state == LIBRARY_ABSENT ? FINDING_NOTE : FINDING_WARNING,
                       check_of(patient, "blas"),
                       patient->vendor ? patient->vendor->blas_advice
                                       : "For factorizations and faster f64 products, install OpenBLAS.",
                       "%s", error.message);
}

/* Starting an engine checks the kernel of every default row. */
static void compute(struct patient *patient) {
    static const char ADVICE[] = "Run `kiln selftest`, and send us its report.";
    const char *check = check_of(patient, "computation"), *reason;
    struct engine *engine;
    struct error error;
    if (!engine_adopt(patient->device, &(struct engine_options){.tables_dir = patient->dirs.tables}, &engine,
                      &error)) {
        finding_report(FINDING_FAILED, check, ADVICE, "%s", error.message);
        return;
    }
    size_t right = 0, wrong = 0;
    for (size_t i = 0; i < patient->device->variant_count; i++) {
        enum variant_state state = engine_variant_state(engine, i, &reason);
        right += state == VARIANT_VERIFIED;
        if (state == VARIANT_DISABLED && wrong++ == 0)
            error_set(&error, KILN_BAD_VARIANT, "%s: %s", patient->device->variants[i]->name, reason);
    }
    if (wrong > 0 || right == 0)
        finding_report(FINDING_FAILED, check, ADVICE, "%zu of %zu kernels fail their check%s%s", wrong,
                       right + wrong, wrong ? "; the first is " : "", wrong ? error.message : "");
    else
        finding_report(FINDING_OK, check, "", "%zu kernels agree with the reference", right);
}

/* It leaves with _exit and frees nothing, since a lost device may never answer again. */
bool inspect_doctor(int argc, char **argv, struct error *error) {
    (void)error;
    struct patient patient = {.spec = argv[argc - 2], .vendor = vendor_of(argv[argc - 2])};
    const char *colon = strchr(patient.spec, ':');
    int index = colon ? (int)strtol(colon + 1, NULL, 10) : 0;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if ((!patient.vendor || examine_driver(&patient, index, strcmp(argv[argc - 1], "optional") == 0)) &&
        open_device(&patient) && (!patient.vendor || examine_objects(&patient)) && examine_tables(&patient)) {
        examine_blas(&patient);
        compute(&patient);
    }
    _exit(EXIT_SUCCESS);
}
