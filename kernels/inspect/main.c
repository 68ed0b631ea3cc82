#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/inspect/inspect.h"
#include "kernels/tune/command.h"

enum {
    EXIT_USAGE = 2
};

static bool run_kernels(int argc, char **argv, struct error *error) {
    struct data_dirs dirs;
    return locate_data(&dirs, error) && inspect_resources(argv[argc - 1], &dirs, error);
}

static bool run_selftest(int argc, char **argv, struct error *error) {
    struct data_dirs dirs;
    return locate_data(&dirs, error) && inspect_selftest(argv[argc - 2], argv[argc - 1], &dirs, error);
}

/* A job's argv starts with its name. */
static const struct job {
    const char *name;
    int argc; /* 0 for any */
    bool (*run)(int argc, char **argv, struct error *error);
} JOBS[] = {
    {"kernels", 2, run_kernels},   {"selftest", 3, run_selftest}, {"bench", 0, inspect_bench},
    {"doctor", 3, inspect_doctor}, {"tune", 0, tune_run},         {NULL, 0, NULL},
};

int main(int argc, char **argv) {
    const struct job *job = JOBS;
    while (job->name && (argc < 2 || strcmp(argv[1], job->name) != 0))
        job++;
    if (!job->name || (job->argc && job->argc != argc - 1)) {
        fputs("kiln-inspect works for commands such as `kiln kernels` and `kiln selftest`: run those.\n",
              stderr);
        return EXIT_USAGE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct error error;
    if (job->run(argc - 1, argv + 1, &error) &&
        ((fflush(stdout) == 0 && !ferror(stdout)) ||
         fail(&error, KILN_SYSTEM_ERROR, "cannot write to standard output")))
        return EXIT_SUCCESS;
    if (error.status != KILN_INVALID_ARGUMENT) {
        fprintf(stderr, "kiln: %s: %s\n", status_name(error.status), error.message);
        return EXIT_FAILURE;
    }
    fprintf(stderr, "kiln: %s\nSee 'kiln %s --help'.\n", error.message, job->name);
    return EXIT_USAGE;
}
