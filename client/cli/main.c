/* `kiln`: parses the command line, runs a subcommand, and reports its failure. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/daemon.h"

enum {
    EXIT_USAGE = 2,
    MAX_SECONDS = 3600
};

static const struct command *const COMMANDS[] = {
    &run_command,  &ops_command,     &quantize_command, &import_command,  &exec_command,     &status_command,
    &top_command,  &trace_command,   &tenants_command,  &weights_command, &evict_command,    &bench_command,
    &tune_command, &explain_command, &reload_command,   &kernels_command, &selftest_command, &doctor_command,
    NULL};

static const struct option OPTIONS[] = {
    {"help", no_argument, NULL, OPTION_HELP},
    {"version", no_argument, NULL, OPTION_VERSION},
    {"socket", required_argument, NULL, OPTION_SOCKET},
    {"json", no_argument, NULL, OPTION_JSON},
    {"once", no_argument, NULL, OPTION_ONCE},
    {"markdown", no_argument, NULL, OPTION_MARKDOWN},
    {"dtype", required_argument, NULL, OPTION_DTYPE},
    {"variant", required_argument, NULL, OPTION_VARIANT},
    {"seconds", required_argument, NULL, OPTION_SECONDS},
    {"arch", required_argument, NULL, OPTION_ARCH},
    {"device", required_argument, NULL, OPTION_DEVICE},
    {"report", required_argument, NULL, OPTION_REPORT},
    {"scheme", required_argument, NULL, OPTION_SCHEME},
    {"keep", required_argument, NULL, OPTION_KEEP},
    {"only", required_argument, NULL, OPTION_ONLY},
    {"format", required_argument, NULL, OPTION_FORMAT},
    {"reorder", no_argument, NULL, OPTION_REORDER},
    {"class", required_argument, NULL, OPTION_CLASS},
    {"tenant", required_argument, NULL, OPTION_TENANT},
    {0},
};

static void print_overview(void) {
    puts("Usage: kiln [--socket DIR] COMMAND [ARGUMENT...]\n\n"
         "Runs tensor operations on a kiln daemon.\n\nCommands:");
    for (const struct command *const *command = COMMANDS; *command; command++)
        printf("  %-10s%s\n", (*command)->name, (*command)->summary);
    puts("\nOptions:\n"
         "  --socket DIR  the daemon's folder; by default $KILN_SOCKET, $XDG_RUNTIME_DIR/kiln or /run/kiln\n"
         "  -h, --help    this text, or after a command, its own\n"
         "  --version     the version\n\n"
         "Examples:\n"
         "  kilnd --socket /tmp/kiln --device cpu &\n"
         "  export KILN_SOCKET=/tmp/kiln\n"
         "  kiln status\n"
         "  kiln run gemm a=a.npy b=b.npy out=product.npy");
}

static bool parse_seconds(const char *text, double *seconds, struct error *error) {
    char *end;
    *seconds = strtod(text, &end);
    if (*end || !(*seconds > 0 && *seconds <= MAX_SECONDS))
        return fail(error, KILN_INVALID_ARGUMENT, "--seconds takes a number above 0 and up to %d, not '%s'",
                    MAX_SECONDS, text);
    return true;
}

static bool add_pattern(struct patterns *patterns, const char *glob, struct error *error) {
    if (patterns->count == MAX_PATTERNS)
        return fail(error, KILN_INVALID_ARGUMENT, "an option may be given %d times at most", MAX_PATTERNS);
    patterns->globs[patterns->count++] = glob;
    return true;
}

static bool take_value(int flag, const char *value, struct arguments *arguments, struct error *error) {
    switch (flag) {
    case OPTION_SOCKET:
        arguments->socket_dir = value;
        return true;
    case OPTION_CLASS:
        arguments->service_class = value;
        return true;
    case OPTION_TENANT:
        arguments->tenant = value;
        return true;
    case OPTION_DTYPE:
        arguments->dtype = value;
        return true;
    case OPTION_VARIANT:
        arguments->variant = value;
        return true;
    case OPTION_ARCH:
        arguments->arch = value;
        return true;
    case OPTION_DEVICE:
        arguments->device = value;
        return true;
    case OPTION_REPORT:
        arguments->report = value;
        return true;
    case OPTION_SCHEME:
        arguments->scheme = value;
        return true;
    case OPTION_FORMAT:
        arguments->format = value;
        return true;
    case OPTION_KEEP:
        return add_pattern(&arguments->keep, value, error);
    case OPTION_ONLY:
        return add_pattern(&arguments->only, value, error);
    case OPTION_SECONDS:
        return parse_seconds(value, &arguments->seconds, error);
    default:
        return true;
    }
}

/* Options may stand anywhere. `given` gets the flags of those that did. */
static bool parse_options(int argc, char **argv, struct arguments *arguments, int *given,
                          struct error *error) {
    for (int flag; (flag = getopt_long(argc, argv, ":h", OPTIONS, NULL)) != -1;) {
        if (flag == ':')
            return fail(error, KILN_INVALID_ARGUMENT, "%s needs a value", argv[optind - 1]);
        if (flag == '?' && optopt != 0 && optopt < OPTION_HELP)
            return fail(error, KILN_INVALID_ARGUMENT, "unknown option '-%c'", optopt);
        if (flag == '?')
            return fail(error, KILN_INVALID_ARGUMENT, "unknown option '%s'", argv[optind - 1]);
        if (!take_value(flag, optarg, arguments, error))
            return false;
        *given |= flag == 'h' ? OPTION_HELP : flag;
    }
    arguments->json = *given & OPTION_JSON;
    arguments->once = *given & OPTION_ONCE;
    arguments->reorder = *given & OPTION_REORDER;
    arguments->markdown = *given & OPTION_MARKDOWN;
    return true;
}

static bool find_command(const char *name, const struct command **found, struct error *error) {
    for (const struct command *const *command = COMMANDS; *command; command++) {
        if (strcmp(name, (*command)->name) == 0) {
            *found = *command;
            return true;
        }
    }
    return fail(error, KILN_INVALID_ARGUMENT, "unknown command '%s'", name);
}

static bool check_options(const struct command *command, int given, struct error *error) {
    for (const struct option *option = OPTIONS; option->name; option++)
        if (given & option->val & ~(command->options | OPTION_SOCKET))
            return fail(error, KILN_INVALID_ARGUMENT, "%s has no option --%s", command->name, option->name);
    return true;
}

/* As for getopt_long, the start of an option's name is enough. */
static bool takes_value(const char *argument) {
    for (const struct option *option = OPTIONS; option->name; option++)
        if (strncmp(argument, "--", 2) == 0 && strstr(option->name, argument + 2) == option->name)
            return option->has_arg == required_argument;
    return false;
}

static int skip_options(int argc, char **argv, int at) {
    while (at < argc && argv[at][0] == '-' && strcmp(argv[at], "--") != 0)
        at += 1 + takes_value(argv[at]);
    return at;
}

/* How many arguments may be kiln's options. Those after the program that `kiln exec` runs are its own. */
static int count_own(int argc, char **argv) {
    int at = skip_options(argc, argv, 1);
    if (at >= argc || strcmp(argv[at], exec_command.name) != 0)
        return argc;
    at = skip_options(argc, argv, at + 1);
    return at >= argc || strcmp(argv[at], "--") == 0 ? argc : at;
}

/* The command, if kiln-inspect reads its arguments. Its name moves ahead of any options. */
static const struct command *find_inspectors(int argc, char **argv) {
    int at = skip_options(argc, argv, 1);
    const struct command *command;
    if (at >= argc || !find_command(argv[at], &command, &(struct error){0}) || !command->is_inspectors)
        return NULL;
    char *name = argv[at];
    memmove(argv + 2, argv + 1, (size_t)(at - 1) * sizeof *argv);
    argv[1] = name;
    return command->is_inspectors(argv + 1) ? command : NULL;
}

static bool hand_over(const struct command *command, char **argv, struct error *error) {
    for (char **each = argv + 2; *each; each++) {
        if (strcmp(*each, "-h") == 0 || strcmp(*each, "--help") == 0) {
            fputs(command->help, stdout);
            return true;
        }
    }
    return (command->forward ? command->forward : become_inspector)(argv, error);
}

static bool run(const struct command *command, const struct arguments *arguments, struct error *error) {
    if (command->run)
        return command->run(arguments, error);
    if (arguments->word_count > 0)
        return fail(error, KILN_INVALID_ARGUMENT, "%s takes no '%s'", command->name, arguments->words[0]);
    return daemon_session(arguments, command->session, error);
}

static bool dispatch(int argc, char **argv, const struct command **command, struct error *error) {
    struct arguments arguments = {0};
    int given = 0;
    if ((*command = find_inspectors(argc, argv)))
        return hand_over(*command, argv, error);
    if (!parse_options(count_own(argc, argv), argv, &arguments, &given, error))
        return false;
    if (given & OPTION_VERSION) {
        puts("kiln " KILN_VERSION);
        return true;
    }
    if (optind < argc && !find_command(argv[optind], command, error))
        return false;
    if (given & OPTION_HELP) {
        if (*command)
            fputs((*command)->help, stdout);
        else
            print_overview();
        return true;
    }
    if (!*command)
        return fail(error, KILN_INVALID_ARGUMENT, "no command given");
    arguments.words = argv + optind + 1;
    arguments.word_count = argc - optind - 1;
    return check_options(*command, given, error) && run(*command, &arguments, error);
}

static bool flush_output(struct error *error) {
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail(error, KILN_SYSTEM_ERROR, "cannot write to standard output: %s", strerror(errno));
    return true;
}

int main(int argc, char **argv) {
    const struct command *command = NULL;
    struct error error = {0};
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (dispatch(argc, argv, &command, &error) && flush_output(&error))
        return EXIT_SUCCESS;
    if (error.status != KILN_INVALID_ARGUMENT) {
        fprintf(stderr, "kiln: %s: %s\n", status_name(error.status), error.message);
        return EXIT_FAILURE;
    }
    fprintf(stderr, "kiln: %s\nSee 'kiln %s%s--help'.\n", error.message, command ? command->name : "",
            command ? " " : "");
    return EXIT_USAGE;
}
