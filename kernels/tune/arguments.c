#include "kernels/tune/arguments.h"

#include <getopt.h>

#include "kernels/core/name_list.h"
#include "kernels/measure/text_file.h"
#include "kernels/table/locate.h"
#include "kernels/tune/described.h"

#define misuse(error, ...) fail(error, KILN_INVALID_ARGUMENT, __VA_ARGS__)
#define DEFAULT_LOSS_LIMIT 0.02
#define MOST_BUDGET 1e7

enum {
    MOST_THREADS = 1024
};

static const struct option OPTIONS[] = {
    {"preset", required_argument, NULL, 'p'},
    {"model", required_argument, NULL, 'm'},
    {"dtype", required_argument, NULL, 'y'},
    {"rows", required_argument, NULL, 'r'},
    {"cells", required_argument, NULL, 'c'},
    {"shapes", required_argument, NULL, 'h'},
    {"steps", required_argument, NULL, 'f'},
    {"budget", required_argument, NULL, 'b'},
    {"loss-limit", required_argument, NULL, 'l'},
    {"store", required_argument, NULL, 's'},
    {"reuse", no_argument, NULL, 'u'},
    {"reselect", no_argument, NULL, 'e'},
    {"tables", required_argument, NULL, 't'},
    {"site", required_argument, NULL, 'S'},
    {"apply", no_argument, NULL, 'a'},
    {"output", required_argument, NULL, 'o'},
    {"device", required_argument, NULL, 'd'},
    {"cpu-isa", required_argument, NULL, 'i'},
    {"threads", required_argument, NULL, 'j'},
    /* The client adds these two when a daemon is running. */
    {"daemon-site", required_argument, NULL, 'D'},
    {"reloader", required_argument, NULL, 'R'},
    {0},
};

/* "90", "90s", "5m" or "1.5h". */
static bool parse_budget(const char *text, double *seconds, struct error *error) {
    static const char *const UNITS[] = {"", "s", "m", "h", NULL};
    char *end;
    double number = strtod(text, &end);
    int unit = name_index(UNITS, end);
    *seconds = unit < 0 ? 0 : number * (double[]){1, 1, 60, 3600}[unit];
    return (*seconds > 0 && *seconds <= MOST_BUDGET) ||
           misuse(error, "--budget takes a time such as 90s, 5m or 1h, not '%s'", text);
}

static bool parse_loss_limit(const char *text, double *limit, struct error *error) {
    char *end;
    *limit = strtod(text, &end) / 100;
    return (end > text && (!*end || strcmp(end, "%") == 0) && *limit >= 0 && *limit <= 1) ||
           misuse(error, "--loss-limit takes a percentage from 0 to 100, not '%s'", text);
}

static bool parse_threads(const char *text, int *threads, struct error *error) {
    char *end;
    long number = strtol(text, &end, 10);
    *threads = (int)number;
    return (!*end && number >= 1 && number <= MOST_THREADS) ||
           misuse(error, "--threads takes a number from 1 to %d, not '%s'", MOST_THREADS, text);
}

static bool parse_families(const char *text, struct index_set *families, struct error *error) {
    for (const char *next = text;; next++) {
        char name[CALL_NAME_SIZE];
        int length = (int)strcspn(next, ","), index = 0;
        snprintf(name, sizeof name, "%.*s", length, next);
        const struct family *family = family_named(name);
        struct name_list known = {0};
        for (; FAMILIES[index] != family; index++)
            name_list_add(&known, FAMILIES[index]->name);
        if (!family)
            return misuse(error, "--steps has '%s'; the kernel families are %s", name, known.text);
        index_set_add(families, index);
        next += length;
        if (!*next)
            return true;
    }
}

/* The daemon may know of calls that this program cannot read, which are only mentioned. */
static bool add_shapes(struct tuning *tuning, const char *path, struct error *error) {
    json_error_t syntax;
    char *text = text_file_read(path, error);
    if (!text) {
        error_prefix(error, "%s", path);
        return false;
    }
    json_t *root = json_loads(text, 0, &syntax), *shapes = json_object_get(root, "shapes");
    free(text);
    size_t before = tuning->cells.count;
    tuning->priorities =
        must_have(realloc(tuning->priorities, (before + json_array_size(shapes) + 1) * sizeof(double)));
    for (size_t i = 0; i < json_array_size(shapes); i++) {
        const json_t *shape = json_array_get(shapes, i);
        const char *cell = json_string_value(json_object_get(shape, "cell"));
        size_t count = tuning->cells.count;
        if (!cell || strchr(cell, '{'))
            fprintf(stderr, "kiln: shape %zu is passed over: it has no single \"cell\"\n", i + 1);
        else if (!cell_set_add(&tuning->cells, cell, error))
            fprintf(stderr, "kiln: shape %zu is passed over: %s\n", i + 1, error->message);
        else if (tuning->cells.count > count)
            tuning->priorities[count] = json_number_value(json_object_get(shape, "seconds"));
    }
    bool is_list = json_is_array(shapes);
    json_decref(root);
    if (!is_list)
        return fail(error, KILN_BAD_FILE, "%s: %s", path, root ? "it has no list \"shapes\"" : syntax.text);
    return tuning->cells.count > before ||
           fail(error, KILN_BAD_FILE, "the daemon has seen no calls to tune; run your work on it first");
}

static void take_plain(int option, const char *value, struct tune_arguments *arguments,
                       struct model_options *model) {
    const struct {
        int option;
        const char **text;
    } texts[] = {
        {'y', &model->dtype},
        {'r', &model->rows},
        {'t', &arguments->engine.tables_dir},
        {'o', &arguments->output},
        {'d', &arguments->engine.device},
        {'i', &arguments->engine.device_options.cpu_isa},
        {'S', &arguments->named_site},
        {'D', &arguments->daemon_site},
        {'R', &arguments->reloader},
    };
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        if (texts[i].option == option)
            *texts[i].text = value;
    arguments->reuse |= option == 'u';
    arguments->reselect |= option == 'e';
    arguments->apply |= option == 'a';
}

static bool take_setting(int option, const char *value, struct tune_arguments *arguments,
                         struct model_options *model, struct error *error) {
    switch (option) {
    case 'b':
        return parse_budget(value, &arguments->tuning.budget, error);
    case 'l':
        return parse_loss_limit(value, &arguments->tuning.loss_limit, error);
    case 'f':
        return parse_families(value, &arguments->tuning.families, error);
    case 'j':
        return parse_threads(value, &arguments->engine.device_options.cpu_threads, error);
    case 'h':
        return add_shapes(&arguments->tuning, value, error);
    case 's':
        APPEND(arguments->stores, arguments->store_count) = value;
        return true;
    default:
        take_plain(option, value, arguments, model);
        return true;
    }
}

static bool take_settings(int argc, char **argv, struct tune_arguments *arguments,
                          struct model_options *model, struct error *error) {
    optind = 0;
    for (int option, index = 0; (option = getopt_long(argc, argv, ":", OPTIONS, &index)) != -1;) {
        if (option == ':')
            return misuse(error, "%s needs a value", argv[optind - 1]);
        if (option == '?')
            return optopt && strncmp(argv[optind - 1], "--", 2) != 0
                       ? misuse(error, "unknown option '-%c'", optopt)
                       : misuse(error, "unknown option '%s'", argv[optind - 1]);
        if (optarg && !*optarg)
            return misuse(error, "--%s needs a value", OPTIONS[index].name);
        if (!take_setting(option, optarg ? optarg : "", arguments, model, error))
            return false;
    }
    return true;
}

/* After the settings, since a model's may follow it. The daemon's cells are there already, with their times.
 */
static bool take_cells(int argc, char **argv, struct tuning *tuning, struct model_options model,
                       struct error *error) {
    size_t seen = tuning->cells.count;
    bool ok = true;
    optind = 0;
    for (int option; ok && (option = getopt_long(argc, argv, ":", OPTIONS, NULL)) != -1;)
        ok = option == 'p'   ? cell_set_add_preset(&tuning->cells, optarg, error)
             : option == 'm' ? cell_set_add_model(&tuning->cells, optarg, model, error)
                             : option != 'c' || cell_set_add_file(&tuning->cells, optarg, error);
    for (char **words = argv + optind; ok && *words;)
        ok = cell_set_take_words(&tuning->cells, &words, error);
    tuning->priorities = must_have(realloc(tuning->priorities, (tuning->cells.count + 1) * sizeof(double)));
    memset(tuning->priorities + seen, 0, (tuning->cells.count - seen) * sizeof(double));
    return ok;
}

static void find_site(struct tune_arguments *arguments) {
    const char *known = arguments->named_site ? arguments->named_site : arguments->daemon_site;
    if (known)
        snprintf(arguments->site_dir, sizeof arguments->site_dir, "%s", known);
    else
        locate_site_tables(false, arguments->site_dir, sizeof arguments->site_dir);
}

bool tune_arguments_parse(int argc, char **argv, struct tune_arguments *arguments, struct error *error) {
    struct model_options model = {0};
    *arguments = (struct tune_arguments){.tuning.loss_limit = DEFAULT_LOSS_LIMIT};
    if (!take_settings(argc, argv, arguments, &model, error) ||
        !take_cells(argc, argv, &arguments->tuning, model, error))
        return false;
    find_site(arguments);
    if (arguments->store_count == 0)
        APPEND(arguments->stores, arguments->store_count) = "kiln-tune.jsonl";
    bool has_cells = arguments->tuning.cells.count > 0;
    if (arguments->reselect && (has_cells || arguments->reuse))
        return misuse(error, "--reselect decides from the store alone, so it takes no cells and no --reuse");
    if (!arguments->reselect && arguments->store_count > 1)
        return misuse(error, "only --reselect takes several stores");
    return has_cells || arguments->reuse || arguments->reselect ||
           misuse(error, "nothing to tune; give --preset, --model, --cells, --seen or a cell");
}

void tune_arguments_free(struct tune_arguments *arguments) {
    cell_set_free(&arguments->tuning.cells);
    free(arguments->tuning.priorities);
    free(arguments->tuning.families.items);
    free(arguments->stores);
}
