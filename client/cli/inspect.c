/* `kiln kernels` and `kiln selftest`. They need the kernels, so they become the program kiln-inspect. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/command.h"

bool own_folder(char *folder, struct error *error) {
    memset(folder, 0, PATH_MAX);
    char *slash = readlink("/proc/self/exe", folder, PATH_MAX - 1) > 0 ? strrchr(folder, '/') : NULL;
    if (!slash)
        return fail(error, KILN_SYSTEM_ERROR, "cannot find this executable: /proc/self/exe: %s",
                    strerror(errno));
    *slash = '\0';
    return true;
}

bool become_inspector(char **argv, struct error *error) {
    /* Installed, then in a build tree. */
    static const char *const PLACES[] = {"kiln-inspect", "../../kernels/inspect/kiln-inspect"};
    char folder[PATH_MAX], path[PATH_MAX + 64];
    if (!own_folder(folder, error))
        return false;
    for (size_t i = 0; i < sizeof PLACES / sizeof *PLACES; i++) {
        snprintf(path, sizeof path, "%s/%s", folder, PLACES[i]);
        argv[0] = "kiln-inspect";
        execv(path, argv);
        if (errno != ENOENT)
            return fail(error, KILN_SYSTEM_ERROR, "cannot run %s: %s", path, strerror(errno));
    }
    return fail(error, KILN_BAD_FILE, "%s needs kiln-inspect, which is not in %s", argv[1], folder);
}

static bool run_job(const char *job, const char *first, const char *second, struct error *error) {
    return become_inspector((char *[]){NULL, (char *)job, (char *)first, (char *)second, NULL}, error);
}

static bool run_kernels(const struct arguments *arguments, struct error *error) {
    if (arguments->word_count > 0)
        return fail(error, KILN_INVALID_ARGUMENT, "kernels takes no '%s'; name an architecture with --arch",
                    arguments->words[0]);
    return run_job("kernels", arguments->arch ? arguments->arch : "", NULL, error);
}

static bool run_selftest(const struct arguments *arguments, struct error *error) {
    if (arguments->word_count > 0)
        return fail(error, KILN_INVALID_ARGUMENT, "selftest takes no '%s'; see --device and --report",
                    arguments->words[0]);
    return run_job("selftest", arguments->device ? arguments->device : "auto",
                   arguments->report ? arguments->report : "kiln-selftest.json", error);
}

const struct command kernels_command = {
    .name = "kernels",
    .summary = "list the AMD kernels' resources, and check them against the tables",
    .help =
        "Usage: kiln kernels [--arch ARCH]\n\n"
        "Lists each AMD kernel's registers, LDS and occupancy, read from its code object. It fails if one\n"
        "spills, uses scratch, breaks a table's claim or cannot be reached. Needs no GPU and no daemon.\n\n"
        "  --arch ARCH  one architecture; by default every one that is built\n\n"
        "Examples:\n"
        "  kiln kernels\n"
        "  kiln kernels --arch gfx1151\n",
    .options = OPTION_ARCH,
    .run = run_kernels,
};

const struct command selftest_command = {
    .name = "selftest",
    .summary = "check every kernel on this machine's device, and write a report",
    .help = "Usage: kiln selftest [--device DEVICE] [--report FILE]\n\n"
            "Runs every variant against the references, straight through and then with yields. The report\n"
            "names the device and the software, but no user or host. Needs no daemon.\n\n"
            "  --device DEVICE  auto (the default), cpu, cuda:N or hip:N\n"
            "  --report FILE    by default kiln-selftest.json\n\n"
            "Examples:\n"
            "  kiln selftest\n"
            "  kiln selftest --device hip:1 --report second.json\n",
    .options = OPTION_DEVICE | OPTION_REPORT,
    .run = run_selftest,
};
