/* libFuzzer's entry, for the target that $KILN_FUZZ_TARGET names. */
#include <stdlib.h>

#include "tests/fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct fuzz_target *target;
    if (!target) {
        const char *name = getenv("KILN_FUZZ_TARGET");
        target = fuzz_target_named(name ? name : "");
    }
    target->check(data, size);
    return 0;
}
