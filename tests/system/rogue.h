/* kilnd_rogue is kilnd with kernels that misbehave. Making a device buffer of one of these sizes puts such a
 * kernel in the place of the next launch. A CUDA device has the first two. */
#ifndef KILN_TESTS_SYSTEM_ROGUE_H
#define KILN_TESTS_SYSTEM_ROGUE_H

enum rogue {
    ROGUE_FAULT = 4301, /* writes to an address that is not mapped */
    ROGUE_HANG,         /* loops for ever */
    ROGUE_EXIT,         /* calls exit, as some libraries do */
    ROGUE_SLOW,         /* takes a second, and yields when asked */
    ROGUE_STUCK,        /* its launch logs ROGUE_STUCK_LINE and never returns */
};

#define ROGUE_STUCK_LINE "the dispatcher is stuck, as asked"

#endif
