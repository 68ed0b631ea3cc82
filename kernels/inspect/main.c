#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/inspect/inspect.h"

enum {
    EXIT_USAGE = 2
};

int main(int argc, char **argv) {
    bool is_kernels = argc == 3 && strcmp(argv[1], "kernels") == 0;
    bool is_selftest = argc == 4 && strcmp(argv[1], "selftest") == 0;
    if (!is_kernels && !is_selftest) {
        fputs("kiln-inspect works for `kiln kernels` and `kiln selftest`: run those.\n", stderr);
        return EXIT_USAGE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct data_dirs dirs;
    struct error error;
    if (locate_data(&dirs, &error) &&
        (is_kernels ? inspect_resources(argv[2], &dirs, &error)
                    : inspect_selftest(argv[2], argv[3], &dirs, &error)) &&
        ((fflush(stdout) == 0 && !ferror(stdout)) ||
         fail(&error, KILN_SYSTEM_ERROR, "cannot write to standard output")))
        return EXIT_SUCCESS;
    fprintf(stderr, "kiln: %s: %s\n", status_name(error.status), error.message);
    return EXIT_FAILURE;
}
