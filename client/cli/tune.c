/* `kiln tune`. kiln-inspect does the work, after this has asked the daemon what only a client can. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "client/cli/daemon.h"

enum {
    SHAPES_OPTION_SIZE = 64
};

/* The option names a file that the next program inherits. */
static bool ask_for_shapes(const char *socket_dir, char option[SHAPES_OPTION_SIZE], struct error *error) {
    kiln_client *client;
    json_t *answer = NULL;
    if (!succeeded(kiln_connect(&(kiln_connect_options){.struct_size = sizeof(kiln_connect_options),
                                                        .socket_dir = socket_dir},
                                &client),
                   error))
        return false;
    bool ok = daemon_query(client, "shapes", &answer, error);
    kiln_disconnect(client);
    int file = ok ? memfd_create("shapes", 0) : -1;
    if (ok && (file < 0 || json_dumpfd(answer, file, JSON_COMPACT) != 0))
        ok = fail(error, KILN_SYSTEM_ERROR, "cannot keep the daemon's shapes: %s", strerror(errno));
    json_decref(answer);
    snprintf(option, SHAPES_OPTION_SIZE, "--shapes=/proc/self/fd/%d", file);
    return ok;
}

static bool forward(char **argv, struct error *error) {
    static const char SOCKET[] = "--socket=";
    static char shapes[SHAPES_OPTION_SIZE];
    const char *socket_dir = NULL;
    bool wants_shapes = false;
    char **kept = argv + 2;
    for (char **each = kept; *each; each++) {
        if (strcmp(*each, "--socket") == 0 && each[1]) {
            socket_dir = *++each;
        } else if (strncmp(*each, SOCKET, strlen(SOCKET)) == 0) {
            socket_dir = *each + strlen(SOCKET);
        } else if (strcmp(*each, "--seen") != 0) {
            *kept++ = *each;
        } else if (!wants_shapes) {
            wants_shapes = true;
            *kept++ = shapes;
        }
    }
    *kept = NULL;
    return (!wants_shapes || ask_for_shapes(socket_dir, shapes, error)) && become_inspector(argv, error);
}

static bool always(char *const *argv) {
    (void)argv;
    return true;
}

const struct command tune_command = {
    .name = "tune",
    .summary = "find the fastest kernels on this machine's device, and write a table",
    .help =
        "Usage: kiln tune [OPTION...] [CELL...]\n\n"
        "Checks other kernels and launch parameters against the reference, times them against the tables'\n"
        "rows, and makes rows of those that win. The device should be otherwise idle.\n\n"
        "What to tune:\n"
        "  --preset NAMES    such as quick, gemm, attention, quant, cpu or wide\n"
        "  --model PATH      a model's config.json; --dtype and --rows LIST vary its cells\n"
        "  --cells FILE      a cell on each line\n"
        "  --seen            what the daemon has run, most time first\n"
        "  --shapes FILE     the same, from a saved answer to its query \"shapes\"\n"
        "  --steps FAMILIES  only these kernel families, such as gemm,attention; other rows stay\n"
        "How:\n"
        "  --budget TIME     stop after 90s, 5m or 1h, with the best rows so far\n"
        "  --loss-limit PCT  what a new row may lose on any cell that it covers; by default 2\n"
        "  --tables DIR      start from these tables, not the installed ones\n"
        "  --device DEVICE   auto (the default), cpu, cuda:N or hip:N; also --cpu-isa and --threads\n"
        "Samples:\n"
        "  --store FILE      keeps every one; by default kiln-tune.jsonl\n"
        "  --reuse           go on from the store, as after Ctrl-C\n"
        "  --reselect        decide again from one or more stores, with no device\n"
        "Result:\n"
        "  --apply           write the site table, which the daemon consults first\n"
        "  --site DIR        its folder; by default /etc/kiln/tables for root, else ~/.config/kiln/tables\n"
        "  --output FILE     write a whole table for this architecture\n\n"
        "Examples:\n"
        "  kiln tune --model ~/models/llama/config.json --budget 5m --apply\n"
        "  kiln tune --seen --steps gemm --store seen.jsonl\n"
        "  kiln tune --reselect --store seen.jsonl --loss-limit 1 --apply\n",
    .is_inspectors = always,
    .forward = forward,
};
