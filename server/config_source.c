#include "server/config_source.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "kernels/table/locate.h"
#include "protocol/transport.h"
#include "server/socket_dir.h"

/* The same places, in the same order, that libkiln tries. */
static bool choose_socket_dir(struct config *config, struct error *error) {
    const char *named = getenv("KILN_SOCKET"), *runtime = getenv("XDG_RUNTIME_DIR");
    if (named && *named)
        return config_set(config, "daemon", "socket", named, NULL, error);
    if (runtime && *runtime && geteuid() != 0)
        snprintf(config->socket, sizeof config->socket, "%s/kiln", runtime);
    else
        snprintf(config->socket, sizeof config->socket, "%s", SYSTEM_SOCKET_DIR);
    return true;
}

static void choose_site_tables(struct config *config) {
    if (strcasecmp(config->site_tables, "auto") == 0)
        locate_site_tables(strcmp(config->socket, SYSTEM_SOCKET_DIR) == 0, config->site_tables,
                           sizeof config->site_tables);
}

bool config_read(const struct config_source *source, struct config *config, struct error *error) {
    struct sockaddr_un longest;
    gid_t group;
    config_init(config);
    bool ok = (!source->file || config_load(config, source->file, error)) &&
              (!source->socket || config_set(config, "daemon", "socket", source->socket, NULL, error)) &&
              (!source->device || config_set(config, "device", "device", source->device, NULL, error)) &&
              (*config->socket || choose_socket_dir(config, error)) &&
              socket_address(config->socket, CONTROL_SOCKET, &longest, error) &&
              find_group(config->group, &group, error);
    choose_site_tables(config);
    return ok;
}
