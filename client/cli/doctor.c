/* `kiln doctor`: which checks are made, and in what order. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/cli/checkup.h"

enum {
    DAEMON_SECONDS = 30,
    DEVICE_SECONDS = 150, /* the vendor's BLAS has a shorter limit of its own */
    MOST_GPUS = 64,
    SPEC_SIZE = 16
};

static const char *const APIS[] = {"cuda", "hip", NULL};

static void examine_plugin(const struct checkup *checkup, const void *unused) {
    (void)checkup, (void)unused;
    const char *named = getenv("KILN_GGML_PLUGIN");
    char path[PATH_MAX];
    struct error error;
    if (find_plugin(path, &error))
        finding_report(FINDING_OK, "llama.cpp plugin", "", "%s", path);
    else if (named && *named)
        finding_report(FINDING_FAILED, "llama.cpp plugin", "Correct it, or unset it.", "%s", error.message);
    else
        finding_report(FINDING_WARNING, "llama.cpp plugin", "Only `kiln exec` needs it.", "%s",
                       error.message);
}

static void run_inspector(const struct checkup *checkup, const void *words) {
    (void)checkup;
    char *const *spec_and_need = words;
    struct error error;
    become_inspector((char *[]){NULL, "doctor", spec_and_need[0], spec_and_need[1], NULL}, &error);
    finding_report(FINDING_FAILED, spec_and_need[0], "Install kiln again.", "%s", error.message);
}

/* Returns how many GPUs of its vendor the machine seems to have, usable or not. */
static int examine_device(struct checkup *checkup, const char *spec, bool optional) {
    const char *words[] = {spec, optional ? "optional" : "required"};
    json_object_del(checkup->facts, "gpus");
    checkup_run(checkup,
                &(struct examination){run_inspector, words, spec,
                                      "See what `dmesg` says of the driver, and run `kiln selftest`.",
                                      DEVICE_SECONDS});
    return (int)strtol(member_text(checkup->facts, "gpus"), NULL, 10);
}

/* Returns how many there are. */
static int examine_gpus(struct checkup *checkup) {
    int total = 0;
    for (const char *const *api = APIS; *api; api++) {
        int count = 1;
        for (int index = 0; index < count && index < MOST_GPUS; index++) {
            char spec[SPEC_SIZE];
            snprintf(spec, sizeof spec, "%s:%d", *api, index);
            int seen = examine_device(checkup, spec, true);
            count = index == 0 ? seen : count;
        }
        total += count;
    }
    return total;
}

static void report_idle_gpu(struct checkup *checkup, bool usable) {
    checkup_add(checkup, FINDING_FAILED, "device", "the daemon serves on the CPU although there is a GPU",
                usable
                    ? "Its log says why: its user, environment or `device` differs from this one's. If the "
                      "CPU is meant, run `kiln doctor --device cpu`."
                    : "Mend what failed above, and restart kilnd.");
}

/* `served` is the daemon's device, or empty. A second context would take memory from a GPU that serves. */
static void examine_devices(struct checkup *checkup, const char *wanted, const char *served) {
    bool serves_on_cpu = strcmp(served, "cpu") == 0;
    int failures = checkup->failures, gpus = 0;
    if (wanted)
        gpus = examine_device(checkup, wanted, false);
    else if (*served && !serves_on_cpu)
        checkup_add(checkup, FINDING_NOTE, "gpus", "none is opened beside a daemon that serves on one",
                    "To examine one even so, name it with --device.");
    else
        gpus = examine_gpus(checkup);
    if (gpus > 0 && serves_on_cpu)
        report_idle_gpu(checkup, checkup->failures == failures);
    if (gpus == 0 && !wanted && !*served)
        examine_device(checkup, "cpu", false);
}

static bool is_device(const char *spec) {
    for (const char *const *api = APIS; *api; api++) {
        size_t length = strlen(*api);
        if (strncasecmp(spec, *api, length) != 0 || spec[length] != ':')
            continue;
        size_t digits = strspn(spec + length + 1, "0123456789");
        return digits > 0 && digits <= 4 && !spec[length + 1 + digits];
    }
    return strcasecmp(spec, "cpu") == 0;
}

static void examine_all(struct checkup *checkup, const char *wanted) {
    static const char HUNG[] = "The daemon may be hung, or very busy: read its log.";
    checkup_run(checkup, &(struct examination){examine_daemon, NULL, "daemon", HUNG, DAEMON_SECONDS});
    checkup_run(checkup, &(struct examination){examine_plugin, NULL, "llama.cpp plugin", "", DAEMON_SECONDS});
    const char *served = member_text(checkup->facts, "device");
    examine_devices(checkup, wanted, served);
    if (*served)
        checkup_run(checkup,
                    &(struct examination){examine_computation, NULL, "computation", HUNG, DAEMON_SECONDS});
}

static bool run(const struct arguments *arguments, struct error *error) {
    const char *wanted =
        arguments->device && strcasecmp(arguments->device, "auto") != 0 ? arguments->device : NULL;
    if (arguments->word_count > 0)
        return fail(error, KILN_INVALID_ARGUMENT, "doctor takes no '%s'; see --device", arguments->words[0]);
    if (wanted && !is_device(wanted))
        return fail(error, KILN_INVALID_ARGUMENT, "--device takes auto, cpu, cuda:N or hip:N, not '%s'",
                    wanted);
    struct checkup checkup = {arguments, json_array(), json_object(), 0};
    examine_all(&checkup, wanted);
    json_t *report = json_pack("{s:b, s:o}", "usable", checkup.failures == 0, "findings", checkup.findings);
    if (arguments->json)
        print_json(report);
    json_decref(report);
    json_decref(checkup.facts);
    return checkup.failures == 0 ||
           fail(error, KILN_SYSTEM_ERROR, "%d of the checks failed", checkup.failures);
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "explain why a daemon or a GPU is not usable",
    .help =
        "Usage: kiln doctor [--device DEVICE] [--seconds SECONDS] [--json]\n\n"
        "Checks the daemon's folder, socket and health, the llama.cpp plugin, and each GPU's nodes, driver,\n"
        "kernels and tables, and ends in a checked computation. Each line says what to do about a fault.\n"
        "It needs neither a daemon nor a GPU, and exits 0 only if no check failed.\n\n"
        "  --device DEVICE    examine only cpu, cuda:N or hip:N, even if the daemon serves on it\n"
        "  --seconds SECONDS  how long a check may take; by default 30, and 150 on a device\n\n"
        "Examples:\n"
        "  kiln doctor\n"
        "  kiln doctor --device hip:0 --json\n"
        "  sudo -u kiln kiln doctor\n",
    .options = OPTION_JSON | OPTION_DEVICE | OPTION_SECONDS,
    .run = run,
};
