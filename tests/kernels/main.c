/* The kernel harness. One process, because a GPU context does not survive fork. */
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/kernels/suite.h"

enum {
    EXIT_USAGE = 2
};

static const char USAGE[] =
    "usage: kernel_harness [OPTION...]\n"
    "Checks every kernel variant of a device, and its table's choices, against references.\n"
    "  --device SPEC    cpu (the default), cuda:N, hip:N or auto\n"
    "  --cpu-isa ISA    the widest to use: avx512, avx2 or generic\n"
    "  --tables DIR     other tables than those built with this program\n"
    "  --variant GLOB   only these variants, or !(GLOB) for the others; the table's own choice is named "
    "\"table\"\n"
    "  --section GLOB   of cases, field, live_rows, verification, chains, yields, invariance and selftest\n"
    "                   for gemm; those of other ops are 'attention*', 'quant*', 'glue*', 'rows*', append,\n"
    "                   decode, shuttle, blas, gated, multi, dense and delta\n"
    "  --time-limit S   seconds after which a wait for the device counts as a hang (30)\n"
    "  --most-rows N    for slow devices: force no variant on a call with more rows\n"
    "  --most-weights N for slow devices: check invariance on no larger matrix\n"
    "  --fallbacks      force no variant with the settings that the tables give it\n"
    "  --quick          about a tenth of the work, for sanitizers\n"
    "  --verbose        name each run before it starts\n";

struct arguments {
    struct engine_options engine;
    struct rig_options rig;
    const char *sections;
    bool help;
};

static bool parse_positive(const char *text, int *number) {
    char *end;
    long value = strtol(text, &end, 10);
    *number = (int)value;
    return !*end && value > 0 && value <= INT_MAX;
}

static bool parse_arguments(int argc, char **argv, struct arguments *arguments) {
    static const struct option OPTIONS[] = {
        {"device", required_argument, NULL, 'd'},
        {"cpu-isa", required_argument, NULL, 'i'},
        {"tables", required_argument, NULL, 't'},
        {"variant", required_argument, NULL, 'k'},
        {"section", required_argument, NULL, 's'},
        {"fallbacks", no_argument, NULL, 'f'},
        {"quick", no_argument, NULL, 'q'},
        {"verbose", no_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},
        {"time-limit", required_argument, NULL, 'l'},
        {"most-rows", required_argument, NULL, 'r'},
        {"most-weights", required_argument, NULL, 'w'},
        {0},
    };
    bool understood = true;
    for (int option; (option = getopt_long(argc, argv, "", OPTIONS, NULL)) != -1;) {
        switch (option) {
        case 'd':
            arguments->engine.device = optarg;
            break;
        case 'i':
            arguments->engine.device_options.cpu_isa = optarg;
            break;
        case 't':
            arguments->engine.tables_dir = optarg;
            break;
        case 'k':
            arguments->rig.variants = optarg;
            break;
        case 's':
            arguments->sections = optarg;
            break;
        case 'l':
            understood &= parse_positive(optarg, &arguments->rig.time_limit);
            break;
        case 'r':
            understood &= parse_positive(optarg, &arguments->rig.most_rows);
            break;
        case 'w':
            understood &= parse_positive(optarg, &arguments->rig.most_weights);
            break;
        case 'f':
            arguments->rig.only_fallbacks = true;
            break;
        case 'q':
            arguments->rig.quick = true;
            break;
        case 'v':
            arguments->rig.verbose = true;
            break;
        case 'h':
            arguments->help = true;
            break;
        default:
            return false;
        }
    }
    return understood && optind == argc;
}

static void print_notice(const char *message) {
    printf("notice: %s\n", message);
}

int main(int argc, char **argv) {
    struct arguments arguments = {.engine = {.device = "cpu", .notice = print_notice}};
    bool understood = parse_arguments(argc, argv, &arguments);
    if (!understood || arguments.help) {
        fputs(USAGE, understood ? stdout : stderr);
        return understood ? EXIT_SUCCESS : EXIT_USAGE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct engine *engine;
    struct error error;
    must(engine_open(&arguments.engine, &engine, &error), &error);
    const struct device_info *info = &engine_device(engine)->info;
    printf("%s: %s (%s, %d units)\n", info->spec, info->name, info->arch, info->units);

    struct rig *rig = rig_create(engine, &arguments.rig);
    if (rig->contender_count)
        suite_run(rig, arguments.sections);
    else
        printf("no variant matches %s\n", arguments.rig.variants);
    bool ok = rig_report(rig);
    rig_destroy(rig);
    engine_close(engine);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
