/* The command line of `kiln bench`, when it measures cells. */
#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/inspect/bench.h"
#include "protocol/dtype.h"

enum {
    MAX_SECONDS = 3600,
    MAX_SOURCES = 64,
    PRESET = 256,
    MODEL,
    CELLS,
    ROWS,
    DTYPE,
    VARIANT,
    SECONDS,
    DEVICE,
    TABLES,
    SITE_TABLES,
    JSON,
    SVG,
    SOCKET,
};

static const struct option OPTIONS[] = {
    {"preset", required_argument, NULL, PRESET},
    {"model", required_argument, NULL, MODEL},
    {"cells", required_argument, NULL, CELLS},
    {"rows", required_argument, NULL, ROWS},
    {"dtype", required_argument, NULL, DTYPE},
    {"variant", required_argument, NULL, VARIANT},
    {"seconds", required_argument, NULL, SECONDS},
    {"device", required_argument, NULL, DEVICE},
    {"tables", required_argument, NULL, TABLES},
    {"site-tables", required_argument, NULL, SITE_TABLES},
    {"json", no_argument, NULL, JSON},
    {"svg", required_argument, NULL, SVG},
    {"socket", required_argument, NULL, SOCKET}, /* as every command has; no daemon is asked */
    {0},
};

/* Sources are read once all options are known. */
struct request {
    struct source {
        int kind;
        const char *value;
    } sources[MAX_SOURCES];
    int source_count;
    struct model_options model;
    bool has_model, has_shape;
};

static bool read_seconds(const char *text, double *seconds, struct error *error) {
    char *end;
    *seconds = strtod(text, &end);
    return (!*end && *seconds > 0 && *seconds <= MAX_SECONDS) ||
           fail(error, KILN_INVALID_ARGUMENT, "--seconds takes a number above 0 and up to %d, not '%s'",
                MAX_SECONDS, text);
}

static bool take(int flag, struct bench_options *options, struct request *request, struct error *error) {
    const char **texts[SOCKET + 1 - PRESET] = {
        [ROWS - PRESET] = &request->model.rows, [DTYPE - PRESET] = &request->model.dtype,
        [VARIANT - PRESET] = &options->variant, [DEVICE - PRESET] = &options->device,
        [TABLES - PRESET] = &options->tables,   [SITE_TABLES - PRESET] = &options->site_tables,
        [SVG - PRESET] = &options->svg,
    };
    if (texts[flag - PRESET])
        *texts[flag - PRESET] = optarg;
    options->json |= flag == JSON;
    request->has_model |= flag == MODEL;
    if (flag == SECONDS)
        return read_seconds(optarg, &options->seconds, error);
    if (flag > CELLS)
        return true;
    if (request->source_count == MAX_SOURCES)
        return fail(error, KILN_INVALID_ARGUMENT, "at most %d presets, models and files may be given",
                    MAX_SOURCES);
    request->sources[request->source_count++] = (struct source){flag, optarg};
    return true;
}

static bool add_shape(struct cell_set *cells, const char *shape, const char *dtype, struct error *error) {
    char m[16], n[16], k[16], line[160], extra;
    if (sscanf(shape, "%15[0-9]%*1[xX]%15[0-9]%*1[xX]%15[0-9]%c", m, n, k, &extra) != 3)
        return fail(error, KILN_INVALID_ARGUMENT, "'%s': expected MxNxK", shape);
    snprintf(line, sizeof line, "linear x=%sx%s@%.32s w=%sx%s", m, k, dtype ? dtype : "bf16", n, k);
    return cell_set_add(cells, line, error);
}

static bool add_words(char **words, struct cell_set *cells, struct request *request, struct error *error) {
    if (words[0] && strcmp(words[0], "gemm") == 0 && !continues_cell(words[1]))
        words++; /* the name of the benchmark through the daemon */
    while (*words) {
        if (isdigit((unsigned char)**words)) {
            request->has_shape = true;
            if (!add_shape(cells, *words++, request->model.dtype, error))
                return false;
            continue;
        }
        if (strcmp(*words, "latency") == 0 || strcmp(*words, "startup") == 0)
            return fail(error, KILN_INVALID_ARGUMENT,
                        "bench %s measures the daemon, and takes no cells and none of their options", *words);
        if (!cell_set_take_words(cells, &words, error))
            return false;
    }
    return true;
}

static bool add_source(struct cell_set *cells, struct source source, struct model_options model,
                       struct error *error) {
    return source.kind == PRESET  ? cell_set_add_preset(cells, source.value, error)
           : source.kind == MODEL ? cell_set_add_model(cells, source.value, model, error)
                                  : cell_set_add_file(cells, source.value, error);
}

static bool gather_cells(char **words, struct cell_set *cells, struct request *request, struct error *error) {
    const char *dtype = request->model.dtype;
    if (dtype && !dtype_in(dtype_from_name(dtype), DTYPES_PLAIN))
        return fail(error, KILN_INVALID_ARGUMENT, "--dtype takes f16, bf16 or f32, not '%s'", dtype);
    for (int i = 0; i < request->source_count; i++)
        if (!add_source(cells, request->sources[i], request->model, error))
            return false;
    if (!add_words(words, cells, request, error))
        return false;
    if (request->model.rows && !request->has_model)
        return fail(error, KILN_INVALID_ARGUMENT, "--rows is for --model");
    if (dtype && !request->has_model && !request->has_shape)
        return fail(error, KILN_INVALID_ARGUMENT, "--dtype is for --model and MxNxK; a cell has its own");
    if (cells->count == 0 && request->source_count > 0)
        return fail(error, KILN_BAD_FILE, "%s has no cells", request->sources[0].value);
    return cells->count > 0 || cell_set_add_preset(cells, "quick", error);
}

bool bench_read_options(int argc, char **argv, struct bench_options *options, struct error *error) {
    struct request request = {0};
    for (int flag; (flag = getopt_long(argc, argv, ":", OPTIONS, NULL)) != -1;) {
        if (flag == ':')
            return fail(error, KILN_INVALID_ARGUMENT, "%s needs a value", argv[optind - 1]);
        if (flag == '?' && optopt != 0 && optopt < PRESET)
            return fail(error, KILN_INVALID_ARGUMENT, "unknown option '-%c'", optopt);
        if (flag == '?')
            return fail(error, KILN_INVALID_ARGUMENT, "unknown option '%s'", argv[optind - 1]);
        if (!take(flag, options, &request, error))
            return false;
    }
    return gather_cells(argv + optind, &options->cells, &request, error);
}
