/* kiln-inspect's jobs. Each prints its findings, and fails if any is bad. */
#ifndef KILN_INSPECT_INSPECT_H
#define KILN_INSPECT_INSPECT_H

#include "kernels/table/locate.h"

/* The resource gate: holds an AMD architecture's code objects against its tables. With an empty name, every
 * architecture that has objects. */
bool inspect_resources(const char *arch_name, const struct data_dirs *dirs, struct error *error);

/* Checks every variant of the device, and writes a report. */
bool inspect_selftest(const char *device, const char *report_path, const struct data_dirs *dirs,
                      struct error *error);

/* Measures cells, given the arguments of `kiln bench`. */
bool inspect_bench(int argc, char **argv, struct error *error);

/* Examines a device for `kiln doctor`, given its spec and then "optional" or "required". Its findings are
 * those of protocol/finding.h, and it exits 0 whatever they are. */
bool inspect_doctor(int argc, char **argv, struct error *error);

/* The part of the selftest that touches the device, for a process of its own. It writes one JSON object a
 * line: {"error"}, or else {"device", "variants"} and then a result for each variant from `first` on. It ends
 * early once the device is lost. */
_Noreturn void selftest_work(const char *spec, size_t first, const struct data_dirs *dirs, int output);

#endif
