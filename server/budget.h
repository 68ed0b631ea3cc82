/* The daemon's limits on memory, with "auto" worked out for its device. */
#ifndef KILN_SERVER_BUDGET_H
#define KILN_SERVER_BUDGET_H

#include "server/config.h"
#include "server/weights/catalog.h"

uint64_t budget_device_memory(const struct config *config, const struct device_info *device);

/* Sets the limits of the catalog and its store. Whatever is in use above a new one stays. */
void budget_apply(const struct config *config, struct catalog *catalog);

#endif
