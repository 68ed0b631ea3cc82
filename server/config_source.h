/* Where the settings come from: the file, the command line over it, and the environment for what is left. */
#ifndef KILN_SERVER_CONFIG_SOURCE_H
#define KILN_SERVER_CONFIG_SOURCE_H

#include "server/config.h"

/* Each may be NULL. */
struct config_source {
    const char *socket, *device, *file;
};

/* Call config_clear afterwards, also if it fails. One thread at a time. */
bool config_read(const struct config_source *source, struct config *config, struct error *error);

#endif
