/* `kiln tune`, once the client has handed it to kiln-inspect. */
#ifndef KILN_TUNE_COMMAND_H
#define KILN_TUNE_COMMAND_H

#include "protocol/error.h"

/* argv[0] is the job's name. Fails with KILN_INVALID_ARGUMENT when the command line is at fault. After an
 * interruption it reports, and ends the process with that signal; after --apply it may become `kiln reload`.
 */
bool tune_run(int argc, char **argv, struct error *error);

#endif
