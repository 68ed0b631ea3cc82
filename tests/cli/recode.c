/* recode INPUT OUTPUT...: copies an operand as `kiln run` reads and writes it, and prints its dtype and
 * shape. This reaches the dtypes, and the several outputs, that no op has. */
#include <inttypes.h>
#include <stdlib.h>

#include "client/cli/daemon.h"
#include "client/cli/operand.h"

static const char *const NAMES[] = {"in", "first", "second"};
enum {
    MAX_OPERANDS = sizeof NAMES / sizeof *NAMES
};

static bool recode(kiln_client *client, const struct arguments *arguments, struct error *error) {
    struct operand operands[MAX_OPERANDS] = {0};
    size_t count = 0;
    bool ok = true;
    for (; ok && count < MAX_OPERANDS && count < (size_t)arguments->word_count; count++)
        ok = operand_open(&operands[count], NAMES[count], arguments->words[count], count == 0, count > 0,
                          error);
    ok = ok && operands_check_outputs(operands, count, error) && operand_load(&operands[0], client, error);
    for (size_t i = 1; i < count; i++) {
        operands[i].tensor = operands[0].tensor;
        operands[i].buffer = operands[0].buffer;
    }
    ok = ok && operands_save_outputs(operands, count, error);
    printf("%s", kiln_dtype_name(operands[0].tensor.dtype));
    for (uint32_t axis = 0; axis < operands[0].tensor.rank; axis++)
        printf(" %" PRId64, operands[0].tensor.shape[axis]);
    for (size_t i = 0; i < count; i++)
        operand_close(&operands[i]);
    return ok;
}

int main(int argc, char **argv) {
    struct arguments arguments = {.words = argv + 1, .word_count = argc - 1};
    struct error error = {.message = "usage: recode INPUT OUTPUT [OUTPUT]"};
    if (argc > 2 && argc - 1 <= MAX_OPERANDS && daemon_session(&arguments, recode, &error))
        return EXIT_SUCCESS;
    fprintf(stderr, "%s\n", error.message);
    return EXIT_FAILURE;
}
