#include "server/watch/pages.h"

#include <string.h>

#include "server/daemon.h"
#include "server/log.h"
#include "server/watch/health.h"
#include "server/watch/metrics.h"

static enum http_status print_health(const struct daemon *daemon, FILE *body) {
    struct health health;
    health_examine(daemon, &health);
    fprintf(body, "%s\n", HEALTH_NAMES[health.state]);
    for (size_t i = 0; i < health.reason_count; i++)
        fprintf(body, "%s\n", health.reasons[i].message);
    return health.state == HEALTH_DRAINING ? HTTP_UNAVAILABLE : HTTP_OK;
}

static enum http_status serve(void *context, const char *path, FILE *body, const char **type) {
    struct daemon *daemon = context;
    if (strcmp(path, "/healthz") == 0)
        return print_health(daemon, body);
    if (strcmp(path, "/metrics") != 0) {
        fputs("there are /healthz and /metrics\n", body);
        return HTTP_NOT_FOUND;
    }
    if (!metrics_print(daemon, (struct viewer){.sees_all = daemon->resources.config->metrics_tenants},
                       body)) {
        fputs("no host memory for the metrics\n", body);
        return HTTP_SERVER_ERROR;
    }
    *type = "text/plain; version=0.0.4; charset=utf-8";
    return HTTP_OK;
}

bool pages_open(struct daemon *daemon, struct error *error) {
    const char *wanted = daemon->resources.config->metrics_listen;
    union address address;
    if (!*wanted)
        return true;
    if (!address_parse("metrics_listen", wanted, &address, error))
        return false;
    if (!http_open(&daemon->http, &daemon->loop, &address, serve, daemon, error)) {
        error_prefix(error, "metrics_listen");
        return false;
    }
    log_line("serving /healthz and /metrics on %s", daemon->http.address);
    return true;
}
