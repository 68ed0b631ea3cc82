/* kilnd's command line. */
#include <getopt.h>
#include <stdlib.h>

#include "protocol/transport.h"
#include "server/daemon.h"
#include "server/log.h"
#include "server/recovery/restart.h"
#include "server/signals.h"

enum {
    EXIT_USAGE = 2
};

static const char HELP[] =
    "Usage: kilnd [OPTION]...\n"
    "Own one device and run tensor operations for local processes. Stays in the foreground.\n"
    "\n"
    "  --socket DIR     the folder for the sockets, created if need be (default: $KILN_SOCKET,\n"
    "                   else $XDG_RUNTIME_DIR/kiln, or " SYSTEM_SOCKET_DIR " for root)\n"
    "  --device DEVICE  auto, cpu, cuda:N or hip:N (default: auto, a GPU if there is one)\n"
    "  --config FILE    read settings from this INI file; the options above override it\n"
    "  --check-config   print the settings that would apply, and exit\n"
    "  --help           print this text\n"
    "  --version        print the version\n"
    "\n"
    "SIGTERM or SIGINT lets submitted jobs finish, then exits; a second one stops them.\n"
    "SIGHUP reloads the configuration and the kernel tables. After a device fault, a hung\n"
    "kernel or a crash, kilnd fails the open jobs and restarts itself.\n"
    "\n"
    "Example:\n"
    "  kilnd --socket /tmp/kiln --device cpu &\n"
    "  KILN_SOCKET=/tmp/kiln kiln status\n";

struct arguments {
    const char *socket, *device, *config;
    bool check, help, version;
};

static bool parse_arguments(int count, char **words, struct arguments *arguments, struct error *error) {
    static const struct option OPTIONS[] = {
        {"socket", required_argument, NULL, 's'},
        {"device", required_argument, NULL, 'd'},
        {"config", required_argument, NULL, 'c'},
        {"check-config", no_argument, NULL, 'k'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {0},
    };
    for (int option, at = optind; (option = getopt_long(count, words, "+:h", OPTIONS, NULL)) != -1;
         at = optind) {
        if (option == '?')
            return fail(error, KILN_INVALID_ARGUMENT, "unknown option '%s'", words[at]);
        if (option == ':' || (optarg && !*optarg))
            return fail(error, KILN_INVALID_ARGUMENT, "%s needs a value", words[at]);
        arguments->socket = option == 's' ? optarg : arguments->socket;
        arguments->device = option == 'd' ? optarg : arguments->device;
        arguments->config = option == 'c' ? optarg : arguments->config;
        arguments->check |= option == 'k';
        arguments->help |= option == 'h';
        arguments->version |= option == 'v';
    }
    return optind == count || fail(error, KILN_INVALID_ARGUMENT, "unexpected argument '%s'", words[optind]);
}

int main(int count, char **words) {
    struct arguments arguments = {0};
    struct config config;
    struct error error;
    if (!parse_arguments(count, words, &arguments, &error)) {
        log_line("%s; see kilnd --help", error.message);
        return EXIT_USAGE;
    }
    if (arguments.help || arguments.version) {
        fputs(arguments.help ? HELP : "kilnd " KILN_VERSION "\n", stdout);
        return EXIT_SUCCESS;
    }
    int status = EXIT_SUCCESS;
    const struct config_source source = {arguments.socket, arguments.device, arguments.config};
    if (!restart_init(words, &config) && !config_read(&source, &config, &error)) {
        log_line("%s", error.message);
        status = EXIT_USAGE;
    } else if (arguments.check) {
        config_print(&config, stdout);
    } else {
        sigset_t signals = control_signals();
        sigprocmask(SIG_BLOCK, &signals, NULL);
        status = daemon_run(&source, &config, &error) ? EXIT_SUCCESS : EXIT_FAILURE;
        log_line("%s", status == EXIT_SUCCESS ? "stopped" : error.message);
    }
    config_clear(&config);
    return status;
}
