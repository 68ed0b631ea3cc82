/* The budget of file descriptors, in which connections come first. */
#ifndef KILN_SERVER_DESCRIPTORS_H
#define KILN_SERVER_DESCRIPTORS_H

#include "protocol/error.h"

/* Raises the limit on open files as far as it goes, and gives how many of the wanted connections fit. */
uint64_t descriptors_afford(uint64_t wanted);

/* Fails with KILN_LIMIT_EXCEEDED unless this many more connections would leave some over. */
bool descriptors_to_spare(uint64_t connections, struct error *error);

#endif
