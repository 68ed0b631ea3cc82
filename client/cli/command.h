/* A subcommand of `kiln`. */
#ifndef KILN_CLI_COMMAND_H
#define KILN_CLI_COMMAND_H

#include "client/include/kiln.h"
#include "protocol/error.h"

enum {
    MAX_PATTERNS = 64
};

/* The values of an option that may be repeated. */
struct patterns {
    const char *globs[MAX_PATTERNS];
    int count;
};

/* The parsed command line. An option that was not given is zero. */
struct arguments {
    const char *socket_dir;
    const char *tenant, *service_class;
    const char *dtype;
    const char *variant;
    const char *arch, *device, *report;
    const char *scheme, *format;
    struct patterns keep, only;
    double seconds;
    bool json, once, markdown, reorder;
    char **words; /* what follows the subcommand's name */
    int word_count;
};

/* Every subcommand takes the first three. */
enum option_flag {
    OPTION_HELP = 1 << 8,
    OPTION_VERSION = 1 << 9,
    OPTION_SOCKET = 1 << 10,
    OPTION_JSON = 1 << 11,
    OPTION_MARKDOWN = 1 << 12,
    OPTION_DTYPE = 1 << 13,
    OPTION_VARIANT = 1 << 14,
    OPTION_SECONDS = 1 << 15,
    OPTION_ARCH = 1 << 16,
    OPTION_DEVICE = 1 << 17,
    OPTION_REPORT = 1 << 18,
    OPTION_SCHEME = 1 << 19,
    OPTION_KEEP = 1 << 20,
    OPTION_ONLY = 1 << 21,
    OPTION_FORMAT = 1 << 22,
    OPTION_REORDER = 1 << 23,
    OPTION_CLASS = 1 << 24,
    OPTION_TENANT = 1 << 25,
    OPTION_ONCE = 1 << 26,
};

struct command {
    const char *name;
    const char *summary;
    const char *help;
    int options; /* of enum option_flag */
    /* Fails with KILN_INVALID_ARGUMENT when the command line is at fault. */
    bool (*run)(const struct arguments *arguments, struct error *error);
    /* In place of `run`, for a command that takes only options and needs a connection. */
    bool (*session)(kiln_client *client, const struct arguments *arguments, struct error *error);
    /* Optional. Whether kiln-inspect takes these arguments as they are, in place of `run`. They end with
     * NULL, and start with the command's name. */
    bool (*is_inspectors)(char *const *argv);
    /* Optional. Stands in for become_inspector, and may change the arguments first. */
    bool (*forward)(char **argv, struct error *error);
};

extern const struct command run_command, ops_command, status_command, bench_command, kernels_command,
    selftest_command, quantize_command, explain_command, reload_command, import_command, exec_command,
    tune_command;
extern const struct command tenants_command, weights_command, evict_command, doctor_command, top_command,
    trace_command;

/* The folder of this executable, in PATH_MAX bytes. */
bool own_folder(char *folder, struct error *error);

/* The llama.cpp plugin, in PATH_MAX bytes. */
bool find_plugin(char *path, struct error *error);

/* Runs kiln-inspect in this process, with an argv that starts with a free place and then the job. Returns
 * only on failure. */
bool become_inspector(char **argv, struct error *error);

#endif
