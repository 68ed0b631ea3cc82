/* The weights of the configuration's [weights NAME] sections. */
#ifndef KILN_SERVER_WEIGHTS_PRELOAD_H
#define KILN_SERVER_WEIGHTS_PRELOAD_H

#include "server/weights/catalog.h"

/* Slow. They stay until the catalog closes. */
bool preload_all(struct catalog *catalog, const struct config *config, int threads, struct error *error);

#endif
