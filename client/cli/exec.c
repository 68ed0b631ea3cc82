/* `kiln exec`: becomes a llama.cpp program, with the environment that sends its work to the daemon. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/daemon.h"

#define PLUGIN "libggml-kiln.so"

/* llama.cpp's own threads have next to no work, and must not spin on the cores that the daemon needs. */
static const char *const DEFAULTS[][2] = {
    {"LLAMA_ARG_DEVICE", "KILN0"}, {"LLAMA_ARG_N_GPU_LAYERS", "999"}, {"OMP_WAIT_POLICY", "passive"},
    {"KMP_BLOCKTIME", "0"},        {"GOMP_SPINCOUNT", "0"},
};

static bool set(const char *name, const char *value, bool replace, struct error *error) {
    return !value || setenv(name, value, replace) == 0 ||
           fail(error, KILN_SYSTEM_ERROR, "cannot set %s: %s", name, strerror(errno));
}

bool find_plugin(char *path, struct error *error) {
    /* Installed, in a build tree, and beside a copied executable. */
    static const char *const PLACES[] = {KILN_PLUGIN_DIR, "../ggml", "."};
    const char *named = getenv("KILN_GGML_PLUGIN");
    char folder[PATH_MAX], place[2 * PATH_MAX];
    if (named && *named)
        return (realpath(named, path) && access(path, R_OK) == 0) ||
               fail(error, KILN_BAD_FILE, "KILN_GGML_PLUGIN is %s: %s", named, strerror(errno));
    if (!own_folder(folder, error))
        return false;
    for (size_t i = 0; i < sizeof PLACES / sizeof *PLACES; i++) {
        snprintf(place, sizeof place, "%s/%s/" PLUGIN, *PLACES[i] == '/' ? "" : folder, PLACES[i]);
        if (realpath(place, path) && access(path, R_OK) == 0)
            return true;
    }
    return fail(error, KILN_BAD_FILE,
                "exec needs " PLUGIN ", which is not in %s/%s; name it in KILN_GGML_PLUGIN", folder,
                PLACES[0]);
}

static bool do_nothing(kiln_client *client, const struct arguments *arguments, struct error *error) {
    (void)client, (void)arguments, (void)error;
    return true;
}

static bool run_exec(const struct arguments *arguments, struct error *error) {
    char plugin[PATH_MAX];
    if (arguments->word_count == 0)
        return fail(error, KILN_INVALID_ARGUMENT, "exec needs a command");
    /* Connecting shows now whether the daemon is there, and grants the tenant and the class. */
    if (!set("KILN_SOCKET", arguments->socket_dir, true, error) ||
        !set("KILN_TENANT", arguments->tenant, true, error) ||
        !set("KILN_CLASS", arguments->service_class, true, error) || !find_plugin(plugin, error) ||
        !daemon_session(arguments, do_nothing, error) || !set("GGML_BACKEND_PATH", plugin, true, error) ||
        !set("KILN_GGML_REQUIRED", "1", true, error))
        return false;
    for (size_t i = 0; i < sizeof DEFAULTS / sizeof *DEFAULTS; i++)
        if (!set(DEFAULTS[i][0], DEFAULTS[i][1], false, error))
            return false;
    execvp(arguments->words[0], arguments->words);
    return fail(error, KILN_BAD_FILE, "cannot run %s: %s", arguments->words[0], strerror(errno));
}

const struct command exec_command = {
    .name = "exec",
    .summary = "run a llama.cpp program on the daemon",
    .help =
        "Usage: kiln exec [--class CLASS] [--tenant TENANT] [--] COMMAND [ARGUMENT...]\n\n"
        "Runs an unmodified llama.cpp program with kiln as its device, KILN0. It fails if the daemon or the\n"
        "plugin is missing, where llama.cpp itself would go on with its CPU.\n\n"
        "  --class CLASS    interactive, normal or batch\n"
        "  --tenant TENANT  a name from the daemon's configuration\n\n"
        "Examples:\n"
        "  kiln exec -- llama-server -m model.gguf\n"
        "  kiln exec --class batch -- llama-perplexity -m model.gguf -f text.txt\n",
    .options = OPTION_CLASS | OPTION_TENANT,
    .run = run_exec,
};
