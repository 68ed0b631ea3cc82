/* `kiln tune`. kiln-inspect does the work, after this has asked the daemon what only a client can. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "client/cli/daemon.h"

/* Options that this adds. Those that are not needed stay empty. */
struct answers {
    char shapes[64], site[PATH_MAX + 32], reloader[PATH_MAX + 32];
};

/* The option names a file that the next program inherits. */
static bool ask_for_shapes(kiln_client *client, struct answers *answers, struct error *error) {
    json_t *answer;
    if (!daemon_query(client, "shapes", &answer, error))
        return false;
    int file = memfd_create("shapes", 0);
    bool ok = (file >= 0 && json_dumpfd(answer, file, JSON_COMPACT) == 0) ||
              fail(error, KILN_SYSTEM_ERROR, "cannot keep the daemon's shapes: %s", strerror(errno));
    json_decref(answer);
    snprintf(answers->shapes, sizeof answers->shapes, "--shapes=/proc/self/fd/%d", file);
    return ok;
}

static void ask_for_site(kiln_client *client, struct answers *answers) {
    struct error ignored;
    json_t *device;
    char folder[PATH_MAX];
    if (!daemon_query(client, "device", &device, &ignored))
        return;
    if (*member_text(device, "site_tables") && own_folder(folder, &ignored)) {
        snprintf(answers->site, sizeof answers->site, "--daemon-site=%s", member_text(device, "site_tables"));
        snprintf(answers->reloader, sizeof answers->reloader, "--reloader=%s/kiln", folder);
    }
    json_decref(device);
}

/* Only its shapes need a daemon. */
static bool ask(bool wants_shapes, struct answers *answers, struct error *error) {
    kiln_connect_options options = {.struct_size = sizeof options};
    kiln_client *client;
    if (!succeeded(kiln_connect(&options, &client), error))
        return !wants_shapes;
    ask_for_site(client, answers);
    bool ok = !wants_shapes || ask_for_shapes(client, answers, error);
    kiln_disconnect(client);
    return ok;
}

/* Takes out the options that concern the daemon, and counts the rest. `kiln reload` inherits the socket. */
static size_t take_own_options(char **argv, bool *wants_shapes) {
    static const char SOCKET[] = "--socket=";
    size_t kept = 0;
    for (char **each = argv; *each; each++) {
        if (strcmp(*each, "--socket") == 0 && each[1])
            setenv("KILN_SOCKET", *++each, true);
        else if (strncmp(*each, SOCKET, strlen(SOCKET)) == 0)
            setenv("KILN_SOCKET", *each + strlen(SOCKET), true);
        else if (strcmp(*each, "--seen") == 0)
            *wants_shapes = true;
        else
            argv[kept++] = *each;
    }
    return kept;
}

static bool forward(char **argv, struct error *error) {
    struct answers answers = {0};
    bool wants_shapes = false;
    size_t count = take_own_options(argv + 2, &wants_shapes), used = 2;
    if (!ask(wants_shapes, &answers, error))
        return false;
    char *added[] = {answers.shapes, answers.site, answers.reloader};
    char **all = calloc(used + sizeof added / sizeof *added + count + 1, sizeof *all);
    if (!all)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for the arguments");
    all[1] = argv[1];
    for (size_t i = 0; i < sizeof added / sizeof *added; i++)
        if (*added[i])
            all[used++] = added[i];
    memcpy(all + used, argv + 2, count * sizeof *all);
    bool ok = become_inspector(all, error);
    free(all);
    return ok;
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
        "  --model PATH      a model's config.json; --dtype DTYPE and --rows LIST vary its cells\n"
        "  --cells FILE      a cell on each line\n"
        "  --seen            what the daemon has run, most time first\n"
        "  --shapes FILE     the same, from a saved answer to its query \"shapes\"\n"
        "  --steps FAMILIES  only these kernel families, such as gemm,attention; other rows stay\n"
        "How:\n"
        "  --budget TIME     stop after 90s, 5m or 1h, with the best rows so far\n"
        "  --loss-limit PCT  what a new row may lose on any cell that it covers; by default 2\n"
        "  --tables DIR      start from these tables, not the installed ones\n"
        "  --device DEVICE   auto (the default), cpu, cuda:N or hip:N\n"
        "  --cpu-isa ISA     the widest of avx512, avx2 and generic that the CPU may use\n"
        "  --threads N       the CPU's threads\n"
        "Samples:\n"
        "  --store FILE      keeps every one; by default kiln-tune.jsonl\n"
        "  --reuse           go on from the store, as after Ctrl-C\n"
        "  --reselect        decide again from one or more stores, with no device\n"
        "Result:\n"
        "  --apply           write the site table, and have a running daemon load it\n"
        "  --site DIR        its folder; by default the daemon's\n"
        "  --output FILE     write a whole table for this architecture\n\n"
        "Examples:\n"
        "  kiln tune --model ~/models/llama/config.json --budget 5m --apply\n"
        "  kiln tune --seen --steps gemm --store seen.jsonl\n"
        "  kiln tune --reselect --store seen.jsonl --loss-limit 1 --apply\n",
    .is_inspectors = always,
    .forward = forward,
};
