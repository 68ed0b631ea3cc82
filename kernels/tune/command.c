#include "kernels/tune/command.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "kernels/table/locate.h"
#include "kernels/tune/arguments.h"
#include "kernels/tune/emit.h"
#include "kernels/tune/report.h"
#include "kernels/tune/start.h"

#define SILENCE_LIMIT 180.0 /* seconds: more than a vendor's library takes to load */

static void print_notice(const char *message) {
    fprintf(stderr, "kiln: %s\n", message);
}

static void print_path(const char *before, const char *path, const char *after) {
    char clean[PATH_MAX];
    text_escape(clean, sizeof clean, path);
    printf("%s%s%s\n", before, clean, after);
}

/* Other starting tables than the daemon's have no site table before them, unless one is to be written. */
static const char *starting_site(const struct tune_arguments *arguments) {
    return !arguments->engine.tables_dir || arguments->apply || arguments->named_site ? arguments->site_dir
                                                                                      : NULL;
}

static bool measure(const struct tune_arguments *arguments, int *interruption, struct error *error) {
    const char *path = arguments->stores[0];
    struct data_dirs dirs;
    struct store store;
    if (arguments->reuse && arguments->tuning.cells.count == 0 && access(path, F_OK) != 0)
        return fail(error, KILN_BAD_FILE, "there is no store %s to go on from", path);
    if ((!arguments->engine.tables_dir && !locate_data(&dirs, error)) || !store_open(&store, path, error))
        return false;
    char trial_path[PATH_MAX];
    snprintf(trial_path, sizeof trial_path, "%s.trial", path);
    struct engine_options engine = arguments->engine;
    engine.trial_path = trial_path;
    engine.notice = print_notice;
    struct tuning tuning = arguments->tuning;
    tuning.tables_dir = engine.tables_dir ? engine.tables_dir : dirs.tables;
    tuning.site_dir = starting_site(arguments);
    tuning.keeps_start = !engine.tables_dir;
    tuning.open_tester = device_tester_open;
    tuning.tester_options = &engine;
    tuning.silence_limit = SILENCE_LIMIT;
    tuning.progress = stderr;
    bool ok = (arguments->reuse || store_size(&store) == 0 ||
               fail(error, KILN_BAD_FILE, "%s is not empty; go on with --reuse, or name another with --store",
                    path)) &&
              tuning_measure(&tuning, &store, interruption, error);
    store_close(&store);
    return ok;
}

static bool read_evidence(const struct tune_arguments *arguments, struct evidence *evidence,
                          struct error *error) {
    for (int i = 0; i < arguments->store_count; i++)
        if (!store_read(arguments->stores[i], evidence, error))
            return false;
    if (evidence->runs == 0)
        return fail(error, KILN_BAD_FILE, "%s has no samples", arguments->stores[0]);
    if (!arguments->reselect || !arguments->engine.tables_dir)
        return true;
    json_t *start = NULL;
    bool ok = start_read(arguments->engine.tables_dir, starting_site(arguments), &evidence->device, &start,
                         error) &&
              evidence_set_start(evidence, start, error);
    json_decref(start);
    return ok;
}

static bool write_table(const struct tune_arguments *arguments, const struct evidence *evidence,
                        const struct rules *rules, const json_t *site, const char *path,
                        struct error *error) {
    char *text = NULL;
    bool ok =
        emit_table(evidence, &arguments->tuning, rules, site, &text, error) && emit_file(path, text, error);
    free(text);
    if (ok)
        print_path("Wrote ", path, "");
    return ok;
}

static bool apply(const struct tune_arguments *arguments, const struct evidence *evidence,
                  const struct rules *rules, struct error *error) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s.json", arguments->site_dir, evidence->device.info.arch);
    json_t *site = NULL;
    bool ok = start_read(NULL, arguments->site_dir, &evidence->device, &site, error) &&
              write_table(arguments, evidence, rules, site, path, error);
    json_decref(site);
    return ok;
}

static bool decide(const struct tune_arguments *arguments, const struct evidence *evidence,
                   bool is_interrupted, struct error *error) {
    struct judge judge = {.evidence = evidence, .loss_limit = arguments->tuning.loss_limit};
    struct rules rules = {0};
    for (const struct family *const *family = FAMILIES; *family; family++)
        if (tuning_has_family(&arguments->tuning, *family))
            choose_rules(&judge, *family, &rules);
    report_print(stdout, evidence, &arguments->tuning, &rules);
    bool ok =
        is_interrupted ||
        ((!arguments->output || write_table(arguments, evidence, &rules, NULL, arguments->output, error)) &&
         (!arguments->apply || apply(arguments, evidence, &rules, error)));
    if (is_interrupted)
        print_path("Interrupted, so no table was written. The samples are in ", arguments->stores[0],
                   ": --reuse goes on, and --reselect --apply takes these rows.");
    else if (!arguments->output && !arguments->apply)
        print_path("No table was written. The samples are in ", arguments->stores[0],
                   ": --reselect --apply takes these rows.");
    free(rules.items);
    return ok;
}

/* Becomes `kiln reload` if a running daemon reads that folder. */
static bool announce(const struct tune_arguments *arguments, struct error *error) {
    if (!arguments->reloader || !arguments->daemon_site ||
        strcmp(arguments->daemon_site, arguments->site_dir) != 0) {
        puts("A daemon with that folder as its site_tables takes it at its next start, or on `kiln reload`.");
        return true;
    }
    fflush(stdout);
    execl(arguments->reloader, "kiln", "reload", NULL);
    return fail(error, KILN_SYSTEM_ERROR, "cannot run `kiln reload`: %s", strerror(errno));
}

bool tune_run(int argc, char **argv, struct error *error) {
    struct tune_arguments arguments;
    struct evidence evidence;
    int interruption = 0;
    evidence_init(&evidence);
    bool ok = tune_arguments_parse(argc, argv, &arguments, error) &&
              (arguments.reselect || measure(&arguments, &interruption, error)) &&
              read_evidence(&arguments, &evidence, error) &&
              decide(&arguments, &evidence, interruption != 0, error);
    evidence_free(&evidence);
    ok = ok && (interruption || !arguments.apply || announce(&arguments, error));
    tune_arguments_free(&arguments);
    if (interruption) {
        fflush(stdout);
        raise(interruption);
    }
    return ok;
}
