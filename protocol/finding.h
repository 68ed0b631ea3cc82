/* What the checks of `kiln doctor` find. They run in processes of their own, and write one line to standard
 * output for each finding: its verdict, check, detail and advice, escaped and with tabs between. */
#ifndef KILN_PROTOCOL_FINDING_H
#define KILN_PROTOCOL_FINDING_H

#include "protocol/error.h"

/* Only the last makes the command fail. */
#define FINDING_OK "ok"
#define FINDING_NOTE "note"
#define FINDING_WARNING "warning"
#define FINDING_FAILED "failed"

/* In place of a verdict: the check and the detail are a key and a value that later checks depend on. */
#define FINDING_FACT "fact"

/* `advice` may be empty. Returns false for FINDING_FAILED. */
bool finding_report(const char *verdict, const char *check, const char *advice, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Fails the check because this process may not use `path` in that `mode` of access(2). It names the file or
 * the folder above it that is in the way, and says which group would help. */
bool finding_report_denial(const char *check, const char *path, int mode);

#endif
